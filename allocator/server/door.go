package server

import (
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/allocrouter/allocrouter/internal/sniff"
)

// door admits connections to the API ports: it shakes hands, picks the server,
// and shuts a client out again when trust in it ends.
type door struct {
	*Server
	rejections *rate.Limiter // of log lines
	admitting  sync.WaitGroup

	mu        sync.Mutex
	open      map[*conn]*list.Element // with its place in strangers, if it has one
	strangers list.List               // of the *conn still shaking hands, oldest first
}

// accept serves listener, if any, until it is closed. With both queues it is the shared port.
func (d *door) accept(stopping context.Context, listener net.Listener, grpc, rest *queue) error {
	if listener == nil {
		return nil
	}
	var config *tls.Config
	if d.config.tls != nil {
		config = d.config.tls.TLS()
		if config.NextProtos = []string{"h2"}; rest != nil {
			config.NextProtos = []string{"h2", "http/1.1"}
		}
	}
	for {
		socket, err := listener.Accept()
		switch {
		case err == nil:
			c := &conn{Conn: socket, socket: socket, door: d, receiving: make(chan struct{}, maxReceiving)}
			if d.remember(c) {
				d.admitting.Go(func() { d.admit(stopping, c, config, grpc, rest) })
			} else {
				d.metrics.countConnection(shed)
				socket.Close()
			}
		case stopping.Err() != nil:
			return nil //nolint:nilerr // the stop has closed the listener
		case errors.Is(err, net.ErrClosed):
			return fmt.Errorf("accepting on %s: %w", listener.Addr(), err)
		default: // out of descriptors, most likely, which passes
			if d.rejections.Allow() {
				d.config.logger.Warn("cannot accept a connection", "error", err)
			}
			time.Sleep(50 * time.Millisecond)
		}
	}
}

func (d *door) admit(stopping context.Context, c *conn, config *tls.Config, grpc, rest *queue) {
	handedOn := context.AfterFunc(stopping, func() { c.socket.Close() })
	defer handedOn()
	client, err := d.shakeHands(c, config)
	if d.metrics.countConnection(d.judge(c, err)); err != nil {
		c.Close()
		return
	}
	d.recognize(c, client)
	isGRPC := rest == nil
	if grpc != nil && rest != nil {
		var sniffed net.Conn
		if sniffed, isGRPC, err = (sniff.Config{Patience: bodyTimeout, Idle: idleTimeout, MaxStreams: maxStreams}).Conn(c.Conn); err != nil {
			c.Close()
			return
		}
		c.Conn = sniffed
	}
	if handedOn(); isGRPC {
		grpc.put(c)
	} else {
		rest.put(c)
	}
}

func (d *door) shakeHands(c *conn, config *tls.Config) (client string, err error) {
	if config == nil {
		return "", nil
	}
	secured := tls.Server(c.socket, config)
	_ = secured.SetDeadline(time.Now().Add(handshakeTimeout))
	if err := secured.Handshake(); err != nil {
		return "", err
	}
	_ = secured.SetDeadline(time.Time{})
	c.Conn, c.chain = secured, secured.ConnectionState().PeerCertificates
	return d.config.tls.Identify(c.chain)
}

// judge logs only a certificate that was shown and rejected. The rest is what load balancers do all day.
func (d *door) judge(c *conn, handshake error) admission {
	switch refusal, ok := errors.AsType[*tls.CertificateVerificationError](handshake); {
	case handshake == nil:
		return accepted
	case ok && len(refusal.UnverifiedCertificates) > 0:
		d.logRejection("client certificate rejected", c, refusal)
		return rejected
	case isTimeout(handshake):
		return timedOut
	default:
		return probe
	}
}

func (d *door) logRejection(message string, c *conn, refusal *tls.CertificateVerificationError) {
	if leaf := refusal.UnverifiedCertificates[0]; d.rejections.Allow() {
		d.config.logger.Warn(message, "subject", fmt.Sprintf("%.300s", leaf.Subject), "issuer", fmt.Sprintf("%.300s", leaf.Issuer),
			"reason", fmt.Sprintf("%.500s", refusal.Err), "peer", c.socket.RemoteAddr().String())
	}
}

// remember makes room by dropping the oldest unfinished handshake, so that
// strangers who hold sockets open cannot keep clients out.
func (d *door) remember(c *conn) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.open) >= maxConnections {
		if d.strangers.Len() == 0 {
			return false
		}
		oldest := d.strangers.Remove(d.strangers.Front()).(*conn)
		delete(d.open, oldest)
		oldest.socket.Close()
	}
	d.open[c] = d.strangers.PushBack(c)
	return true
}

func (d *door) recognize(c *conn, client string) {
	c.client.Store(&client)
	d.mu.Lock()
	defer d.mu.Unlock()
	if place := d.open[c]; place != nil {
		d.strangers.Remove(place)
		d.open[c] = nil
	}
}

func (d *door) forget(c *conn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if place := d.open[c]; place != nil {
		d.strangers.Remove(place)
	}
	delete(d.open, c)
}
