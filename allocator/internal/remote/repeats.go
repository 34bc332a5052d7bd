package remote

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v4"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// repeatWindow is how long a call is repeated while it keeps failing. It covers a replica's restart.
const repeatWindow = 5 * time.Second

// Repeats paces the repeats of one call. The zero value is for a call that has not failed yet.
type Repeats struct {
	pauses *backoff.ExponentialBackOff
	last   time.Time // when the latest repeat began
}

// Pause waits before a repeat, and reports whether to make it. None is made once ctx has ended or s has closed.
func (s *Server) Pause(ctx context.Context, r *Repeats) bool {
	// A repeat that lasted, as one that waits for capacity does, starts the window again.
	if r.pauses == nil || time.Since(r.last) > repeatWindow {
		r.pauses = backoff.NewExponentialBackOff(
			backoff.WithInitialInterval(50*time.Millisecond), backoff.WithMaxInterval(time.Second), backoff.WithMaxElapsedTime(repeatWindow))
	}
	pause := r.pauses.NextBackOff()
	if pause == backoff.Stop {
		return false
	}
	select {
	case <-time.After(pause):
	case <-ctx.Done():
	case <-s.Lifetime.Done():
	}
	r.last = time.Now()
	return ctx.Err() == nil && s.Lifetime.Err() == nil
}

// CallWithRepeats makes a call, and repeats it after the failures that mayRepeat accepts. It returns the last failure.
func (s *Server) CallWithRepeats(ctx context.Context, method string, req, reply proto.Message, mayRepeat func(*Failure) bool) *Failure {
	var repeats Repeats
	for {
		failure := s.Call(ctx, method, req, reply)
		if failure == nil || !mayRepeat(failure) || !s.Pause(ctx, &repeats) {
			return failure
		}
	}
}

// MayKnowKeys is false if the endpoint cannot be asked, or is Agones' own allocator, where a
// key's repeat would take a second server. It asks for the empty key, which no match has.
func (s *Server) MayKnowKeys(ctx context.Context) bool {
	req, reply := new(allocationpb.KeyRequest), new(allocationpb.FindResponse)
	failure := s.CallWithRepeats(ctx, allocationpb.FindMethod, req, reply, (*Failure).IsTransient)
	return failure == nil || !failure.IsTransient() && failure.Answer.Code() != codes.Unimplemented
}
