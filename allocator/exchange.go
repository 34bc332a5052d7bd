package allocator

import (
	"context"
	"errors"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/journal"
	"github.com/allocrouter/allocrouter/allocator/internal/labels"
	"github.com/allocrouter/allocrouter/allocator/internal/recovery"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
	"github.com/allocrouter/allocrouter/internal/outcome"
)

// Why a server that was allocated did not go to the caller.
var (
	errStillMarked = errors.New("its server has an orphan mark, which could not be cleared")
	errCallerLeft  = errors.New("the reply came after the caller had left")
	errSuperseded  = errors.New("another router has taken over the key")
	errNotKept     = errors.New("the store did not confirm its server, and the cluster could not protect it from being marked")
)

// exchange is what passes between a call and one endpoint: the request, the
// lookups that it needs, and its entry in the journal.
type exchange struct {
	call   *call
	to     candidate
	place  routes.Place
	labels labels.Attempt
	// hung is set if the endpoint left a request unanswered, and the outcome may not show it.
	hung bool
	// inherited is set if the server was found by the key, and not allocated.
	inherited bool
}

// record labels the attempt and enters it in the journal. It reports whether it may be sent.
func (x *exchange) record() bool {
	c := x.call
	if !c.labelled {
		return true
	}
	x.labels = labels.NewAttempt(c.key, c.request.MayShareServer())
	if !c.journal.Sending(x.journalAttempt(journal.Sent), c.remaining()) {
		x.labels = labels.NewAttempt(c.key, x.labels.Shared)
	}
	return !c.journal.Superseded()
}

func (x *exchange) journalAttempt(state journal.State) journal.Attempt {
	req := &x.call.request
	return journal.Attempt{Labels: x.labels, Place: x.place, State: state, KeyText: req.options.Key, Counted: req.HasCounterActions()}
}

// send sends the request and, if the reply is lost, looks for its server.
func (x *exchange) send(ctx context.Context) routes.Answer {
	c := x.call
	sending, cancel := context.WithDeadline(ctx, earliest(time.Now().Add(c.router.config.attemptTimeout), c.limit))
	defer cancel()

	findKey := c.findKey && c.labelled
	if findKey && c.request.HasCounterActions() { // a hit in the allocation itself would count again
		if answer := x.findByKey(sending); answer.Outcome != outcome.NoCapacity {
			return answer
		}
		findKey = false
	}
	answer := x.allocate(sending, x.forward(findKey))
	if answer.Outcome == outcome.Unknown && c.labelled && ended(ctx) == nil {
		x.hung = ended(sending) != nil
		return x.recoverReply(ctx, answer)
	}
	return answer
}

// forward returns the caller's request as this endpoint needs it.
func (x *exchange) forward(findKey bool) routes.Call {
	req := &x.call.request
	call := routes.Call{Request: req.Forward(x.place.Namespace, x.labels, findKey)}
	if !x.to.endpoint.Recent.Load() {
		labels.AddDeprecatedForms(call.Request)
	}
	// A key remembers its reply encoded. Backfill reads the reply of a shared server.
	if (req.options.PassThrough || req.options.Keyed) && !req.MayShareServer() {
		call.MayPassThrough = func(encoded []byte) bool { return !x.labels.MayBeStale(encoded) }
	}
	return call
}

func (x *exchange) allocate(ctx context.Context, call routes.Call) routes.Answer {
	call.Options = x.call.request.grpcOptions
	call.ConnectTimeout = x.to.connectTimeout
	answer := x.to.endpoint.Backend.Allocate(ctx, call)
	if answer.Reply != nil {
		answer.Reply.Source = x.to.endpoint.Source
		x.to.endpoint.Recent.Store(answer.HasMetadata())
	}
	return answer
}

// findByKey looks for the server of an earlier call with the same key. NoCapacity means that there is none.
func (x *exchange) findByKey(ctx context.Context) routes.Answer {
	sent := time.Now()
	selectors := x.labels.KeySelectors()
	answer := x.allocate(ctx, routes.Call{Request: labels.Lookup(x.place.Namespace, selectors, labels.Unmark())})
	switch answer.Outcome {
	case outcome.NoCapacity:
		if x.to.route.Batches.WasLookupHidden(ctx, sent, selectors) {
			return routes.Answer{Outcome: outcome.Contention, Err: errHidden}
		}
	case outcome.Allocated:
		answer.Outcome = outcome.Recovered
		x.inherited = true
	case outcome.Unknown: // of the lookup; the request itself has not left
		answer.Outcome = outcome.NotSent
		x.hung = true
	}
	return answer
}

