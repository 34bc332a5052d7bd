package cli

import (
	"cmp"
	"errors"
	"strings"

	"google.golang.org/grpc/status"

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

// asFlags rewords the library's advice, which is about policies, for --endpoint.
var asFlags = strings.NewReplacer(
	"the policy annotation allocrouter/server-name", "--server-name",
	`annotate the policy with allocrouter/chain-only: "true"`, "give --chain-only",
	`annotate the policy with allocrouter/plaintext: "true"`, "give --plaintext",
	"a policy without allocrouter/plaintext", "a call without --plaintext",
	"in serverCa or in the Secret's ca.crt", "in --cacert, or in ca.crt under --secrets-dir",
	"in serverCa or ca.crt", "in --cacert, or in ca.crt under --secrets-dir",
	"name a Secret that has one", "give --cert and --key, or --secrets-dir",
	`Secret "`+flagSecret+`"`, flagSecret,
)

// faultOf takes an error of a connection, of a call, or of the credentials.
func faultOf(err error, direct bool) *fault {
	var f *fault
	if failure, ok := errors.AsType[*transport.Error](err); ok {
		f = transportFault(failure)
	} else {
		f = credentialsFault(err)
	}
	if direct && f.Stage != transport.StageCall {
		f.Cause = asFlags.Replace(f.Cause)
		f.Fix = asFlags.Replace(f.Fix)
	}
	return f
}

func transportFault(failure *transport.Error) *fault {
	f := &fault{Stage: failure.Stage, Cause: failure.Err.Error(), Fix: failure.Fix}
	if answer, ok := status.FromError(failure.Err); ok {
		f.Cause = answer.Code().String() + ": " + answer.Message()
	}
	return f
}

func credentialsFault(err error) *fault {
	cause, fix, _ := strings.Cut(err.Error(), " (fix: ")
	fix = strings.TrimSuffix(fix, ")")
	if errors.Is(err, certs.ErrKeyMismatch) {
		fix = cmp.Or(fix, "use the key that was made with this certificate, or issue a new pair")
	}
	return &fault{Stage: stageCredentials, Cause: cause, Fix: fix}
}

func (f *fault) text(out *output) {
	out.line("      stage: %s", f.Stage)
	out.line("      cause: %s", f.Cause)
	if f.Fix != "" {
		out.line("      fix:   %s", f.Fix)
	}
}
