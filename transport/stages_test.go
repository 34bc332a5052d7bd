package transport_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/transport"
)

func tls12(c *tls.Config)  { c.MaxVersion = tls.VersionTLS12 }
func anyone(c *tls.Config) { c.ClientAuth = tls.NoClientCert }
func offer(protocols ...string) func(*tls.Config) {
	return func(c *tls.Config) { c.NextProtos = protocols }
}

// dialling is a peer, and how the client departs from plain mTLS to loopback.
type dialling struct {
	peer      peer
	host      string
	plaintext bool
	client    func(*mtls.ClientConfig)
}

func (d dialling) target(t *testing.T) transport.Target {
	if d.peer == nil {
		d.peer = allocator(serverTLS(server))
	}
	host, port, _ := net.SplitHostPort(d.peer.start(t))
	config := mtls.ClientConfig{Certificate: client, CA: serverCA.CertPEM}
	if d.client != nil {
		d.client(&config)
	}
	return transport.Target{Address: net.JoinHostPort(cmp.Or(d.host, host), port), TLS: must(config.TLS()), Plaintext: d.plaintext}
}

func presenting(cert *tls.Certificate) func(*mtls.ClientConfig) {
	return func(c *mtls.ClientConfig) { c.Certificate = cert }
}

func trusting(ca ...[]byte) func(*mtls.ClientConfig) {
	return func(c *mtls.ClientConfig) { c.CA = slices.Concat(ca...) }
}

func expecting(name string) func(*mtls.ClientConfig) {
	return func(c *mtls.ClientConfig) { c.ServerName = name }
}

func chainOnly(c *mtls.ClientConfig) { c.ChainOnly = true }

// Short names for the tables of failures.
const (
	dns      = transport.StageDNS
	connect  = transport.StageConnect
	theirs   = transport.StageServerCertificate
	ours     = transport.StageClientCertificate
	protocol = transport.StageProtocol
)

