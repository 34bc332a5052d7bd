package server_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/server"
	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// world is a Server in memory and on synctest time. The
// namespace "default" goes to eu and then us; "other" goes to us.
type world struct {
	*testing.T
	dir                string
	ca                 *pki.Identity
	eu, us             *allocatortest.Cluster
	router             *allocator.Router
	trust              *mtls.Server
	server             *server.Server
	grpcPort, restPort *port
	layout             layout
	stop               func()
	mu                 sync.Mutex
	logged             bytes.Buffer
	lastHeader         metadata.MD // that eu got
}

type layout int

const (
	// onePort has a gRPC client that looks like a proxy, and so is served through net/http.
	onePort layout = iota
	onePortNative
	twoPorts
)

// inWorld runs test with gRPC and REST on one port.
func inWorld(t *testing.T, test func(*world), opts ...server.Option) {
	runWorld(t, onePort, test, opts)
}

// onEachLayout runs test on each of the ways that gRPC is served.
func onEachLayout(t *testing.T, test func(*world), opts ...server.Option) {
	t.Run("one port", func(t *testing.T) { runWorld(t, onePort, test, opts) })
	t.Run("one port, native", func(t *testing.T) { runWorld(t, onePortNative, test, opts) })
	t.Run("two ports", func(t *testing.T) { runWorld(t, twoPorts, test, opts) })
}

func runWorld(t *testing.T, ports layout, test func(*world), opts []server.Option) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, dir: t.TempDir(), ca: pki.MustIssue(nil, pki.Spec{Name: "studio"}), grpcPort: newPort(), restPort: newPort()}
		w.layout = ports
		if ports != twoPorts {
			w.restPort = w.grpcPort
		}
		network := allocatortest.NewNetwork()
		logger := slog.New(slog.NewTextHandler(w, nil))
		w.eu = allocatortest.New(t, "eu",
			allocatortest.WithNetwork(network), allocatortest.WithServers(100), allocatortest.WithInterceptor(w.record))
		w.us = allocatortest.New(t, "us", allocatortest.WithNetwork(network), allocatortest.WithServers(100))
		other := w.us.Policy(1, 1)
		other.Namespace = "other"
		euSecret, usSecret := w.eu.Secret(), w.us.Secret()
		usSecret.Namespace = ""
		var err error
		policies := policy.Static(w.eu.Policy(1, 1), w.us.Policy(2, 1), other)
		w.router, err = allocator.New(t.Context(), policies, mtls.Static(euSecret, usSecret),
			allocator.WithDialOptions(network.DialOption()), allocator.WithLogger(logger), allocator.WithTimeouts(25*time.Second, 0))
		w.must(err)
		t.Cleanup(func() { w.router.Close() })

		own := pki.MustIssue(w.ca, pki.Spec{Usage: pki.Server, Hosts: []string{"router.test"}})
		w.write("tls.crt", own.CertPEM)
		w.write("tls.key", own.KeyPEM)
		w.must(os.Mkdir(filepath.Join(w.dir, "ca"), 0o700))
		w.write("ca/studio.crt", w.ca.CertPEM)
		config := mtls.ServerConfig{Dir: w.dir, ClientCADir: filepath.Join(w.dir, "ca"), Logger: logger}
		config.OptionalCertificate = slices.ContainsFunc(opts, isOptionalCertificate)
		w.trust, err = mtls.NewServer(config)
		w.must(err)
		t.Cleanup(w.trust.Close)

		w.server, err = server.New(w.router, append(opts, server.WithTLS(w.trust), server.WithLogger(logger))...)
		w.must(err)
		ctx, cancel := context.WithCancel(context.Background())
		served := make(chan error)
		listeners := server.Listeners{GRPC: w.grpcPort, REST: w.restPort}
		go func() { served <- w.server.Serve(ctx, listeners) }()
		w.stop = sync.OnceFunc(func() {
			cancel()
			w.must(<-served)
		})
		t.Cleanup(w.stop)
		test(w)
	})
}

func (w *world) record(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	w.mu.Lock()
	w.lastHeader, _ = metadata.FromIncomingContext(ctx)
	w.mu.Unlock()
	return next(ctx, req)
}

