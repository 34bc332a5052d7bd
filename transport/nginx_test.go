//go:build unix

package transport_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/transport"
)

const (
	forwardService = "location /allocation.AllocationService/ { grpc_pass grpc://BACKEND; }\n"
	forwardMethod  = "location = /allocation.AllocationService/Allocate { grpc_pass grpc://BACKEND; }\n"
	forwardAll     = "location / { grpc_pass grpc://BACKEND; }\n"
)

func answerTheRest(answer string) string { return "location / { return " + answer + "; }\n" }

const nginxConfig = `daemon off;
master_process off;
pid nginx.pid;
events {}
http {
	access_log off;
	default_type text/html;
	client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
	server {
		listen %s ssl http2;
		ssl_certificate tls.crt;
		ssl_certificate_key tls.key;
		%s
	}
}`

// startNginx ends TLS in front of backend, and routes by locations.
func startNginx(t *testing.T, locations, backend string) (transport.Target, *os.Process) {
	program, err := exec.LookPath("nginx")
	if err != nil {
		t.Skip("nginx is not installed")
	}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	address := listener.Addr().String()
	listener.Close()

	dir := t.TempDir()
	config := fmt.Sprintf(nginxConfig, address, strings.ReplaceAll(locations, "BACKEND", backend))
	for name, content := range map[string][]byte{"nginx.conf": []byte(config), "tls.crt": server.CertPEM, "tls.key": server.KeyPEM} {
		want(t, "writing "+name, os.WriteFile(filepath.Join(dir, name), content, 0o600), nil)
	}
	nginx := exec.CommandContext(t.Context(), program, "-p", dir, "-c", "nginx.conf", "-e", "stderr")
	nginx.Stderr = t.Output()
	if err := nginx.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = nginx.Wait() })
	eventually(t, "nginx listens", func() bool {
		_, err := os.Stat(filepath.Join(dir, "nginx.pid"))
		return err == nil
	})
	return secure(address), nginx.Process
}

// stoppable is a plaintext allocator that counts its allocations.
type stoppable struct {
	address     string
	allocations atomic.Int32
	stop        func()
}

func startStoppable(t *testing.T) *stoppable {
	s := &stoppable{}
	count := handler(func(context.Context) (string, error) {
		s.allocations.Add(1)
		return "gs", nil
	})
	// nginx opens a connection for each call, so closing the port is enough.
	s.address = peer(func(t *testing.T, listener net.Listener) {
		s.stop = func() { listener.Close() }
		count.over(nil)(t, listener)
	}).start(t)
	return s
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	deadline := time.Now().Add(30 * time.Second)
	for !holds() {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func TestBehindAProxyThatAnswersHealthChecksItself(t *testing.T) {
	for name, locations := range map[string]string{
		"404":                 forwardService + answerTheRest("404"),
		"503":                 forwardService + answerTheRest("503"),
		"403":                 forwardService + answerTheRest("403"),
		"429":                 forwardService + answerTheRest("429"),
		"a redirect":          forwardService + answerTheRest("302 /login"),
		"a page":              forwardService + answerTheRest("200 welcome"),
		"404, but one method": forwardMethod + answerTheRest("404"),
		"503, but one method": forwardMethod + answerTheRest("503"),
		"it forwards all":     forwardAll,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			backend := startStoppable(t)
			target, _ := startNginx(t, locations, backend.address)
			_, err := transport.Check(t.Context(), target)
			want(t, "Check", err, nil)
			e := newPool(t, transport.Config{}).Endpoint(target, nil)
			want(t, "server", wantServed(t, e), "gs")
			eventually(t, "all connections are open", func() bool { return e.State().Connections == 4 })
			want(t, "allocations, of which probes make none", backend.allocations.Load(), 1)

			backend.stop()
			_, err = transport.Check(t.Context(), target)
			wantFailure(t, err, transport.StageCall, false, "HTTP 502")
			// Each connection costs at most one call.
			for range 4 {
				_, err = allocate(t.Context(), e, 0)
				want(t, "a call fails with the status", err != nil && strings.Contains(err.Error(), "502"), true)
			}
			_, err = allocate(t.Context(), e, 0)
			wantFailure(t, err, transport.StageCall, false, "HTTP 502 Bad Gateway")
			want(t, "down", e.Down(), true)
		})
	}
}

