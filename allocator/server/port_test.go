package server_test

import (
	"context"
	"net"
	"sync"
)

// port is a listener in memory, whose connections have buffers and net.Pipe's deadlines.
//
// It does not use bufconn, which starts timers that are already due. In a bubble,
// Go 1.26's race detector crashes when two threads do that at once, and the fake
// clusters' network keeps only its own timers apart.
type port struct {
	dialled chan net.Conn
	closed  chan struct{}
	once    sync.Once
}

func newPort() *port { return &port{dialled: make(chan net.Conn), closed: make(chan struct{})} }

func (p *port) Accept() (net.Conn, error) {
	select {
	case conn := <-p.dialled:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *port) Close() error {
	p.once.Do(func() { close(p.closed) })
	return nil
}

func (p *port) Addr() net.Addr { return &net.UnixAddr{Net: "pipe", Name: "router.test"} }

func (p *port) DialContext(ctx context.Context) (net.Conn, error) {
	client, clientRelay := net.Pipe()
	server, serverRelay := net.Pipe()
	select {
	case p.dialled <- server:
		go relay(clientRelay, serverRelay)
		go relay(serverRelay, clientRelay)
		return client, nil
	case <-p.closed:
		return nil, net.ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// relay copies through a buffer, so that a write does not wait for the peer to read.
func relay(from, to net.Conn) {
	chunks := make(chan string, 1024)
	go func() {
		defer to.Close()
		for chunk := range chunks {
			_, _ = to.Write([]byte(chunk)) // a peer that has gone takes nothing more
		}
	}()
	defer close(chunks)
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		chunks <- string(buffer[:n])
	}
}
