package redisstore

import (
	"context"
	"crypto/tls"
	"net"
	"regexp"
	"sync"
	"time"
)

// redialInterval is the least that a connection to the wrong node is kept.
const redialInterval = time.Second

// wrongNode matches the errors of a node that is no longer, or should no longer be, the primary.
var wrongNode = regexp.MustCompile(`\b(READONLY|MASTERDOWN|NOREPLICAS)\b`)

// redialer opens the client's connections, and can make it dial its single server again. A name or
// a load balancer in front of the primary moves at a failover, and leaves open connections behind.
type redialer struct {
	mu       sync.Mutex
	socket   net.Conn // the latest, under any TLS
	openedAt time.Time
}

func (r *redialer) dial(ctx context.Context, address string, dialer *net.Dialer, config *tls.Config) (net.Conn, error) {
	conn, err := dial(ctx, address, dialer, config)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.socket = conn
	if secured, ok := conn.(*tls.Conn); ok {
		r.socket = secured.NetConn() // closing it never blocks
	}
	r.openedAt = time.Now()
	return conn, nil
}

func (r *redialer) hangUp() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.openedAt) >= redialInterval {
		r.socket.Close()
	}
}

// dial speaks TLS if config is set.
func dial(ctx context.Context, address string, dialer *net.Dialer, config *tls.Config) (net.Conn, error) {
	if config == nil {
		return dialer.DialContext(ctx, "tcp", address)
	}
	return (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext(ctx, "tcp", address)
}
