package main

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/pki"
)

// onEachLayout runs test against a server with n game servers behind it, on one port and on two.
func onEachLayout(t *testing.T, n int, test func(*site)) {
	for _, layout := range []string{"one port", "two ports"} {
		t.Run(layout, func(t *testing.T) {
			s := newSite(t, allocatortest.New(t, "eu", allocatortest.WithServers(n)))
			if layout == "two ports" {
				free, err := net.Listen("tcp", "127.0.0.1:0")
				s.must(err)
				free.Close()
				s.env = append(s.env, "GRPC_PORT="+strconv.Itoa(free.Addr().(*net.TCPAddr).Port))
			}
			s.start()
			if (s.addresses["grpc-port"] == s.addresses["http-port"]) != (layout == "one port") {
				t.Fatalf("it listens on %v", s.addresses)
			}
			test(s)
		})
	}
}

func TestCurl(t *testing.T) {
	for flag, version := range map[string]string{"--http1.1": "HTTP/1.1", "--http2": "HTTP/2"} {
		t.Run(flag, func(t *testing.T) {
			onEachLayout(t, 2, func(s *site) {
				s.expect(s.post(`{"selectors":[{"match_labels":{"agones.dev/fleet":"other"}}]}`, flag),
					version+" 429", `{"code":8,"message":"there is no available GameServer to allocate","details":[]}`)
				s.expect(s.post(`{"selectors":[{"matchLabel":{}}]}`, flag),
					version+" 400", `{"code":3,"message":"selectors[0].matchLabel: unknown field`)
				for range 2 {
					s.expect(s.post("", flag, "-H", "Idempotency-Key: match-1"), version+" 200", "luster: eu\n", "application/json",
						`{"gameServerName":"eu-1",`, `"counters":{"rooms":{"count":"0","capacity":"10"}},"lists":{"players":{"values":[],"capacity":"10"}}`)
				}
				s.expect(s.post(`{"namespace":"other"}`, flag), version+" 500", `{"code":2,"message":"no multi-cluster allocation policy is specified`)
				s.expect(s.curl("/gameserverallocation", flag), version+" 501", `{"code":12,"message":"Method Not Allowed","details":[]}`)
				s.expect(s.curl("/ready", flag), version+" 404", `{"code":5,"message":"Not Found","details":[]}`)
				s.write("large.json", []byte(strings.Repeat(" ", 1<<20-2)+"{}"))
				s.expect(s.post("@large.json", flag), version+" 200", `"eu-2"`)
			})
		})
	}
}

func (s *site) grpcurl(data string, args ...string) string {
	program := need(s.TB, "grpcurl", "go install github.com/fullstorydev/grpcurl/cmd/grpcurl@latest")
	options := []string{"-v", "-cacert", "client/ca.crt", "-cert", "client/tls.crt", "-key", "client/tls.key", "-d", data}
	return s.run(program, append(append(options, s.addresses["grpc-port"]), args...)...)
}

func TestGrpcurl(t *testing.T) {
	onEachLayout(t, 1, func(s *site) {
		const request = `{"gameServerSelectors":[{"matchLabels":{"agones.dev/fleet":"arena"}}],
			"counters":{"rooms":{"action":"Increment","amount":3}}}`
		s.expect(s.grpcurl("", "list"), "allocation.AllocationService\n", "grpc.health.v1.Health\n")
		s.expect(s.grpcurl("", "describe"), "rpc Allocate ( .allocation.AllocationRequest ) returns ( .allocation.AllocationResponse )")
		s.expect(s.grpcurl("", "grpc.health.v1.Health/Check"), `"SERVING"`)
		s.expect(s.grpcurl(request, "allocation.AllocationService/Allocate"),
			`"gameServerName": "eu-1"`, `"count": "3"`, "allocrouter-cluster: eu")
		s.expect(s.grpcurl(request, "allocation.AllocationService/Allocate"),
			"Code: ResourceExhausted", "Message: there is no available GameServer to allocate\n", `"NO_CAPACITY"`)
	})
}

