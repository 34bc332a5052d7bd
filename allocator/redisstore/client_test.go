package redisstore_test

import (
	"context"
	"errors"
	"net"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/allocator/store/storetest"
	"github.com/allocrouter/allocrouter/internal/devtools/valkeytest"
)

// The client has separate code for each topology.
func TestClientUnderFaults(t *testing.T) {
	t.Parallel()
	options := valkeytest.Options{Config: []string{"user router on >s3cret " + permissions}}
	asRouter := strings.NewReplacer("redis://", "redis://router:s3cret@").Replace

	t.Run("single", func(t *testing.T) {
		t.Parallel()
		server := valkeytest.Start(t, options)
		backend := open(t, asRouter(server.URL()))
		checkWriteIsNotSentTwice(t, backend, server)
		checkCallsEndWithTheirContext(t, backend, server)
	})
	t.Run("sentinel", func(t *testing.T) {
		t.Parallel()
		sentinel := valkeytest.StartSentinel(t, options)
		backend := open(t, asRouter(sentinel.URL()))
		checkWriteIsNotSentTwice(t, backend, sentinel.Primary)
		checkCallsEndWithTheirContext(t, backend, sentinel.Primary)
		checkFrozenPrimaryIsLeft(t, backend, &sentinel.Pair, sentinel.Failover)
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		cluster := valkeytest.StartCluster(t, options)
		backend := open(t, asRouter(cluster.URL()))
		checkWriteIsNotSentTwice(t, backend, cluster.Primary)
		checkCallsEndWithTheirContext(t, backend, cluster.Primary)
		checkShardIsFollowed(t, backend, cluster.Others[1], cluster.Others[0])
		checkFrozenPrimaryIsLeft(t, backend, &cluster.Pair, cluster.Failover)
	})
}

// A frozen primary closes no connection and redirects nobody.
func checkFrozenPrimaryIsLeft(t *testing.T, backend store.Store, pair *valkeytest.Pair, failover func()) {
	h := writeTwice(t, backend, func() {})
	pair.Sync()
	pair.Primary.Pause()
	failover()
	h.wantDoubted(t, "second")
}

// Shard 0 moves from one Cluster node to another.
func checkShardIsFollowed(t *testing.T, backend store.Store, from, to *valkeytest.Server) {
	h := history{backend: backend}
	h.first = swap(t, backend, h.id, "", storetest.Lasting("first"))
	h.second = swap(t, backend, h.id, h.first.Version, storetest.Lasting("second"))

	const slot = "13907"
	toID := to.Text("CLUSTER", "MYID")
	to.Do("CLUSTER", "SETSLOT", slot, "IMPORTING", from.Text("CLUSTER", "MYID"))
	from.Do("CLUSTER", "SETSLOT", slot, "MIGRATING", toID)
	keys, _ := from.Do("CLUSTER", "GETKEYSINSLOT", slot, "100").AsStrSlice()
	host, port, _ := net.SplitHostPort(to.Addr())
	from.Do(append([]string{"MIGRATE", host, port, "", "0", "10000", "KEYS"}, keys...)...)
	to.Do("CLUSTER", "SETSLOT", slot, "NODE", toID)
	from.Do("CLUSTER", "SETSLOT", slot, "NODE", toID)
	h.wantDoubted(t, "second")
}

// The connection breaks while the server holds a write. A second copy would land.
func checkWriteIsNotSentTwice(t *testing.T, backend store.Store, primary *valkeytest.Server) {
	id := firstNodeID()
	primary.Do("CLIENT", "PAUSE", "60000", "WRITE")
	done := make(chan error, 1)
	go func() {
		_, _, err := backend.Swap(t.Context(), id, "", storetest.Lasting("once"))
		done <- err
	}()
	eventually(t, "the write to arrive", func() bool {
		return strings.Contains(primary.Text("CLIENT", "LIST"), "cmd=evalsha") && primary.Info("blocked_clients") != "0"
	})
	primary.Do("CLIENT", "KILL", "TYPE", "normal")
	primary.Do("CLIENT", "UNPAUSE")

	err := <-done
	if record := loadWhenBack(t, backend, id); err == nil || record.Version != "" {
		t.Errorf("the write was sent again: error %v, record %+v", err, record)
	}
}

func checkCallsEndWithTheirContext(t *testing.T, backend store.Store, primary *valkeytest.Server) {
	primary.Pause()
	const moreThanTheQueueHolds = 1200
	cancelCalls(t, backend, moreThanTheQueueHolds)

	primary.Resume()
	id := firstNodeID()
	loadWhenBack(t, backend, id)
	swap(t, backend, id, "", storetest.Lasting("back"))
}

func TestCallsEndWithTheirContextWhileAnotherConnects(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, valkeytest.Options{})
	backend := open(t, server.URL())
	server.Restart()
	server.Pause()
	if _, err := backend.Load(t.Context(), firstNodeID()); err == nil {
		t.Fatal("a broken connection answered")
	}
	cancelCalls(t, backend, 100)
}

// cancelCalls checks that cancelled calls to a frozen server return before one
// with no deadline does, which ends when the silent connection is dropped.
func cancelCalls(t *testing.T, backend store.Store, calls int) {
	t.Helper()
	dropped := make(chan error, 1)
	go func() {
		_, err := backend.Load(t.Context(), firstNodeID())
		dropped <- err
	}()
	runtime.Gosched() // lets that call be the one that connects

	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(200*time.Millisecond, cancel)
	errs := make([]error, calls)
	var group sync.WaitGroup
	for i := range calls {
		group.Go(func() { _, errs[i] = backend.Load(ctx, firstNodeID()) })
	}
	group.Wait()
	for _, err := range errs {
		if !errors.Is(err, context.Canceled) {
			t.Fatalf("one of %d cancelled calls ended with %v", calls, err)
		}
	}
	if len(dropped) > 0 {
		t.Error("the cancelled calls waited until the connection was dropped")
	}
	if err := <-dropped; err == nil {
		t.Error("a frozen server answered")
	}
}
