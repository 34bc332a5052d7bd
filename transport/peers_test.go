package transport_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/transport"
)

// These certificates are for real time. A synctest bubble starts before they are valid.
var (
	serverCA = pki.MustIssue(nil, pki.Spec{Name: "server-ca"})
	clientCA = pki.MustIssue(nil, pki.Spec{Name: "client-ca"})
	otherCA  = pki.MustIssue(nil, pki.Spec{Name: "other-ca"})
	server   = serverFor("127.0.0.1", "replicas.test", "proxied.example")
	client   = clientUnder(clientCA)
)

func serverFor(hosts ...string) *pki.Identity {
	return pki.MustIssue(serverCA, pki.Spec{Usage: pki.Server, Name: "allocator", Hosts: hosts})
}

func clientUnder(ca *pki.Identity) *tls.Certificate {
	return pki.MustIssue(ca, pki.Spec{Usage: pki.Client, Name: "router"}).TLS
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// serverTLS presents identity and wants a certificate from clientCA.
func serverTLS(identity *pki.Identity, changes ...func(*tls.Config)) *tls.Config {
	config := &tls.Config{
		Certificates: []tls.Certificate{*identity.TLS},
		ClientAuth:   tls.RequireAndVerifyClientCert,
		ClientCAs:    must(mtls.ClientConfig{CA: clientCA.CertPEM}.TLS()).RootCAs,
	}
	for _, change := range changes {
		change(config)
	}
	return config
}

func secure(address string) transport.Target {
	return transport.Target{Address: address, TLS: must(mtls.ClientConfig{Certificate: client, CA: serverCA.CertPEM}.TLS())}
}

// peer serves on a listener until the test ends.
type peer func(*testing.T, net.Listener)

func (p peer) start(t *testing.T) (address string) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	p(t, listener)
	return listener.Addr().String()
}

// handler is an allocator that names its server, or fails.
type handler func(context.Context) (string, error)

func (h handler) Allocate(ctx context.Context, _ *allocationpb.AllocationRequest) (*allocationpb.AllocationResponse, error) {
	name, err := h(ctx)
	return &allocationpb.AllocationResponse{GameServerName: name}, err
}

func named(name string) handler {
	return func(context.Context) (string, error) { return name, nil }
}

// over serves h, in plaintext if config is nil.
func (h handler) over(config *tls.Config, opts ...grpc.ServerOption) peer {
	return func(t *testing.T, listener net.Listener) {
		creds := insecure.NewCredentials()
		if config != nil {
			creds = credentials.NewTLS(config)
		}
		s := grpc.NewServer(append(opts, grpc.Creds(creds))...)
		allocationpb.RegisterAllocationServiceServer(s, h)
		go func() { _ = s.Serve(listener) }()
		t.Cleanup(s.Stop)
	}
}

func allocator(config *tls.Config) peer { return named("gs").over(config) }

// web answers every request with the status code.
func web(config *tls.Config, code int) peer {
	return func(t *testing.T, listener net.Listener) {
		s := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(code)
			_, _ = io.WriteString(w, "{}")
		})}
		if config != nil {
			listener = tls.NewListener(listener, config)
		}
		go func() { _ = s.Serve(listener) }()
		t.Cleanup(func() { s.Close() })
	}
}

// raw hands each connection to serve, and then closes it.
func raw(serve func(net.Conn)) peer {
	return func(_ *testing.T, listener net.Listener) {
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				go func() {
					defer conn.Close()
					serve(conn)
				}()
			}
		}()
	}
}

type faultyConn struct {
	net.Conn
	read, write func([]byte) (int, error)
	close       func() error
}

func (c faultyConn) Read(data []byte) (int, error)  { return c.read(data) }
func (c faultyConn) Write(data []byte) (int, error) { return c.write(data) }
func (c faultyConn) Close() error                   { return c.close() }

func newPool(t *testing.T, config transport.Config) *transport.Pool {
	pool := transport.NewPool(config)
	t.Cleanup(pool.Close)
	return pool
}

func allocate(ctx context.Context, e *transport.Endpoint, connectTimeout time.Duration, opts ...grpc.CallOption) (string, error) {
	var reply allocationpb.AllocationResponse
	err := e.Call(ctx, connectTimeout, allocationpb.AllocateMethod, &allocationpb.AllocationRequest{Namespace: "default"}, &reply, opts...)
	return reply.GetGameServerName(), err
}

func wantServed(t *testing.T, e *transport.Endpoint, opts ...grpc.CallOption) string {
	t.Helper()
	name, err := allocate(t.Context(), e, 0, opts...)
	if err != nil {
		t.Errorf("the call failed: %v", err)
	}
	return name
}

func wantFailure(t *testing.T, err error, stage transport.Stage, sent bool, texts ...string) {
	t.Helper()
	failure, ok := errors.AsType[*transport.Error](err)
	if !ok || failure.Stage != stage || failure.Sent != sent {
		t.Fatalf("got %v (%#v), want stage %q and Sent %t", err, err, stage, sent)
	}
	for _, text := range append(texts, failure.Address+": "+string(stage)) {
		if !strings.Contains(err.Error(), text) {
			t.Errorf("%q lacks %q", err, text)
		}
	}
}

func want[T comparable](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("%s: got %v, want %v", what, got, wanted)
	}
}

func wantAtMost[T cmp.Ordered](t *testing.T, what string, got, limit T) {
	t.Helper()
	if got > limit {
		t.Errorf("%s: got %v, want at most %v", what, got, limit)
	}
}
