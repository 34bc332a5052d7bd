package allocatortest

import (
	"net"
	"sync"
)

// endpoint is one replica: a port, and a server that comes and goes on it.
type endpoint struct {
	cluster *Cluster
	port    port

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
	e.cluster.serving.Go(func() { _ = serve(linkListener{listener, e.cluster.links}) })
	return nil
}

func (e *endpoint) down() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.stopListening()
}

func (e *endpoint) drain() {
	if server := e.detach(false); server != nil {
		server.drain()
	}
}

func (e *endpoint) close() {
	if server := e.detach(true); server != nil {
		server.stop()
	}
}

// detach hands the server over, to be stopped outside the lock: a goroutine
// that waits for a mutex would stop the clock of a synctest bubble.
func (e *endpoint) detach(forGood bool) *server {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.stopListening()
	if forGood && !e.closed {
		e.closed = true
		e.port.release()
	}
	server := e.server
	e.server = nil
	return server
}

func (e *endpoint) stopListening() {
	if e.listener != nil {
		e.listener.Close()
		e.listener = nil
	}
}
