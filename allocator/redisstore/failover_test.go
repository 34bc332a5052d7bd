package redisstore_test

import (
	"net"
	"testing"

	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/allocator/store/storetest"
	"github.com/allocrouter/allocrouter/internal/devtools/valkeytest"
)

// history is a record that was written twice, with a step in between that may
// keep the second write from surviving.
type history struct {
	backend       store.Store
	id            store.ID
	first, second store.Record
}

func writeTwice(t *testing.T, backend store.Store, between func()) history {
	t.Helper()
	h := history{backend: backend, id: firstNodeID()}
	h.first = swap(t, backend, h.id, "", storetest.Lasting("first"))
	between()
	h.second = swap(t, backend, h.id, h.first.Version, storetest.Lasting("second"))
	return h
}

// wantDoubted checks that the record holds value, is not Intact, refuses its
// old versions, and is Intact again after a write.
func (h history) wantDoubted(t *testing.T, value string) {
	t.Helper()
	record := loadWhenBack(t, h.backend, h.id)
	if string(record.Value) != value || record.Intact {
		t.Fatalf("record = %q, Intact %t; want %q, not Intact", record.Value, record.Intact, value)
	}
	if record.WholeFor != 0 {
		t.Errorf("WholeFor = %v in the first answers after writes may have been lost", record.WholeFor)
	}
	for _, stale := range []string{h.first.Version, h.second.Version} {
		now, swapped, err := h.backend.Swap(t.Context(), h.id, stale, storetest.Lasting("stale"))
		if err != nil || swapped || now.Intact {
			t.Fatalf("Swap of the stale version %q = %+v, %t, %v", stale, now, swapped, err)
		}
	}
	swap(t, h.backend, h.id, record.Version, storetest.Lasting("third"))
	if !loadWhenBack(t, h.backend, h.id).Intact {
		t.Error("the record is not Intact after a write")
	}
}

func TestRestartFromASnapshot(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, valkeytest.Options{Password: password})
	h := writeTwice(t, open(t, server.URL()), func() { server.Do("SAVE") })
	server.Restart()
	h.wantDoubted(t, "first")
}

func TestRestartThatLosesNothing(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, valkeytest.Options{Config: []string{"appendonly yes", "appendfsync always"}})
	h := writeTwice(t, open(t, server.URL()), func() {})
	server.Restart()
	h.wantDoubted(t, "second")
}

func TestRestartThatLosesEverything(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, valkeytest.Options{})
	h := writeTwice(t, open(t, server.URL()), func() {})
	server.Kill()
	if _, err := h.backend.Check(t.Context(), 1); err == nil {
		t.Error("Check succeeded without a server")
	}
	server.Restart()
	if record := loadWhenBack(t, h.backend, h.id); record.Version != "" {
		t.Errorf("record = %+v, want none", record)
	}
}

// The process, and so its run_id, is the same throughout.
func TestPrimaryThatIsDemotedAndPromotedAgain(t *testing.T) {
	t.Parallel()
	pair := valkeytest.Pair{
		Primary: valkeytest.Start(t, valkeytest.Options{}),
		Replica: valkeytest.Start(t, valkeytest.Options{}),
	}
	follow(pair.Replica, pair.Primary)
	pair.Sync()
	h := writeTwice(t, open(t, pair.Primary.URL()), func() {
		pair.Sync()
		pair.Replica.Do("REPLICAOF", "NO", "ONE")
	})

	follow(pair.Primary, pair.Replica)
	reversed := valkeytest.Pair{Primary: pair.Replica, Replica: pair.Primary}
	reversed.Sync()
	_, err := h.backend.Load(t.Context(), h.id)
	wantError(t, err, "READONLY")
	_, _, err = h.backend.Swap(t.Context(), h.id, "", storetest.Lasting("refused"))
	wantError(t, err, "READONLY")
	_, err = h.backend.Check(t.Context(), 1)
	wantError(t, err, "READONLY")

	pair.Primary.Do("REPLICAOF", "NO", "ONE")
	h.wantDoubted(t, "first")
}

func follow(replica, primary *valkeytest.Server) {
	host, port, _ := net.SplitHostPort(primary.Addr())
	replica.Do("REPLICAOF", host, port)
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	sentinel := valkeytest.StartSentinel(t, valkeytest.Options{Password: password, TLS: true})
	backend := open(t, sentinel.URL())
	storetest.Contract(t, backend)

	kept := writeTwice(t, backend, func() {})
	lost := writeTwice(t, backend, sentinel.StopReplication)
	sentinel.Failover()
	kept.wantDoubted(t, "second")
	lost.wantDoubted(t, "first")

	// The first Sentinel in the URL is not needed.
	sentinel.Sentinels[0].Kill()
	if !loadWhenBack(t, open(t, sentinel.URL()), lost.id).Intact {
		t.Error("a new connection does not find the record Intact")
	}
}

func TestClusterFailover(t *testing.T) {
	t.Parallel()
	cluster := valkeytest.StartCluster(t, valkeytest.Options{Password: password, TLS: true})
	backend := open(t, cluster.URL())
	storetest.Contract(t, backend)

	elsewhere := store.ID{0x00}
	swap(t, backend, elsewhere, "", storetest.Lasting("on another node"))
	kept := writeTwice(t, backend, func() {})
	lost := writeTwice(t, backend, cluster.StopReplication)
	cluster.Failover()
	kept.wantDoubted(t, "second")
	lost.wantDoubted(t, "first")
	if !loadWhenBack(t, backend, elsewhere).Intact {
		t.Error("a record on another node is no longer Intact")
	}

	// The first node in the URL is the one that died.
	open(t, cluster.URL())

	cluster.Others[1].Kill()
	if _, err := backend.Check(t.Context(), 1); err == nil {
		t.Error("Check succeeded with a node missing")
	}
}
