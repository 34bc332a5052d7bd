// Package storetest has the tests that every [store.Store] must pass, which are
// [Contract] and [NoticesLoss], and [Memory], a store with faults for testing
// what uses one.
package storetest

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/allocator/store"
)

// Memory is a [store.Store] in memory. It starts no goroutine, and
// works inside the testing/synctest bubble that it was made in.
type Memory struct {
	*Client // the connection that Memory's own Store methods use

	mu      sync.Mutex
	state   State
	latency time.Duration
	held    []*request // sent while hung, oldest first
	entries map[store.ID]entry
	epoch   int // changes whenever writes may have been lost
	writes  int

	wholeSince time.Time
	losses     int // flushes and evictions
	lastLoss   string
}

type entry struct {
	value    []byte
	write    int
	epoch    int
	leaseEnd time.Time // zero without a lease
	expiry   time.Time
}

func (e entry) lapsed() bool {
	return !e.leaseEnd.IsZero() && !time.Now().Before(e.leaseEnd)
}

func (e entry) expired() bool { return !time.Now().Before(e.expiry) }

// NewMemory returns an empty store that is Up. Like any new store, it has been
// whole for no time; see SetWholeFor.
func NewMemory() *Memory {
	m := &Memory{entries: map[store.ID]entry{}, wholeSince: time.Now()}
	m.Client = m.NewClient()
	return m
}

// SetState changes how the store treats all its clients.
func (m *Memory) SetState(state State) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state = state
	m.serveHeld()
}

// SetLatency makes each request take that long: half on the way to the store,
// and half on the way back, when a write has already been applied.
func (m *Memory) SetLatency(roundTrip time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.latency = roundTrip
}

// Empty deletes every record, as FLUSHALL does.
func (m *Memory) Empty() {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.entries)
	m.lose("the store was flushed")
}

// Evict deletes those records, as a store that is short of memory does.
func (m *Memory) Evict(ids ...store.ID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, id := range ids {
		delete(m.entries, id)
	}
	m.lose("the store evicted records")
}

// SetWholeFor makes the store one that has lost no write for that long, as if it
// had been running before the test began.
func (m *Memory) SetWholeFor(whole time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.wholeSince = time.Now().Add(-whole)
}

// Failover keeps every record, but none is Intact until its next write.
func (m *Memory) Failover() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.epoch++
	m.wholeSince = time.Now()
}

// Snapshot is a copy of a Memory's records.
type Snapshot struct {
	entries map[store.ID]entry
	epoch   int
}

// Snapshot copies the records, for Restore.
func (m *Memory) Snapshot() Snapshot {
	m.mu.Lock()
	defer m.mu.Unlock()
	return Snapshot{entries: maps.Clone(m.entries), epoch: m.epoch}
}

// Restore loses every write made since the snapshot, as a restart or a failover
// to a lagging replica does.
//
// Restoring into a second Memory makes a split brain: the first is then an old
// primary that has not heard of the failover, and still calls its records Intact.
func (m *Memory) Restore(snapshot Snapshot) {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.entries)
	maps.Copy(m.entries, snapshot.entries)
	m.epoch = max(m.epoch, snapshot.epoch) + 1
	m.wholeSince = time.Now()
}

// Records returns the records that have not expired, whatever the State.
func (m *Memory) Records() map[store.ID]store.Record {
	m.mu.Lock()
	defer m.mu.Unlock()
	records := map[store.ID]store.Record{}
	for id, e := range m.entries {
		if !e.expired() {
			records[id] = m.load(id)
		}
	}
	return records
}

// The methods below need m.mu.

func (m *Memory) lose(cause string) {
	m.wholeSince = time.Now()
	m.losses++
	m.lastLoss = cause
}

func (m *Memory) load(id store.ID) store.Record {
	e, found := m.entries[id]
	if !found || e.expired() {
		return store.Record{WholeFor: time.Since(m.wholeSince)}
	}
	return store.Record{
		Value:    bytes.Clone(e.value),
		Version:  fmt.Sprintf("%d.%d", m.epoch, e.write),
		Lapsed:   e.lapsed(),
		Intact:   e.epoch == m.epoch,
		WholeFor: time.Since(m.wholeSince),
	}
}

func (m *Memory) write(id store.ID, write store.Write) {
	if len(write.Value) == 0 {
		delete(m.entries, id)
		return
	}
	m.writes++
	e := entry{value: write.Value, write: m.writes, epoch: m.epoch, expiry: time.Now().Add(write.Expiry)}
	if write.Lease != 0 {
		e.leaseEnd = time.Now().Add(write.Lease)
	}
	m.entries[id] = e
}

// lapsed sorts its result so that a seeded test repeats.
func (m *Memory) lapsed(limit int) []store.ID {
	maps.DeleteFunc(m.entries, func(_ store.ID, e entry) bool { return e.expired() })
	var ids []store.ID
	for id, e := range m.entries {
		if e.lapsed() {
			ids = append(ids, id)
		}
	}
	slices.SortFunc(ids, func(a, b store.ID) int { return bytes.Compare(a[:], b[:]) })
	return ids[:min(max(limit, 0), len(ids))]
}
