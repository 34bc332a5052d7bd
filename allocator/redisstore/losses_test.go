package redisstore_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/allocator/store/storetest"
	"github.com/allocrouter/allocrouter/internal/devtools/valkeytest"
)

func TestLossesAreNoticedAndNamed(t *testing.T) {
	t.Parallel()
	for words, lose := range map[string]func(*valkeytest.Server){
		"flushed":          func(s *valkeytest.Server) { s.Do("FLUSHALL") },
		"without its data": (*valkeytest.Server).Restart,
		"maxmemory-policy volatile-lru; set it to noeviction": evictOthersKeys,
	} {
		t.Run(words, func(t *testing.T) {
			t.Parallel()
			server := valkeytest.Start(t, valkeytest.Options{Config: []string{"user router on >s3cret " + permissions}})
			opened, bystander := open(t, "redis://router:s3cret@"+server.Addr()), open(t, server.URL())
			loss := storetest.NoticesLoss(t, opened, func() {
				lose(server)
				loadWhenBack(t, opened, store.ID{})
			})
			loadWhenBack(t, bystander, store.ID{})
			if also := check(t, bystander).Loss; !strings.Contains(loss, words) || also != loss {
				t.Errorf("one connection found %q and the other %q, want %q in both", loss, also, words)
			}
		})
	}
}

// evictOthersKeys fills the server until it evicts, and then gives it room again.
func evictOthersKeys(server *valkeytest.Server) {
	server.Do("CONFIG", "SET", "maxmemory-policy", "volatile-lru")
	server.Do("CONFIG", "SET", "maxmemory", "8mb")
	for i := 0; server.Info("evicted_keys") == "0"; i++ {
		server.Do("SET", fmt.Sprint("filler", i), strings.Repeat("x", 100<<10), "EX", "3600")
	}
	server.Do("CONFIG", "SET", "maxmemory", "0")
}

// The probes and witnesses are in constant use, so they are the last keys that LRU evicts.
func TestAnEvictedRecordIsNeverTakenForOneThatWasNotWritten(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, valkeytest.Options{Config: []string{"maxmemory 8mb", "maxmemory-policy volatile-lru"}})
	opened := open(t, server.URL())
	var ids []store.ID
	for server.Info("evicted_keys") == "0" || len(ids) < 200 {
		id := storetest.NewID()
		ids = append(ids, id)
		swap(t, opened, id, "", storetest.Lasting(strings.Repeat("x", 100<<10)))
	}
	evicted := 0
	for _, id := range ids {
		if record := loadWhenBack(t, opened, id); record.Version == "" {
			evicted++
			want(t, "WholeFor of an evicted record", record.WholeFor, 0)
		}
	}
	if evicted == 0 {
		t.Error("no record was evicted")
	}
}

func TestEvictionShowsThoughTheWitnessSurvives(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, valkeytest.Options{})
	opened := open(t, server.URL())
	const witness = "allocrouter:v1:{3}:whole"
	server.Do("PERSIST", witness) // volatile-lru spares it
	eventually(t, "WholeFor to grow", func() bool { return loadWhenBack(t, opened, firstNodeID()).WholeFor > 0 })
	evictOthersKeys(server)
	want(t, "the witness is there", server.Text("GET", witness) != "", true)
	want(t, "WholeFor", loadWhenBack(t, opened, firstNodeID()).WholeFor, 0)
}

func TestARestartThatKeepsTheDataIsNoLoss(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, valkeytest.Options{})
	opened := open(t, server.URL())
	server.Do("SAVE")
	server.Restart()
	want(t, "WholeFor", loadWhenBack(t, opened, store.ID{}).WholeFor, 0)
	want(t, "LostAt", check(t, opened).LostAt, time.Time{})
}

func TestANewConnectionLearnsHowLongTheStoreHasBeenWhole(t *testing.T) {
	t.Parallel()
	const while = 100 * time.Millisecond
	began := time.Now()
	server := valkeytest.Start(t, valkeytest.Options{})
	first := open(t, server.URL())
	eventually(t, "WholeFor to grow", func() bool { return loadWhenBack(t, first, store.ID{}).WholeFor > while })
	if got := loadWhenBack(t, open(t, server.URL()), store.ID{}).WholeFor; got < while || got > time.Since(began) {
		t.Errorf("WholeFor = %v in a store that is %v old", got, time.Since(began))
	}
}

func check(t *testing.T, s store.Store) store.Health {
	t.Helper()
	health, err := s.Check(t.Context(), 0)
	if err != nil {
		t.Fatal(err)
	}
	return health
}
