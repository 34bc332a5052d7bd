package main

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/pki"
)

func TestATakenPortEndsTheProcess(t *testing.T) {
	s := newSite(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	s.must(err)
	defer taken.Close()
	_, port, _ := net.SplitHostPort(taken.Addr().String())
	for _, flag := range []string{"--grpc-port", "--http-port", "--health-port", "--admin-port"} {
		s.launch(flag, port)
		if s.exitCode() != 1 {
			t.Errorf("%s: exit code %d", flag, s.exitCode())
		}
		s.expect(s.log(), "port "+port, flag, "in use")
	}
	taken.Close()
	s.launch("--health-port", port) // which ends for want of policies
	s.exitCode()
	s.expect(s.log(), `ephemeral range`, `"flag":"health-port","port":`+port)
}

func TestMistakesAreNamed(t *testing.T) {
	s := newSite(t, allocatortest.New(t, "eu"))
	for args, want := range map[string]string{
		"--polices x":                           "unknown flag: --polices",
		"--disable-tls false":                   `unexpected argument "false"`,
		"--log-level loud":                      "--log-level",
		"--grant games":                         "--grant",
		"--router a.crt --disable-tls":          "it needs client certificates",
		"--router hub":                          "--router \"hub\": a client starts with its file",
		"--grant games=matchmaker":              "studio.crt/matchmaker",
		"--kubeconfig missing":                  "needs --kubernetes",
		"--grant games=a.crt --disable-mtls":    "it needs client certificates",
		"--client-ca-dir=":                      "--disable-mtls",
		"--client-ca-dir missing":               "missing: no such file",
		"--tls-dir missing":                     "missing/tls.crt",
		"--policies missing":                    "missing: no such file",
		"--grpc-port -1 --http-port -1":         "both off",
		"--local a:1 --local-kubernetes":        "not both",
		"--local-kubernetes":                    "found no cluster",
		"--local a:b:c/":                        "--local: ",
		"--route-all --policies=":               "--route-all needs policies",
		"--local-namespaces a":                  "needs --local-in-process",
		"--local-in-process --local-kubernetes": "give one of them",
		"--local-in-process --api-server-qps 0": "must be above zero",
		"--local-plaintext":                     "need --local",
		"--http-unallocated-status-code 200":    "--http-unallocated-status-code",
	} {
		s.launch(strings.Fields(args)...)
		if s.exitCode() == 0 {
			t.Errorf("%s: exit code 0", args)
		}
		s.expect(s.log(), want)
	}
	s.launch("--http-unallocated-status-code", "200")
	if code := s.exitCode(); code != 2 {
		t.Errorf("a bad status: exit code %d, want 2 as for any bad flag", code)
	}
	s.env = append(s.env, "GRPC_PORT=eighty")
	s.launch()
	s.exitCode()
	s.expect(s.log(), "environment variable GRPC_PORT")
}

func TestTheDefaultPorts(t *testing.T) {
	t.Setenv("ADMIN_PORT", "tcp://10.0.0.1:80") // a Service's, not a setting
	f, err := parseFlags(nil)
	if err != nil || f.grpcPort != 8443 || f.httpPort != 8443 || f.healthPort != 8080 || f.adminPort >= 0 {
		t.Errorf("got %+v, %v", f, err)
	}
}

func TestAnAttemptThroughKubernetesOutlastsAStallOfItsFlowControl(t *testing.T) {
	for args, want := range map[string]time.Duration{
		"--local-kubernetes":                                20 * time.Second,
		"--local-kubernetes --policies p":                   10 * time.Second,
		"--local-kubernetes --remote-allocation-timeout 3s": 3 * time.Second,
	} {
		f, err := parseFlags(strings.Fields(args))
		if err != nil || f.attemptTimeout != want {
			t.Errorf("%s: got %+v, %v, want %v for an attempt", args, f, err, want)
		}
	}
}

func TestProbesAreCountedAndTrafficIsQuiet(t *testing.T) {
	s := newSite(t, allocatortest.New(t, "eu", allocatortest.WithServers(100))).start()
	before, anonymous := s.log(), s.tls()
	anonymous.Certificates = nil
	for range 5 {
		plain, err := net.Dial("tcp", s.addresses["grpc-port"])
		s.must(err)
		plain.Close()
		secured, err := tls.Dial("tcp", s.addresses["grpc-port"], anonymous)
		s.must(err)
		secured.Close()
	}
	conn := s.dial()
	for range 100 {
		_, err := s.allocate(conn)
		s.must(err)
	}
	s.until("the count", func() bool {
		return strings.Contains(s.get("admin-port", "/metrics"), `allocrouter_server_connections_total{allocrouter_result="probe"} 10`)
	})
	if after := s.log(); after != before || strings.Contains(after, "WARN") {
		t.Error("the log is not quiet")
	}
	s.expect(s.get("admin-port", "/metrics"), `allocrouter_allocation_duration_seconds_count{allocrouter_result="allocated"} 100`,
		"go_goroutines", "process_open_fds", "go_memstats_heap_inuse_bytes", "allocrouter_server_certificate_expiry_seconds")
	s.expect(s.get("admin-port", "/status"), `"name": "eu"`, `"allocated": 100`, `"ready": true`)
	s.expect(s.get("admin-port", "/debug/pprof/goroutine?debug=1"), "goroutine profile")
	statuses := map[string]string{"/live": "200", "/ready": "200", "/": "404", "/metrics": "404", "/status": "404", "/debug/pprof/": "404"}
	for path, want := range statuses {
		s.expect(s.get("health-port", path)[:3], want)
	}
}

func TestADamagedClientCAShowsInTheMetrics(t *testing.T) {
	s := newSite(t, allocatortest.New(t, "eu")).start("--policies", " policies")
	s.expect(s.get("admin-port", "/metrics"), "allocrouter_server_config_problems 0")
	s.write("client-ca/partner.crt", []byte("not a certificate"))
	s.until("the gauge", func() bool {
		return strings.Contains(s.get("admin-port", "/metrics"), "allocrouter_server_config_problems 1")
	})
}

func TestSIGTERMFinishesCallsInFlight(t *testing.T) {
	arrived, release := make(chan struct{}, 3), make(chan struct{})
	eu := allocatortest.New(t, "eu", allocatortest.WithServers(3),
		allocatortest.WithInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			arrived <- struct{}{}
			select {
			case <-release:
			case <-ctx.Done():
			}
			return next(ctx, req)
		}))
	need(t, "curl", "apt install curl")
	s := newSite(t, eu).start("--readiness-shutdown-duration=3s")
	conn := s.dial()
	watch, err := grpc_health_v1.NewHealthClient(conn).Watch(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	s.must(err)
	_, err = watch.Recv()
	s.must(err)

	s.stop()
	if state, err := watch.Recv(); state.GetStatus() != grpc_health_v1.HealthCheckResponse_NOT_SERVING {
		t.Errorf("gRPC health says %v, %v", state, err)
	}
	s.expect(s.get("health-port", "/ready"), "503")
	var calls sync.WaitGroup // these begin during the wait
	calls.Go(func() { s.expect(s.post("", "--http1.1"), " 200") })
	calls.Go(func() { s.expect(s.post("", "--http2"), " 200") })
	calls.Go(func() {
		if _, err := s.allocate(conn); err != nil {
			t.Error(err)
		}
	})
	s.until("the calls to arrive", func() bool { return len(arrived) == 3 })
	s.until("the port to close", func() bool {
		conn, err := net.Dial("tcp", s.addresses["grpc-port"])
		return err != nil || conn.Close() != nil
	})
	s.expect(s.get("health-port", "/live"), "200")
	close(release)
	calls.Wait()
}

