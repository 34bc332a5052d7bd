// Package journal keeps track of the attempts whose outcome is open, and with a
// store shares them, and the keys, between routers.
//
// Each key, and each call without one, has a record. One router owns it under a
// lease, and every change is a compare-and-swap:
//
//  1. A keyed call claims its record. Whoever else has the key waits for the result.
//  2. An attempt is recorded as [Sent] before it leaves.
//  3. Its server goes to the caller only once that same record has been replaced
//     by one without it, or else after the attempt was made unfindable at the cluster.
//  4. When a lease runs out, another router takes over and searches for the attempts.
//
// So a record that still lists an attempt as Sent proves that nobody was given
// its server, provided that the record has lost no write. If it may have, the
// attempt is [Doubtful], and its server is reported and never marked.
//
// A store that is away fails nothing. Changes wait in memory until it is back.
package journal

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/labels"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
	"github.com/allocrouter/allocrouter/allocator/store"
)

const (
	lease      = 10 * time.Second
	renewAfter = 3 * time.Second
	// attemptExpiry is how long open attempts wait for a router to take them over.
	attemptExpiry = time.Hour
	// maxBacklog bounds the bytes of the changes that wait for the store's return.
	maxBacklog = 16 << 20
)

// Attempt is an attempt whose outcome is open.
type Attempt struct {
	Labels labels.Attempt
	Place  routes.Place
	State  State
	// KeyText is the idempotency key as the caller wrote it.
	KeyText string
	// Counted is set if its request had counter actions.
	Counted bool
}

// State is what is known of an open attempt's server.
type State string

// The states.
const (
	// Sent means that its router may still give the server to its caller.
	Sent State = "sent"
	// Abandoned means that nobody was given the server through this attempt, and nobody will be.
	Abandoned State = "abandoned"
	// Doubtful means that somebody may have been given it.
	Doubtful State = "doubtful"
	// Reported means that the server was found and left unmarked. A repeat of the key may still have it.
	Reported State = "reported"
)

// Config configures a Journal.
type Config struct {
	// Store may be nil.
	Store store.Store
	// Owner names this router among the others.
	Owner       string
	KeyLifetime time.Duration
	Logger      *slog.Logger
	// Adopted must start a search for an attempt that was another router's.
	Adopted func(*Search)
}

// Journal is this router's entries.
type Journal struct {
	config Config
	outage atomic.Pointer[outage]
	// backAt is when the last outage ended.
	backAt atomic.Pointer[time.Time]
	lostAt atomic.Pointer[time.Time]

	mu      sync.Mutex
	entries map[store.ID]*entry
	backlog int

	stop    context.CancelFunc
	running sync.WaitGroup
}

// New returns a Journal. It takes nothing over until Start.
func New(config Config) *Journal {
	return &Journal{config: config, entries: map[store.ID]*entry{}, stop: func() {}}
}

// HasStore reports whether the journal is shared with other routers.
func (j *Journal) HasStore() bool { return j.config.Store != nil }

// pin returns the entry with that id, which stays the only one until unpin.
func (j *Journal) pin(id store.ID) *entry {
	j.mu.Lock()
	defer j.mu.Unlock()
	e := j.entries[id]
	if e == nil {
		e = newEntry(j, id)
		j.entries[id] = e
	}
	e.pins++
	return e
}

// unpin forgets an entry that nobody uses, unless it has changes for the store.
func (j *Journal) unpin(e *entry) {
	j.mu.Lock()
	defer j.mu.Unlock()
	e.pins--
	if e.pins > 0 {
		return
	}
	// Nobody else can reach it now, so it needs no lock of its own.
	j.backlog -= e.backlog
	e.backlog = e.unwrittenBytes()
	if e.backlog == 0 || j.backlog+e.backlog > maxBacklog {
		delete(j.entries, e.id)
		return
	}
	j.backlog += e.backlog
}

func (j *Journal) has(id store.ID) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.entries[id] != nil
}

// ErrClaimed means that a claim ran out of time.
var ErrClaimed = errors.New("another router is still allocating for the key")
