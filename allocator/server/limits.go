package server

import (
	"errors"
	"fmt"
	"math"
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

	// maxUnproven bounds the connections that have shown neither a certificate nor a granted client's token.
	// Each HTTP request that is refused on one counts as one more, and after refusalsToClose it is told to close.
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

	// A call to Agones is in flight for as long as its batch, so ten busy clusters need about 2,500 slots.
	defaultTotalLimit = 4096
	// keptForOtherNamespaces is what a namespace whose clusters have stalled cannot take, by default.
	keptForOtherNamespaces = 1024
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

// admitCall counts a request of size bytes among the calls in flight, until done is called.
func (s *Server) admitCall(namespace string, size int) (done func(), err error) {
	done, err = s.slots.acquire(namespace, size)
	switch {
	case errors.Is(err, errKeyAtLimit):
		return nil, s.overloadedError(fmt.Errorf("namespace %.63q is at its limit of %d calls in flight", namespace, s.slots.keyLimit))
	case err != nil:
		return nil, s.overloadedError(errors.New("it is at its limit of calls in flight"))
	default:
		return done, nil
	}
}

// admitWaiter is admitCall for a call that may wait for capacity. Those have a limit of their own,
// and so have their connections, since over HTTP/1.1 each holds one. conn is nil for an embedded Server.
func (s *Server) admitWaiter(conn *connection, size int) (done func(), err error) {
	done, err = s.waiters.acquire(conn, size)
	switch {
	case errors.Is(err, errTooManyKeys):
		return nil, s.overloadedError(fmt.Errorf(
			"calls wait for capacity on %d connections; send them over fewer, with gRPC or HTTP/2", maxWaitingConnections))
	case err != nil:
		return nil, s.overloadedError(fmt.Errorf("it is at its limit of %d calls that wait for capacity", s.waiters.totalLimit))
	default:
		return done, nil
	}
}

// admitWatch is admitCall for a stream of capacity.
func (s *Server) admitWatch(client string) (done func(), err error) {
	done, err = s.watches.acquire(client, 0)
	switch {
	case errors.Is(err, errKeyAtLimit):
		return nil, s.overloadedError(fmt.Errorf("client %.200q is at its limit of %d watches", client, maxClientWatches))
	case err != nil:
		return nil, s.overloadedError(fmt.Errorf("it is at its limit of %d watches", maxWatches))
	default:
		return done, nil
	}
}
