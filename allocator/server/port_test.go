package server_test

import (
	"context"
	"io"
	"net"

	"github.com/allocrouter/allocrouter/internal/memnet"
)

// port is a listener in memory, with bufconn's buffers and net.Pipe's deadlines.
// bufconn's own end a TLS connection for good, and net/http lets one pass after every request.
type port struct{ *memnet.Listener }

func newPort() port { return port{memnet.New().Listen(4 << 20)} }

func (p port) Accept() (net.Conn, error) { return piped(p.Listener.Accept()) }

func (p port) DialContext(ctx context.Context) (net.Conn, error) {
	return piped(p.Listener.DialContext(ctx))
}

func piped(buffered net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		_, _ = io.Copy(far, buffered)
	}()
	go func() {
		defer buffered.Close()
		_, _ = io.Copy(buffered, far)
		_, _ = io.Copy(io.Discard, far) // the peer has gone, but what it sent can still be read
	}()
	return near, nil
}
