package server

import (
	"crypto/x509"
	"net"
	"sync/atomic"
)

// conn is a connection to an API port, and who is at its other end. It hides
// the *tls.Conn, so net/http takes it for plain text and finds HTTP/2 by its preface.
type conn struct {
	net.Conn
	door   *door
	socket net.Conn
	chain  []*x509.Certificate

	client    atomic.Pointer[string] // nil once it is no longer trusted
	calls     atomic.Int32
	arriving  atomic.Int32
	receiving chan struct{}
	quiet     int // sweeps in a row that found it untrusted and without calls
}

type connKey struct{}

// AuthType makes it the connection's credentials.AuthInfo.
func (*conn) AuthType() string { return "allocrouter" }

// enter returns the client. Unless it fails, the call counts until leave.
func (c *conn) enter() (string, error) {
	client := c.client.Load()
	if client == nil {
		return "", c.door.untrusted()
	}
	c.calls.Add(1)
	return *client, nil
}

func (c *conn) leave() { c.calls.Add(-1) }

func (c *conn) Close() error {
	c.door.forget(c)
	return c.Conn.Close()
}

// queue is the listener that a server gets its admitted connections from.
type queue struct {
	addr   net.Addr
	conns  chan net.Conn
	closed chan struct{}
	once   atomic.Bool
}

func newQueue(behind net.Listener) *queue {
	return &queue{addr: behind.Addr(), conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (q *queue) put(c net.Conn) {
	select {
	case q.conns <- c:
	case <-q.closed:
		c.Close()
	}
}

func (q *queue) Accept() (net.Conn, error) {
	select {
	case c := <-q.conns:
		return c, nil
	case <-q.closed:
		return nil, net.ErrClosed
	}
}

func (q *queue) Close() error {
	if !q.once.Swap(true) {
		close(q.closed)
	}
	return nil
}

func (q *queue) Addr() net.Addr { return q.addr }
