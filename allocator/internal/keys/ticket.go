package keys

import (
	"context"
	"crypto/sha256"
	"errors"
	"time"

	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	// abandonAfter is how long a ticket lasts, and its server is kept, with nobody asking.
	abandonAfter = time.Minute
	// keepPlaceFor is how long after its caller was cut off a repeat gets the call's place in line.
	keepPlaceFor = 30 * time.Second
)

var errMayBeStale = errors.New("it may have lost writes, which the routers restore within seconds")

// Ticket is a wait that the routers carry on by themselves. It has all that another needs for that, and never changes.
type Ticket struct {
	// Request is the encoded request, and Headers its options.
	Request   []byte    `json:"request"`
	Headers   [][]byte  `json:"headers"`
	Scope     string    `json:"scope,omitempty"`
	LocalOnly bool      `json:"localOnly,omitempty"`
	Until     time.Time `json:"until"`
}

// Line is a call's place among those that wait.
type Line interface {
	// Place counts from 1. It is 0 if the call stands in no line.
	Place() int
}

// Tickets delivers those that this router has taken over from another. Pass each to Resume.
func (k *Keys) Tickets() <-chan *Ticket { return k.takenOver }

func (k *Keys) handOn(ticket *Ticket) {
	select {
	case k.takenOver <- ticket:
	case <-k.config.Stopping: // its lease will run out again
	}
}

func pending(place int) *Failure { return &Failure{Reason: wire.Pending, Place: place} }

// openTicket has the key's wait go on without its caller. It returns nil if the wait has just ended.
func (k *Keys) openTicket(ctx context.Context, intent *Intent) *Failure {
	e := k.table.pin(store.ID(intent.Key.ID))
	defer k.table.unpin(e)
	e.lock()
	defer e.unlock()
	e.apply(context.WithoutCancel(ctx), func(r *record) bool {
		isNew := r.state.hasCall() && r.request == intent.Key.Label && r.ticket == nil
		if isNew {
			r.ticket = intent.Ticket
			r.askedAt = time.Now()
		}
		return isNew
	})
	if !e.record.state.hasCall() || e.record.ticket == nil {
		return nil
	}
	return pending(e.noteAsked(ctx))
}

// noteAsked keeps the key's ticket alive, if it has one, and returns its call's place in line.
func (e *entry) noteAsked(ctx context.Context) (place int) {
	if e.record.ticket != nil {
		e.record.askedAt = time.Now()
	}
	if e.call != nil && e.call.keepHolding(&e.record) { // the next renewal tells the store
		return e.call.place()
	}
	if e.record.ticket != nil {
		asked := store.Write{Value: time.Now().AppendFormat(nil, time.RFC3339Nano), Expiry: 2 * abandonAfter}
		_ = e.keys.link.Overwrite(ctx, e.askedID(), asked) // an outage extends every ticket
	}
	return e.record.place
}

// askedID names the record that says when a ticket was last asked for at another
// router. Writing that to the key's own record would renew a dead owner's lease.
func (e *entry) askedID() store.ID {
	sum := sha256.Sum256(append([]byte("asked "), e.id[:]...))
	return store.ID(sum[:])
}

func (e *entry) loadAskedAt(ctx context.Context) (at time.Time, err error) {
	if !e.keys.link.HasStore() {
		return at, nil
	}
	asked, err := e.keys.link.Load(ctx, e.askedID())
	_ = at.UnmarshalText(asked.Value) // an absent record leaves it zero
	return at, err
}

// catchUp is for a caller who is about to join a wait, which another router may have cancelled.
func (k *Keys) catchUp(ctx context.Context, intent *Intent) {
	e := k.table.pin(store.ID(intent.Key.ID))
	defer k.table.unpin(e)
	e.lock()
	defer e.unlock()
	_ = e.refresh(ctx) // without the store, nobody else can have
	e.noteAsked(ctx)
}

