package journal

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/idempotency"
	"github.com/allocrouter/allocrouter/allocator/internal/labels"
	"github.com/allocrouter/allocrouter/allocator/store"
)

// While another router allocates for a key, its record is read at pauses that double.
const (
	firstPoll = 10 * time.Millisecond
	maxPoll   = 100 * time.Millisecond
)

// doubtfulClaimWait is how long a claim from before a failover is waited for. A
// store that has lost writes can show one that ended long ago, until its lease runs out.
const doubtfulClaimWait = time.Second

// Call is one call's hold on its record, from Begin or Claim until End. Its
// methods take the time that the call has left. It is not safe for concurrent use.
type Call struct {
	journal *Journal
	key     labels.Key
	entry   *entry // nil until it is needed
	// offline is set once the call goes on without the store.
	offline bool
	// recorded is the generation in which the attempt in flight was recorded, or 0.
	recorded   uint32
	superseded bool
}

// Begin starts a call that has no key.
func (j *Journal) Begin() Call { return Call{journal: j, offline: !j.HasStore()} }

// Claim starts a call for key, once no other router is allocating for it. If the
// store has a server for the key, it returns that, and the call need only End.
// After an error there is no call.
func (j *Journal) Claim(ctx context.Context, key labels.Key, remaining time.Duration) (Call, Known, error) {
	c := Call{journal: j, key: key, offline: !j.HasStore()}
	if c.offline {
		return c, Known{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, remaining)
	defer cancel()
	began := time.Now()
	for pause := firstPoll; ; pause = min(2*pause, maxPoll) {
		known, busy, err := c.tryClaim(timeoutFor(remaining), time.Since(began))
		if err == nil && busy {
			err = sleep(ctx, pause)
		}
		if err != nil {
			j.unpin(c.entry)
			return Call{}, Known{}, err
		}
		if !busy {
			return c, known, nil
		}
	}
}

func sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return ErrClaimed
	}
}

func (c *Call) tryClaim(timeout, waited time.Duration) (known Known, busy bool, err error) {
	e := c.lockEntry()
	// A new key is the usual case, and its claim needs no read.
	if e.version != "" && e.load(timeout) != nil {
		c.offline = true
	}
	var different bool
	claim := func(r *record) bool {
		known = r.known()
		expired := r.lapsed || !r.intact && waited >= doubtfulClaimWait
		busy = r.Given == nil && r.Calling && !expired && !e.isOurs(r)
		different = (r.Given != nil || busy) && r.KeyLabel != c.key.Label
		e.calling = r.Given == nil && !busy
		if e.calling {
			e.takeOver(r)
			r.KeyLabel = c.key.Label
		}
		return e.calling
	}
	if !c.offline {
		c.offline = e.update(timeout, claim) != nil
	}
	if c.offline { // the call goes on as it does without a store
		e.unlock()
		return Known{}, false, nil
	}
	c.unlockAndAdopt(e)
	if different {
		return Known{}, false, idempotency.ErrDifferentRequest
	}
	return known, busy, nil
}

func (c *Call) unlockAndAdopt(e *entry) {
	adopted := e.adopt()
	e.unlock()
	for _, search := range adopted {
		c.journal.config.Adopted(search)
	}
}

func (c *Call) lockEntry() *entry {
	if c.entry == nil {
		id := store.ID(c.key.ID)
		if !c.key.IsSet() {
			_, _ = rand.Read(id[:]) // never fails
		}
		c.entry = c.journal.pin(id)
	}
	c.entry.lock()
	return c.entry
}

// KnowsKey reports whether the store would have known if the key had a server.
// If not, the call has to look for the key's label in the clusters.
func (c *Call) KnowsKey() bool { return !c.offline && !c.journal.isCatchingUp() }

// Superseded reports whether another router has taken the key over, as it does
// when this one is paused past its lease. The call must then End, and Claim again.
func (c *Call) Superseded() bool { return c.superseded }

func (c *Call) isSupersededIn(r *record) bool {
	return c.key.IsSet() && (r.Given != nil || r.Calling && !c.entry.isOurs(r))
}

