package allocatortest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/internal/memnet"
)

const socketBuffer = 64 << 10

// Network connects clients to clusters in memory, still with real gRPC and TLS.
// In a testing/synctest bubble, where it must also be made, minutes of faults
// and timeouts pass in an instant.
type Network struct {
	memory    memnet.Network
	mu        sync.Mutex
	listeners map[string]*memnet.Listener // nil for an address that is only reserved
}

// NewNetwork returns a network with no cluster on it. See [WithNetwork].
func NewNetwork() *Network {
	return &Network{memory: memnet.New(), listeners: map[string]*memnet.Listener{}}
}

// DialOption makes a gRPC client dial on the network. An address where nothing
// listens fails with [syscall.ECONNREFUSED]. With [grpc.NewClient], put
// "passthrough:///" before the endpoint, since DNS does not know it.
func (n *Network) DialOption() grpc.DialOption { return grpc.WithContextDialer(n.dial) }

func (n *Network) dial(ctx context.Context, address string) (net.Conn, error) {
	n.mu.Lock()
	listener := n.listeners[address]
	n.mu.Unlock()
	if listener != nil {
		if conn, err := listener.DialContext(ctx); err == nil {
			return &memoryConn{Conn: conn, remote: memoryAddr(address)}, nil
		}
	}
	cause := cmp.Or[error](ctx.Err(), syscall.ECONNREFUSED)
	return nil, &net.OpError{Op: "dial", Net: "tcp", Addr: memoryAddr(address), Err: cause}
}

func (n *Network) reserve(address string) (port, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if _, taken := n.listeners[address]; taken {
		return nil, fmt.Errorf("listening on %s: %w", address, syscall.EADDRINUSE)
	}
	n.listeners[address] = nil
	return memoryPort{n, address}, nil
}

type memoryPort struct {
	network *Network
	name    string
}

func (p memoryPort) address() string { return p.name }

func (p memoryPort) listen() (net.Listener, error) {
	listener := p.network.memory.Listen(socketBuffer)
	p.network.mu.Lock()
	defer p.network.mu.Unlock()
	p.network.listeners[p.name] = listener
	return listener, nil
}

func (p memoryPort) release() {
	p.network.mu.Lock()
	defer p.network.mu.Unlock()
	delete(p.network.listeners, p.name)
}

type memoryAddr string

func (memoryAddr) Network() string  { return "tcp" }
func (a memoryAddr) String() string { return string(a) }

// memoryConn is a client's end of a connection.
type memoryConn struct {
	net.Conn
	remote memoryAddr
	closed atomic.Bool
}

func (c *memoryConn) RemoteAddr() net.Addr { return c.remote }

// Write succeeds after the server has hung up, as a first one does on TCP. The
// client then reads why, such as a TLS alert.
func (c *memoryConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if errors.Is(err, io.ErrClosedPipe) && !c.closed.Load() {
		return len(p), nil
	}
	return n, err
}

func (c *memoryConn) Close() error {
	c.closed.Store(true)
	return c.Conn.Close()
}
