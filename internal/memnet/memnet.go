// Package memnet is gRPC's bufconn, made safe for testing/synctest under -race.
//
// bufconn starts timers that are already due. In a bubble, Go 1.26 runs such a
// timer at once with one race context for all threads, and crashes if two overlap.
package memnet

import (
	"context"
	"net"
	"time"

	"google.golang.org/grpc/test/bufconn"
)

// Network lets one goroutine at a time start timers. A bubble needs one, made inside it.
type Network struct{ turn chan struct{} }

// New returns a Network.
func New() Network { return Network{turn: make(chan struct{}, 1)} }

// Listen returns a listener whose connections buffer size bytes each way.
func (n Network) Listen(size int) *Listener { return &Listener{bufconn.Listen(size), n} }

func (n Network) inTurn(do func() error) error {
	n.turn <- struct{}{}
	defer func() { <-n.turn }()
	return do()
}

// Listener is a net.Listener in memory.
type Listener struct {
	*bufconn.Listener
	network Network
}

// Accept returns the server's end of the next connection.
func (l *Listener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return conn{accepted, l.network}, nil
}

// DialContext returns the client's end of a new connection.
func (l *Listener) DialContext(ctx context.Context) (net.Conn, error) {
	var dialled net.Conn
	err := l.network.inTurn(func() (err error) {
		dialled, err = l.Listener.DialContext(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	return conn{dialled, l.network}, nil
}

type conn struct {
	net.Conn
	network Network
}

func (c conn) SetDeadline(t time.Time) error {
	return c.network.inTurn(func() error { return c.Conn.SetDeadline(t) })
}

func (c conn) SetReadDeadline(t time.Time) error {
	return c.network.inTurn(func() error { return c.Conn.SetReadDeadline(t) })
}

func (c conn) SetWriteDeadline(t time.Time) error {
	return c.network.inTurn(func() error { return c.Conn.SetWriteDeadline(t) })
}
