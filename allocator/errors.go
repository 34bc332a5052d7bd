package allocator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/internal/keys"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/transport"
)

// Every error from Allocate, Find and Release is an [*Error]. It matches exactly one of these
// with errors.Is, and carries a gRPC status. If the caller's context ended, the error matches the
// context's error too, and has its code.
var (
	// ErrNoCapacity means that no cluster had a matching server for this call: each
	// was full, capped or kept for older calls that wait, or the call's wait ended.
	// Requeue the match, unless [Error.Reason] is "NO_FLEET": no cluster has that fleet. The code is ResourceExhausted.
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
	// ErrEnded means that a key's match is over: its server has ended, or has gone on to
	// another match. The key gets no other until it is released. The code is FailedPrecondition.
	ErrEnded = errors.New("the key's match has ended")
	// ErrPending means that the key's call is still under way, as a ticket or for another
	// caller; see [Async]. [Error.Place] has its place in line. The code is NotFound.
	ErrPending = errors.New("the key is still waiting for a game server")
	// ErrCanceled means that the key was released while the call was under way. The code is Canceled.
	ErrCanceled = errors.New("the key was released before it got a game server")
	// ErrShared means that Release left a server alone. The code is FailedPrecondition.
	ErrShared = errors.New("the game server may host other matches")
)

const (
	fixShared = "give back only this match's part, with a request that lowers its counter or deletes its list values, " +
		"or have the game server shut itself down when it is empty"
)

var kinds = map[wire.Reason]struct {
	sentinel error
	code     codes.Code
	fix      string
}{
	wire.NoCapacity:     {ErrNoCapacity, codes.ResourceExhausted, "wait for capacity, or requeue the match"},
	wire.NoFleet:        {ErrNoCapacity, codes.ResourceExhausted, "correct the fleet's name in the selectors, or create the Fleet"},
	wire.Unavailable:    {ErrUnavailable, codes.Unavailable, "try again"},
	wire.OutcomeUnknown: {ErrOutcomeUnknown, codes.Unknown, "repeat the call with the same idempotency key"},
	wire.NoPolicy:       {ErrNoPolicy, codes.FailedPrecondition, "mend the policies or the request's policy selector"},
	wire.InvalidRequest: {ErrInvalidRequest, codes.InvalidArgument, "mend the request"},
	wire.Closed:         {ErrClosed, codes.Unavailable, "try another router"},
	wire.Overloaded:     {ErrUnavailable, codes.Unavailable, "try again"},
	wire.NoRegion:       {ErrNoRegion, codes.FailedPrecondition, "allow a higher ping, or add a cluster nearer to the players"},
	wire.NotFound:       {ErrNotFound, codes.NotFound, "check the namespace and the key"},
	wire.Ended:          {ErrEnded, codes.FailedPrecondition, "release the key, or use a new one"},
	wire.Pending:        {ErrPending, codes.NotFound, "ask again within a minute"},
	wire.Canceled:       {ErrCanceled, codes.Canceled, "none is needed"},
	wire.Shared:         {ErrShared, codes.FailedPrecondition, fixShared},
}

// maxListed keeps the text within what fits in a gRPC trailer.
const maxListed = 16

// Error is the error of Allocate, Find and Release. Get it with errors.As.
type Error struct {
	reason   wire.Reason
	detail   string
	ended    error // the context's error, if that is why the call stopped
	attempts []Attempt
	leftOut  []PassedOver
	// headline, if set, opens the text in place of the sentinel's words, which speak of allocating.
	headline string
	// fix, if set, is particular to this error, and ends its text.
	fix   string
	place int
	// text, if set, is the whole text, as an allocator server worded it.
	text string
}

// Reason names the kind of error as it travels over gRPC and REST, such as "NO_CAPACITY".
func (e *Error) Reason() string { return string(e.reason) }

// Attempts returns what the call tried, in order.
func (e *Error) Attempts() []Attempt { return slices.Clone(e.attempts) }

// Place is that of a pending call in line, from 1. It is 0 if the call stands in none, as before it has asked its clusters.
func (e *Error) Place() int { return e.place }

// Fix says in words what is most likely to help. If a cluster could not be reached, that is the remedy for its fault.
func (e *Error) Fix() string {
	if e.fix != "" {
		return e.fix
	}
	for _, attempt := range e.attempts {
		cause, ok := errors.AsType[*transport.Error](attempt.Err)
		if ok && cause.Fix != "" && e.reason == wire.Unavailable {
			return cause.Fix
		}
	}
	return kinds[e.reason].fix
}

func invalidRequestError(cause error) *Error {
	return &Error{reason: wire.InvalidRequest, detail: cause.Error()}
}

