package keys

import (
	"context"
	"errors"
	"time"

	"github.com/allocrouter/allocrouter/allocator/store"
)

const (
	lease      = 10 * time.Second
	renewAfter = 3 * time.Second
	// attemptExpiry is how long open attempts wait for a router to take them over.
	attemptExpiry = time.Hour
	// maxConflicts bounds the tries at one change. Few routers ever want one record.
	maxConflicts = 8
)

var errConflicts = errors.New("the record kept changing")

// entry is this router's copy of one record, and what the router is doing about it.
type entry struct {
	keys *Keys
	id   store.ID
	// The table's lock guards these two.
	pins, backlog int

	// mutex guards the rest. It is held while the store answers, so it is a
	// channel: a goroutine that waits for a sync.Mutex stops a synctest clock.
	mutex chan struct{}

	record record
	// expires is when the record's history is forgotten, unless the store still has it.
	expires time.Time
	copyOf  storedCopy
	// dirty is set while the record has changes that the store lacks.
	dirty bool
	// settled has the attempts that were taken off the record since it was last written.
	settled []string

	call *Call // the call that has claimed the key
	// lastFailure is why the last call here ended, or nil if it was cut short.
	lastFailure *Failure
	sending     string // the id of the attempt in flight
	searches    map[string]*search
	// afterUnlock has the work that must not run under the lock, such as starting a search.
	afterUnlock []func()
	// inherited is set while the key's server has a count that an earlier attempt made, and whose search has yet to end.
	inherited bool
}

// storedCopy describes the record in the store, as this router last saw it.
type storedCopy struct {
	version   string
	server    serverID
	wholeFor  time.Duration
	writtenAt time.Time
}

func newEntry(k *Keys, id store.ID) *entry {
	return &entry{keys: k, id: id, mutex: make(chan struct{}, 1), record: record{generation: newGeneration()}}
}

func (e *entry) lock() { e.mutex <- struct{}{} }

func (e *entry) unlock() {
	due := e.afterUnlock
	e.afterUnlock = nil
	<-e.mutex
	for _, work := range due {
		work()
	}
}

func (e *entry) onUnlock(work func()) { e.afterUnlock = append(e.afterUnlock, work) }

func (e *entry) isOurs(r *record) bool { return r.owner == e.keys.config.Owner }

func (e *entry) hasExpired() bool { return !time.Now().Before(e.expires) }

// update applies change, which may decline, and writes the result. If another
// router has changed the record, change runs again on that. After an error this
// router's copy is without the change, and the store's may or may not have it.
func (e *entry) update(ctx context.Context, change func(*record) (write bool)) error {
	link := e.keys.link
	for range maxConflicts {
		next := e.record.clone()
		if !change(&next) {
			return nil
		}
		if !link.HasStore() {
			e.set(next)
			return nil
		}
		if err := link.Err(); err != nil {
			return err
		}
		asked := time.Now()
		now, swapped, err := link.Swap(ctx, e.id, e.copyOf.version, e.writeFor(&next))
		if err != nil {
			e.dirty = true
			return err
		}
		if swapped {
			e.wrote(next, now, asked)
			return nil
		}
		if err := e.merge(now); err != nil {
			return err
		}
	}
	return errConflicts
}

// apply is update for a change that holds whether or not the store takes it now.
func (e *entry) apply(ctx context.Context, change func(*record) (write bool)) {
	if e.update(ctx, change) == nil {
		return
	}
	next := e.record.clone()
	if change(&next) {
		e.set(next)
		e.dirty = true
	}
}

// save writes this router's copy.
func (e *entry) save(ctx context.Context) error {
	return e.update(ctx, func(*record) bool { return true })
}

// refresh reads the store's copy, and writes back what it has lost.
func (e *entry) refresh(ctx context.Context) error {
	if !e.keys.link.HasStore() {
		return nil
	}
	now, err := e.keys.link.Load(ctx, e.id)
	if err == nil {
		err = e.merge(now)
	}
	if err == nil && e.dirty {
		return e.save(ctx)
	}
	return err
}

// set replaces the record. A new server or other news starts its lifetime afresh.
func (e *entry) set(next record) {
	hasNewServer := next.server != nil && !e.record.holds(next.server.id)
	if hasNewServer || next.server == nil {
		e.expires = time.Now().Add(e.keys.config.Lifetime)
	}
	e.record = next
}

// writeFor says how long r must last, and drops its owner if it needs none.
func (e *entry) writeFor(r *record) store.Write {
	var write store.Write
	switch {
	case r.needsOwner() && r.owner == "": // handed over, to whoever looks first
		write = store.Write{Lease: time.Millisecond, Expiry: attemptExpiry}
	case r.needsOwner():
		write = store.Write{Lease: lease, Expiry: attemptExpiry}
	case r.owner != "" && !e.isOurs(r): // its owner must see that the attempts were settled, and not lost
		write = store.Write{Expiry: lease}
	default:
		r.owner = ""
	}
	if r.hasHistory() {
		write.Expiry = max(write.Expiry, e.keys.config.Lifetime)
	}
	if write.Expiry > 0 {
		write.Value = r.encode()
	}
	return write
}

// wrote takes note that the store has r, and makes the searches agree with it.
func (e *entry) wrote(r record, now store.Record, asked time.Time) {
	r.lapsed = false
	r.intact = true
	e.set(r)
	e.saw(now, &r)
	e.copyOf.writtenAt = asked
	e.dirty = false
	e.settled = nil
	for id, search := range e.searches {
		search.listedIn = r.generation
		if !e.isOurs(&r) || r.find(id) == nil {
			e.dropSearch(id)
		}
	}
	e.adoptSearches()
}

func (e *entry) saw(now store.Record, r *record) {
	e.copyOf.version = now.Version
	e.copyOf.wholeFor = now.WholeFor
	e.copyOf.server = serverID{}
	if r.server != nil {
		e.copyOf.server = r.server.id
	}
}

// takeOver makes r this router's. Whoever sent its attempts can now give their
// servers out only by having the cluster keep them first.
func (e *entry) takeOver(r *record) {
	r.owner = e.keys.config.Owner
	for i, attempt := range r.attempts {
		if attempt.state == sent && attempt.Tag.ID != e.sending && attempt.Tag.ID != r.offeredBy {
			r.attempts[i].state = abandoned
		}
	}
}

// settle takes an attempt off the record. The store learns of it with the next write.
func (e *entry) settle(id string) {
	e.dropSearch(id)
	e.record.remove(id)
	if e.sending == id {
		e.sending = ""
	}
	if e.keys.link.HasStore() {
		e.settled = append(e.settled, id)
	}
}
