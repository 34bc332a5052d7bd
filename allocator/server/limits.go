package server

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/allocator/server/internal/uploads"
)

const (
	maxRequestBytes  = 1 << 20
	maxHeaderBytes   = 32 << 10
	maxConnections   = 4096
	maxStreams       = 1000 // on one connection, besides those of calls that wait
	maxClientStreams = 32   // in all; only reflection has them
	streamWindow     = 64 << 10

	// A router has one watch for each namespace that it uses, and routers often share a certificate.
	maxClientWatches = 512
	maxWatches       = 2048

	// maxUnproven bounds the connections without a certificate on which no grant's token has been seen,
	// and the HTTP requests that they had refused. Each is told to close after refusalsToClose of those.
	maxUnproven     = 512
	refusalsToClose = 16
	// maxUndecided bounds the calls on gRPC's own transport that wait for an issuer's keys.
	maxUndecided = 128

	// maxWaitingConnections leaves the other half to calls that do not wait.
	maxWaitingConnections = maxConnections / 2

	handshakeTimeout = 5 * time.Second
	bodyTimeout      = 10 * time.Second
	idleTimeout      = 5 * time.Minute
	pingInterval     = time.Minute
	pingTimeout      = 20 * time.Second

	// A request takes more slots the larger it is, so that slots bound memory.
	bytesPerSlot = 4 << 10
	// bytesPerEntry is about what a selector, label or list value takes once it is decoded.
	bytesPerEntry = 128

	// A REST body past smallBody is read by one of maxLargeBodies readers.
	smallBody      = 16 << 10
	maxLargeBodies = 8
)

// streamLimit is for one connection, where a client queues the calls that are past it.
// It leaves room for other calls even if all that may wait are on that connection.
func streamLimit(c config) int { return min(c.maxWaiters, math.MaxInt32-maxStreams) + maxStreams }

func uploadLimits(c config) uploads.Limits {
	return uploads.Limits{
		Count:         max(c.totalLimit/2, 1024),
		Waiting:       max(c.maxWaiters, 1024),
		PerConnection: 8,
		Bytes:         32 << 20,
		BytesEach:     maxRequestBytes + streamWindow, // what gRPC takes in past the message
		Timeout:       bodyTimeout,
	}
}

// slots counts the calls in flight. Past a limit it refuses at once: a queue
// would hold memory, and allocate for callers who have given up.
type slots struct {
	namespaceLimit, totalLimit int

	mu           sync.Mutex
	byNamespace  map[string]int // only those with calls in flight, since callers choose the names
	total, calls int
}

// costOf never exceeds the limit, so any request can be served alone.
func costOf(size, limit int) int { return min(1+size/bytesPerSlot, limit) }

// acquire counts a request of size bytes until release is called.
func (s *slots) acquire(namespace string, size int) (release func(), err error) {
	cost := costOf(size, s.namespaceLimit)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.byNamespace[namespace]+cost > s.namespaceLimit:
		return nil, fmt.Errorf("namespace %.63q is at its limit of %d calls in flight", namespace, s.namespaceLimit)
	case s.total+cost > s.totalLimit:
		return nil, errors.New("it is at its limit of calls in flight")
	}
	s.byNamespace[namespace] += cost
	s.total += cost
	s.calls++
	return func() { s.release(namespace, cost) }, nil
}

func (s *slots) release(namespace string, cost int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.byNamespace[namespace] -= cost
	s.total -= cost
	s.calls--
	if s.byNamespace[namespace] == 0 {
		delete(s.byNamespace, namespace)
	}
}

func (s *slots) inFlight() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls
}
