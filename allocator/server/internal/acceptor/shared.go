package acceptor

import (
	"context"
	"crypto/tls"
	"net"
	"slices"

	"github.com/allocrouter/allocrouter/allocator/server/internal/sniff"
)

// ListenShared is [Acceptor.Listen] for a port that has both gRPC and REST. The connections
// of gRPC libraries come from grpcOnly, and all others from mixed, which stands for the
// port: it reports a failure, and closes inner. maxStreams is both servers' limit.
func (a *Acceptor) ListenShared(inner net.Listener, maxStreams uint32) (grpcOnly, mixed net.Listener) {
	l := a.newListener(inner, "h2", "http/1.1")
	l.branch = &branch{address: inner.Addr(), maxStreams: maxStreams, ready: make(chan *Conn)}
	l.branch.lifetime, l.branch.stop = context.WithCancel(a.lifetime)
	if l.tls != nil {
		noteOfferedProtocols(l.tls)
	}
	a.running.Go(l.acceptLoop)
	return l.branch, l
}

// handshakeOf is the key under which a handshake's context has its *Conn.
type handshakeOf struct{}

func noteOfferedProtocols(config *tls.Config) {
	next := config.GetConfigForClient
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		hello.Context().Value(handshakeOf{}).(*Conn).offersHTTP1 = slices.Contains(hello.SupportedProtos, "http/1.1")
		if next == nil {
			return nil, nil //nolint:nilnil // which means config itself
		}
		return next(hello)
	}
}

// branch is the listener of a shared port's gRPC libraries.
type branch struct {
	address    net.Addr
	maxStreams uint32
	ready      chan *Conn
	lifetime   context.Context
	stop       context.CancelFunc
}

// take reports whether c is a gRPC library's. If so, it has been handed out or closed.
func (b *branch) take(port context.Context, c *Conn) bool {
	if c.offersHTTP1 {
		return false
	}
	unregister := context.AfterFunc(port, func() { c.socket.Close() })
	conn, isGRPC := sniff.IsGRPCLibrary(c.Conn, b.maxStreams)
	unregister()
	c.Conn = conn
	if isGRPC {
		c.handTo(b.lifetime, b.ready)
	}
	return isGRPC
}

func (b *branch) Accept() (net.Conn, error) {
	select {
	case c := <-b.ready:
		return c, nil
	case <-b.lifetime.Done():
		return nil, net.ErrClosed
	}
}

func (b *branch) Close() error {
	b.stop()
	return nil
}

func (b *branch) Addr() net.Addr { return b.address }
