package remote

import (
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/internal/serverapi"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/transport"
)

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

// Lost reports whether the request may have taken effect, though no answer came.
func (f *Failure) Lost() bool {
	return f.Sent && f.Reason == "" && wire.Meaning(f.Answer) == wire.OutcomeUnknown
}

// IsTransient reports whether another connection or another replica may do better.
func (f *Failure) IsTransient() bool {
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

// IsSafeToRepeat reports whether the failure is transient, and the request has had no effect.
func (f *Failure) IsSafeToRepeat() bool { return f.IsTransient() && !f.Lost() }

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
