package keys

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/allocrouter/allocrouter/allocator/internal/storelink"
	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/allocator/store/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newKeys(t *testing.T, memory *storetest.Memory) *Keys {
	logger := slog.New(slog.DiscardHandler)
	k := New(Config{Owner: "a", Store: storelink.New(memory.NewClient(), logger), Lifetime: time.Hour, Logger: logger})
	t.Cleanup(k.Close)
	return k
}

func (k *Keys) giveForTest(t *testing.T, id store.ID, replyBytes int) {
	e := k.table.pin(id)
	defer k.table.unpin(e)
	e.lock()
	defer e.unlock()
	e.apply(t.Context(), func(r *record) bool {
		r.give(&Allocation{id: serverID{name: "gs"}, encodedReply: make([]byte, replyBytes)}, match.Label)
		return true
	})
}

func TestWhatWaitsForTheStoreIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const replyBytes = 64 << 10
		memory := storetest.NewMemory()
		k := newKeys(t, memory)
		memory.SetState(storetest.Down)
		for i := range 1000 {
			k.giveForTest(t, store.ID{byte(i), byte(i >> 8)}, replyBytes)
		}
		held := len(k.table.activeIDs())
		if held == 0 || held*replyBytes > maxBacklog || len(k.table.allIDs())*replyBytes > maxBacklog+maxRememberedBytes {
			t.Errorf("%d allocations wait, of %d that are remembered", held, len(k.table.allIDs()))
		}
		memory.SetState(storetest.Up)
		time.Sleep(2 * upkeepEvery)
		synctest.Wait()
		if len(memory.Records()) != held || len(k.table.activeIDs()) != 0 {
			t.Errorf("%d of %d were written, and %d still wait", len(memory.Records()), held, len(k.table.activeIDs()))
		}
	})
}

func TestARecordOfALaterFormatIsLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const later = `{"v":2}`
		memory := storetest.NewMemory()
		_, _, _ = memory.Swap(t.Context(), store.ID(match.ID), "", store.Write{Value: []byte(later), Expiry: time.Hour})
		k := newKeys(t, memory)
		k.giveForTest(t, store.ID(match.ID), 0)
		time.Sleep(time.Minute)
		if got := string(memory.Records()[store.ID(match.ID)].Value); got != later || k.link.Err() != nil {
			t.Errorf("the record is %q, and the store's error %v", got, k.link.Err())
		}
		e := k.table.pin(store.ID(match.ID))
		defer k.table.unpin(e)
		if _, failure := e.read(t.Context()); failure != nil {
			t.Errorf("the key did not go on as without a store: %+v", failure)
		}
	})
}
