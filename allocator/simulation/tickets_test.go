package simulation_test

import (
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator"
)

// ticketFate is what the holder of a ticket does with it.
type ticketFate string

const (
	collected ticketFate = "tickets collected"
	cancelled ticketFate = "tickets cancelled"
	forgotten ticketFate = "tickets forgotten"

	// forgottenAfter is how long a router carries a ticket that nobody asks about, and then takes to give its server back.
	// An outage of the store starts that minute again.
	forgottenAfter = plentyAt + time.Minute + 10*time.Second
)

// planTicket plans a wait that goes on without its caller, who asks again now and then.
func (r *round) planTicket(m *match, where grpc.CallOption) {
	m.ticket = oneOf(r, collected, collected, collected, cancelled, forgotten)
	var callers []*caller
	for _, s := range r.slots {
		if !r.store { // only its own router knows it
			s = r.slots[0]
		}
		callers = append(callers, r.newCaller(m, s, where, allocator.Async(), allocator.WaitForCapacity(waitLimit)))
	}
	pause := time.Second + r.upTo(8*time.Second)
	r.after(r.upTo(roundLength), func() {
		server := callers[0].allocate()
		switch {
		case server != nil:
		case m.ticket == collected:
			poll(callers, pause)
		case m.ticket == cancelled:
			time.Sleep(pause)
			callers[1].release(nil, time.Time{}, true)
			fallthrough // in case the release failed
		default:
			time.Sleep(forgottenAfter)
		}
	})
}

// poll asks through each router in turn, until one has a server or the wait is long over.
func poll(callers []*caller, pause time.Duration) {
	end := time.Now().Add(waitLimit)
	for i := 1; time.Now().Before(end); i++ {
		time.Sleep(pause)
		if callers[i%len(callers)].allocate() != nil {
			return
		}
	}
	time.Sleep(forgottenAfter)
}

// auditTicket leaves what became of a ticket's server to the audit of the ledgers.
func (a *auditor) auditTicket(m *match) {
	wasPending := func(c *call) bool { return errors.Is(c.err, allocator.ErrPending) }
	if !slices.ContainsFunc(m.calls, wasPending) {
		return
	}
	a.events[string(m.ticket)]++
	if m.ticket == collected && a.servesAll() && len(m.serversGiven()) == 0 {
		a.complainOf(m, "a ticket starved")
	}
}
