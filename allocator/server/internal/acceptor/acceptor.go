// Package acceptor accepts connections to the server's API ports. It does the
// TLS handshake, bounds the number of connections, and shuts a client out again
// when trust in it ends. It serves none of the protocols that follow.
package acceptor

import (
	"container/list"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Trust is the server's certificate and its trust in clients. An *mtls.Server is one.
type Trust interface {
	// TLS returns a new configuration for handshakes.
	TLS() *tls.Config
	// Identify names a client, or returns a *tls.CertificateVerificationError.
	Identify(chain []*x509.Certificate) (client string, err error)
}

// Result is how a connection's opening ended.
type Result string

// The results.
const (
	Accepted   Result = "accepted"
	Probe      Result = "probe"    // it ended before a certificate was shown
	Rejected   Result = "rejected" // its certificate is not trusted
	TimedOut   Result = "timeout"
	Overloaded Result = "overloaded"
)

// Config configures an Acceptor. Only Trust and MaxUnproven may be left out.
type Config struct {
	// Trust is nil for plain text.
	Trust Trust
	// MaxConnections is shared by all of the Acceptor's listeners.
	MaxConnections int
	// MaxUnproven, if set, lets in that many connections with no certificate, until [Conn.Prove].
	MaxUnproven      int
	HandshakeTimeout time.Duration
	Logger           *slog.Logger
	// Observe is told of each connection once, from many goroutines.
	Observe func(Result)
}

// Acceptor keeps the open connections of any number of listeners.
type Acceptor struct {
	config   Config
	logLimit *rate.Limiter
	lifetime context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup

	mu sync.Mutex
	// open maps each connection to its place in handshaking or in unproven, or to nil once it has none.
	open        map[*Conn]*list.Element
	handshaking list.List // of *Conn, oldest first
	unproven    list.List // of *Conn, the next to go first
	charges     int       // the sum of theirs
}

// New returns an Acceptor, which must be closed.
func New(config Config) *Acceptor {
	a := &Acceptor{
		config:   config,
		logLimit: rate.NewLimiter(rate.Every(10*time.Second), 10),
		open:     map[*Conn]*list.Element{},
	}
	a.lifetime, a.stop = context.WithCancel(context.Background())
	if config.Trust != nil {
		a.running.Go(a.recheckLoop)
	}
	return a
}

// Close closes the listeners and waits for the Acceptor's goroutines. The
// connections that were handed out stay their servers' to close.
func (a *Acceptor) Close() {
	a.stop()
	a.running.Wait()
}

// add reports whether there was room for c. It makes room by dropping an unproven connection or
// the oldest unfinished handshake, so that whoever holds sockets open cannot keep clients out.
func (a *Acceptor) add(c *Conn) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.open) >= a.config.MaxConnections {
		next := a.handshaking.Front()
		if a.unproven.Len() > a.handshaking.Len() { // the longer list, in which the oldest has had the most time
			next = a.unproven.Front()
		}
		if next == nil {
			return false
		}
		a.dropLocked(next.Value.(*Conn))
	}
	a.open[c] = a.handshaking.PushBack(c)
	return true
}

func (a *Acceptor) markEstablished(c *Conn) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.unlistLocked(c)
}

func (a *Acceptor) remove(c *Conn) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.unlistLocked(c)
	delete(a.open, c)
}

func (a *Acceptor) dropLocked(c *Conn) {
	a.unlistLocked(c)
	delete(a.open, c)
	c.socket.Close()
}

// unlistLocked takes c out of the list that it is in, if any.
func (a *Acceptor) unlistLocked(c *Conn) {
	place := a.open[c]
	if place == nil {
		return
	}
	a.handshaking.Remove(place) // a list ignores an element of another
	a.unproven.Remove(place)
	a.charges -= int(c.charges.Swap(0))
	a.open[c] = nil
}

// established returns the open connections that have a certificate.
func (a *Acceptor) established() []*Conn {
	a.mu.Lock()
	defer a.mu.Unlock()
	var conns []*Conn
	for c, place := range a.open {
		if place == nil && len(c.chain) > 0 {
			conns = append(conns, c)
		}
	}
	return conns
}

// warn logs at a limited rate, since anyone can cause a warning.
func (a *Acceptor) warn(message string, args ...any) {
	allowed := a.logLimit.Allow()
	if allowed {
		a.config.Logger.Warn(message, args...)
	}
}

func (a *Acceptor) logRejection(message string, c *Conn, rejection *tls.CertificateVerificationError) {
	leaf := rejection.UnverifiedCertificates[0]
	a.warn(message,
		"subject", fmt.Sprintf("%.300s", leaf.Subject),
		"issuer", fmt.Sprintf("%.300s", leaf.Issuer),
		"reason", fmt.Sprintf("%.500s", rejection.Err),
		"peer", c.socket.RemoteAddr().String())
}
