package transport_test

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/transport"
)

// portKinds are the two ways that Agones serves gRPC.
var portKinds = map[string][]allocatortest.Option{"own port": nil, "shared port": {allocatortest.WithSharedPort()}}

func TestSilenceIsFound(t *testing.T) {
	one := transport.Config{Connections: 1}
	t.Run("by a call, whenever it starts", func(t *testing.T) {
		for wait := time.Duration(0); wait < 4900*time.Millisecond; wait += 250 * time.Millisecond {
			inWorld(t, one, func(w world) {
				w.warm()
				w.cluster.SetSilent(true)
				pass(wait)
				took, err := w.timed(time.Minute)
				wantFailure(w.T, err, transport.StageCall, true, "went silent")
				want(w.T, "found within 1.6 s", took <= 1600*time.Millisecond, true)
				want(w.T, "down", w.endpoint.Down(), true)
			})
		}
	})
	t.Run("by callers that each give up early", func(t *testing.T) {
		inWorld(t, one, func(w world) {
			w.warm()
			w.cluster.SetSilent(true)
			for range 6 {
				_, _ = w.timed(10 * time.Millisecond)
				pass(320 * time.Millisecond)
			}
			want(w.T, "down", w.endpoint.Down(), true)
		})
	})
	t.Run("with no caller", func(t *testing.T) {
		inWorld(t, transport.Config{}, func(w world) {
			w.warm()
			w.cluster.SetSilent(true)
			pass(7 * time.Second)
			want(w.T, "down", w.endpoint.Down(), true)
		})
	})
	t.Run("at the stream limit", func(t *testing.T) {
		inWorld(t, one, func(w world) {
			w.warm()
			w.cluster.SetSilent(true)
			var sent atomic.Int32
			var calls sync.WaitGroup
			for range 300 {
				calls.Go(func() {
					took, err := w.timed(time.Minute)
					want(w.T, "found within 3 s", took < 3*time.Second, true)
					if failure, ok := errors.AsType[*transport.Error](err); ok && failure.Sent {
						sent.Add(1)
					}
				})
			}
			calls.Wait()
			want(w.T, "calls sent", sent.Load(), 250)
		}, allocatortest.WithSharedPort())
	})
}

func TestSilenceAfterAGoAwayIsFound(t *testing.T) {
	for name, opts := range portKinds {
		t.Run(name, func(t *testing.T) {
			inWorld(t, transport.Config{}, func(w world) {
				w.warm()
				w.cluster.SetDelay(time.Second)
				time.AfterFunc(200*time.Millisecond, w.cluster.GoAwayThenSilence)
				took, err := w.timed(time.Minute)
				wantFailure(w.T, err, transport.StageCall, true, "went silent")
				wantAtMost(w.T, "wait", took, 2*time.Second)
			}, opts...)
		})
	}
}

func TestSilenceSomeTimeAfterAGoAwayIsFound(t *testing.T) {
	for silentAt := time.Second; silentAt < 3*time.Second; silentAt += 450 * time.Millisecond {
		inWorld(t, transport.Config{Connections: 1}, func(w world) {
			w.warm()
			w.cluster.SetDelay(8 * time.Second)
			time.AfterFunc(200*time.Millisecond, func() { w.cluster.Drain(0) })
			time.AfterFunc(silentAt, func() { w.cluster.SetSilent(true) })
			took, err := w.timed(time.Minute)
			wantFailure(w.T, err, transport.StageCall, true, "went silent")
			wantAtMost(w.T, "wait after the silence began", took-silentAt, 1700*time.Millisecond)
			pass(10 * time.Second) // for the server to finish stopping
		})
	}
}

func TestASlowServerIsWaitedForWhenNoHealthCheckCanStart(t *testing.T) {
	for name, opts := range portKinds {
		t.Run("after a GOAWAY, "+name, func(t *testing.T) {
			inWorld(t, transport.Config{}, func(w world) {
				w.warm()
				w.cluster.SetDelay(30 * time.Second)
				time.AfterFunc(200*time.Millisecond, func() { w.cluster.Drain(0) })
				wantServed(w.T, w.endpoint)
				pass(2 * time.Second) // for the server to finish stopping
			}, opts...)
		})
	}
	t.Run("at the stream limit", func(t *testing.T) {
		inWorld(t, transport.Config{Connections: 1}, func(w world) {
			w.warm()
			w.cluster.SetDelay(8 * time.Second)
			var calls sync.WaitGroup
			for range 260 {
				calls.Go(func() { wantServed(w.T, w.endpoint) })
			}
			calls.Wait()
		}, allocatortest.WithSharedPort())
	})
}

func TestOneSilentReplicaDoesNotTakeTheEndpointDown(t *testing.T) {
	t.Run("with no caller", func(t *testing.T) {
		behindBalancer(t, "abcbb", func(w *balanced) {
			w.a.frozen.Store(true)
			for range 100 {
				pass(100 * time.Millisecond)
				wantAtMost(w.T, "connections lost", 4-w.endpoint.State().Connections, 1)
			}
			want(w.T, "replacements", w.replacements(), 1)
		})
	})
	t.Run("with one call on it", func(t *testing.T) {
		// Every replacement lands on it too.
		behindBalancer(t, "abcbaaaaaaaa", func(w *balanced) {
			w.a.frozen.Store(true)
			seen := w.send(3, 2*time.Second, time.Minute)
			want(w.T, "failures", seen.failures, 1)
			wantAtMost(w.T, "slowest", seen.slowest, 1600*time.Millisecond)
			want(w.T, "down", w.endpoint.Down(), false)
		})
	})
}