func TestFailuresNameTheirStageAndFix(t *testing.T) {
	yesterday := time.Now().AddDate(0, 0, -1)
	expired := pki.MustIssue(serverCA, pki.Spec{Usage: pki.Server, Hosts: []string{"127.0.0.1"}, NotAfter: yesterday})
	expiredServer := allocator(serverTLS(expired))
	expiredClient := presenting(pki.MustIssue(clientCA, pki.Spec{Usage: pki.Client, Name: "router", NotAfter: yesterday}).TLS)
	forClients := pki.MustIssue(serverCA, pki.Spec{Usage: pki.Client, Hosts: []string{"127.0.0.1"}})
	stranger := presenting(clientUnder(otherCA))
	old := allocator(serverTLS(server, tls12))
	// The server's side of an open connection keeps the port from other programs.
	nobody := func(t *testing.T, l net.Listener) {
		near := must(net.Dial("tcp", l.Addr().String()))
		far := must(l.Accept())
		t.Cleanup(func() { near.Close(); far.Close() })
		l.Close()
	}
	for name, test := range map[string]struct {
		dialling
		stage transport.Stage
		texts string
	}{
		"unknown host":          {dialling{host: "typo.invalid"}, dns, "no such host|check the spelling"},
		"refused":               {dialling{peer: nobody}, connect, "connection refused|nothing listens there"},
		"refused by the proxy":  {dialling{peer: nobody, host: "proxied.example"}, connect, "502|the proxy"},
		"hangs up":              {dialling{peer: raw(func(net.Conn) {})}, connect, "closed during the TLS handshake|healthy backends"},
		"plain HTTP":            {dialling{peer: web(nil, 404)}, protocol, "plain HTTP|gRPC port"},
		"plain HTTP, plaintext": {dialling{peer: web(nil, 404), plaintext: true}, protocol, "HTTP/2|gRPC port"},
		"REST over HTTP/2":      {dialling{peer: web(serverTLS(server, offer("h2")), 404)}, protocol, "REST-only|gRPC port"},
		"REST that says 200":    {dialling{peer: web(serverTLS(server, offer("h2")), 200)}, protocol, "REST-only|gRPC port"},
		"REST over HTTP/1.1": {
			dialling{peer: web(serverTLS(server, offer("http/1.1")), 404)}, protocol, "does not offer gRPC|gRPC port",
		},
		"REST without ALPN": {dialling{peer: web(serverTLS(server), 404)}, protocol, "HTTP/2 (fix: use the allocator's gRPC port"},
		"proxy with no backend": {
			dialling{peer: web(serverTLS(server, offer("h2")), http.StatusServiceUnavailable)}, transport.StageCall, "503|any proxy",
		},
		"plaintext gRPC":      {dialling{peer: allocator(nil)}, protocol, `does not speak TLS|allocrouter/plaintext: "true"`},
		"TLS port, plaintext": {dialling{plaintext: true}, protocol, "without allocrouter/plaintext"},
		"unknown CA": {
			dialling{client: trusting(otherCA.CertPEM)}, theirs, `unknown authority|(fix: put the CA "CN=server-ca" in serverCa`,
		},
		"no CA": {dialling{client: trusting()}, theirs, `system's roots|"CN=server-ca"`},
		"only DNS names": {
			dialling{peer: allocator(serverTLS(serverFor("a.test", "b.test")))}, theirs, "a.test, b.test, not for 127.0.0.1|allocrouter/server-name",
		},
		"not the expected name": {dialling{client: expecting("a.test")}, theirs, "127.0.0.1, not for a.test"},
		"no names": {
			dialling{peer: allocator(serverTLS(serverFor()))}, theirs, `no names at all|allocrouter/chain-only: "true"`,
		},
		"server expired":       {dialling{peer: expiredServer}, theirs, "expired|renew the server's"},
		"not for servers":      {dialling{peer: allocator(serverTLS(forClients))}, theirs, "for server use"},
		"chain-only, expired":  {dialling{peer: expiredServer, client: chainOnly}, theirs, "renew the server's"},
		"chain-only, a client": {dialling{peer: allocator(serverTLS(forClients)), client: chainOnly}, theirs, "for server use"},
		"chain-only, unknown CA": {
			dialling{client: func(c *mtls.ClientConfig) { c.ChainOnly, c.CA = true, otherCA.CertPEM }}, theirs, "put the CA",
		},
		"rejected, TLS 1.3": {
			dialling{client: stranger}, ours, `unknown certificate authority|"CN=router" or its issuer "CN=other-ca"`,
		},
		"rejected, TLS 1.2": {
			dialling{peer: old, client: stranger}, ours, `unknown certificate authority|"CN=router" or its issuer "CN=other-ca"`,
		},
		"rejected by net/http":  {dialling{peer: web(serverTLS(server, offer("h2")), 404), client: stranger}, ours, "client CAs"},
		"ours expired, TLS 1.3": {dialling{client: expiredClient}, ours, `"CN=router" expired on|renew it`},
		"ours expired, TLS 1.2": {dialling{peer: old, client: expiredClient}, ours, `"CN=router" expired on|renew it`},
		"none sent, TLS 1.3":    {dialling{client: presenting(nil)}, ours, "we sent none"},
		"none sent, TLS 1.2":    {dialling{peer: old, client: presenting(nil)}, ours, "we sent none"},
		"rejected with no alert": {
			dialling{peer: raw(func(c net.Conn) { _ = tls.Server(c, serverTLS(server)).Handshake() })}, ours, "hung up after seeing",
		},
	} {
		t.Run(name, func(t *testing.T) {
			target := test.target(t)
			texts := append(strings.Split(test.texts, "|"), "(fix: ")
			_, err := transport.Check(t.Context(), target)
			wantFailure(t, err, test.stage, false, texts...)
			e := newPool(t, transport.Config{}).Endpoint(target, nil)
			_, err = allocate(t.Context(), e, 0)
			wantFailure(t, err, test.stage, false, append(texts, target.Address)...)
			want(t, "down", e.Down(), true)
		})
	}
}

