package allocator

import (
	"errors"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/transport"
)

// Outcome is how an attempt ended. Its values also appear in metrics and spans.
type Outcome string

// The outcomes.
const (
	OutcomeAllocated Outcome = "allocated"
	// OutcomeRecovered means that the reply was lost and the server was found by its label.
	OutcomeRecovered Outcome = "recovered"
	// OutcomeNotSent means that the request never left this process.
	OutcomeNotSent    Outcome = "not_sent"
	OutcomeNoCapacity Outcome = "no_capacity"
	// OutcomeContention means that the allocator was too busy, and allocated nothing.
	OutcomeContention Outcome = "contention"
	OutcomeInvalid    Outcome = "invalid"
	// OutcomeRefused means that the allocator would not or could not take the request.
	OutcomeRefused Outcome = "refused"
	// OutcomeUnknown means that the request was sent and may have taken a server.
	OutcomeUnknown Outcome = "unknown"
)

// move is where a call goes after an attempt.
type move int

const (
	finish move = iota
	nextEndpoint
	nextCluster
)

// health is what an attempt says of its endpoint.
type health int

const (
	unjudged health = iota
	good
	suspect // bad if it repeats
	bad
)

// rules is what follows from each outcome.
var rules = map[Outcome]struct {
	move   move
	health health
	// retry is whether another pass could end differently.
	retry bool
	words string
}{
	OutcomeAllocated:  {finish, good, false, "allocated"},
	OutcomeRecovered:  {finish, good, false, "recovered a lost reply"},
	OutcomeNotSent:    {nextEndpoint, unjudged, true, "not sent"}, // the pool ejects it, and probes it
	OutcomeNoCapacity: {nextCluster, good, false, "no capacity"},
	OutcomeContention: {nextCluster, good, true, "contention"},
	OutcomeInvalid:    {finish, good, false, "invalid request"},
	OutcomeRefused:    {nextCluster, bad, false, "refused"},
	OutcomeUnknown:    {nextEndpoint, suspect, true, "outcome unknown"},
}

func judge(sent bool, err error) Outcome {
	if err == nil {
		return OutcomeAllocated
	}
	if !sent && strings.HasPrefix(statusOf(err).Message(), "header key") { // gRPC refuses the caller's metadata
		return OutcomeInvalid
	}
	if !sent {
		return OutcomeNotSent
	}
	switch wire.Meaning(statusOf(err)) {
	case wire.NoCapacity:
		return OutcomeNoCapacity
	case wire.InvalidRequest:
		return OutcomeInvalid
	case wire.Overloaded, wire.Unavailable, wire.Closed:
		return OutcomeContention
	case wire.Refused, wire.NoPolicy:
		return OutcomeRefused
	default:
		return OutcomeUnknown
	}
}

func statusOf(err error) *status.Status {
	if failure, ok := err.(*transport.Error); ok { //nolint:errorlint // a local Router's error has its own status, whatever it wraps
		err = failure.Err
	}
	return status.Convert(err)
}

// complaint keeps, of a cluster's answer to an invalid request, what its author
// can act on. Agones appends a dump of a struct to its message.
func complaint(err error) error {
	message, _, _ := strings.Cut(statusOf(err).Message(), "%!(EXTRA")
	cause := status.Error(codes.InvalidArgument, message)
	if failure, ok := errors.AsType[*transport.Error](err); ok {
		return &transport.Error{Stage: failure.Stage, Address: failure.Address, Sent: failure.Sent, Err: cause}
	}
	return cause
}
