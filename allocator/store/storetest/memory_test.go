package storetest_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/allocator/store/storetest"
)

func TestMemoryKeepsTheContract(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := storetest.NewMemory()
		memory.SetLatency(time.Millisecond)
		storetest.Contract(t, memory)
		storetest.NoticesLoss(t, memory, memory.Empty)
		storetest.NoticesLoss(t, memory, func() { memory.Evict(storetest.NewID()) })
	})
}

func TestWholeForStartsAgainWhenWritesMayBeLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := storetest.NewMemory()
		for name, lose := range map[string]func(){
			"a failover": memory.Failover,
			"a rollback": func() { memory.Restore(memory.Snapshot()) },
		} {
			memory.SetWholeFor(time.Hour)
			before, _ := memory.Load(t.Context(), store.ID{})
			lose()
			after, _ := memory.Load(t.Context(), store.ID{})
			if before.WholeFor != time.Hour || after.WholeFor != 0 {
				t.Errorf("WholeFor = %v before %s, and %v after it", before.WholeFor, name, after.WholeFor)
			}
		}
	})
}

func TestFaultsDecideWhetherAFailedWriteLands(t *testing.T) {
	tests := map[string]struct {
		during, after storetest.State
		lands         bool
	}{
		"down":           {storetest.Down, storetest.Up, false},
		"read-only":      {storetest.ReadOnly, storetest.Up, false},
		"losing replies": {storetest.LosingReplies, storetest.Up, true},
		"hung, then up":  {storetest.Hung, storetest.Up, true},
		"hung, and dies": {storetest.Hung, storetest.Down, false},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				memory := storetest.NewMemory()
				memory.SetState(test.during)
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				_, _, err := memory.Swap(ctx, storetest.NewID(), "", storetest.Lasting("value"))
				if err == nil {
					t.Error("Swap succeeded")
				}
				memory.SetState(test.after)
				if landed := len(memory.Records()) == 1; landed != test.lands {
					t.Errorf("landed = %t, want %t", landed, test.lands)
				}
			})
		})
	}
}

func TestOneClientIsCutOffAlone(t *testing.T) {
	memory := storetest.NewMemory()
	cut := memory.NewClient()
	cut.SetState(storetest.Down)
	_, cutErr := cut.Check(t.Context(), 1)
	_, otherErr := memory.NewClient().Check(t.Context(), 1)
	if cutErr == nil || otherErr != nil {
		t.Errorf("the cut client got %v, and the other %v", cutErr, otherErr)
	}
}

func TestRecordsAreNotIntactAfterALoss(t *testing.T) {
	memory := storetest.NewMemory()
	id := storetest.NewID()
	first, _, firstErr := memory.Swap(t.Context(), id, "", storetest.Lasting("first"))
	snapshot := memory.Snapshot()
	second, _, secondErr := memory.Swap(t.Context(), id, first.Version, storetest.Lasting("second"))
	if err := errors.Join(firstErr, secondErr); err != nil {
		t.Fatal(err)
	}
	check := func(want string, stale store.Record) {
		t.Helper()
		got := memory.Records()[id]
		if string(got.Value) != want || got.Intact || got.Version == stale.Version {
			t.Errorf("record = %+v, want %q, not intact, under a new version", got, want)
		}
	}
	memory.Failover()
	check("second", second)
	memory.Restore(snapshot)
	check("first", first)
	memory.Empty()
	check("", first)
}