// Under TLS 1.3 the server may hang up before our first write, with its alert still unread.
func TestRejectionIsNamedThoughAWriteFailsFirst(t *testing.T) {
	target := dialling{client: presenting(clientUnder(otherCA))}.target(t)
	_, err := transport.Check(t.Context(), target, grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
		const handshakeWrites = 2
		conn := must(net.Dial("tcp", target.Address))
		var writes atomic.Int32
		failed := make(chan struct{})
		fail := sync.OnceFunc(func() { close(failed) })
		return faultyConn{Conn: conn, close: conn.Close, write: func(data []byte) (int, error) {
			count := writes.Add(1)
			if count > handshakeWrites {
				fail()
				return 0, syscall.EPIPE
			}
			return conn.Write(data)
		}, read: func(data []byte) (int, error) {
			if writes.Load() >= handshakeWrites {
				<-failed
			}
			return conn.Read(data)
		}}, nil
	}))
	wantFailure(t, err, transport.StageClientCertificate, false, "unknown certificate authority")
}

func TestWaysToConnect(t *testing.T) {
	intermediate := func(ca *pki.Identity) *pki.Identity { return pki.MustIssue(ca, pki.Spec{Name: "intermediate"}) }
	chained := allocator(serverTLS(pki.MustIssue(intermediate(serverCA), pki.Spec{Usage: pki.Server, Hosts: []string{"127.0.0.1"}})))
	selfSigned := pki.MustIssue(nil, pki.Spec{Usage: pki.Server, Hosts: []string{"127.0.0.1"}})
	for name, test := range map[string]dialling{
		"mTLS":                     {},
		"TLS 1.2":                  {peer: allocator(serverTLS(server, tls12))},
		"one of a name's IPs":      {host: "replicas.test"},
		"through HTTPS_PROXY":      {host: "proxied.example"},
		"our intermediate":         {client: presenting(clientUnder(intermediate(clientCA)))},
		"their intermediate":       {peer: chained},
		"chain-only, intermediate": {peer: chained, client: chainOnly},
		"chain-only, no names":     {peer: allocator(serverTLS(serverFor())), client: chainOnly},
		"old and new CA":           {client: trusting(otherCA.CertPEM, serverCA.CertPEM)},
		"self-signed server":       {peer: allocator(serverTLS(selfSigned)), client: trusting(selfSigned.CertPEM)},
		"expected name":            {peer: allocator(serverTLS(serverFor("a.test"))), client: expecting("a.test")},
		"no client certificate":    {peer: allocator(serverTLS(server, anyone)), client: presenting(nil)},
		"plaintext":                {peer: allocator(nil), plaintext: true},
	} {
		t.Run(name, func(t *testing.T) {
			target := test.target(t)
			if cert, err := transport.Check(t.Context(), target); err != nil || (cert == nil) != test.plaintext {
				t.Errorf("Check: certificate %t, error %v", cert != nil, err)
			}
			e := newPool(t, transport.Config{}).Endpoint(target, nil)
			want(t, "server", wantServed(t, e), "gs")
			want(t, "knows the server's expiry", e.State().ServerExpiry.After(time.Now()), !test.plaintext)
		})
	}
}

func TestTimeoutsNameTheirStage(t *testing.T) {
	for stage, test := range map[transport.Stage]struct {
		dialling
		text string
	}{
		transport.StageDNS: {dialling{host: "hangs.test"}, "the resolver does not answer"},
		transport.StageConnect: {
			dialling{peer: raw(func(c net.Conn) { _, _ = io.Copy(io.Discard, c) })}, "accepted the connection and then stayed silent",
		},
	} {
		t.Run(string(stage), func(t *testing.T) {
			t.Parallel()
			target := test.target(t)
			e := newPool(t, transport.Config{}).Endpoint(target, nil)
			for _, connectTimeout := range []time.Duration{1500 * time.Millisecond, 0} {
				_, err := allocate(t.Context(), e, connectTimeout)
				wantFailure(t, err, stage, false, test.text)
			}
		})
	}
}

