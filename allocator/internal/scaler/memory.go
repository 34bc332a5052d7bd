package scaler

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/allocrouter/allocrouter/allocator/internal/board"
	"github.com/allocrouter/allocrouter/allocator/internal/storelink"
	"github.com/allocrouter/allocrouter/allocator/store"
)

const (
	maxFleets = 1024
	// fleetExpiry is how long a Fleet is remembered after its last question.
	fleetExpiry = time.Hour
	// maxStaleness is how old this router's copy of the other Fleets may be at a decision.
	maxStaleness = 250 * time.Millisecond
	loadsAtOnce  = 16
)

// memory keeps each Fleet in a record of the store, so that any router can answer its
// next question. Each router has a copy, which outlasts an outage or a restart of the store.
type memory struct {
	link   *storelink.Link
	roster *board.Roster

	refreshing  chan struct{} // a lock for the next three, which is held while the store is asked
	refreshedAt time.Time
	refreshErr  error
	versions    map[string]string // of the records that were read, by their names on the roster

	mu     sync.Mutex
	fleets map[ID]*Fleet
}

func newMemory(link *storelink.Link) *memory {
	return &memory{link: link, roster: board.NewRoster(link, "fleets", maxFleets), refreshing: make(chan struct{}, 1), fleets: map[ID]*Fleet{}}
}

func (id ID) record() store.ID {
	sum := sha256.Sum256(fmt.Appendf(nil, "fleet v1 %q %q %q", id.Cluster, id.Namespace, id.Name))
	return store.ID(sum[:])
}

// all returns this router's copy, sorted.
func (m *memory) all() []*Fleet {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.fleets, func(_ ID, f *Fleet) bool { return time.Since(f.AskedAt) > fleetExpiry })
	return slices.SortedFunc(maps.Values(m.fleets), compareFleets)
}

func compareFleets(a, b *Fleet) int {
	return cmp.Or(cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// load returns the latest that is known of a Fleet, or nil, and the version of its record.
func (m *memory) load(ctx context.Context, id ID) (f *Fleet, version string) {
	record, _ := m.link.Load(ctx, id.record()) // without the store, the copy is all there is
	m.absorb(record)
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.fleets[id], record.Version
}

// save reports false if another router has changed the record since that version.
func (m *memory) save(ctx context.Context, f *Fleet, version string) bool {
	if value, err := json.Marshal(f); err == nil && m.link.Err() == nil {
		id := f.record()
		_, swapped, err := m.link.Swap(ctx, id, version, store.Write{Value: value, Expiry: fleetExpiry})
		if err == nil && !swapped {
			return false
		}
		_ = m.roster.Add(ctx, hex.EncodeToString(id[:])) // the next question tries again
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.fleets[f.ID] = f
	return true
}

// absorb takes a record into the copy, unless the copy has something later.
func (m *memory) absorb(record store.Record) {
	f := &Fleet{}
	if json.Unmarshal(record.Value, f) != nil || len(f.Samples) == 0 {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if known := m.fleets[f.ID]; known == nil || !f.AskedAt.Before(known.AskedAt) {
		m.fleets[f.ID] = f
	}
}

// refresh brings the copy up to date, or returns why it may not be.
func (m *memory) refresh(ctx context.Context) error {
	if !m.link.HasStore() {
		return nil
	}
	m.refreshing <- struct{}{}
	defer func() { <-m.refreshing }()
	if now := time.Now(); now.Sub(m.refreshedAt) >= maxStaleness {
		m.refreshErr = m.loadAll(ctx)
		m.refreshedAt = now
	}
	return m.refreshErr
}

func (m *memory) loadAll(ctx context.Context) error {
	names, err := m.roster.Names(ctx)
	if err != nil {
		return err
	}
	records := make([]store.Record, len(names))
	var loads errgroup.Group
	loads.SetLimit(loadsAtOnce)
	for i, name := range names {
		if id, err := hex.DecodeString(name); err == nil && len(id) == len(store.ID{}) {
			loads.Go(func() (err error) {
				records[i], err = m.link.Load(ctx, store.ID(id))
				return err
			})
		}
	}
	if err := loads.Wait(); err != nil {
		return err
	}

	var gone []string
	versions := make(map[string]string, len(names))
	for i, name := range names {
		versions[name] = records[i].Version
		switch records[i].Version {
		case "":
			gone = append(gone, name)
		case m.versions[name]:
		default:
			m.absorb(records[i])
		}
	}
	m.versions = versions
	if len(gone) > 0 {
		_ = m.roster.Remove(ctx, gone...) // the next refresh tries again
	}
	return nil
}
