package allocator

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/health"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
	"github.com/allocrouter/allocrouter/internal/outcome"
)

const (
	// agonesBatch is how long a healthy Agones can take to answer.
	agonesBatch = 500 * time.Millisecond
	// maxHiddenMisses bounds how often a call asks again for a shared server that others keep getting first.
	maxHiddenMisses = 10
)

var (
	errNoTime = errors.New("too little time was left")
	errHidden = errors.New("another call in the same batch got the shared server that it wanted")
)

// attempt tries one candidate, and records how it went.
func (c *call) attempt(ctx context.Context, at candidate) (*allocationpb.AllocationResponse, Attempt) {
	began := time.Now()
	ctx, span := c.router.telemetry.StartAttempt(ctx)
	attempt := Attempt{Cluster: at.route.Policy.Cluster(), Policy: at.route.Policy.Name}
	answer := routes.Answer{Outcome: outcome.Refused, Err: at.route.Err}
	if at.endpoint != nil {
		attempt.Endpoint = at.endpoint.Source
		answer, attempt.ID = c.ask(ctx, at)
	}
	attempt.Outcome = Outcome(answer.Outcome)
	attempt.Err = answer.Err
	attempt.Duration = time.Since(began)
	c.attempts = append(c.attempts, attempt)
	c.choice = at.choice
	at.route.Stats.Observe(&c.request.Request, answer, began, attempt.Duration)
	c.router.telemetry.EndAttempt(ctx, span, c.attemptEvent(at.route, &attempt, began))
	return answer.Reply, attempt
}

// ask has one exchange with an endpoint, and tells its health how that went.
func (c *call) ask(ctx context.Context, at candidate) (answer routes.Answer, id string) {
	if err := c.checkTimeLeft(at); err != nil {
		return routes.Answer{Outcome: outcome.NotSent, Err: err}, ""
	}
	x := exchange{call: c, to: at, place: at.route.Place(at.endpoint, c.request.Namespace)}
	if !x.record() {
		return routes.Answer{Outcome: outcome.NotSent, Err: errSuperseded}, ""
	}

	began := time.Now()
	shared := c.request.MayShareServer()
	at.endpoint.Health.Begin(began)
	if shared {
		at.route.Batches.Begin()
	}
	answer = x.send(ctx)
	took := time.Since(began)
	if shared {
		at.route.Batches.End(answer.Reply)
	}
	if answer.Outcome == outcome.NoCapacity && c.request.MayBackfill() && at.route.Batches.WasHidden(ctx, began, c.request.Selectors()) {
		answer = routes.Answer{Outcome: outcome.Contention, Err: errHidden}
	}
	at.endpoint.Health.Observe(health.Observation{
		Request: &c.request, Outcome: answer.Outcome, Err: answer.Err, Began: began, Took: took, Hung: x.hung, CallerLeft: ended(ctx) != nil,
	})
	return x.settle(ctx, answer), x.labels.ID
}

// checkTimeLeft holds back a failover attempt that cannot be answered in time.
// It could only take a server for nobody.
func (c *call) checkTimeLeft(at candidate) error {
	if len(c.attempts) == 0 && !c.queued {
		return nil
	}
	needed, known := at.endpoint.Health.TimeNeeded(&c.request, c.queued)
	if !known {
		needed = min(c.longestAnswer(), agonesBatch)
	}
	if left := c.remaining(); left <= needed {
		return fmt.Errorf("%w: %v, where an answer takes about %v", errNoTime, left.Round(time.Millisecond), needed.Round(time.Millisecond))
	}
	return nil
}

func (c *call) longestAnswer() (longest time.Duration) {
	for _, attempt := range c.attempts {
		if attempt.Outcome == OutcomeNoCapacity || attempt.Outcome == OutcomeContention {
			longest = max(longest, attempt.Duration)
		}
	}
	return longest
}

// mayAskAgain reports whether a call whose server was hidden should wait for the
// next batch. It keeps half of its time for the other clusters.
func (c *call) mayAskAgain() bool {
	misses := 0
	var spent time.Duration
	for _, attempt := range c.attempts {
		if attempt.wasHidden() {
			misses++
			spent += attempt.Duration
		}
	}
	return misses <= maxHiddenMisses && spent < c.remaining()
}
