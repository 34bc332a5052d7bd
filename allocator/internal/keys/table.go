package keys

import (
	"maps"
	"slices"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/allocrouter/allocrouter/allocator/store"
)

const (
	maxRemembered = 10_000
	// maxRememberedBytes leaves a reply 3 KiB on average, which is several times the usual.
	maxRememberedBytes = 32 << 20
	// maxBacklog bounds the bytes of the changes that wait for the store's return.
	maxBacklog = 16 << 20
	// entryBytes is about what an entry takes without its reply.
	entryBytes = 1024
)

// table holds the entries. One is active while it is in use or has changes for
// the store. After that it is remembered, within a number and a size.
type table struct {
	keys *Keys

	mu      sync.Mutex
	active  map[store.ID]*entry
	backlog int
	// Reused servers have a memory of their own, so that they push out no keys.
	idleKeys, idleServers *memory
}

type memory struct {
	*simplelru.LRU[store.ID, *entry]
	bytes int
}

func newMemory() *memory {
	m := new(memory)
	m.LRU, _ = simplelru.NewLRU(maxRemembered, func(_ store.ID, old *entry) { m.bytes -= old.record.bytes() }) // the size is valid
	return m
}

func (m *memory) add(e *entry) {
	m.Add(e.id, e)
	m.bytes += e.record.bytes()
	for m.bytes > maxRememberedBytes {
		m.RemoveOldest()
	}
}

// take returns nil if the entry is not remembered, or has expired.
func (m *memory) take(id store.ID) *entry {
	e, ok := m.Peek(id)
	if !ok || !m.Remove(id) || e.hasExpired() {
		return nil
	}
	return e
}

func (r *record) bytes() int {
	const bytesPerAttemptID = 48
	if r.server != nil {
		return len(r.server.encodedReply)
	}
	return len(r.over) * bytesPerAttemptID
}

func newTable(k *Keys) *table {
	return &table{keys: k, active: map[store.ID]*entry{}, idleKeys: newMemory(), idleServers: newMemory()}
}

// pin returns the entry with that id, which stays the only one until unpin.
func (t *table) pin(id store.ID) *entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.active[id]
	if e == nil {
		e = t.recallLocked(id)
		t.active[id] = e
	}
	e.pins++
	return e
}

func (t *table) recallLocked(id store.ID) *entry {
	for _, from := range []*memory{t.idleKeys, t.idleServers} {
		if e := from.take(id); e != nil {
			return e
		}
	}
	return newEntry(t.keys, id)
}

func (t *table) unpin(e *entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e.pins--
	if e.pins > 0 {
		return
	}
	// Nobody else can reach it now, so it needs no lock of its own.
	t.backlog -= e.backlog
	e.backlog = 0
	if e.record.state == offered && e.isOurs(&e.record) { // upkeep must end it if nobody comes
		return
	}
	if size := entryBytes + e.record.bytes(); e.dirty && t.backlog+size <= maxBacklog {
		e.backlog = size
		t.backlog += size
		return
	}
	delete(t.active, e.id)
	switch {
	case len(e.record.over) > 0:
		t.idleServers.add(e)
	case e.record.hasHistory():
		t.idleKeys.add(e)
	}
}

func (t *table) activeIDs() []store.ID {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.active))
}

// allIDs has the remembered entries too, the oldest first, so that going through them keeps their order.
func (t *table) allIDs() []store.ID {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.AppendSeq(slices.Concat(t.idleKeys.Keys(), t.idleServers.Keys()), maps.Keys(t.active))
}
