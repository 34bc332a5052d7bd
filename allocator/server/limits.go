package server

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

const (
	maxRequestBytes = 1 << 20
	maxHeaderBytes  = 32 << 10
	maxConnections  = 4096
	maxStreams      = 1000 // on one connection

	handshakeTimeout = 5 * time.Second
	bodyTimeout      = 10 * time.Second
	idleTimeout      = 5 * time.Minute

	// bytesPerSlot makes large requests count for more, so that slots bound memory.
	bytesPerSlot = 4 << 10
	// A REST body past smallBody is read by one of maxLargeBodies readers.
	smallBody      = 16 << 10
	maxLargeBodies = 8
	// maxReceiving is how many gRPC messages one connection takes in at once.
	// Flow control holds the others back.
	maxReceiving = 8
	// minArriving is how many may wait to be read, however low the limit on calls.
	minArriving = 1024
)

var errFull = errors.New("it is at its limit of calls in flight")

// limits counts the calls in flight. Past a limit it refuses at once: a queue
// would hold memory, and allocate for callers who have given up.
type limits struct {
	each, total int
	arriving    atomic.Int32

	mu          sync.Mutex
	held        map[string]int // only namespaces with calls in flight, since callers choose the names
	sum, calls  int
	largeBodies int
}

// cost never exceeds the limit, so any request can be served alone.
func (l *limits) cost(req *allocationpb.AllocationRequest) int {
	return min(1+proto.Size(req)/bytesPerSlot, l.each)
}

func (l *limits) acquire(namespace string, cost int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	held := l.held[namespace] + cost
	switch {
	case held > l.each:
		return fmt.Errorf("namespace %.63q is at its limit of %d calls in flight", namespace, l.each)
	case l.sum+cost > l.total:
		return errFull
	}
	l.held[namespace], l.sum, l.calls = held, l.sum+cost, l.calls+1
	return nil
}

func (l *limits) release(namespace string, cost int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sum, l.calls = l.sum-cost, l.calls-1
	if l.held[namespace] -= cost; l.held[namespace] == 0 {
		delete(l.held, namespace)
	}
}

func (l *limits) inFlight() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.calls
}

// addLargeBodies reports whether there was room.
func (l *limits) addLargeBodies(n int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.largeBodies+n > maxLargeBodies {
		return false
	}
	l.largeBodies += n
	return true
}
