package redisstore_test

import (
	"context"
	"errors"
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

	// More calls than the client's queue holds.
	cancelCalls(t, backend, 1500)

	// A call with no deadline ends when the silent connection is dropped.
	if _, err := backend.Load(t.Context(), firstNodeID()); err == nil {
		t.Error("a frozen server answered")
	}

	// Now one call connects, and the others wait for it.
	cancelCalls(t, backend, 10)

	primary.Resume()
	swapped := firstNodeID()
	loadWhenBack(t, backend, swapped)
	swap(t, backend, swapped, "", storetest.Lasting("back"))
}

// cancelCalls checks that calls to a frozen server end because of their
// context. One that waited for a network timeout would have that as its error.
func cancelCalls(t *testing.T, backend store.Backend, calls int) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(200*time.Millisecond, cancel)
	errs := make([]error, calls)
	var group sync.WaitGroup
	for i := range calls {
		group.Go(func() { _, _, errs[i] = backend.Swap(ctx, firstNodeID(), "", storetest.Lasting("late")) })
	}
	group.Wait()
	for _, err := range errs {
		if !errors.Is(err, context.Canceled) {
			t.Fatalf("one of %d cancelled calls ended with %v", calls, err)
		}
	}
}
