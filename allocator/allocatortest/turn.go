package allocatortest

import (
	"context"
	"time"
)

// turn is a request's place in its replica's queue.
type turn struct {
	batch int64
	ended chan struct{}
}

func (t *turn) end() { close(t.ended) }

// awaitTurn returns when the call's batch is due, and the calls that reached its
// replica earlier have had their turns. Unless it fails, the turn must be ended.
//
// With no batches, a call is numbered as one of its own, and goes ahead even if its
// caller has left: that is the case that a test has to survive.
func (s service) awaitTurn(ctx context.Context, r *replica) (*turn, error) {
	mine := &turn{ended: make(chan struct{})}
	interval := s.config.batchInterval
	if interval <= 0 || r.direct.Load() {
		mine.batch = s.unbatched.Add(1)
		return mine, r.waitOutHang(ctx, s.closed)
	}

	// A replica empties its queue in no time and sleeps again, so it wakes once every interval.
	ahead := r.lastTurn.Swap(mine)
	age := time.Since(s.started)
	mine.batch = int64(age/interval) + 1
	err := sleep(ctx, interval-age%interval)
	if err == nil {
		err = r.waitOutHang(ctx, s.closed)
	}
	if err != nil {
		go func() {
			ahead.wait()
			mine.end()
		}()
		return nil, err
	}
	ahead.wait()
	return mine, nil
}

func (t *turn) wait() {
	if t != nil {
		<-t.ended
	}
}
