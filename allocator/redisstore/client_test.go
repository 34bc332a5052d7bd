package redisstore_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/store"
	"github.com/allocrouter/allocrouter/allocator/internal/store/storetest"
	"github.com/allocrouter/allocrouter/internal/devtools/valkeytest"
)

// The client has separate code for each topology.
func TestClientUnderFaults(t *testing.T) {
	t.Parallel()
	topologies := map[string]func(*testing.T) (url string, primary *valkeytest.Server){
		"single": func(t *testing.T) (string, *valkeytest.Server) {
			server := valkeytest.Start(t, valkeytest.Options{})
			return server.URL(), server
		},
		"sentinel": func(t *testing.T) (string, *valkeytest.Server) {
			sentinel := valkeytest.StartSentinel(t, valkeytest.Options{})
			return sentinel.URL(), sentinel.Primary
		},
		"cluster": func(t *testing.T) (string, *valkeytest.Server) {
			cluster := valkeytest.StartCluster(t, valkeytest.Options{})
			return cluster.URL(), cluster.Primary
		},
	}
	for name, start := range topologies {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, primary := start(t)
			backend := openBackend(t, url)
			checkWriteIsNotSentTwice(t, backend, primary)
			checkCallsEndWithTheirContext(t, backend, primary)
		})
	}
}

// The connection breaks while the server holds a write. A second copy would land.
func checkWriteIsNotSentTwice(t *testing.T, backend store.Backend, primary *valkeytest.Server) {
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

func checkCallsEndWithTheirContext(t *testing.T, backend store.Backend, primary *valkeytest.Server) {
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
	backend := openBackend(t, server.URL())
	server.Restart()
	server.Pause()
	if _, err := backend.Load(t.Context(), firstNodeID()); err == nil {
		t.Fatal("a broken connection answered")
	}
	cancelCalls(t, backend, 100)
}

// cancelCalls checks that cancelled calls to a frozen server return before one
// with no deadline does, which ends when the silent connection is dropped.
func cancelCalls(t *testing.T, backend store.Backend, calls int) {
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
