// Package agones holds all that copes with Agones' own allocator, which has one
// verb, answers in batches, and hides a server from the rest of its batch.
//
// Each attempt writes a [Tag] of labels on the server that it takes. A lookup is
// a request that selects an Allocated server by such a label. It takes nothing,
// but Agones counts it as an allocation, and a miss proves nothing.
package agones

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/health"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
	"github.com/allocrouter/allocrouter/allocator/internal/storelink"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	defaultBatch = wire.DefaultBatch
	// patienceMargin allows for the network and the write, beside the wait for a batch.
	patienceMargin = 250 * time.Millisecond
)

// Backend is what one Router knows of its Agones clusters.
type Backend struct {
	logger   *slog.Logger
	notes    notes
	clusters sync.Map // of *cluster, by name
}

type cluster struct {
	batches batches
	budget  *budget
	// warnedOfAge is set once the log has said that its Agones is too old.
	warnedOfAge atomic.Bool
}

// New returns a Backend. With a store, it learns of other routers' requests too.
func New(link *storelink.Link, logger *slog.Logger) *Backend {
	return &Backend{logger: logger, notes: notes{link: link}}
}

// Close waits for the background work.
func (b *Backend) Close() { b.notes.writers.Wait() }

// Site is a place whose servers are reached through Agones' Allocate.
type Site struct {
	*routes.Site
	backend *Backend
	cluster *cluster
}

// At returns the site that way leads to.
func (b *Backend) At(way *routes.Site) Site {
	known, ok := b.clusters.Load(way.Cluster)
	if !ok {
		known, _ = b.clusters.LoadOrStore(way.Cluster, &cluster{budget: newBudget()})
	}
	return Site{Site: way, backend: b, cluster: known.(*cluster)}
}

// AnswerTime is how long an endpoint takes to answer: as measured, or else a default batch.
func AnswerTime(endpoint *routes.Endpoint) (took health.AnswerTime, measured bool) {
	took, measured = endpoint.Health.AnswerTime()
	if !measured {
		took = health.AnswerTime{Mean: defaultBatch, Peak: defaultBatch}
	}
	return took, measured
}

// Patience is how long to allow endpoints for that many answers in a row.
func Patience(answers int, endpoints ...*routes.Endpoint) time.Duration {
	var slowest time.Duration
	for _, endpoint := range endpoints {
		took, _ := AnswerTime(endpoint)
		slowest = max(slowest, took.Peak)
	}
	return time.Duration(answers)*slowest + patienceMargin
}

// Patience is how long to allow the site for that many answers in a row.
func (s Site) Patience(answers int) time.Duration { return Patience(answers, s.Endpoints()...) }