func TestNoQuietFallBackToPlaintext(t *testing.T) {
	_, err := transport.Check(t.Context(), transport.Target{Address: allocator(nil).start(t)})
	wantFailure(t, err, transport.StageConnect, false, "not marked as plaintext")
}

func TestConnectionsSpreadOverTheAddressesOfAName(t *testing.T) {
	first := dialling{host: "replicas.test"}.target(t)
	second, err := net.Listen("tcp", strings.Replace(first.Address, "replicas.test", "127.0.0.2", 1))
	if err != nil {
		t.Skipf("no second loopback address: %v", err)
	}
	named("second").over(serverTLS(server))(t, second)
	pool := newPool(t, transport.Config{Connections: 1})
	seen := map[string]bool{}
	for i := 0; i < 40 && len(seen) < 2; i++ {
		seen[wantServed(t, pool.Endpoint(first, nil))] = true
	}
	want(t, "replicas reached", len(seen), 2)
}

// token is per-call credentials. An empty one cannot be had.
type token string

func (token) RequireTransportSecurity() bool { return true }

func (k token) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	if k == "" {
		return nil, errors.New("no token today")
	}
	return map[string]string{"authorization": string(k)}, nil
}

func TestCredentialsAndDialOptions(t *testing.T) {
	echo := handler(func(ctx context.Context) (string, error) {
		md, _ := metadata.FromIncomingContext(ctx)
		return md["authorization"][0] + " " + md[":authority"][0] + " " + strings.Fields(md["user-agent"][0])[0], nil
	})
	target := dialling{peer: echo.over(serverTLS(server)), client: expecting("replicas.test")}.target(t)
	with := func(opts ...grpc.DialOption) *transport.Endpoint {
		return newPool(t, transport.Config{DialOptions: opts}).Endpoint(target, nil)
	}
	e := with(grpc.WithUserAgent("studio"))
	want(t, "per call", wantServed(t, e, grpc.PerRPCCredentials(token("a"))), "a replicas.test studio")
	want(t, "per pool", wantServed(t, with(grpc.WithPerRPCCredentials(token("b"))))[:1], "b")

	_, err := allocate(t.Context(), e, 0, grpc.PerRPCCredentials(token("")))
	wantFailure(t, err, transport.StageCall, false, "no token today", "check the per-call credentials")
	_, err = allocate(t.Context(), with(grpc.WithPerRPCCredentials(token(""))), 0)
	wantFailure(t, err, transport.StageCall, false, "no token today", "check the per-call credentials")

	target = transport.Target{Address: echo.over(nil).start(t), Plaintext: true}
	_, err = allocate(t.Context(), with(), 0, grpc.PerRPCCredentials(token("a")))
	wantFailure(t, err, transport.StageCall, false, "insecure connection")
}

func TestAnAnswerIsSentOnceWhateverItSays(t *testing.T) {
	const retries = `{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 3,
		"initialBackoff": "0.001s", "maxBackoff": "0.001s", "backoffMultiplier": 1, "retryableStatusCodes": ["UNAVAILABLE"]}}]}`
	for message, shown := range map[string]string{
		"busy\nlevel=INFO forged": "Unavailable: busy level=INFO forged",
		// This is from a proxy's own client.
		`connection error: desc = "transport: Error while dialing: allocrouter: this connection has ended"`: "has ended",
	} {
		calls := make(chan struct{}, 100)
		address := handler(func(context.Context) (string, error) {
			calls <- struct{}{}
			return "", status.Error(codes.Unavailable, message)
		}).over(serverTLS(server)).start(t)
		pool := newPool(t, transport.Config{DialOptions: []grpc.DialOption{grpc.WithDefaultServiceConfig(retries)}})
		_, err := allocate(t.Context(), pool.Endpoint(secure(address), nil), 0)
		wantFailure(t, err, transport.StageCall, true, shown)
		want(t, "code", status.Code(err), codes.Unavailable)
		want(t, "calls", len(calls), 1)
	}
}
