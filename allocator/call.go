package allocator

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/agones"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/internal/demand"
	"github.com/allocrouter/allocrouter/allocator/internal/health"
	"github.com/allocrouter/allocrouter/allocator/internal/keys"
	"github.com/allocrouter/allocrouter/allocator/internal/native"
	"github.com/allocrouter/allocrouter/allocator/internal/telemetry"
	"github.com/allocrouter/allocrouter/internal/wire"
)

var (
	errNoTime    = errors.New("too little time was left")
	errStillOpen = errors.New("an earlier attempt with this key may still take a server there")
)

// call is one allocation under way. allocate.go has its loop, and this file its steps.
type call struct {
	router  *Router
	request *request
	claim   *keys.Call
	sender  agones.Sender
	log     callLog
	match   demand.Match
	// inLine is set once it waits for capacity.
	inLine bool
}

func (r *Router) newCall(request *request, claim *keys.Call) *call {
	return &call{router: r, request: request, claim: claim, sender: agones.Sender{Request: &request.Request}}
}

// attempt tries one candidate, and records how it went.
func (c *call) attempt(ctx context.Context, at candidate) (*allocationpb.AllocationResponse, Attempt) {
	began := time.Now()
	ctx, span := c.router.telemetry.StartAttempt(ctx)
	attempt := Attempt{Cluster: at.route.Policy.Cluster(), Policy: at.route.Policy.Name}
	answer := backend.Answer{Outcome: OutcomeRefused, Err: at.route.Err}
	if at.endpoint != nil {
		attempt.Endpoint = at.endpoint.Source
		answer, attempt.ID = c.ask(ctx, at)
	}
	attempt.Outcome = answer.Outcome
	attempt.Err = answer.Err
	attempt.Duration = time.Since(began)
	c.log.add(attempt, at.choice)
	at.route.Health.Record(c.request, attempt.Outcome, attempt.Err, attempt.Duration)
	c.router.telemetry.EndAttempt(ctx, span, attemptEvent(c.request, at.route, &attempt, began))
	return answer.Reply, attempt
}

// ask opens an attempt, sends it, tells the endpoint's health how that went, and settles it.
func (c *call) ask(ctx context.Context, at candidate) (settled backend.Answer, id string) {
	if err := c.checkTimeLeft(at); err != nil {
		return backend.Answer{Outcome: OutcomeNotSent, Err: err}, ""
	}
	way := c.router.routes.Site(at.route, at.endpoint, c.request.Namespace, c.request.intent.Options)
	site := native.Site{Site: c.router.agones.At(way)}
	tag, lookup, err := c.claim.Open(ctx, site)
	if err != nil {
		return backend.Answer{Outcome: OutcomeNotSent, Err: err}, ""
	}

	began := time.Now()
	at.endpoint.Health.Begin(began)
	answer := c.send(ctx, agones.Order{
		Site:      site.Site,
		Endpoint:  at.endpoint,
		Options:   backend.Options{GRPC: c.request.grpcOptions, ConnectTimeout: at.connectTimeout},
		Tag:       tag,
		FindKey:   lookup >= keys.LookupNeeded || lookup == keys.LookupIfAffordable && site.CanAffordKeyLookup(at.endpoint, tag),
		AfterLoss: lookup == keys.LookupAfterLoss,
	})
	at.endpoint.Health.Observe(health.Observation{
		Outcome: answer.Outcome, Err: answer.Err, Began: began, Took: answer.Took, Hung: answer.Hung,
		CallerLeft: ended(ctx) != nil, FailedBefore: c.inLine && c.log.hasFailedAt(at.route),
	})
	return c.claim.Settle(ctx, site, answer, at.choice), tag.ID
}

