package allocator

import (
	"context"
	"errors"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/health"
	"github.com/allocrouter/allocrouter/allocator/internal/labels"
	"github.com/allocrouter/allocrouter/allocator/internal/recovery"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
	"github.com/allocrouter/allocrouter/internal/outcome"
)

var (
	errStillMarked = errors.New("its server has an old orphan mark, which could not be cleared")
	errCallerLeft  = errors.New("the reply came after the caller had left")
)

// attempt tries one candidate, and records how it went.
func (c *call) attempt(ctx context.Context, at candidate) (*allocationpb.AllocationResponse, Attempt) {
	began := time.Now()
	ctx, span := c.router.telemetry.StartAttempt(ctx)
	attempt := Attempt{Cluster: at.route.Policy.Cluster(), Policy: at.route.Policy.Name}
	answer := routes.Answer{Outcome: outcome.Refused, Err: at.route.Err}
	if at.endpoint != nil {
		x := exchange{call: c, to: at, namespace: at.route.TargetNamespace(c.request.Namespace)}
		answer = x.run(ctx)
		attempt.ID = x.labels.ID
		attempt.Endpoint = at.endpoint.Source
		at.endpoint.Health.Observe(health.Observation{
			Request: &c.request, Outcome: answer.Outcome, Err: answer.Err, Began: began, Hung: x.hung, CallerLeft: ended(ctx) != nil,
		})
	}
	attempt.Outcome = Outcome(answer.Outcome)
	attempt.Err = answer.Err
	attempt.Duration = time.Since(began)
	c.attempts = append(c.attempts, attempt)
	c.latest = at
	at.route.Stats.Observe(answer, attempt.Duration)
	c.router.telemetry.EndAttempt(ctx, span, attemptEvent(at.route, &attempt))
	return answer.Reply, attempt
}

// exchange is what passes between a call and one endpoint: the request, and the
// lookups that it needs.
type exchange struct {
	call      *call
	to        candidate
	namespace string
	labels    labels.Attempt
	// hung is set if the endpoint left a request unanswered, and the outcome may not show it.
	hung bool
}

// run sends the request and, if the reply is lost, looks for its server.
func (x *exchange) run(ctx context.Context) routes.Answer {
	c := x.call
	if c.labelled {
		x.labels = labels.NewAttempt(c.key, c.request.MayShareServer())
	}
	sending, cancel := context.WithDeadline(ctx, earliest(time.Now().Add(c.router.config.attemptTimeout), c.limit))
	defer cancel()

	findKey := x.labels.Key.IsSet()
	if findKey && c.request.HasCounterActions() { // a hit in the allocation itself would count again
		if answer := x.findByKey(sending); answer.Outcome != outcome.NoCapacity {
			return answer
		}
		findKey = false
	}
	answer := x.send(sending, c.request.Forward(x.namespace, x.labels, findKey))
	if answer.Outcome == outcome.Unknown && c.labelled && ended(ctx) == nil {
		x.hung = ended(sending) != nil
		answer = x.recoverReply(ctx, answer)
	}
	if answer.Reply != nil {
		if err := x.checkBeforeGiving(ctx, answer.Reply); err != nil {
			answer.Outcome = outcome.Unknown
			answer.Err = err
		}
	}
	if answer.Outcome == outcome.Unknown {
		x.startSearch(ctx, answer.Reply)
		answer.Reply = nil
	}
	return answer
}

func (x *exchange) send(ctx context.Context, req *allocationpb.AllocationRequest) routes.Answer {
	call := routes.Call{Request: req, Options: x.call.request.grpcOptions, ConnectTimeout: x.to.connectTimeout}
	answer := x.to.endpoint.Backend.Allocate(ctx, call)
	if answer.Reply != nil {
		answer.Reply.Source = x.to.endpoint.Source
	}
	return answer
}

// findByKey looks for the server of an earlier call with the same key. NoCapacity means that there is none.
func (x *exchange) findByKey(ctx context.Context) routes.Answer {
	answer := x.send(ctx, labels.Lookup(x.namespace, x.labels.KeySelectors(), labels.Unmark()))
	switch answer.Outcome {
	case outcome.Allocated:
		answer.Outcome = outcome.Recovered
	case outcome.Unknown: // of the lookup; the request itself has not left
		answer.Outcome = outcome.NotSent
		x.hung = true
	}
	return answer
}

// recoverReply looks for the server of a lost reply, while the caller waits.
func (x *exchange) recoverReply(ctx context.Context, lost routes.Answer) routes.Answer {
	allowed := x.timeForLookups()
	if x.hung { // the lookup is likely to hang as the request did
		allowed = min(allowed, routes.MaxConnectTimeout)
	}
	ctx, cancel := context.WithTimeout(ctx, allowed)
	defer cancel()
	reply := recovery.Recover(ctx, x.finder(x.to.endpoint), x.labels)
	if reply == nil {
		return lost
	}
	return routes.Answer{Outcome: outcome.Recovered, Reply: reply, Err: lost.Err}
}

// checkBeforeGiving returns why the server of reply must not go to the caller, if so.
func (x *exchange) checkBeforeGiving(ctx context.Context, reply *allocationpb.AllocationResponse) error {
	if x.call.labelled && !x.clearStaleLabels(ctx, reply) {
		return errStillMarked
	}
	if ctx.Err() != nil {
		return errCallerLeft
	}
	return nil
}

// clearStaleLabels is for a server that went back to Ready with the labels of
// its last match. It reports whether the server is safe to give out.
func (x *exchange) clearStaleLabels(ctx context.Context, reply *allocationpb.AllocationResponse) bool {
	fix := x.labels.StaleLabelFix(reply.GetMetadata().GetLabels())
	if fix == nil {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, x.timeForLookups())
	defer cancel()
	if !recovery.Relabel(ctx, x.finder(nil), x.labels, reply, fix) {
		x.call.router.config.logger.Warn("a reused game server keeps labels from its last match",
			"cluster", x.to.route.Policy.Cluster(), "server", reply.GetGameServerName())
	}
	return !labels.IsMarked(reply.GetMetadata().GetLabels())
}

// startSearch hands the attempt to the orphan search. reply is its reply, if that came and could not be used.
func (x *exchange) startSearch(ctx context.Context, reply *allocationpb.AllocationResponse) {
	c := x.call
	if c.request.relayed {
		return
	}
	router, cluster := c.router, clusterOf(&x.to.route.Policy)
	orphan := Orphan{Cluster: cluster.Name, Namespace: x.namespace, Attempt: x.labels.ID, Key: c.request.options.Key}
	done := func(finding recovery.Finding) { router.reportOrphan(cluster, orphan, finding) }
	if !c.labelled {
		done(recovery.Unsearched(reply, "labels are off, so it cannot be looked up"))
		return
	}
	router.searches.Start(ctx, recovery.Lost{
		Attempt: x.labels,
		Counted: c.request.HasCounterActions(),
		Cluster: cluster.Name,
		Finder:  x.finder(x.to.endpoint),
		Server:  reply,
		Done:    done,
	})
}

func (x *exchange) finder(failed *routes.Endpoint) *routes.Finder {
	return x.call.router.routes.Finder(x.to.route, x.namespace, failed, x.call.request.detachedOptions())
}

// timeForLookups leaves at least half of the call's time for other clusters.
func (x *exchange) timeForLookups() time.Duration {
	return min(x.call.router.config.attemptTimeout, x.call.remaining()) / 2
}