// recoverReply looks for the server of a lost reply, while the caller waits.
func (x *exchange) recoverReply(ctx context.Context, lost routes.Answer) routes.Answer {
	allowed := x.call.timeForLookups()
	if x.hung { // the lookup is likely to hang as the request did
		allowed = min(allowed, 2*agonesBatch)
	}
	ctx, cancel := context.WithTimeout(ctx, allowed)
	defer cancel()
	reply := recovery.Recover(ctx, x.finder(x.to.endpoint), x.labels)
	if reply == nil {
		return lost
	}
	return routes.Answer{Outcome: outcome.Recovered, Reply: reply, Err: lost.Err}
}

// settle sees to it that the attempt's server goes to the caller or to a search, and never to both.
func (x *exchange) settle(ctx context.Context, answer routes.Answer) routes.Answer {
	switch {
	case answer.Reply != nil:
		x.call.router.warnIfTooOld(x.to.route, answer)
		given, err := x.give(ctx, answer.Reply)
		if err != nil {
			x.abandon(ctx, answer.DecodedReply(), errors.Is(err, errNotKept))
			return routes.Answer{Outcome: outcome.Unknown, Err: err}
		}
		answer.Reply = given
		if !x.call.request.options.PassThrough {
			answer.Reply = answer.DecodedReply()
		}
	case answer.Outcome == outcome.Unknown:
		x.abandon(ctx, nil, false)
	default:
		x.call.journal.TookNothing(x.labels.ID)
	}
	return answer
}

// give returns the server for the caller, once nothing can mark it any more.
func (x *exchange) give(ctx context.Context, reply *allocationpb.AllocationResponse) (*allocationpb.AllocationResponse, error) {
	c := x.call
	hadMark := labels.Of(reply).IsMarked()
	if c.labelled && !x.clearStaleLabels(ctx, reply) {
		return nil, errStillMarked
	}
	if ctx.Err() != nil {
		return nil, errCallerLeft
	}
	allocation := c.newAllocation(x.place, x.to.choice, reply, x.inherited)
	if c.journal.Commit(x.labels.ID, allocation, c.remaining()) {
		c.allocation = allocation
		return reply, nil
	}

	// Another router may be searching for the attempt, now or later.
	switch {
	case c.journal.Superseded():
		return nil, errSuperseded
	case x.labels.Shared: // it is never marked
	case hadMark: // the mark that was cleared may have been that router's
		return nil, errNotKept
	default:
		reply = x.keep(ctx)
	}
	if reply == nil {
		return nil, errNotKept
	}
	c.allocation = c.newAllocation(x.place, x.to.choice, reply, x.inherited)
	c.journal.Give(x.labels.ID, c.allocation, c.remaining())
	return reply, nil
}

func (x *exchange) keep(ctx context.Context) *allocationpb.AllocationResponse {
	ctx, cancel := context.WithTimeout(ctx, min(x.call.router.config.attemptTimeout, x.call.remaining()))
	defer cancel()
	return recovery.Keep(ctx, x.finder(nil), x.labels)
}

// clearStaleLabels is for a server that went back to Ready with the labels of
// its last match. It reports whether the server is safe to give out.
func (x *exchange) clearStaleLabels(ctx context.Context, reply *allocationpb.AllocationResponse) bool {
	fix := x.labels.StaleLabelFix(labels.Of(reply))
	if fix == nil {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, x.call.timeForLookups())
	defer cancel()
	if !recovery.Relabel(ctx, x.finder(nil), x.labels, reply, fix) {
		x.call.router.config.logger.Warn("a reused game server keeps labels from its last match",
			"cluster", x.place.Cluster, "server", reply.GetGameServerName())
	}
	return !labels.Of(reply).IsMarked()
}

// abandon hands the attempt to the orphan search. reply is its reply, if that
// came. doubtful means that the store may yet give that server to the key.
func (x *exchange) abandon(ctx context.Context, reply *allocationpb.AllocationResponse, doubtful bool) {
	c := x.call
	attempt := x.journalAttempt(journal.Abandoned)
	if doubtful {
		attempt.State = journal.Doubtful
	}
	switch {
	case c.request.relayed: // the first router searches
	case !c.labelled:
		c.router.reportOrphan(attempt, recovery.Unsearched(reply, "labels are off, so it cannot be looked up"))
	default:
		c.router.startSearch(ctx, c.journal.Abandon(attempt), recovery.Lost{Finder: x.finder(x.to.endpoint), Server: reply})
	}
}

func (x *exchange) finder(failed *routes.Endpoint) *routes.Finder {
	return x.call.router.routes.Finder(x.to.route, x.place.Namespace, failed, x.call.request.detachedOptions())
}
