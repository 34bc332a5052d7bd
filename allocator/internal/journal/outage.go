package journal

import (
	"context"
	"errors"
	"time"
)

const (
	// storeTimeout is how long the store may take before it counts as away.
	storeTimeout = 500 * time.Millisecond
	// A call that is short of time waits less, but no less than minStoreTimeout.
	minStoreTimeout = 100 * time.Millisecond
	// catchUp is how long after an outage other routers may still be writing what they did during it.
	catchUp = 5 * time.Second
)

var errNoStore = errors.New("there is no store")

type outage struct {
	cause error
	since time.Time
}

// Status describes the store.
type Status struct {
	Name string
	// Err is why it is away, since that time.
	Err       error
	Since     time.Time
	EmptiedAt time.Time
}

// Status is for a Journal that has a store.
func (j *Journal) Status() Status {
	status := Status{Name: j.config.Store.String()}
	if lostAt := j.lostAt.Load(); lostAt != nil {
		status.EmptiedAt = *lostAt
	}
	if o := j.outage.Load(); o != nil {
		status.Err = o.cause
		status.Since = o.since
	}
	return status
}

// use runs one operation on the store, unless that is away. It does not end
// with its caller, since a write that is cut off may or may not have landed.
func (j *Journal) use(timeout time.Duration, operation func(context.Context) error) error {
	if !j.HasStore() {
		return errNoStore
	}
	if o := j.outage.Load(); o != nil {
		return o.cause
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	err := operation(ctx)
	wasHurried := ctx.Err() != nil && timeout < storeTimeout
	if err != nil && !wasHurried {
		j.setAway(err)
	}
	return err
}

func (j *Journal) setAway(cause error) {
	if j.outage.CompareAndSwap(nil, &outage{cause: cause, since: time.Now()}) {
		j.config.Logger.Warn("the store is away; allocation goes on without it", "store", j.config.Store.String(), "error", cause)
	}
}

func (j *Journal) setBack() {
	if j.outage.Load() != nil {
		j.backAt.Store(new(time.Now()))
		j.outage.Store(nil)
		j.config.Logger.Info("the store is back", "store", j.config.Store.String())
	}
}

func (j *Journal) isCatchingUp() bool {
	back := j.backAt.Load()
	return back != nil && time.Since(*back) < catchUp
}

// timeoutFor leaves most of a call's remaining time to the clusters.
func timeoutFor(remaining time.Duration) time.Duration {
	return min(max(remaining/4, minStoreTimeout), storeTimeout)
}