func (w *world) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.logged.Write(line)
}

func (w *world) log() string {
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.logged.String()
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) expect(text string, parts ...string) {
	w.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			w.Errorf("%q is not in %.2000q", part, text)
		}
	}
}

func (w *world) expectCode(err error, want codes.Code) {
	w.Helper()
	if status.Code(err) != want {
		w.Errorf("got %v, want %v", err, want)
	}
}

func (w *world) expectReason(err error, want wire.Reason) {
	w.Helper()
	if wire.ReasonOf(status.Convert(err)) != want {
		w.Errorf("got %v, want %v", err, want)
	}
}

func (w *world) write(name string, data []byte) {
	w.must(os.WriteFile(filepath.Join(w.dir, name), data, 0o600))
}

// client keeps a connection for each protocol, and a session to resume.
type client struct {
	*world
	tls    *tls.Config
	conn   *grpc.ClientConn
	h1, h2 *http.Transport
}

func (w *world) named(name string) *client {
	return w.client(pki.MustIssue(w.ca, pki.Spec{Usage: pki.Client, Name: name}))
}

func (w *world) client(id *pki.Identity) *client {
	roots, err := certs.Parse(w.ca.CertPEM)
	w.must(err)
	c := &client{world: w, tls: &tls.Config{
		ServerName:         "router.test",
		RootCAs:            certs.Pool(roots),
		ClientSessionCache: tls.NewLRUClientSessionCache(1),
	}}
	if id != nil {
		c.tls.Certificates = []tls.Certificate{*id.TLS}
	}
	// Each offers in ALPN what is taken for the mark of the other.
	proxy := c.tls.Clone()
	if w.layout != onePortNative {
		proxy.NextProtos = []string{"h2", "http/1.1"}
	}
	c.conn, err = grpc.NewClient("passthrough:///router.test", grpc.WithTransportCredentials(credentials.NewTLS(proxy)),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return w.grpcPort.DialContext(ctx) }))
	w.must(err)
	dialREST := func(ctx context.Context, _, _ string) (net.Conn, error) { return w.restPort.DialContext(ctx) }
	c.h1 = &http.Transport{TLSClientConfig: c.tls.Clone(), DialContext: dialREST}
	c.h2 = &http.Transport{TLSClientConfig: c.tls.Clone(), DialContext: dialREST, Protocols: new(http.Protocols)}
	c.h2.Protocols.SetHTTP2(true)
	w.Cleanup(func() {
		c.conn.Close()
		c.h1.CloseIdleConnections()
		c.h2.CloseIdleConnections()
	})
	return c
}

func (c *client) allocate(namespace string, headers ...string) (string, error) {
	reply, err := allocationpb.NewAllocationServiceClient(c.conn).Allocate(
		metadata.AppendToOutgoingContext(c.Context(), headers...), &allocationpb.AllocationRequest{Namespace: namespace})
	return reply.GetGameServerName(), err
}

// post returns the status, headers and body as one text, or the error.
func (c *client) post(over *http.Transport, body io.Reader, headers ...string) string {
	return c.send(over, http.MethodPost, "/gameserverallocation", body, headers...)
}

func (c *client) send(over *http.Transport, method, path string, body io.Reader, headers ...string) string {
	req, err := http.NewRequestWithContext(c.Context(), method, "https://router.test"+path, body)
	c.must(err)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Add(headers[i], headers[i+1])
	}
	reply, err := over.RoundTrip(req)
	if err != nil {
		return err.Error()
	}
	defer reply.Body.Close()
	text, _ := io.ReadAll(reply.Body)
	return fmt.Sprintf("%s %v %s", reply.Status, reply.Header, text)
}

// served counts the protocols, of three, over which the client gets a server.
func (c *client) served() (n int) {
	if _, err := c.allocate(""); err == nil {
		n++
	}
	return n + strings.Count(c.post(c.h1, nil)+c.post(c.h2, nil), "200 OK")
}

func (c *client) dial() *tls.Conn {
	socket, err := c.restPort.DialContext(c.Context())
	c.must(err)
	conn := tls.Client(socket, c.tls)
	c.Cleanup(func() { socket.Close() })
	return conn
}
