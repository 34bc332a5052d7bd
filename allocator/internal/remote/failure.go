package remote

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v4"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/internal/serverapi"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/transport"
)

// repeatWindow is how long a run of failures is borne. It covers a replica's restart.
const repeatWindow = 5 * time.Second

// Failure is a call that the server refused, or did not answer.
type Failure struct {
	*transport.Error
	Answer *status.Status
	// Reason is empty unless one of our servers gave it.
	Reason   wire.Reason
	Duration time.Duration
}

func newFailure(cause *transport.Error, duration time.Duration) *Failure {
	answer := status.Convert(cause.Err)
	return &Failure{Error: cause, Answer: answer, Reason: wire.ReasonOf(answer), Duration: duration}
}

// Lost reports whether the request may have taken effect with no word of it.
func (f *Failure) Lost() bool {
	return f.Sent && f.Reason == "" && wire.Meaning(f.Answer) == wire.OutcomeUnknown
}

// MayPass reports whether another connection or another replica may do better.
func (f *Failure) MayPass() bool {
	switch {
	case errors.Is(f.Error, transport.ErrClosed):
		return false
	case f.Stage != transport.StageCall:
		return f.Stage == transport.StageConnect || f.Stage == transport.StageDNS
	case f.Reason != "":
		return f.Reason == wire.Closed
	default:
		return f.Lost() || f.Answer.Code() == codes.Unavailable
	}
}

// Repeats paces the repeats of one call.
type Repeats struct {
	pauses *backoff.ExponentialBackOff // nil before the first failure
	last   time.Time                   // when the latest repeat began
}

// NewRepeats returns the Repeats of a call that has not failed yet.
func NewRepeats() *Repeats { return new(Repeats) }

// Pause waits before a repeat, and reports whether to make it. It does not once either context has ended.
func (r *Repeats) Pause(ctx, closed context.Context) bool {
	// A call that lasted, as a wait does, was not part of the run of failures.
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
	case <-closed.Done():
	}
	r.last = time.Now()
	return ctx.Err() == nil && closed.Err() == nil
}

// ErrorOf returns the error of an attempt that the server reported, or nil.
func ErrorOf(attempt serverapi.Attempt) error {
	switch {
	case attempt.Error == "":
		return nil
	case attempt.Stage == "":
		return errors.New(attempt.Error)
	default:
		return &transport.Error{
			Stage: transport.Stage(attempt.Stage), Address: attempt.Endpoint, Sent: attempt.Sent, Err: errors.New(attempt.Error), Fix: attempt.Fix,
		}
	}
}
