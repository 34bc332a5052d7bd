package direct

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/allocrouter/allocrouter/allocator/direct/internal/apiserver"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/feed"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/plan"
)

const (
	// settleTime is how long a write in doubt is looked for.
	settleTime = 2 * apiserver.RequestTimeout
	// The pause between two looks doubles from the first to the longest.
	firstPause   = 10 * time.Millisecond
	longestPause = 500 * time.Millisecond
)

var (
	errInDoubt = errors.New("a write to the game server may have been stored")
	errNoTurn  = errors.New("the write's turn did not come in time")
)

// writer turns claims into writes.
type writer struct {
	api      *apiserver.Client
	report   *reporter
	requests *semaphore.Weighted
	rate     *rate.Limiter
	// running is the context of writes, which their callers cannot cancel.
	running context.Context
}

// written is a server before and after a claim's change. They are the same if there was nothing to write.
type written struct{ before, after *gameserver.Server }

// commit waits for the claim's turn, stores its change, and ends it. No write
// begins after ctx has ended. Unless the error is errInDoubt, a failure changed nothing.
func (w *writer) commit(ctx context.Context, f *feed.Feed, claim *plan.Claim) (written, error) {
	defer claim.End()
	err := claim.Wait(ctx)
	if errors.Is(err, plan.ErrLost) {
		return written{}, err
	}
	if err != nil || w.requests.Acquire(ctx, 1) != nil {
		return written{}, errNoTurn
	}
	defer w.requests.Release(1)

	var before *gameserver.Server // what the latest write was made from
	for round := 0; ; round++ {
		from, to, err := claim.Next()
		switch {
		case err != nil:
			return written{}, err
		case to == from && before != nil: // reading back has found our write
			return written{before, from}, nil
		case to == from && round > 0:
			return written{from, from}, nil
		case to == from: // no write will prove that the index is right
			err = w.read(ctx, f, claim)
		default:
			before = from
			var after *gameserver.Server
			after, err = w.write(ctx, f, claim, from, to, round)
			if after != nil {
				return written{before, after}, nil
			}
		}
		if err != nil {
			return written{}, err
		}
	}
}

// write returns the server as stored. It returns nil and nil once the claim has
// a version after from, which shows whether the write was stored.
//
// A write in doubt can be stored only while the server is still from. So it is
// safe to send it again, and no other server is tried until this one has moved on.
func (w *writer) write(
	ctx context.Context, f *feed.Feed, claim *plan.Claim, from, to *gameserver.Server, round int,
) (*gameserver.Server, error) {
	if err := w.rate.Wait(ctx); err != nil {
		return nil, errNoTurn
	}
	if err := f.Err(); err != nil {
		return nil, err
	}
	began := time.Now()
	stored, err := w.send(f, claim, from, to)
	switch result := resultOf(err); {
	case result == resultStored || result == resultRefused:
		return stored, err
	case result == resultConflict && round > 0:
		// A replica with a line of writes to this server wins every race until that is empty.
		time.Sleep(min(time.Since(began)<<min(round, 4), longestPause))
		return nil, w.read(ctx, f, claim)
	case result == resultConflict && claim.IsNewerThan(from.Version):
		return nil, nil
	case result == resultConflict:
		return nil, w.read(ctx, f, claim)
	}

	doubt := err
	settling, cancel := context.WithTimeout(w.running, settleTime)
	defer cancel()
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		err := w.read(settling, f, claim)
		if claim.IsNewerThan(from.Version) {
			return nil, nil
		}
		if err == nil && w.rate.Wait(ctx) == nil {
			if stored, err := w.send(f, claim, from, to); err == nil {
				return stored, nil
			}
		}
		select {
		case <-time.After(pause):
		case <-settling.Done():
			return nil, fmt.Errorf("%w: %s: %w", errInDoubt, claim.Key.Name, doubt)
		}
	}
}

func (w *writer) send(f *feed.Feed, claim *plan.Claim, from, to *gameserver.Server) (*gameserver.Server, error) {
	stored, err := w.api.Update(w.running, from, to)
	w.report.write(resultOf(err))
	if err == nil {
		f.Saw(stored.Version)
		claim.Observe(stored)
	}
	return stored, err
}

// read brings the claim's server up to date.
func (w *writer) read(ctx context.Context, f *feed.Feed, claim *plan.Claim) error {
	stored, err := w.api.Get(ctx, claim.Key)
	if err != nil && ctx.Err() != nil { // the call's time is up, which says nothing of the API server
		return errNoTurn
	}
	if err != nil {
		return err
	}
	if stored != nil {
		f.Saw(stored.Version)
	}
	claim.Observe(stored)
	return nil
}

// result is how one write ended.
type result string

const (
	resultStored   result = "stored"
	resultConflict result = "conflict"
	resultRefused  result = "refused"
	resultInDoubt  result = "in_doubt"
)

func resultOf(err error) result {
	switch code := apiserver.Code(err); {
	case err == nil:
		return resultStored
	case code == http.StatusConflict, code == http.StatusNotFound:
		return resultConflict
	case code/100 == 4 && code != http.StatusRequestTimeout, errors.Is(err, apiserver.ErrNotSent):
		return resultRefused
	default:
		return resultInDoubt
	}
}
