package agones

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
	"github.com/allocrouter/allocrouter/internal/outcome"
)

// ErrHidden is the error of a "no server" that is not to be believed.
var ErrHidden = errors.New("another call in the same batch got the shared server that it wanted")

// Sender sends the attempts of one call.
type Sender struct {
	Request *backend.Request

	// keyMissedIn has the clusters in which a lookup of the key's own has missed.
	keyMissedIn []string
	// lastNote is the version of the note that last excused a miss.
	lastNote string
}

// Order is one attempt to send.
type Order struct {
	Site     Site
	Endpoint *routes.Endpoint
	Options  backend.Options
	Tag      Tag
	// FindKey is set if the key may have a server that only its label can tell of.
	FindKey bool
	// AfterLoss is set if an earlier attempt of the key has lost its reply.
	AfterLoss bool
}

// Answer is how an attempt ended.
type Answer struct {
	backend.Answer
	// Hung is set if the endpoint left a request unanswered, which the outcome may not show.
	Hung bool
	// Inherited is set if the server may have been found by the key, with the count that an earlier attempt made.
	Inherited bool
	// Ended has the ids of the attempts that had the server before it went back to Ready.
	Ended []string
	// Took is how long the endpoint took.
	Took time.Duration
}

// Send sends an attempt, and tells a false "no server" from a true one.
func (s *Sender) Send(ctx context.Context, order Order) Answer {
	sent := time.Now()
	batches := &order.Site.cluster.batches
	shared := s.Request.MayShareServer() // even for our allocator: a new connection may reach a replica of Agones'
	if shared {
		batches.begin()
	}
	answer := s.exchange(ctx, order)
	answer.Took = time.Since(sent)
	if shared {
		batches.end(answer.Reply)
	}
	if shared && s.Request.MayBackfill() && s.wasHidden(ctx, order, answer, sent) {
		answer.Answer = backend.Answer{Outcome: outcome.Contention, Err: ErrHidden}
	}
	return answer
}

func (s *Sender) exchange(ctx context.Context, order Order) Answer {
	// Agones counts again if it finds the key in the allocation itself. A connection that replaces a lost one may be the first to reach it.
	if order.FindKey && s.Request.HasCounterActions() && (order.mayReachAgones() || order.AfterLoss) {
		if answer := s.findKey(ctx, order); answer.Outcome != outcome.NoCapacity {
			return answer
		}
		order.FindKey = false
	}
	req := forward(s.Request, order)
	if !order.Endpoint.Recent.Load() {
		addDeprecatedForms(req)
	}
	answer := Answer{Answer: order.send(ctx, req)}
	answer.Inherited = order.FindKey && HistoryOf(answer.Reply).hasRepeatOf(order.Tag.ID)
	if answer.Outcome == outcome.Unknown {
		answer.Hung = timedOut(ctx)
		s.keyMissedIn = nil // this attempt may yet land
	}
	if history := HistoryOf(answer.Reply); s.tookReadyServer(order, history) {
		answer.Ended = history.endedBy(order.Tag)
	}
	return answer
}

func (s *Sender) tookReadyServer(order Order, history History) bool {
	return order.Tag.IsSet() && !s.Request.MayBackfill() && (!order.FindKey || !history.hasRepeatOf(order.Tag.ID))
}

func timedOut(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && !time.Now().Before(deadline)
}

// mayReachAgones is false for our own allocator, which hides no server and counts a repeated key once.
func (o Order) mayReachAgones() bool { return !o.Endpoint.Backend.Service().IsOfferedByAll() }

func (o Order) send(ctx context.Context, req *allocationpb.AllocationRequest) backend.Answer {
	answer := o.Endpoint.Backend.Allocate(ctx, req, o.Options)
	if answer.Reply == nil {
		return answer
	}
	answer.Reply.Source = o.Endpoint.Source
	recent := answer.Reply.GetMetadata() != nil
	o.Endpoint.Recent.Store(recent)
	if !recent && o.Tag.IsSet() && o.Site.cluster.warnedOfAge.CompareAndSwap(false, true) {
		o.Site.backend.logger.Warn("the cluster's replies have no metadata, so its Agones is older than 1.33: "+
			"old orphan marks cannot be seen, servers cannot be released, and before 1.26 lost replies cannot be recovered",
			"cluster", o.Site.Cluster, "policy", o.Site.Policy)
	}
	return answer
}

// findKey looks for the server of an earlier call with the same key. It does so
// once for each cluster, since it costs a batch. NoCapacity means that it found none.
func (s *Sender) findKey(ctx context.Context, order Order) Answer {
	if slices.Contains(s.keyMissedIn, order.Site.Cluster) {
		return Answer{Answer: backend.Answer{Outcome: outcome.NoCapacity}}
	}
	sent := time.Now()
	wanted := order.Tag.keySelectors()
	answer := Answer{Answer: order.send(ctx, newLookup(order.Site.Namespace, wanted, unmark()))}
	switch answer.Outcome {
	case outcome.NoCapacity:
		if order.Site.cluster.batches.wasLookupHidden(ctx, sent, wanted) {
			return Answer{Answer: backend.Answer{Outcome: outcome.Contention, Err: ErrHidden}}
		}
		s.keyMissedIn = append(s.keyMissedIn, order.Site.Cluster)
	case outcome.Allocated:
		answer.Outcome = outcome.Recovered
		answer.Inherited = true
		order.Tag.sign(answer.Reply)
	case outcome.Unknown: // of the lookup; the request itself has not left
		answer.Outcome = outcome.NotSent
		answer.Hung = true
	}
	return answer
}

// wasHidden reports whether a miss may be due to another request in its batch,
// of this router or of another. It tells the other routers of a success.
func (s *Sender) wasHidden(ctx context.Context, order Order, answer Answer, sent time.Time) bool {
	site := order.Site
	wanted := s.Request.Selectors
	notes := &site.backend.notes
	if answer.Reply != nil && order.mayReachAgones() {
		notes.noteSuccess(site.Place, answer.Reply, wanted)
	}
	if answer.Outcome != outcome.NoCapacity {
		return false
	}
	if !order.mayReachAgones() { // it most likely was our allocator's answer, so do not wait long
		return site.cluster.batches.wasHidden(ctx, sent, wanted, answer.Took)
	}
	if site.cluster.batches.wasHidden(ctx, sent, wanted, site.Patience(1)) {
		return true
	}
	version := notes.await(ctx, roomNoteID(site.Place, wanted), s.lastNote)
	if version == "" {
		return false
	}
	s.lastNote = version
	return true
}
