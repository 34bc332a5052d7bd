package allocator

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/internal/wire"
)

// Every error from Allocate, Find and Release matches exactly one of these with errors.Is, and
// carries a gRPC status. If the caller's context ended, the error matches the
// context's error too, and has its code.
var (
	// ErrNoCapacity means that no cluster had a matching server for this call: each
	// was full, capped or kept for older calls that wait, or the call's wait ended.
	// Requeue the match. The code is ResourceExhausted.
	ErrNoCapacity = errors.New(wire.NoServerMessage)
	// ErrUnavailable means that not every cluster could be asked, and that
	// nothing was allocated, or that too many calls are waiting. From Find and
	// Release, it means that the store or the cluster could not be asked. The code
	// is Unavailable, or Aborted if the only trouble was contention.
	ErrUnavailable = errors.New("no cluster could allocate")
	// ErrOutcomeUnknown means that a request was sent and its reply never came,
	// so a server may have been allocated. A repeat with the same IdempotencyKey
	// asks that cluster for it first. The code is Unknown.
	ErrOutcomeUnknown = errors.New("the outcome of the allocation is unknown")
	// ErrNoPolicy means that no policy can serve the request. The code is FailedPrecondition.
	ErrNoPolicy = errors.New(wire.NoPolicyMessage)
	// ErrInvalidRequest means that repeating the request cannot help. The code is InvalidArgument.
	ErrInvalidRequest = errors.New("invalid allocation request")
	// ErrClosed means that the Router was closed. The code is Unavailable.
	ErrClosed = errors.New("the router is closed")
	// ErrNoRegion means that the policies are sound, and that no cluster is within
	// the last limit of the call's [Latency]. The code is FailedPrecondition.
	ErrNoRegion = errors.New("no region is close enough")
	// ErrNotFound means that Find or Release knows no such server. The code is NotFound.
	ErrNotFound = errors.New("no such allocation")
	// ErrShared means that Release left a server alone. The code is FailedPrecondition.
	ErrShared = errors.New("the game server may host other matches")
)

var kinds = map[wire.Reason]struct {
	sentinel error
	code     codes.Code
}{
	wire.NoCapacity:     {ErrNoCapacity, codes.ResourceExhausted},
	wire.Unavailable:    {ErrUnavailable, codes.Unavailable},
	wire.OutcomeUnknown: {ErrOutcomeUnknown, codes.Unknown},
	wire.NoPolicy:       {ErrNoPolicy, codes.FailedPrecondition},
	wire.InvalidRequest: {ErrInvalidRequest, codes.InvalidArgument},
	wire.Closed:         {ErrClosed, codes.Unavailable},
	wire.Overloaded:     {ErrUnavailable, codes.Unavailable},
	wire.NoRegion:       {ErrNoRegion, codes.FailedPrecondition},
	wire.NotFound:       {ErrNotFound, codes.NotFound},
	wire.Shared:         {ErrShared, codes.FailedPrecondition},
}

// maxListed keeps the text within what fits in a gRPC trailer.
const maxListed = 16

// failure is the error of a call.
type failure struct {
	reason   wire.Reason
	detail   string
	ended    error // the context's error, if that is why the call stopped
	attempts []Attempt
	leftOut  []PassedOver
	// headline, if set, opens the text in place of the sentinel's words, which speak of allocating.
	headline string
}

func invalidRequestError(cause error) *failure {
	return &failure{reason: wire.InvalidRequest, detail: cause.Error()}
}

// summarizeFailure sums up a call that nothing served.
func summarizeFailure(report Report, ended error) *failure {
	f := &failure{reason: wire.Unavailable, ended: ended, attempts: report.Attempts}
	for _, passed := range report.PassedOver {
		if passed.wasLeftOut() {
			f.leftOut = append(f.leftOut, passed)
		}
	}
	last := f.lastOutcomes()
	if len(f.leftOut) > 0 {
		last[OutcomeNoCapacity] = true
	}
	switch {
	case f.mayHaveAllocated():
		f.reason = wire.OutcomeUnknown
	case last[OutcomeInvalid]:
		f.reason = wire.InvalidRequest
	case ended == nil && len(last) == 1 && last[OutcomeNoCapacity]:
		f.reason = wire.NoCapacity
	}
	return f
}

func (f *failure) mayHaveAllocated() bool {
	return slices.ContainsFunc(f.attempts, func(a Attempt) bool { return a.Outcome == OutcomeUnknown })
}

// lastOutcomes is the set of the outcomes that the clusters ended on.
func (f *failure) lastOutcomes() map[Outcome]bool {
	seen := map[string]bool{}
	outcomes := map[Outcome]bool{}
	for _, a := range slices.Backward(f.attempts) {
		if !seen[a.Cluster] {
			seen[a.Cluster] = true
			outcomes[a.Outcome] = true
		}
	}
	return outcomes
}

func (f *failure) Error() string {
	var parts []string
	if f.ended != nil {
		parts = append(parts, f.ended.Error())
	}
	if f.detail != "" {
		parts = append(parts, f.detail)
	}
	for _, passed := range f.leftOut {
		parts = append(parts, fmt.Sprintf("cluster %q (policy %q): not asked: %s", passed.Cluster, passed.Policy, passed.Reason))
	}
	for _, a := range f.attempts {
		if len(parts) >= maxListed {
			parts = append(parts, "and more")
			break
		}
		if text := a.String(); !slices.Contains(parts, text) { // later passes mostly repeat the first
			parts = append(parts, text)
		}
	}
	headline := cmp.Or(f.headline, kinds[f.reason].sentinel.Error())
	if len(parts) == 0 {
		return headline
	}
	return headline + ": " + strings.Join(parts, "; ")
}

// Is leaves out the attempts' errors, which may match other sentinels when the
// local allocator is itself a Router.
func (f *failure) Is(target error) bool {
	return target == kinds[f.reason].sentinel || f.ended != nil && target == f.ended
}

// As finds the attempts' errors, such as a *transport.Error.
func (f *failure) As(target any) bool {
	return slices.ContainsFunc(f.attempts, func(a Attempt) bool { return a.Outcome != OutcomeNoCapacity && errors.As(a.Err, target) })
}

func (f *failure) GRPCStatus() *status.Status {
	code := kinds[f.reason].code
	last := f.lastOutcomes()
	delete(last, OutcomeNoCapacity)
	if f.ended != nil {
		code = status.FromContextError(f.ended).Code()
	} else if f.reason == wire.Unavailable && len(last) == 1 && last[OutcomeContention] {
		code = codes.Aborted
	}
	return f.reason.Status(code, strings.ToValidUTF8(f.Error(), "?"))
}
