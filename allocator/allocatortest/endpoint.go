package allocatortest

import (
	"net"
	"sync"
	"sync/atomic"
)

// endpoint is one address: a port, a server that comes and goes on it, and the
// replicas behind it.
type endpoint struct {
	cluster  *Cluster
	port     port
	replicas []*replica
	accepted atomic.Int64

	mu       sync.Mutex
	server   *server      // nil once drained
	listener net.Listener // nil while down
	closed   bool
}

func (e *endpoint) up() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed || e.listener != nil {
		return nil
	}
	return e.startListening()
}

func (e *endpoint) down() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.stopListening()
}

func (e *endpoint) drain() {
	server := e.detach()
	if server != nil {
		server.drain()
	}
}

// goAway drains the server in the background, and starts another on the port.
func (e *endpoint) goAway() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.listener == nil {
		return nil
	}
	old := e.server
	e.server = nil
	e.stopListening()
	err := e.startListening()
	e.cluster.serving.Go(old.drain)
	return err
}

func (e *endpoint) close() {
	e.mu.Lock()
	wasClosed := e.closed
	e.closed = true
	e.mu.Unlock()

	server := e.detach()
	if !wasClosed {
		e.port.release()
	}
	if server != nil {
		server.stop()
	}
}

// detach hands the server over, to be stopped outside the lock: a goroutine
// that waits for a mutex would stop the clock of a synctest bubble.
func (e *endpoint) detach() *server {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.stopListening()
	server := e.server
	e.server = nil
	return server
}

func (e *endpoint) startListening() error {
	listener, err := e.port.listen()
	if err != nil {
		return err
	}
	if e.server == nil {
		e.server = newServer(e.cluster)
	}
	e.listener = listener
	serve := e.server.serve
	// Serving ends with an error whenever the listener is closed.
	e.cluster.serving.Go(func() { _ = serve(balancer{listener, e}) })
	return nil
}

func (e *endpoint) stopListening() {
	if e.listener != nil {
		e.listener.Close()
		e.listener = nil
	}
}

func (e *endpoint) nextReplica() *replica {
	turn := e.accepted.Add(1) - 1
	return e.replicas[turn%int64(len(e.replicas))]
}

// balancer gives each connection to one of an endpoint's replicas, in turn.
type balancer struct {
	net.Listener
	endpoint *endpoint
}

func (b balancer) Accept() (net.Conn, error) {
	conns := b.endpoint.cluster.conns
	for {
		raw, err := b.Listener.Accept()
		if err != nil {
			return nil, err
		}
		c := &conn{Conn: raw, set: conns, replica: b.endpoint.nextReplica(), closed: make(chan struct{})}
		accepted := conns.add(c)
		if accepted {
			return c, nil
		}
		raw.Close()
	}
}
