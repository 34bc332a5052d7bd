// Package transport keeps pooled gRPC connections to allocators. It knows
// whether a request left the process, and at which stage a connection failed.
//
// Most programs use it through package allocator, and meet only [Error].
package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/internal/advice"
)

// Target is an address and the way to secure connections to it.
type Target struct {
	// Address is host:port.
	Address string
	// TLS is required unless Plaintext is set.
	TLS       *tls.Config
	Plaintext bool
	// Token, if set, is a bearer token for every call and health check. It needs TLS.
	Token string
	// GivenIn is set by this module's own packages, so that an error's fix names a flag or an option. Unset, it names a policy.
	GivenIn advice.Source
}

// Check opens one connection to target, makes a health check and closes it. It
// returns the server's certificate if the handshake got that far. The error is
// an [*Error].
func Check(ctx context.Context, target Target, opts ...grpc.DialOption) (*x509.Certificate, error) {
	c, failure := newConn(target, opts)
	if failure != nil {
		return nil, failure
	}
	failure = c.open(ctx)
	serverCert := c.socket.snapshot().serverCert
	if failure != nil {
		return serverCert, failure
	}
	defer c.close()
	if c.caveat != nil {
		return serverCert, c.caveat
	}
	if refusal := c.checkToken(ctx); refusal != nil {
		return serverCert, refusal
	}
	return serverCert, nil
}

// Config sizes a Pool. The zero value gives the defaults.
type Config struct {
	// Connections is how many are kept to each endpoint, so that several replicas
	// behind a load balancer are within reach. Calls stay on one of them, and use
	// the others when it is busy, slow or hung. The default is 4.
	Connections int
	// Endpoints is how many endpoints keep connections. Past it, the one used
	// least recently loses them. The default is 128.
	Endpoints int
	// DialOptions apply to every connection. Transport credentials and retries
	// among them are ignored.
	DialOptions []grpc.DialOption
}

// Pool bounds the connections of a set of endpoints.
type Pool struct {
	connections int
	capacity    int
	dialOptions []grpc.DialOption
	open        *lru.Cache[*Endpoint, struct{}]

	mu         sync.Mutex // orders the start of a goroutine against Close
	ctx        context.Context
	stop       context.CancelFunc
	goroutines sync.WaitGroup
}

// NewPool returns an empty pool.
func NewPool(config Config) *Pool {
	p := &Pool{
		connections: cmp.Or(max(config.Connections, 0), 4),
		capacity:    cmp.Or(max(config.Endpoints, 0), 128),
		dialOptions: config.DialOptions,
	}
	p.ctx, p.stop = context.WithCancel(context.Background())
	p.open, _ = lru.NewWithEvict(p.capacity, func(e *Endpoint, _ struct{}) { e.wake() }) // fails only for a size below 1
	return p
}

// Endpoint adds an endpoint, which connects when it is warmed or first called.
// If changed is not nil, it is called with the cause when connecting starts to
// fail and with nil when it works again. It must not call the endpoint.
func (p *Pool) Endpoint(target Target, changed func(error)) *Endpoint {
	e := &Endpoint{pool: p, target: target, changed: changed, wakeups: make(chan struct{}, 1)}
	e.live.Store(new([]*conn))
	return e
}

// Close waits for the calls in flight and closes every connection.
func (p *Pool) Close() {
	p.mu.Lock()
	p.stop()
	p.mu.Unlock()
	p.goroutines.Wait()
}

// start runs task unless the pool is closed.
func (p *Pool) start(task func()) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return false
	}
	p.goroutines.Go(task)
	return true
}
