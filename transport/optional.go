package transport

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// lackMemory is how long a connection whose peer lacks the optional service is not asked for it.
const lackMemory = time.Minute

var errLacking = status.Error(codes.Unimplemented, "no replica that the endpoint's connections reach has the service")

// CallOptional is for a service that only some of the replicas behind an address
// may have. It runs call on one connection after another, while that fails with
// Unimplemented or Unavailable, so call must be safe to repeat. The error is call's
// last, and is Unimplemented only if no connection reaches the service.
//
// call may hold a stream. It does not keep its connection from being renewed, and
// its time says nothing of the replica's health.
func (e *Endpoint) CallOptional(ctx context.Context, connectTimeout time.Duration, call func(grpc.ClientConnInterface) error) error {
	if len(*e.live.Load()) == 0 {
		c, failure := e.acquire(ctx, connectTimeout)
		if failure != nil {
			return failure
		}
		e.picker.done(c, time.Now(), abandoned)
		c.release()
	}
	err := errLacking
	for _, c := range e.optionalConns() {
		callErr := call(c.channel)
		switch code := status.Code(callErr); {
		case code == codes.Unimplemented:
			c.lacksUntil.Store(new(time.Now().Add(lackMemory)))
		case ctx.Err() == nil && (code == codes.Unavailable || code == codes.Canceled): // Canceled if the connection was closed
			err = callErr
		default:
			return callErr
		}
	}
	return err
}

// MayHaveOptional reports whether an open connection has yet to show that it lacks the optional service.
func (e *Endpoint) MayHaveOptional() bool {
	return slices.ContainsFunc(*e.live.Load(), (*conn).mayHaveOptional)
}

// optionalConns starts with the connection that calls are on, which is known to answer.
func (e *Endpoint) optionalConns() []*conn {
	e.picker.mu.Lock()
	preferred := e.picker.preferred
	e.picker.mu.Unlock()
	live := *e.live.Load()
	first := max(slices.Index(live, preferred), 0)
	return slices.DeleteFunc(slices.Concat(live[first:], live[:first]), func(c *conn) bool { return !c.mayHaveOptional() })
}

func (c *conn) mayHaveOptional() bool {
	until := c.lacksUntil.Load()
	return until == nil || !time.Now().Before(*until)
}
