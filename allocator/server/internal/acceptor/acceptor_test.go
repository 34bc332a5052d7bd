package acceptor_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/allocrouter/allocrouter/allocator/server/internal/acceptor"
	"github.com/allocrouter/allocrouter/internal/pki"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience only ends a test that has already failed.
const patience = time.Minute

// trust knows clients by their common name, and refuses the one that is denied.
type trust struct {
	own    *pki.Identity
	denied atomic.Pointer[string]
	checks atomic.Int32
}

func (t *trust) TLS() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{*t.own.TLS}, ClientAuth: tls.RequireAnyClientCert}
}

func (t *trust) Identify(chain []*x509.Certificate) (string, error) {
	t.checks.Add(1)
	name := chain[0].Subject.CommonName
	if name == *t.denied.Load() {
		return "", &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: errors.New("denied")}
	}
	return name, nil
}

// port is an Acceptor with one listener on loopback.
type port struct {
	*testing.T
	trust           *trust
	inner, listener net.Listener
	results         chan acceptor.Result
}

func newPort(t *testing.T, maxConnections int, handshakeTimeout time.Duration) *port {
	t.Parallel()
	p := &port{T: t, results: make(chan acceptor.Result, 100)}
	p.trust = &trust{own: pki.MustIssue(nil, pki.Spec{Usage: pki.Server, Name: "router"})}
	p.trust.denied.Store(new("denied"))
	var err error
	p.inner, err = net.Listen("tcp", "127.0.0.1:0")
	p.must(err)
	a := acceptor.New(acceptor.Config{
		Trust:            p.trust,
		MaxConnections:   maxConnections,
		HandshakeTimeout: handshakeTimeout,
		Logger:           slog.New(slog.DiscardHandler),
		Observe:          func(result acceptor.Result) { p.results <- result },
	})
	t.Cleanup(a.Close)
	p.listener = a.Listen(p.inner, "h2")
	return p
}

func (p *port) must(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func (p *port) dial() net.Conn {
	socket, err := net.Dial("tcp", p.listener.Addr().String())
	p.must(err)
	p.must(socket.SetDeadline(time.Now().Add(patience)))
	p.Cleanup(func() { socket.Close() })
	return socket
}

func (p *port) handshake(name string) *tls.Conn {
	id := pki.MustIssue(nil, pki.Spec{Usage: pki.Client, Name: name})
	conn := tls.Client(p.dial(), &tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{*id.TLS}, NextProtos: []string{"h2"}})
	p.must(conn.Handshake())
	return conn
}

// connect returns both ends of an accepted connection.
func (p *port) connect(name string) (*tls.Conn, *acceptor.Conn) {
	client := p.handshake(name)
	accepted, err := p.listener.Accept()
	p.must(err)
	p.Cleanup(func() { accepted.Close() })
	return client, accepted.(*acceptor.Conn)
}

func (p *port) expectResult(want acceptor.Result) {
	p.Helper()
	if got := <-p.results; got != want {
		p.Errorf("got %s, want %s", got, want)
	}
}

func (p *port) expectClosed(conn net.Conn) {
	p.Helper()
	_, err := conn.Read(make([]byte, 1))
	if !errors.Is(err, io.EOF) {
		p.Errorf("it was not closed: %v", err)
	}
}

func (p *port) awaitChecks(n int32) {
	goal := p.trust.checks.Load() + n
	for deadline := time.Now().Add(patience); p.trust.checks.Load() < goal; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.Fatal("the connections are not checked again")
		}
	}
}

func TestOnlyTrustedClientsAreHandedOut(t *testing.T) {
	p := newPort(t, 10, patience)
	p.dial().Close()
	p.expectResult(acceptor.Probe)
	p.expectClosed(p.handshake("denied"))
	p.expectResult(acceptor.Rejected)

	client, accepted := p.connect("matchmaker")
	p.expectResult(acceptor.Accepted)
	name, trusted := accepted.BeginCall()
	protocol := client.ConnectionState().NegotiatedProtocol
	if name != "matchmaker" || !trusted || protocol != "h2" {
		t.Errorf("got %q, %v, %q", name, trusted, protocol)
	}
}

func TestASlowHandshakeIsCutOff(t *testing.T) {
	p := newPort(t, 10, 10*time.Millisecond)
	p.expectClosed(p.dial())
	p.expectResult(acceptor.TimedOut)
}

func TestHandshakesMakeRoomAndClientsDoNot(t *testing.T) {
	p := newPort(t, 2, 2*patience)
	silent := p.dial()
	p.connect("first")
	_, second := p.connect("second")
	p.expectClosed(silent)
	for range 3 {
		<-p.results
	}

	p.expectClosed(p.dial())
	p.expectResult(acceptor.Overloaded)

	second.Close()
	p.connect("third")
}

func TestAnUntrustedConnectionClosesAfterItsLastCall(t *testing.T) {
	p := newPort(t, 10, patience)
	client, leaver := p.connect("leaver")
	_, stayer := p.connect("stayer")
	leaver.BeginCall()
	p.trust.denied.Store(new("leaver"))
	p.awaitChecks(5) // two of the first round, and then more rounds than an idle connection lasts

	if _, trusted := leaver.BeginCall(); trusted {
		t.Error("it may begin another call")
	}
	_, err := leaver.Write([]byte("x"))
	p.must(err)
	_, err = client.Read(make([]byte, 1))
	p.must(err)
	leaver.EndCall()
	p.expectClosed(client)
	if _, trusted := stayer.BeginCall(); !trusted {
		t.Error("another client was shut out")
	}
}

func TestClosingEndsHandshakesAndLeavesConnections(t *testing.T) {
	p := newPort(t, 10, 2*patience)
	silent := p.dial()
	_, accepted := p.connect("matchmaker")
	p.listener.Close()
	p.expectClosed(silent)
	_, err := accepted.Write([]byte("x"))
	p.must(err)
	if _, err := p.listener.Accept(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("got %v", err)
	}
}

func TestAcceptFailsWithTheInnerListener(t *testing.T) {
	p := newPort(t, 10, patience)
	p.inner.Close()
	if _, err := p.listener.Accept(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("got %v", err)
	}
}
