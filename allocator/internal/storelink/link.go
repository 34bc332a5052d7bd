// Package storelink is a router's link to the store. It decides when the store
// counts as away, and spares calls the wait while it does.
//
// A store that answers is never passed by. Only an error or a timeout of the
// link's own makes it away, and never a caller's deadline.
package storelink

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/allocator/store"
)

const (
	// timeout is how long the store may take before it counts as away.
	timeout = 750 * time.Millisecond
	// After an outage, other routers write what they did during it. That takes
	// at most backlogFactor times as long as the outage, or minCatchUp.
	backlogFactor = 10
	minCatchUp    = time.Minute
)

// ErrNoStore is the error of every operation on a Link without a store.
var ErrNoStore = errors.New("there is no store")

// Link is safe for concurrent use.
type Link struct {
	store  store.Store // nil if there is none
	logger *slog.Logger

	mu         sync.Mutex
	status     Status
	latency    time.Duration
	backAt     time.Time
	caughtUpAt time.Time
	// wholeSince is when the store may last have lost writes, by what its records say.
	wholeSince time.Time
}

// Status describes the store.
type Status struct {
	Name string
	// Err is why it is away, since that time.
	Err   error
	Since time.Time
	// Loss says how it last lost records, at LostAt.
	Loss   string
	LostAt time.Time
}

// New returns a link to s, which may be nil.
func New(s store.Store, logger *slog.Logger) *Link {
	link := &Link{store: s, logger: logger}
	if s != nil {
		link.status.Name = s.String()
	}
	return link
}

// HasStore reports whether there is a store at all.
func (l *Link) HasStore() bool { return l.store != nil }

// Err returns why the store cannot be used now, if it cannot.
func (l *Link) Err() error {
	if l.store == nil {
		return ErrNoStore
	}
	return l.Status().Err
}

// Status returns what is known of the store.
func (l *Link) Status() Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.status
}

// Latency is how long an operation is likely to take. It is 0 while the store is not used.
func (l *Link) Latency() time.Duration {
	if l.store == nil {
		return 0
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.latency
}

// BackFor is how long ago the last outage ended.
func (l *Link) BackFor() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Since(l.backAt)
}

// IsCatchingUp reports whether other routers may still be writing what they did during an outage.
func (l *Link) IsCatchingUp() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Now().Before(l.caughtUpAt)
}

// MayHaveLostAt is when the store may last have lost writes. Unlike [Status.LostAt], it counts a failover too.
func (l *Link) MayHaveLostAt() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.wholeSince.After(l.status.LostAt) {
		return l.wholeSince
	}
	return l.status.LostAt
}

func (l *Link) noteWholeSince(since time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if since.Sub(l.wholeSince) > timeout { // less is the same moment, seen through another round trip
		l.wholeSince = since
	}
}

// Load is store.Store's.
func (l *Link) Load(ctx context.Context, id store.ID) (record store.Record, err error) {
	if err := l.Err(); err != nil {
		return record, err
	}
	asked := time.Now()
	err = l.run(ctx, func(ctx context.Context) (err error) {
		record, err = l.store.Load(ctx, id)
		return err
	})
	if err == nil && record.WholeFor > 0 { // 0 may mean that the store can never tell
		l.noteWholeSince(asked.Add(-record.WholeFor))
	}
	return record, err
}

// Swap is store.Store's.
func (l *Link) Swap(ctx context.Context, id store.ID, version string, write store.Write) (now store.Record, swapped bool, err error) {
	if err := l.Err(); err != nil {
		return now, false, err
	}
	err = l.run(ctx, func(ctx context.Context) (err error) {
		now, swapped, err = l.store.Swap(ctx, id, version, write)
		return err
	})
	return now, swapped, err
}

// Overwrite writes a record whatever it holds. If another router does so at the same moment, either may win.
func (l *Link) Overwrite(ctx context.Context, id store.ID, write store.Write) error {
	now, swapped, err := l.Swap(ctx, id, "", write)
	if err == nil && !swapped {
		_, _, err = l.Swap(ctx, id, now.Version, write)
	}
	return err
}

// Check is store.Store's. It alone asks a store that is away, and ends the outage if it can.
func (l *Link) Check(ctx context.Context, limit int) (health store.Health, err error) {
	err = l.run(ctx, func(ctx context.Context) (err error) {
		health, err = l.store.Check(ctx, limit)
		return err
	})
	if err == nil {
		l.setHealthy(health)
	}
	return health, err
}

func (l *Link) run(ctx context.Context, operation func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	began := time.Now()
	err := operation(bounded)
	deadline, hasDeadline := ctx.Deadline()
	switch {
	case err == nil:
		l.addLatency(time.Since(began))
	case ctx.Err() != nil:
		return ctx.Err()
	case hasDeadline && !time.Now().Before(deadline): // a socket's deadline can pass before the context knows
		<-ctx.Done()
		return ctx.Err()
	default:
		l.setAway(err)
	}
	return err
}

func (l *Link) addLatency(took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latency += (took - l.latency) / 4
}

func (l *Link) setAway(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.status.Err == nil {
		l.status.Err = cause
		l.status.Since = time.Now()
		l.latency = 0
		l.logger.Warn("the store is away; allocation goes on without it", "store", l.status.Name, "error", cause)
	}
}

func (l *Link) setHealthy(health store.Health) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if l.status.Err != nil {
		l.backAt = now
		l.caughtUpAt = now.Add(max(backlogFactor*now.Sub(l.status.Since), minCatchUp, l.caughtUpAt.Sub(now)))
		l.logger.Info("the store is back", "store", l.status.Name)
	}
	if health.LostAt.Sub(l.status.LostAt) > time.Minute { // a store that evicts loses records all the time
		l.logger.Warn("the store has lost records; keys are looked up by their labels", "store", l.status.Name, "cause", health.Loss)
	}
	l.status = Status{Name: l.status.Name, Loss: health.Loss, LostAt: health.LostAt}
}
