package acceptor

import (
	"context"
	"crypto/x509"
	"net"
	"sync/atomic"
)

// Conn is an accepted connection, and who is at its other end. It hides the
// *tls.Conn, so a server takes it for plain text.
type Conn struct {
	net.Conn
	acceptor *Acceptor
	socket   net.Conn // under the TLS; closing it never blocks
	chain    []*x509.Certificate
	// offersHTTP1 is set, on a shared port, if the client offered it in ALPN. No gRPC library does.
	offersHTTP1 bool

	client     atomic.Pointer[string] // nil once it is no longer trusted
	trusted    context.Context        // ends at the same time
	shutOut    context.CancelFunc
	calls      atomic.Int32
	charges    atomic.Int32 // while it is unproven: 1, and its refused requests
	idleChecks int          // checks in a row that found it untrusted and without calls
}

// BeginCall returns the client's name, and whether it is still trusted. If so,
// the Acceptor leaves the connection open until the matching EndCall.
func (c *Conn) BeginCall() (client string, trusted bool) {
	name := c.client.Load()
	if name == nil {
		return "", false
	}
	c.calls.Add(1)
	return *name, true
}

// EndCall ends a call that BeginCall allowed.
func (c *Conn) EndCall() { c.calls.Add(-1) }

// OnShutOut has f called, in a goroutine, once the client is no longer trusted.
func (c *Conn) OnShutOut(f func()) (unregister func() bool) { return context.AfterFunc(c.trusted, f) }

// Close closes the connection, which then no longer counts towards the limit.
func (c *Conn) Close() error {
	c.acceptor.remove(c)
	return c.Conn.Close()
}
