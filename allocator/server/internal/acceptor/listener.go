package acceptor

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"
)

// acceptPause is the wait after a failed accept. The usual cause, a lack of descriptors, passes.
const acceptPause = 50 * time.Millisecond

// listener hands out the connections of inner once their handshakes are over.
type listener struct {
	acceptor *Acceptor
	inner    net.Listener
	tls      *tls.Config // nil for plain text
	ready    chan *Conn
	branch   *branch         // nil unless the port is shared
	lifetime context.Context // its cause is Accept's error
	stop     context.CancelCauseFunc
}

// Listen starts accepting on inner, and offers protocols in ALPN. The returned
// listener yields a *Conn for each trusted client. Closing it closes inner, and
// ends the handshakes that are under way.
func (a *Acceptor) Listen(inner net.Listener, protocols ...string) net.Listener {
	l := a.newListener(inner, protocols...)
	a.running.Go(l.acceptLoop)
	return l
}

func (a *Acceptor) newListener(inner net.Listener, protocols ...string) *listener {
	l := &listener{acceptor: a, inner: inner, ready: make(chan *Conn)}
	l.lifetime, l.stop = context.WithCancelCause(a.lifetime)
	if a.config.Trust != nil {
		l.tls = a.config.Trust.TLS()
		l.tls.NextProtos = protocols
	}
	return l
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.ready:
		return c, nil
	case <-l.lifetime.Done():
		return nil, context.Cause(l.lifetime)
	}
}

func (l *listener) Close() error {
	l.stop(net.ErrClosed)
	return l.inner.Close()
}

func (l *listener) Addr() net.Addr { return l.inner.Addr() }

func (l *listener) acceptLoop() {
	context.AfterFunc(l.lifetime, func() { l.inner.Close() })
	for l.lifetime.Err() == nil {
		socket, err := l.inner.Accept()
		switch {
		case err == nil:
			l.admit(socket)
		case errors.Is(err, net.ErrClosed), l.lifetime.Err() != nil:
			l.stop(fmt.Errorf("accepting on %s: %w", l.Addr(), err))
		default:
			l.acceptor.warn("cannot accept a connection", "error", err)
			time.Sleep(acceptPause)
		}
	}
}

func (l *listener) admit(socket net.Conn) {
	c := &Conn{Conn: socket, socket: socket, acceptor: l.acceptor}
	c.trusted, c.shutOut = context.WithCancel(context.Background())
	added := l.acceptor.add(c)
	if !added {
		l.acceptor.config.Observe(Overloaded)
		socket.Close()
		return
	}
	l.acceptor.running.Go(func() { l.establish(c) })
}

func (l *listener) establish(c *Conn) {
	client, err := l.handshake(c)
	if err != nil {
		l.reportFailure(c, err)
		c.Close()
		return
	}
	c.client.Store(&client)
	if l.isUnproven(c) {
		l.acceptor.markUnproven(c)
	} else {
		l.acceptor.markEstablished(c)
	}
	l.acceptor.config.Observe(Accepted)
	if l.branch == nil || !l.branch.take(l.lifetime, c) {
		c.handTo(l.lifetime, l.ready)
	}
}

// handTo gives c to a listener's Accept, or closes it if the listener's lifetime ends first.
func (c *Conn) handTo(lifetime context.Context, ready chan<- *Conn) {
	select {
	case ready <- c:
	case <-lifetime.Done():
		c.Close()
	}
}

func (l *listener) handshake(c *Conn) (client string, err error) {
	if l.tls == nil {
		return "", nil
	}
	ctx, cancel := context.WithTimeout(l.lifetime, l.acceptor.config.HandshakeTimeout)
	defer cancel()
	secured := tls.Server(c.socket, l.tls)
	if err := secured.HandshakeContext(context.WithValue(ctx, handshakeOf{}, c)); err != nil {
		return "", err
	}
	c.Conn = secured
	c.chain = secured.ConnectionState().PeerCertificates
	if l.isUnproven(c) {
		return "", nil
	}
	return l.acceptor.config.Trust.Identify(c.chain)
}

func (l *listener) isUnproven(c *Conn) bool {
	return l.acceptor.config.MaxUnproven > 0 && len(c.chain) == 0
}

// reportFailure logs only a certificate that was shown and rejected. The rest is what load balancers do all day.
func (l *listener) reportFailure(c *Conn, err error) {
	rejection, isRejection := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case isRejection && len(rejection.UnverifiedCertificates) > 0:
		l.acceptor.logRejection("client certificate rejected", c, rejection)
		l.acceptor.config.Observe(Rejected)
	case errors.Is(err, context.DeadlineExceeded):
		l.acceptor.config.Observe(TimedOut)
	default:
		l.acceptor.config.Observe(Probe)
	}
}