func TestAProxysDeadBackendIsFoundWithNoCaller(t *testing.T) {
	t.Parallel()
	backend := startStoppable(t)
	target, _ := startNginx(t, forwardService+answerTheRest("404"), backend.address)
	e := newPool(t, transport.Config{Connections: 1}).Endpoint(target, nil)
	wantServed(t, e)
	backend.stop()
	eventually(t, "it is down", e.Down)
}

func TestAProxysSilentBackendIsFound(t *testing.T) {
	t.Parallel()
	var frozen atomic.Bool
	freeze := func(ctx context.Context) error {
		if frozen.Load() {
			return hang(ctx)
		}
		return nil
	}
	missing := grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		_ = freeze(stream.Context())
		return status.Error(codes.Unimplemented, "no such method")
	})
	backend := handler(func(ctx context.Context) (string, error) { return "gs", freeze(ctx) }).over(nil, missing).start(t)
	target, _ := startNginx(t, forwardService+answerTheRest("404"), backend)
	e := newPool(t, transport.Config{}).Endpoint(target, nil)
	wantServed(t, e)
	frozen.Store(true)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	_, err := allocate(ctx, e, 0)
	wantFailure(t, err, transport.StageCall, true, "went silent")
}

func TestAProxyThatWantsEachCallsCredentials(t *testing.T) {
	locations := `location / { if ($http_authorization != "secret") { return 401; } grpc_pass grpc://BACKEND; }`
	target, _ := startNginx(t, locations, startStoppable(t).address)
	e := newPool(t, transport.Config{}).Endpoint(target, nil)
	_, err := allocate(metadata.AppendToOutgoingContext(t.Context(), "authorization", "secret"), e, 0)
	want(t, "error", err, nil)
	_, err = transport.Check(t.Context(), target)
	wantFailure(t, err, transport.StageCall, false, "HTTP 401 Unauthorized", "credentials")
}

func TestAProxysOwnAnswerIsReportedAsSeen(t *testing.T) {
	for answer, test := range map[string]struct {
		stage transport.Stage
		texts []string
	}{
		"404":         {transport.StageProtocol, []string{"HTTP 404 Not Found (text/html)", "have the proxy forward"}},
		"400":         {transport.StageProtocol, []string{"HTTP 400 Bad Request"}},
		"302 /login":  {transport.StageProtocol, []string{"HTTP 302 Found"}},
		"429":         {transport.StageCall, []string{"HTTP 429 Too Many Requests"}},
		"521 nothing": {transport.StageCall, []string{"HTTP 521 (text/html)"}},
	} {
		t.Run(answer, func(t *testing.T) {
			target, _ := startNginx(t, answerTheRest(answer), "")
			_, err := transport.Check(t.Context(), target)
			wantFailure(t, err, test.stage, false, test.texts...)
			want(t, "blames a REST port", strings.Contains(err.Error(), "as a REST-only port does"), false)
		})
	}
}

func TestASlowCallOutlastsAProxysGoAway(t *testing.T) {
	t.Parallel()
	backend := handler(func(ctx context.Context) (string, error) { return "gs", after(3*time.Second, nil)(ctx) }).over(nil).start(t)
	// nginx says GOAWAY as the second request begins. The first is the health check.
	target, _ := startNginx(t, "keepalive_requests 2;\n"+forwardAll, backend)
	wantServed(t, newPool(t, transport.Config{Connections: 1}).Endpoint(target, nil))
}

func TestAProxyThatFreezesAfterItsGoAwayIsFound(t *testing.T) {
	t.Parallel()
	arrived := make(chan struct{})
	backend := handler(func(ctx context.Context) (string, error) {
		close(arrived)
		return "", hang(ctx)
	}).over(nil).start(t)
	target, nginx := startNginx(t, "keepalive_requests 2;\n"+forwardAll, backend)
	e := newPool(t, transport.Config{Connections: 1}).Endpoint(target, nil)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	ended := make(chan error)
	go func() {
		_, err := allocate(ctx, e, 0)
		ended <- err
	}()
	select {
	case <-arrived:
	case err := <-ended:
		t.Fatalf("the call did not arrive: %v", err)
	}
	want(t, "stopping nginx", nginx.Signal(syscall.SIGSTOP), nil)
	wantFailure(t, <-ended, transport.StageCall, true, "went silent")
}
