package allocator

import (
	"errors"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/agones"
	"github.com/allocrouter/allocrouter/internal/outcome"
	"github.com/allocrouter/allocrouter/transport"
)

// Outcome is how an attempt ended. It is a string, such as "not_sent", which also appears in metrics and spans.
type Outcome = outcome.Outcome

// The outcomes.
const (
	OutcomeAllocated = outcome.Allocated
	// OutcomeRecovered means that the reply was lost and the server was found by its label.
	OutcomeRecovered = outcome.Recovered
	// OutcomeNotSent means that the request never left this process.
	OutcomeNotSent    = outcome.NotSent
	OutcomeNoCapacity = outcome.NoCapacity
	// OutcomeContention means that the allocator was too busy, or gave the shared
	// server to another call of the same batch. It allocated nothing.
	OutcomeContention = outcome.Contention
	OutcomeInvalid    = outcome.Invalid
	// OutcomeRefused means that the allocator would not or could not take the request.
	OutcomeRefused = outcome.Refused
	// OutcomeUnknown means that the request was sent and may have taken a server.
	OutcomeUnknown = outcome.Unknown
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
	return rules[a.Outcome].retry && !a.hadNoTime() && !a.wasHidden()
}

func (a Attempt) wasHidden() bool { return errors.Is(a.Err, agones.ErrHidden) }

func (a Attempt) hadNoTime() bool { return errors.Is(a.Err, errNoTime) }

// lostItsEndpoint reports whether the attempt's policy was withdrawn before it could be sent.
func (a Attempt) lostItsEndpoint() bool { return errors.Is(a.Err, transport.ErrClosed) }

// maxHiddenMisses bounds how often one pass asks again for a shared server that others keep getting first.
const maxHiddenMisses = 64

// hiddenMisses counts those attempts.
type hiddenMisses struct {
	count int
	spent time.Duration
}

// mayAskAgain counts one more, and reports whether the call should wait for the
// next batch. It keeps half of its time for the other clusters.
func (h *hiddenMisses) mayAskAgain(attempt Attempt, remaining time.Duration) bool {
	h.count++
	h.spent += attempt.Duration
	return h.count <= maxHiddenMisses && h.spent < remaining
}
