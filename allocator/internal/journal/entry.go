package journal

import (
	"context"
	"errors"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/idempotency"
	"github.com/allocrouter/allocrouter/allocator/store"
)

// maxConflicts bounds the tries at one change. Few routers ever want one record.
const maxConflicts = 8

var errConflicts = errors.New("the record kept changing")

// entry is this router's side of one record: what it last saw in the store, and
// what it knows that the store may not. Every write merges the two.
type entry struct {
	journal *Journal
	id      store.ID
	// The journal's lock guards these two.
	pins, backlog int

	// mutex guards the rest. It is held while the store answers, so it is a
	// channel: a goroutine that waits for a sync.Mutex stops a synctest clock.
	mutex chan struct{}

	version   string
	seen      record
	writtenAt time.Time
	dirty     bool

	calling  bool
	sending  string // the id of the call's attempt in flight
	searches map[string]*Search
	settled  []string
	given    *idempotency.Allocation
	// givenLate is set if given went to its caller unwritten, so that it may have been released since.
	givenLate bool
}

func newEntry(j *Journal, id store.ID) *entry {
	absent, _ := decode(store.Record{})
	return &entry{journal: j, id: id, mutex: make(chan struct{}, 1), seen: absent}
}

func (e *entry) lock()   { e.mutex <- struct{}{} }
func (e *entry) unlock() { <-e.mutex }

func (e *entry) isOurs(r *record) bool { return r.Owner == e.journal.config.Owner }

// update writes what this router knows to the store, after change, which may
// decline. If another router has changed the record, change runs again on that.
func (e *entry) update(timeout time.Duration, change func(*record) (write bool)) error {
	for range maxConflicts {
		next := e.seen.clone()
		e.mergeInto(&next)
		if !change(&next) {
			return nil
		}
		write := e.writeFor(&next)
		var now store.Record
		var swapped bool
		err := e.journal.use(timeout, func(ctx context.Context) (err error) {
			now, swapped, err = e.journal.config.Store.Swap(ctx, e.id, e.version, write)
			return err
		})
		if err != nil {
			e.dirty = e.journal.HasStore()
			return err
		}
		if swapped {
			e.wrote(now.Version, next)
			return nil
		}
		if err := e.see(now); err != nil {
			e.dirty = false // a newer release has it, and it is not ours to mend
			return err
		}
	}
	return errConflicts
}

func unchanged(*record) bool { return true }

func (e *entry) load(timeout time.Duration) error {
	var now store.Record
	err := e.journal.use(timeout, func(ctx context.Context) (err error) {
		now, err = e.journal.config.Store.Load(ctx, e.id)
		return err
	})
	if err != nil {
		return err
	}
	return e.see(now)
}

func (e *entry) see(now store.Record) error {
	if now.Version == e.version { // decoding it again would start another generation
		e.seen.lapsed = now.Lapsed
		return nil
	}
	r, err := decode(now)
	if err == nil {
		e.version = now.Version
		e.seen = r
	}
	return err
}

func (e *entry) mergeInto(r *record) {
	for _, id := range e.settled {
		r.remove(id)
	}
	for id, search := range e.searches {
		listed := r.find(id)
		if listed == nil && search.generation != r.Generation {
			r.Attempts = append(r.Attempts, search.stored())
		} else if listed != nil && listed.State == Sent {
			listed.State = search.State
		}
	}
	if r.Given == nil {
		r.give(e.given)
		if r.Given != nil {
			r.Given.Doubtful = e.givenLate
		}
	}
	if r.Owner == "" && len(e.searches) > 0 {
		r.Owner = e.journal.config.Owner
	}
	if e.isOurs(r) {
		r.Calling = r.Calling && e.calling
	}
}

// writeFor says how long r must last, and drops its owner if it needs none.
func (e *entry) writeFor(r *record) store.Write {
	var write store.Write
	switch {
	case r.needsOwner() && r.Owner == "": // handed over, to whoever looks first
		write = store.Write{Lease: time.Millisecond, Expiry: attemptExpiry}
	case r.needsOwner():
		write = store.Write{Lease: lease, Expiry: attemptExpiry}
	case r.Owner != "" && !e.isOurs(r): // its owner must see that the attempts were settled, and not lost
		write = store.Write{Expiry: lease}
	default:
		r.Owner = ""
	}
	if r.Given != nil || r.Released != "" || len(r.Attempts) > 0 {
		write.Expiry = max(write.Expiry, e.journal.config.KeyLifetime)
	}
	if write.Expiry > 0 {
		write.Value = r.encode()
	}
	return write
}

// wrote takes note that the store has r, and drops the searches that are no longer this router's.
func (e *entry) wrote(version string, r record) {
	r.lapsed = false
	r.intact = true
	e.version = version
	e.seen = r
	e.writtenAt = time.Now()
	e.dirty = false
	e.settled = nil
	e.given = nil
	for id, search := range e.searches {
		search.generation = r.Generation
		if !e.isOurs(&r) || r.find(id) == nil {
			e.dropSearch(id)
		}
	}
}

// takeOver makes r this router's. Whoever sent its attempts can now give their
// servers out only by making them unfindable first.
func (e *entry) takeOver(r *record) {
	r.Owner = e.journal.config.Owner
	r.Calling = e.calling
	for i, attempt := range r.Attempts {
		if attempt.State == Sent && attempt.ID != e.sending {
			r.Attempts[i].State = Abandoned
		}
	}
}

// adopt returns new searches for the attempts that a takeover has brought.
func (e *entry) adopt() (adopted []*Search) {
	if !e.isOurs(&e.seen) {
		return nil
	}
	for _, attempt := range e.seen.Attempts {
		needsSearch := attempt.State == Abandoned || attempt.State == Doubtful
		if needsSearch && attempt.ID != e.sending && e.searches[attempt.ID] == nil {
			adopted = append(adopted, e.addSearch(attempt.attempt(e.id), e.seen.Generation))
		}
	}
	return adopted
}

// settle takes an attempt off the record, at the next write.
func (e *entry) settle(id string) {
	e.dropSearch(id)
	if e.journal.HasStore() {
		e.settled = append(e.settled, id)
		e.dirty = true
	}
}

// unwrittenBytes is about what the entry holds for the store, or 0 if nothing.
func (e *entry) unwrittenBytes() int {
	const overhead = 1024
	hasNews := len(e.settled) > 0 || e.given != nil || e.isOurs(&e.seen)
	switch {
	case !e.dirty || !hasNews:
		return 0
	case e.given != nil:
		return overhead + len(e.given.EncodedReply)
	default:
		return overhead
	}
}
