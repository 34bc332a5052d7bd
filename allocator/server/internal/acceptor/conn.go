package acceptor

import (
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

	client     atomic.Pointer[string] // nil once it is no longer trusted
	calls      atomic.Int32
	idleChecks int // checks in a row that found it untrusted and without calls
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

// Close closes the connection, which then no longer counts towards the limit.
func (c *Conn) Close() error {
	c.acceptor.remove(c)
	return c.Conn.Close()
}