// Earlier returns the open attempts of earlier calls with the same key and request.
func (c *Call) Earlier() (attempts []Attempt) {
	if c.entry == nil && !c.journal.has(store.ID(c.key.ID)) {
		return nil
	}
	e := c.lockEntry()
	defer e.unlock()
	for _, search := range e.searches {
		if search.Labels.Key == c.key {
			attempts = append(attempts, search.Attempt)
		}
	}
	for _, listed := range e.seen.Attempts {
		if listed.State == Reported && listed.KeyLabel == c.key.Label {
			attempts = append(attempts, listed.attempt(e.id))
		}
	}
	return attempts
}

// Sending records an attempt that is about to leave. If it reports false, the
// record may yet land without the call knowing, so the attempt needs a new id.
func (c *Call) Sending(attempt Attempt, remaining time.Duration) (ok bool) {
	c.recorded = 0
	if c.offline {
		return true
	}
	e := c.lockEntry()
	defer e.unlock()
	attempt.State = Sent
	e.calling = true
	e.sending = attempt.Labels.ID
	err := e.update(timeoutFor(remaining), func(r *record) bool {
		c.superseded = c.isSupersededIn(r)
		e.takeOver(r)
		r.KeyLabel = c.key.Label
		r.Attempts = append(r.Attempts, attempt.stored())
		return !c.superseded
	})
	if err != nil {
		c.offline = true
		e.sending = ""
		e.settle(attempt.Labels.ID)
		return false
	}
	c.recorded = e.seen.Generation
	return true
}

// TookNothing settles the attempt in flight. The store learns of it with the next write.
func (c *Call) TookNothing(id string) {
	if c.recorded != 0 {
		e := c.lockEntry()
		defer e.unlock()
		e.sending = ""
		e.settle(id)
	}
}

// Commit settles the attempt in flight, and gives the key its allocation, if it
// has a key. It reports whether that proves that no router will ever search for
// the attempt. If not, nothing is settled: call Give or Abandon.
func (c *Call) Commit(id string, allocation *idempotency.Allocation, remaining time.Duration) (proven bool) {
	if c.recorded == 0 { // no other router knows of it
		c.Give("", allocation, remaining)
		return true
	}
	e := c.lockEntry()
	defer e.unlock()
	err := e.update(timeoutFor(remaining), func(r *record) bool {
		listed := r.find(id)
		c.superseded = c.isSupersededIn(r)
		proven = listed != nil && listed.State == Sent && !c.superseded
		r.remove(id)
		r.give(allocation)
		r.Calling = false
		return proven
	})
	if err != nil {
		c.offline = true
		return false
	}
	return proven
}

// Give settles an attempt whose server no search can mark, and gives the key its
// allocation. Both may be absent.
func (c *Call) Give(id string, allocation *idempotency.Allocation, remaining time.Duration) {
	if id == "" && (allocation == nil || !c.journal.HasStore()) {
		return
	}
	e := c.lockEntry()
	defer e.unlock()
	e.calling = false
	if id != "" {
		e.settle(id)
	}
	if c.journal.HasStore() {
		e.given = allocation
		e.givenLate = false
		e.dirty = true
	}
	c.write(remaining)
	e.givenLate = e.given != nil
}

// Abandon opens a search for the attempt in flight, whose State must be Abandoned or Doubtful.
func (c *Call) Abandon(attempt Attempt) *Search {
	e := c.lockEntry()
	defer e.unlock()
	e.sending = ""
	e.dirty = c.journal.HasStore()
	if attempt.State == Doubtful { // a Commit that failed may have taken it off the record
		return e.addSearch(attempt, 0)
	}
	return e.addSearch(attempt, c.recorded)
}

// End lets other calls have the key.
func (c *Call) End(remaining time.Duration) {
	if c.entry == nil {
		return
	}
	e := c.lockEntry()
	e.calling = false
	e.sending = ""
	if e.dirty || e.seen.Calling && e.isOurs(&e.seen) {
		e.dirty = true
		c.write(remaining)
	}
	e.unlock()
	c.journal.unpin(e)
}

// write leaves the entry to the background if the store has already failed this call.
func (c *Call) write(remaining time.Duration) {
	if c.offline || c.entry.update(timeoutFor(remaining), unchanged) != nil {
		c.offline = true
	}
}