// keyError is the error of a call whose key has no server to give, or was not released.
func keyError(ctx context.Context, failure *keys.Failure) *Error {
	e := &Error{reason: failure.Reason, headline: failure.Headline, detail: failure.Detail, fix: failure.Fix, place: failure.Place}
	if e.place > 0 {
		e.detail = fmt.Sprintf("it is number %d in line", e.place)
	}
	if _, known := kinds[e.reason]; !known { // a later release has stored it
		e.reason = wire.Unavailable
	}
	switch e.reason {
	case wire.Shared, wire.Ended:
		e.fix = kinds[e.reason].fix
	case wire.NoCapacity, wire.Unavailable, wire.OutcomeUnknown:
		e.ended = ended(ctx)
	}
	return e
}

// forCaller returns the error of a keyed call for one of its callers. The call saw only that it was cancelled.
func (e *Error) forCaller(ctx context.Context) *Error {
	if e.ended == nil {
		return e
	}
	own := *e
	own.ended = ctx.Err()
	return &own
}

// summarizeFailure sums up a call that nothing served.
func summarizeFailure(report Report, ended error) *Error {
	e := &Error{reason: wire.Unavailable, ended: ended, attempts: report.Attempts}
	for _, passed := range report.PassedOver {
		if passed.wasLeftOut() {
			e.leftOut = append(e.leftOut, passed)
		}
	}
	last := e.lastOutcomes()
	if len(e.leftOut) > 0 {
		last[OutcomeNoCapacity] = true
	}
	switch {
	case e.mayHaveAllocated():
		e.reason = wire.OutcomeUnknown
	case last[OutcomeInvalid]:
		e.reason = wire.InvalidRequest
	case ended == nil && len(last) == 1 && last[OutcomeNoCapacity]:
		e.reason = wire.NoCapacity
	}
	return e
}

func (e *Error) mayHaveAllocated() bool {
	return slices.ContainsFunc(e.attempts, func(a Attempt) bool { return a.Outcome == OutcomeUnknown })
}

// lastOutcomes is the set of the outcomes that the clusters ended on.
func (e *Error) lastOutcomes() map[Outcome]bool {
	seen := map[string]bool{}
	outcomes := map[Outcome]bool{}
	for _, a := range slices.Backward(e.attempts) {
		if !seen[a.Cluster] {
			seen[a.Cluster] = true
			outcomes[a.Outcome] = true
		}
	}
	return outcomes
}

func (e *Error) Error() string {
	if e.text != "" {
		return e.text
	}
	text := cmp.Or(e.headline, kinds[e.reason].sentinel.Error())
	if explanation := e.explanation(); explanation != "" {
		text += ": " + explanation
	}
	if e.fix != "" {
		text += " (fix: " + e.fix + ")"
	}
	return text
}

func (e *Error) explanation() string {
	var parts []string
	if e.ended != nil {
		parts = append(parts, e.ended.Error())
	}
	if e.detail != "" {
		parts = append(parts, e.detail)
	}
	for _, passed := range e.leftOut {
		parts = append(parts, fmt.Sprintf("cluster %q (policy %q): not asked: %s", passed.Cluster, passed.Policy, passed.Reason))
	}
	for _, a := range e.attempts {
		if len(parts) >= maxListed {
			parts = append(parts, "and more")
			break
		}
		if text := a.String(); !slices.Contains(parts, text) { // later passes mostly repeat the first
			parts = append(parts, text)
		}
	}
	return strings.Join(parts, "; ")
}

// Is matches the sentinel. It leaves out the attempts' errors, which may match other sentinels when the
// local allocator is itself a Router.
func (e *Error) Is(target error) bool {
	return target == kinds[e.reason].sentinel || e.ended != nil && target == e.ended
}

// As finds the attempts' errors, such as a *transport.Error.
func (e *Error) As(target any) bool {
	return slices.ContainsFunc(e.attempts, func(a Attempt) bool { return a.Outcome != OutcomeNoCapacity && errors.As(a.Err, target) })
}

// GRPCStatus gives the error its code and reason over gRPC.
func (e *Error) GRPCStatus() *status.Status {
	code := kinds[e.reason].code
	last := e.lastOutcomes()
	delete(last, OutcomeNoCapacity)
	if e.ended != nil {
		code = status.FromContextError(e.ended).Code()
	} else if e.reason == wire.Unavailable && len(last) == 1 && last[OutcomeContention] {
		code = codes.Aborted
	}
	message := strings.ToValidUTF8(e.Error(), "?")
	if e.reason == wire.Pending {
		return wire.PendingStatus(message, e.place)
	}
	return e.reason.Status(code, message)
}
