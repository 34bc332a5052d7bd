package cli

import (
	"errors"

	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/internal/advice"
	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/transport"
)

// stageCredentials comes before the transport's stages: our own files are unusable.
const stageCredentials transport.Stage = "credentials"

// fault is where reaching an endpoint stopped, why, and the remedy.
type fault struct {
	Stage transport.Stage `json:"stage"`
	Cause string          `json:"cause"`
	Fix   string          `json:"fix,omitempty"`
}

// faultOf takes an error of a connection, of a call, or of the credentials.
func faultOf(err error) *fault {
	if failure, ok := errors.AsType[*transport.Error](err); ok {
		return transportFault(failure)
	}
	return credentialsFault(err)
}

func transportFault(failure *transport.Error) *fault {
	f := &fault{Stage: failure.Stage, Cause: failure.Err.Error(), Fix: failure.Fix}
	if answer, ok := status.FromError(failure.Err); ok {
		f.Cause = answer.Code().String() + ": " + answer.Message()
	}
	return f
}

func credentialsFault(err error) *fault {
	if advised, ok := errors.AsType[*advice.Error](err); ok {
		return &fault{Stage: stageCredentials, Cause: advised.Err.Error(), Fix: advised.Fix}
	}
	f := &fault{Stage: stageCredentials, Cause: err.Error()}
	if errors.Is(err, certs.ErrKeyMismatch) {
		f.Fix = "use the key that was made with this certificate, or issue a new pair"
	}
	return f
}

func (f *fault) text(out *output) {
	out.line("      stage: %s", f.Stage)
	out.line("      cause: %s", f.Cause)
	if f.Fix != "" {
		out.line("      fix:   %s", f.Fix)
	}
}
