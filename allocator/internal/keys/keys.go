// Package keys is the one owner of an idempotency key, its server, and the
// attempts whose outcome is open. state.go has the states of both.
//
// Each key, and each call without one, has a record. A router holds its own copy,
// and with a store it changes the shared one by compare-and-swap, under a lease:
//
//  1. A keyed call claims its record. Whoever else has the key waits for the result.
//  2. An attempt is recorded as sent before it leaves.
//  3. Its server goes to the caller only once that same record has been replaced
//     by one without the attempt, or else after the cluster has kept it from every search.
//  4. When a lease runs out, another router takes over and searches for the attempts.
//
// So a record that still lists an attempt as sent proves that nobody was given
// its server, provided that the record has lost no write. If it may have, the
// attempt is doubtful, and its server is reported and never given back.
//
// A store that is away fails nothing. The router goes on with its own copy, and
// merges that into the store's when it is back, or when it has lost the record.
package keys

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/internal/agones"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/internal/native"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
	"github.com/allocrouter/allocrouter/allocator/internal/storelink"
	"github.com/allocrouter/allocrouter/allocator/internal/telemetry"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// Config configures Keys.
type Config struct {
	// Owner names this router among the others.
	Owner string
	Store *storelink.Link
	// Lifetime is how long a key keeps its server.
	Lifetime time.Duration
	// AttemptTimeout bounds one request to a cluster, and CallTimeout one call.
	AttemptTimeout, CallTimeout time.Duration
	// SearchWindow is how long a search goes on, and SearchLimit how many run at once.
	SearchWindow time.Duration
	SearchLimit  int

	Routes *routes.Follower
	Agones *agones.Backend
	// Background has the values for the lookups that belong to no call.
	Background context.Context
	// Stopping is closed when the router takes no more calls.
	Stopping <-chan struct{}

	Logger    *slog.Logger
	Telemetry *telemetry.Telemetry
	// OnOrphan is the user's handler. It may be nil.
	OnOrphan func(Orphan)
}

// Keys is one router's records.
type Keys struct {
	config   Config
	link     *storelink.Link
	table    *table
	flights  flights
	searches *searches

	takenOver chan *Ticket
	// unwritten wakes the background writer.
	unwritten  chan struct{}
	stopUpkeep context.CancelFunc
	upkeep     sync.WaitGroup
}

// New returns Keys whose background work runs until Close.
func New(config Config) *Keys {
	k := &Keys{config: config, link: config.Store, searches: newSearches(config.SearchLimit), unwritten: make(chan struct{}, 1)}
	k.takenOver = make(chan *Ticket)
	k.table = newTable(k)
	k.startUpkeep()
	return k
}

// Close makes a last try at what waits to be written, and ends the searches.
// They are left in the store for another router, or else reported. No call may be under way.
func (k *Keys) Close() {
	k.stopUpkeep()
	k.upkeep.Wait()
	k.writeAll(context.Background())
	k.each(context.Background(), k.table.activeIDs(), (*entry).reportUncollected)
	k.searches.close()
}

// OpenSearches returns how many lost replies are being followed up.
func (k *Keys) OpenSearches() int { return int(k.searches.open.Load()) }

func (k *Keys) siteAt(place backend.Place, opts []grpc.CallOption) native.Site {
	return native.Site{Site: k.config.Agones.At(k.config.Routes.SiteAt(place, opts))}
}

// Failure is why a key has no server to give, or was not released.
type Failure struct {
	Reason wire.Reason `json:"reason"`
	// Headline is set where the reason's usual words, which speak of allocating, would mislead.
	Headline string `json:"headline,omitempty"`
	Detail   string `json:"detail,omitempty"`
	// Fix is set where there is a better one than the reason's usual.
	Fix string `json:"fix,omitempty"`
	// Place is that of a pending call in line, or 0.
	Place int `json:"-"`
}

func storeFailure(headline string, cause error) *Failure {
	return &Failure{Reason: wire.Unavailable, Headline: headline, Detail: cause.Error()}
}