func TestLocal(t *testing.T) {
	home, eu := allocatortest.New(t, "home", allocatortest.WithServers(2)), allocatortest.New(t, "eu", allocatortest.WithServers(2))
	withLocal := func(s *site) *site {
		return s.start(s.localArgs(home, "--http-unallocated-status-code", "503")...)
	}
	s := withLocal(newSite(t, eu))
	s.expect(s.post(`{}`), `"home-1"`, `"source":"local"`)
	s.expect(s.post(`{"multiClusterSetting":{"enabled":true}}`), `"eu-1"`, `"source":"`+eu.Endpoints()[0])
	s.expect(s.post(`{}`, "-H", "allocrouter-prefer: eu"), `"eu-2"`)
	s.expect(s.post(`{"multiClusterSetting":{"enabled":true}}`),
		" 503", `{"code":14,"message":"there is no available GameServer to allocate",`)
	s.expect(withLocal(newSite(t)).post(`{}`), `"home-2"`)
}

func TestRoutersThatPointAtEachOtherDoNotLoop(t *testing.T) {
	a, b := newSite(t, allocatortest.New(t, "a")).start(), newSite(t, allocatortest.New(t, "b")).start()
	a.routeTo(b)
	b.routeTo(a)
	a.expect(a.post(""), " 429")
	a.expect(a.get("admin-port", "/metrics"), `allocrouter_allocation_duration_seconds_count{allocrouter_result="no_capacity"} 2`)
	b.expect(b.get("admin-port", "/metrics"), `allocrouter_allocation_duration_seconds_count{allocrouter_result="no_capacity"} 1`)
}

