package allocator

import (
	"errors"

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
	// OutcomeContention means that the allocator was too busy, or gave the shared
	// server to another call of the same batch. It allocated nothing.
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

// rules is what a call does after each outcome. What an outcome says of its endpoint is package health's matter.
var rules = map[Outcome]struct {
	move move
	// retry is whether another pass could end differently.
	retry bool
	words string
}{
	OutcomeAllocated:  {finish, false, "allocated"},
	OutcomeRecovered:  {finish, false, "recovered a lost reply"},
	OutcomeNotSent:    {nextEndpoint, true, "not sent"},
	OutcomeNoCapacity: {nextCluster, false, "no capacity"},
	OutcomeContention: {nextCluster, true, "contention"},
	OutcomeInvalid:    {finish, false, "invalid request"},
	OutcomeRefused:    {nextCluster, false, "refused"},
	OutcomeUnknown:    {nextEndpoint, true, "outcome unknown"},
}

func (a Attempt) isWorthAnotherPass() bool {
	return rules[a.Outcome].retry && !errors.Is(a.Err, errNoTime) && !a.wasHidden()
}

func (a Attempt) wasHidden() bool { return errors.Is(a.Err, errHidden) }

// lostItsEndpoint reports whether the attempt's policy was withdrawn before it could be sent.
func (a Attempt) lostItsEndpoint() bool { return errors.Is(a.Err, transport.ErrClosed) }
