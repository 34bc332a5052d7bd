package board_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/board"
	"github.com/allocrouter/allocrouter/allocator/internal/storelink"
	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/allocator/store/storetest"
)

const period = 100 * time.Millisecond

// router is a board with its own client, whose operations it counts.
type router struct {
	*board.Board
	*storetest.Client
	link       *storelink.Link
	operations atomic.Int64
}

func (r *router) Load(ctx context.Context, id store.ID) (store.Record, error) {
	r.operations.Add(1)
	return r.Client.Load(ctx, id)
}

func (r *router) Swap(ctx context.Context, id store.ID, version string, write store.Write) (store.Record, bool, error) {
	r.operations.Add(1)
	return r.Client.Swap(ctx, id, version, write)
}

func newStore() *storetest.Memory {
	memory := storetest.NewMemory()
	memory.SetWholeFor(time.Hour)
	memory.SetLatency(time.Millisecond)
	return memory
}

func join(t *testing.T, memory *storetest.Memory, name, value string) *router {
	t.Helper()
	r := &router{Client: memory.NewClient()}
	r.link = storelink.New(r, slog.New(slog.DiscardHandler))
	r.Board = board.New(board.Config{Store: r.link, Topic: "test", Router: name, Period: period})
	t.Cleanup(r.Close)
	if err := r.Publish([]byte(value)); err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *router) wantAfter(t *testing.T, pause time.Duration, complete bool, want map[string]string) {
	t.Helper()
	time.Sleep(pause)
	view := r.Read(t.Context())
	got := map[string]string{}
	for name, value := range view.Others {
		got[name] = string(value)
	}
	if !maps.Equal(got, want) || (view.Incomplete == nil) != complete {
		t.Fatalf("read %v (incomplete: %v), want %v (complete: %v)", got, view.Incomplete, want, complete)
	}
}

func TestRoutersThatStartTogetherSeeEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := newStore()
		want := map[string]string{}
		for i := range 10 {
			name := fmt.Sprint("r", i)
			want[name] = "value of " + name
			join(t, memory, name, want[name])
		}
		reader := join(t, memory, "reader", "own")
		reader.wantAfter(t, period, true, want)
		for range 3000 { // past the roster's expiry
			reader.wantAfter(t, 300*time.Millisecond, true, want)
		}
	})
}

func TestARouterDropsOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := newStore()
		closes, dies, empties := join(t, memory, "closes", "a"), join(t, memory, "dies", "b"), join(t, memory, "empties", "c")
		reader := join(t, memory, "reader", "")
		time.Sleep(period)
		closes.Close()
		_ = empties.Publish(nil)
		reader.wantAfter(t, period, true, map[string]string{"dies": "b"})
		dies.SetState(storetest.Down)
		reader.wantAfter(t, board.Lifetime, false, nil)
		reader.wantAfter(t, period, true, nil)
	})
}

func TestTheViewIsIncompleteUntilRoutersHaveWrittenAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := newStore()
		join(t, memory, "other", "a")
		reader := join(t, memory, "reader", "")
		all := map[string]string{"other": "a"}
		reader.wantAfter(t, period, true, all)
		memory.Empty()
		reader.wantAfter(t, period, false, nil)
		reader.wantAfter(t, 4*time.Second, true, all)

		reader.SetState(storetest.Down)
		reader.wantAfter(t, period, false, nil)
		reader.SetState(storetest.Up)
		if _, err := reader.link.Check(t.Context(), 0); err != nil {
			t.Fatal(err)
		}
		reader.wantAfter(t, period, false, all)
		reader.wantAfter(t, 4*time.Second, true, all)
	})
}

func TestTheCostIsBoundedByThePeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := join(t, newStore(), "busy", "")
		for i := range 10_000 {
			_ = r.Publish(fmt.Append(nil, i))
			r.Read(t.Context())
			time.Sleep(time.Millisecond)
		}
		if got := r.operations.Load(); got > 220 {
			t.Errorf("%d operations in 100 periods", got)
		}
		_ = r.Publish(nil)
		time.Sleep(board.Lifetime)
		r.operations.Store(0)
		time.Sleep(time.Hour)
		if got := r.operations.Load(); got > 0 {
			t.Errorf("%d operations with an empty value", got)
		}
	})
}

func TestWithoutAStoreThereIsOnlyItsOwnValue(t *testing.T) {
	b := board.New(board.Config{Store: storelink.New(nil, nil), Topic: "test", Router: "alone", Period: period})
	defer b.Close()
	_ = b.Publish([]byte("own"))
	if err := b.Publish(make([]byte, board.MaxValue+1)); !errors.Is(err, board.ErrTooLarge) {
		t.Errorf("a large value: %v", err)
	}
	if view := b.Read(t.Context()); string(view.Own) != "own" || len(view.Others) > 0 || view.Incomplete != nil {
		t.Errorf("read %+v", view)
	}
}