func TestNamespaceFlags(t *testing.T) {
	s := newSite(t, allocatortest.New(t, "eu", allocatortest.WithServers(1)))
	s.start("--default-namespace=games", "--grant=default=studio.crt/matchmaker")
	s.expect(s.post(""), " 403", `client \"studio.crt/matchmaker\" may not allocate in namespace \"games\"`)
	s.expect(s.post(`{"namespace":"default"}`), " 200")
	s.writePair("client", pki.MustIssue(s.ca, pki.Spec{Usage: pki.Client, Name: "other"}))
	s.expect(s.post(`{"namespace":"default"}`), " 403")
	s = newSite(t, allocatortest.New(t, "eu")).start("--pinned-namespace=games")
	s.expect(s.post(`{"namespace":"default"}`), " 403", `only in namespace \"games\"`)
}

func TestTracesAreExported(t *testing.T) {
	for _, protocol := range []string{"http/protobuf", "http/json", "grpc"} {
		exports := make(chan string, 10)
		collector := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			exports <- r.Header.Get("Content-Type") + string(body)
			w.Header().Set("Content-Type", r.Header.Get("Content-Type"))
			w.Header().Set("Grpc-Status", "0")
		}))
		collector.Config.Protocols = new(http.Protocols)
		collector.Config.Protocols.SetHTTP1(true)
		collector.Config.Protocols.SetUnencryptedHTTP2(true)
		collector.Start()
		t.Cleanup(collector.Close)
		s := newSite(t, allocatortest.New(t, "eu", allocatortest.WithServers(1)))
		s.env = append(s.env, "OTEL_EXPORTER_OTLP_ENDPOINT="+collector.URL, "OTEL_EXPORTER_OTLP_PROTOCOL="+protocol,
			"OTEL_SERVICE_NAME=my-router")
		if protocol == "http/json" {
			s.env = append(s.env, "OTEL_TRACES_EXPORTER=OTLP")
		}
		s.start().post("", "-H", "traceparent: 00-"+strings.Repeat("41", 16)+"-4242424242424242-01")
		s.stop()
		if s.exitCode() != 0 || len(exports) == 0 {
			t.Fatalf("nothing was exported over %s by the exit", protocol)
		}
		export := strings.NewReplacer("41", "A", "42", "B").Replace(<-exports) // JSON has the ids in hexadecimal
		s.expect(export, strings.TrimPrefix(protocol, "http/"), "my-router", "allocrouter.Allocate", strings.Repeat("A", 16), "BBBBBBBB")
	}
}

func TestTheManifestsSetOnlyFlagsThatExist(t *testing.T) {
	s := newSite(t)
	help := s.run(binary, "--help")
	for _, folder := range []string{"base", "kubernetes/component", "local-kubernetes/component", "local-in-process/component"} {
		file := "deploy/" + folder + "/deployment.yaml"
		manifest, err := os.ReadFile(file)
		s.must(err)
		variables := regexp.MustCompile(`name: ([A-Z_]+),`).FindAllStringSubmatch(string(manifest), -1)
		if len(variables) == 0 {
			t.Errorf("%s sets nothing", file)
		}
		for _, match := range variables {
			if !strings.HasPrefix(match[1], "GO") {
				s.expect(help, "  --"+strings.ToLower(strings.ReplaceAll(match[1], "_", "-"))+" ")
			}
		}
	}
}