// isAbandoned reports whether nobody has asked for a ticket, or its server, for too long. Asking needs the store.
func (e *entry) isAbandoned(r *record) bool {
	unasked := min(time.Since(r.askedAt), e.keys.link.BackFor())
	return (r.ticket != nil || r.state == offered) && unasked > abandonAfter
}

// endIfAbandoned ends a ticket that nobody wants. Its server, if it has one, goes to a search like any orphan.
func (e *entry) endIfAbandoned(ctx context.Context) error {
	askedAt, err := e.loadAskedAt(ctx)
	if err != nil {
		return err
	}
	e.record.askedAt = later(e.record.askedAt, askedAt)
	var ended bool
	err = e.update(ctx, func(r *record) bool {
		r.askedAt = later(r.askedAt, askedAt)
		ended = e.isOurs(r) && e.isAbandoned(r)
		r.ticket = nil
		r.withdrawOffer()
		return ended
	})
	if err != nil || !ended {
		return err
	}
	if e.call != nil {
		e.call.setTicket(nil)
	}
	e.adoptSearches()
	return nil
}

// reportUncollected is for a router that closes with a ticket's server which no other router will hear of.
func (e *entry) reportUncollected(context.Context) error {
	attempt := e.record.find(e.record.offeredBy)
	isInStore := e.keys.link.HasStore() && !e.dirty
	if e.record.state == offered && attempt != nil && !isInStore {
		e.report(*attempt, leftAlone(e.record.server.Reply(), "the router closed before its ticket's server was collected"))
	}
	return nil
}

// collect makes a ticket's server the key's for good, before a caller is told of it. It is the third step of the protocol.
func (k *Keys) collect(ctx context.Context, e *entry, server *Allocation) *Failure {
	attempt, proven := e.tryCollect(ctx, server)
	if attempt != nil && !proven {
		if failure := k.protect(ctx, attempt.Place, attempt.Tag, "the ticket's server"); failure != nil {
			return failure
		}
	}
	e.lock()
	defer e.unlock()
	if !e.record.holds(server.id) {
		return noServer()
	}
	if attempt != nil && !proven {
		e.settle(attempt.Tag.ID)
		e.apply(ctx, func(r *record) bool { return r.collect(server.id) })
	}
	return nil
}

// tryCollect returns the attempt that got the server, unless it is no longer open.
func (e *entry) tryCollect(ctx context.Context, server *Allocation) (attempt *Attempt, proven bool) {
	e.lock()
	defer e.unlock()
	err := e.update(context.WithoutCancel(ctx), func(r *record) bool {
		attempt = nil
		if listed := r.find(r.offeredBy); listed != nil && r.holds(server.id) {
			attempt = new(*listed)
		}
		proven = r.state == offered && (attempt == nil || attempt.state == sent)
		return proven && r.collect(server.id)
	})
	return attempt, proven && err == nil
}

// cancel ends the key's call or ticket, wherever it is. Its router learns of that
// at once if it is this one, and otherwise before its next attempt.
func (e *entry) cancel(ctx context.Context) (canceled bool, failure *Failure) {
	e.lock()
	defer e.unlock()
	if e.call == nil && e.record.state.hasCall() && !e.record.intact { // that call may have ended long ago, with a server
		return false, storeFailure("the store cannot cancel the key's wait", errMayBeStale)
	}
	change := func(r *record) bool {
		if r.withdrawOffer() {
			e.takeOver(r)
			canceled = true
			return true
		}
		canceled = r.state.hasCall() && r.callID != 0
		if canceled {
			r.canceled = r.callID
		}
		if canceled || r.state == failed {
			r.state.apply(drop)
			r.forgetWait()
			return true
		}
		return false
	}
	if e.call != nil {
		e.apply(ctx, change)
		e.call.keepHolding(&e.record)
	} else if err := e.update(ctx, change); err != nil {
		return false, storeFailure("the store cannot cancel the key's wait", err)
	}
	e.adoptSearches()
	return canceled, nil
}