// send sends the request and, if the reply is lost, looks for its server while the caller waits.
func (c *call) send(ctx context.Context, order agones.Order) agones.Answer {
	sending, cancel := context.WithTimeout(ctx, min(c.router.config.attemptTimeout, time.Until(c.claim.Limit())))
	defer cancel()
	sentAt := time.Now()
	answer := c.sender.Send(sending, order)
	if answer.Outcome != OutcomeUnknown || !order.Tag.IsSet() || ended(ctx) != nil {
		return answer
	}

	order.Site.Failed(order.Endpoint)
	allowed := c.claim.TimeForLookups()
	if answer.Hung { // the lookup is likely to hang as the request did
		allowed = min(allowed, order.Site.Patience(2))
	}
	looking, cancel := context.WithTimeout(ctx, allowed)
	defer cancel()
	if found := (native.Site{Site: order.Site}).Recover(looking, order.Tag, sentAt); found.State == backend.Running {
		answer.Outcome = OutcomeRecovered
		answer.Reply = found.Server
	}
	return answer
}

// checkTimeLeft holds back an attempt that cannot be finished in time, since it
// could only take a server for nobody. A first attempt needs only the store's time.
// For another, an even chance of an answer is enough, unless that answer would most
// likely be "no server", or others wait to ask instead.
func (c *call) checkTimeLeft(at candidate) error {
	needed := c.claim.TimeForStore()
	if len(c.log.attempts) > 0 || c.inLine {
		switch took, measured := agones.AnswerTime(at.endpoint); {
		case !measured:
			needed += min(took.Mean, c.log.longestAnswer())
		case c.inLine || at.route.Health.IsFull(c.request):
			needed += took.Peak
		default:
			needed += took.Mean
		}
	}
	if left := c.claim.Remaining(); left <= needed {
		return fmt.Errorf("%w: %v, where an attempt takes about %v", errNoTime, left.Round(time.Millisecond), needed.Round(time.Millisecond))
	}
	return nil
}

// reclaim asks the clusters of the key's earlier attempts for their servers. It
// is done if it finds one, or if the call may take no other.
func (c *call) reclaim(ctx context.Context) (end result, done bool) {
	for _, earlier := range c.claim.Earlier() {
		began := time.Now()
		reply := c.claim.Reclaim(ctx, earlier)
		place := earlier.Place
		attempt := Attempt{Cluster: place.Cluster, Policy: place.Policy, Endpoint: place.Endpoint, ID: earlier.Tag.ID}
		attempt.Duration = time.Since(began)
		switch {
		case reply != nil:
			attempt.Endpoint = reply.GetSource()
			attempt.Outcome = OutcomeRecovered
			c.log.add(attempt, 0)
			return c.served(reply), true
		case c.claim.Terms().AtMostOnce && earlier.MayStillTakeServer():
			attempt.Outcome = OutcomeUnknown
			attempt.Err = errStillOpen
			c.log.add(attempt, 0)
			done = true
		}
	}
	if done {
		return c.log.failed(ctx), true
	}
	return result{}, false
}

func (c *call) served(reply *allocationpb.AllocationResponse) result {
	report := c.log.served()
	c.watchLocal()
	if first := c.log.firstChoice; first != nil && first.Policy.Cluster() != report.Cluster {
		c.router.telemetry.CountFailover(telemetry.ClusterOf(&first.Policy))
	}
	return result{reply: reply, report: report}
}

// watchLocal has the capacity of a call's namespace followed, if no policy names it.
func (c *call) watchLocal() {
	if c.request.options.LocalOnly {
		c.router.capacity.WatchLocal(c.request.Namespace)
	}
}

// waitedBefore is how long ago the call came whose place this one has. It is 0 for a call that has its own.
func (c *call) waitedBefore() time.Duration { return c.request.began.Sub(c.claim.Arrived()) }

func (c *call) mayWait() bool { return !c.claim.Terms().WaitUntil.IsZero() }

// shouldWait reports whether the call may go on after that end, and waiting could change it.
func (c *call) shouldWait(ctx context.Context, end result) bool {
	if end.err == nil || !c.mayWait() || ended(ctx) != nil || c.claim.Superseded() {
		return false
	}
	switch end.err.reason {
	case wire.NoCapacity, wire.Unavailable:
		return true
	case wire.OutcomeUnknown:
		return !c.claim.Terms().AtMostOnce && !end.err.lastOutcomes()[OutcomeInvalid]
	default:
		return false
	}
}

// ended is ctx.Err, but does not lag behind the deadline as that can.
func ended(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		return context.DeadlineExceeded
	}
	return nil
}