func TestGrpcurlFindsAndReleases(t *testing.T) {
	onEachLayout(t, 1, func(s *site) {
		const key = `{"key":"match"}`
		s.expect(s.post("{}", "-H", "Idempotency-Key: match"), `"eu-1"`)
		s.expect(s.grpcurl("", "describe"), "rpc Find ( .allocrouter.v1.KeyRequest ) returns ( .allocrouter.v1.FindResponse )")
		s.expect(s.grpcurl(key, "allocrouter.v1.KeyService/Find"), `"gameServerName": "eu-1"`, `"cluster": "eu"`)
		s.expect(s.grpcurl(key, "allocrouter.v1.KeyService/Release"), "received 1 response")
		s.expect(s.grpcurl(key, "allocrouter.v1.KeyService/Find"), "Code: NotFound")
	})
}

func TestPython(t *testing.T) {
	const how = "apt install python3-grpcio python3-protobuf protobuf-compiler libprotobuf-dev"
	protoc := need(t, "protoc", how)
	var python string
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		candidate := filepath.Join(dir, "python3")
		if python == "" && exec.Command(candidate, "-c", "import grpc, google.protobuf").Run() == nil {
			python = candidate
		}
	}
	if python == "" {
		t.Skip("no python3 on PATH has gRPC; " + how)
	}
	onEachLayout(t, 1, func(s *site) {
		here, err := filepath.Abs(".")
		s.must(err)
		out := s.run(protoc, "--python_out=.", "-I", here+"/../../allocator/allocationpb", "allocation.proto")
		if strings.Contains(out, "exit status") {
			s.Fatal(out)
		}
		s.expect(s.run(python, here+"/testdata/client.py", s.addresses["grpc-port"]),
			"eu-1 eu\neu-1 eu\nRESOURCE_EXHAUSTED there is no available GameServer to allocate\n")
	})
}

func TestACertificateFromOpenSSLIsAllowedAsItIs(t *testing.T) {
	openssl := need(t, "openssl", "apt install openssl")
	s := newSite(t, allocatortest.New(t, "eu", allocatortest.WithEndlessServers()))
	s.run(openssl, "req", "-x509", "-nodes", "-newkey", "rsa:2048", "-subj", "/O=Studio",
		"-keyout", "client/tls.key", "-out", "client/tls.crt")
	s.run("cp", "client/tls.crt", "client-ca/tool.crt")
	other := s.start().dial()
	s.expect(s.post(""), " 200")

	s.run("rm", "client-ca/tool.crt")
	s.until("the client to be shut out", func() bool { return !strings.Contains(s.post(""), " 200") })
	s.until("the log line", func() bool {
		return strings.Contains(s.log(), `"msg":"client certificate rejected","subject":"O=Studio"`)
	})
	s.expect(s.log(), "unknown authority")
	_, err := s.allocate(other)
	s.must(err)
}

func TestChainsWithIntermediates(t *testing.T) {
	s := newSite(t, allocatortest.New(t, "eu", allocatortest.WithServers(1)))
	intermediate := pki.MustIssue(s.ca, pki.Spec{Name: "intermediate"})
	s.writePair("tls", pki.MustIssue(intermediate, pki.Spec{Usage: pki.Server, Name: "router", Hosts: []string{"127.0.0.1"}}))
	s.writePair("client", pki.MustIssue(intermediate, pki.Spec{Usage: pki.Client, Name: "matchmaker"}))
	s.expect(s.start().post(""), `"eu-1"`)
}

func TestWithoutClientCertificatesOrTLS(t *testing.T) {
	curl, eu := need(t, "curl", "apt install curl"), allocatortest.New(t, "eu", allocatortest.WithServers(3))
	s := newSite(t, eu).start("--disable-mtls")
	s.expect(s.run(curl, "-sS", "-d", "", "--cacert", "client/ca.crt", "https://"+s.addresses["http-port"]+"/gameserverallocation"), `"eu-1"`)
	s = newSite(t, eu).start("--disable-tls", "--tls-dir=missing")
	for _, version := range []string{"--http1.1", "--http2-prior-knowledge"} {
		s.expect(s.run(curl, "-sS", "-d", "", version, "http://"+s.addresses["http-port"]+"/gameserverallocation"), `"gameServerName"`)
	}
}
