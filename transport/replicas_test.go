package transport_test

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/internal/memnet"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/transport"
)

const batch = 500 * time.Millisecond

// replica is an allocator that answers at the end of each batch, with its name.
type replica struct {
	listener *memnet.Listener
	calls    atomic.Int32
	// answer replaces the batch, if it is set.
	answer atomic.Pointer[func(context.Context) error]
	// stopping fails its health check. frozen stops all that it sends.
	stopping, frozen atomic.Bool
}

func (r *replica) answerWith(answer func(context.Context) error) { r.answer.Store(&answer) }

func hang(ctx context.Context) error {
	<-ctx.Done()
	return status.FromContextError(ctx.Err()).Err()
}

func after(delay time.Duration, err error) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-time.After(delay):
			return err
		case <-ctx.Done():
			return hang(ctx)
		}
	}
}

func startReplica(t *testing.T, network memnet.Network, name string, phase time.Duration, streams uint32) *replica {
	r := &replica{listener: network.Listen(1 << 16)}
	firstBatch := time.Now().Add(-phase)
	allocate := handler(func(ctx context.Context) (string, error) {
		r.calls.Add(1)
		if answer := r.answer.Load(); answer != nil {
			return name, (*answer)(ctx)
		}
		return name, after(batch-time.Since(firstBatch)%batch, nil)(ctx)
	})
	health := func(_ any, stream grpc.ServerStream) error {
		reply := &grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_SERVING}
		if r.stopping.Load() {
			reply.Status = grpc_health_v1.HealthCheckResponse_NOT_SERVING
		}
		return stream.SendMsg(reply)
	}
	allocate.over(nil, grpc.UnknownServiceHandler(health), grpc.MaxConcurrentStreams(streams))(t, r.listener)
	return r
}

func (r *replica) dial(ctx context.Context) (net.Conn, error) {
	conn, err := r.listener.DialContext(ctx)
	if err != nil {
		return nil, err
	}
	read := func(data []byte) (int, error) {
		for {
			n, err := conn.Read(data)
			if err != nil || !r.frozen.Load() {
				return n, err
			}
		}
	}
	return faultyConn{conn, read, conn.Write, conn.Close}, nil
}

// balanced is three replicas behind a layer-4 balancer, and a warm endpoint for it.
type balanced struct {
	*testing.T
	a, b, c  *replica
	endpoint *transport.Endpoint
	dials    atomic.Int32
}

// behindBalancer deals connections out to the replicas that order names, over and over.
func behindBalancer(t *testing.T, order string, test func(*balanced)) {
	behindBalancerWithStreams(t, order, 250, test)
}

// behindBalancerWithStreams gives each connection that many streams. Zero states no limit.
func behindBalancerWithStreams(t *testing.T, order string, streams uint32, test func(*balanced)) {
	synctest.Test(t, func(t *testing.T) {
		network := memnet.New()
		w := &balanced{T: t}
		w.a = startReplica(t, network, "a", 10*time.Millisecond, streams)
		w.b = startReplica(t, network, "b", 170*time.Millisecond, streams)
		w.c = startReplica(t, network, "c", 330*time.Millisecond, streams)
		byName := map[byte]*replica{'a': w.a, 'b': w.b, 'c': w.c}
		balancer := grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			turn := int(w.dials.Add(1)) - 1
			return byName[order[turn%len(order)]].dial(ctx)
		})
		pool := newPool(t, transport.Config{DialOptions: []grpc.DialOption{balancer}})
		w.endpoint = pool.Endpoint(transport.Target{Address: "lb.test:443", Plaintext: true}, nil)
		w.endpoint.Warm()
		pass(time.Second)
		test(w)
	})
}

func (w *balanced) allAnswerWith(answer func(context.Context) error) {
	w.a.answerWith(answer)
	w.b.answerWith(answer)
	w.c.answerWith(answer)
}

func (w *balanced) replacements() int { return int(w.dials.Load()) - 4 }

// traffic is what a run of calls saw.
type traffic struct {
	servedBy map[string]int
	failures int
	// lastFailure is how far into the run the last call that failed began.
	lastFailure time.Duration
	slowest     time.Duration
}

// send starts n calls, one in each interval, and waits for them. Each allows limit.
func (w *balanced) send(n int, interval, limit time.Duration) traffic {
	seen := traffic{servedBy: map[string]int{}}
	var mu sync.Mutex
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(w.Context(), limit)
			defer cancel()
			began := time.Now()
			name, err := allocate(ctx, w.endpoint, time.Second)
			mu.Lock()
			defer mu.Unlock()
			seen.slowest = max(seen.slowest, time.Since(began))
			if err != nil {
				seen.failures++
				seen.lastFailure = max(seen.lastFailure, time.Duration(i)*interval)
				return
			}
			seen.servedBy[name]++
		})
		time.Sleep(interval)
	}
	calls.Wait()
	return seen
}

func TestCallsStayOnOneReplica(t *testing.T) {
	noServer := status.Error(codes.Unavailable, wire.NoServerMessage)
	behindBalancer(t, "abc", func(w *balanced) {
		seen := w.send(200, 25*time.Millisecond, time.Minute)
		want(w.T, "served by the first", seen.servedBy["a"], 200)

		w.a.answerWith(after(batch, noServer))
		w.send(10, time.Second, time.Minute)
		want(w.T, "calls to it while it is full", w.a.calls.Load(), 210)

		w.a.answerWith(after(batch, nil))
		w.send(3, 5*time.Second, 10*time.Millisecond)
		w.send(10, time.Second, time.Minute)
		want(w.T, "calls to it after callers left early", w.a.calls.Load(), 223)
		want(w.T, "connections", w.endpoint.State().Connections, 4)
		want(w.T, "replacements", w.replacements(), 0)
	})
}

// Spreading them would add contention, and so make more answers slow.
func TestSlowAnswersAndSingleFailuresDoNotSpreadCalls(t *testing.T) {
	behindBalancer(t, "abc", func(w *balanced) {
		var turn atomic.Int32
		w.allAnswerWith(func(ctx context.Context) error {
			n := turn.Add(1)
			switch {
			case n%25 == 0:
				return after(batch, status.Error(codes.Unknown, "could not update the selected GameServer"))(ctx)
			case n%3 == 0:
				return after(2500*time.Millisecond, nil)(ctx)
			default:
				return after(batch, nil)(ctx)
			}
		})
		w.send(300, 50*time.Millisecond, time.Minute)
		want(w.T, "calls to the first", w.a.calls.Load(), 300)
	})
	behindBalancer(t, "abc", func(w *balanced) {
		w.allAnswerWith(after(2*time.Second, nil))
		w.send(1, 0, time.Minute)
		want(w.T, "replicas in use when all are slow", len(w.send(100, 50*time.Millisecond, time.Minute).servedBy), 1)
	})
}

func TestCallsSettleOnOneReplicaAfterRenewal(t *testing.T) {
	behindBalancer(t, "abc", func(w *balanced) {
		w.send(310, time.Second, time.Minute)
		want(w.T, "replacements", w.replacements(), 4)
		want(w.T, "replicas in use", len(w.send(100, 25*time.Millisecond, time.Minute).servedBy), 1)
	})
}

func TestABurstSpillsOverOnlyWhenEveryStreamHasACallWaiting(t *testing.T) {
	for _, c := range []struct {
		streams uint32
		calls   int
		served  string
	}{
		{250, 500, "map[a:500]"},
		{250, 700, "map[a:500 b:200]"},
		{100, 500, "map[a:200 b:200 c:100]"},
		{0, 700, "map[a:500 b:200]"},
	} {
		t.Run(fmt.Sprintf("%d calls, %d streams", c.calls, c.streams), func(t *testing.T) {
			behindBalancerWithStreams(t, "abc", c.streams, func(w *balanced) {
				seen := w.send(c.calls, 0, time.Minute)
				want(w.T, "served", fmt.Sprint(seen.servedBy), c.served)
				wantAtMost(w.T, "slowest", seen.slowest, 2*batch)
				want(w.T, "served by the first afterwards", w.send(40, 25*time.Millisecond, time.Minute).servedBy["a"], 40)
			})
		})
	}
}

func TestASteadyLoadBeyondOneConnectionsStreamsDoesNotPileUp(t *testing.T) {
	behindBalancerWithStreams(t, "abc", 100, func(w *balanced) {
		seen := w.send(1000, 2500*time.Microsecond, time.Minute)
		want(w.T, "failures", seen.failures, 0)
		// gRPC may give a free stream to a newer call. On one connection the last call would take 2.5 s.
		wantAtMost(w.T, "slowest", seen.slowest, 4*batch)
	})
}

func TestCallsLeaveAHungReplica(t *testing.T) {
	// In the second order three connections are on it, and so are the first replacements.
	for _, order := range []string{"abc", "aabaaac"} {
		for _, limit := range []time.Duration{700 * time.Millisecond, 10 * time.Second} {
			for _, interval := range []time.Duration{10 * time.Millisecond, 250 * time.Millisecond, time.Second} {
				t.Run(fmt.Sprintf("%s, a call each %v that allows %v", order, interval, limit), func(t *testing.T) {
					behindBalancer(t, order, func(w *balanced) { testHungReplica(w, interval, limit) })
				})
			}
		}
	}
}

func testHungReplica(w *balanced, interval, limit time.Duration) {
	w.send(3, interval, limit)
	w.a.answerWith(hang)
	time.AfterFunc(5*time.Second, func() { want(w.T, "replaced within 5 s", w.replacements() > 0, true) })
	seen := w.send(int(8*time.Second/interval), interval, limit)
	// At worst, each connection to it is tried once when the first has stalled.
	wantAtMost(w.T, "start of the last call that failed", seen.lastFailure, time.Second+max(batch, interval))
	want(w.T, "the longest wait, as none is abandoned", seen.slowest, limit)
	wantAtMost(w.T, "replacements", w.replacements(), 3)
	want(w.T, "down", w.endpoint.Down(), false)
}

func TestAReplacementOnTheHungReplicaTakesNoCalls(t *testing.T) {
	behindBalancer(t, "abcbaaaa", func(w *balanced) {
		w.a.answerWith(hang)
		w.send(200, 25*time.Millisecond, time.Second)
		want(w.T, "replacements", w.replacements(), 1)
		want(w.T, "failures", w.send(100, 250*time.Millisecond, time.Second).failures, 0)
		want(w.T, "failures when a burst spills", w.send(1100, 0, 2*time.Second).failures, 0)
	})
}

func TestEveryConnectionOnTheHungReplica(t *testing.T) {
	behindBalancer(t, "aaaaab", func(w *balanced) {
		w.a.answerWith(hang)
		seen := w.send(100, 100*time.Millisecond, 700*time.Millisecond)
		wantAtMost(w.T, "start of the last call that failed", seen.lastFailure, 5*time.Second)
	})
}

func TestRareCallsDoNotKeepLandingOnTheHungReplica(t *testing.T) {
	for _, limit := range []time.Duration{700 * time.Millisecond, 10 * time.Second} {
		behindBalancer(t, "abc", func(w *balanced) {
			w.a.answerWith(hang)
			want(w.T, "failures", w.send(10, 15*time.Second, limit).failures, 1)
		})
	}
}

func TestCallsLeaveAReplicaThatFailsOrLags(t *testing.T) {
	for name, answer := range map[string]func(context.Context) error{
		"fails": after(0, status.Error(codes.Internal, "no API server")),
		"lags":  after(1200*time.Millisecond, nil),
	} {
		t.Run(name, func(t *testing.T) {
			behindBalancer(t, "abc", func(w *balanced) {
				w.allAnswerWith(after(900*time.Millisecond, nil))
				w.send(50, 25*time.Millisecond, time.Minute)
				w.a.answerWith(answer)
				seen := w.send(520, 25*time.Millisecond, time.Minute)
				wantAtMost(w.T, "failures", seen.failures, 4)
				before := w.a.calls.Load()
				w.send(40, 25*time.Millisecond, time.Minute)
				want(w.T, "later calls to it", w.a.calls.Load(), before)
			})
		})
	}
}

func TestASlowClusterIsWaitedForAndKeepsItsConnections(t *testing.T) {
	for interval, replacements := range map[time.Duration]int{25 * time.Millisecond: 2, time.Second: 1, 5 * time.Second: 0} {
		behindBalancer(t, "abc", func(w *balanced) {
			w.allAnswerWith(after(4*time.Second, nil))
			seen := w.send(int(20*time.Second/interval), interval, 10*time.Second)
			want(w.T, "failures", seen.failures, 0)
			want(w.T, "slowest", seen.slowest, 4*time.Second)
			wantAtMost(w.T, "replacements", w.replacements(), replacements)
		})
	}
}

func TestAClusterThatHangsEverywhereIsRedialledEverMoreRarely(t *testing.T) {
	behindBalancer(t, "abc", func(w *balanced) {
		w.allAnswerWith(hang)
		w.send(240, 500*time.Millisecond, 700*time.Millisecond)
		wantAtMost(w.T, "replacements in two minutes", w.replacements(), 8)
		w.allAnswerWith(after(batch, nil))
		want(w.T, "failures once it is back", w.send(20, 500*time.Millisecond, 700*time.Millisecond).failures, 0)
	})
}

func TestCallsLeaveReplicasThatStop(t *testing.T) {
	behindBalancer(t, "abc", func(w *balanced) {
		servedLater := func() map[string]int {
			pass(7 * time.Second)
			return w.send(10, time.Second, time.Minute).servedBy
		}
		want(w.T, "share of the first", servedLater()["a"], 10)
		w.a.stopping.Store(true)
		want(w.T, "share of the one that stops", servedLater()["a"], 0)
		want(w.T, "down", w.endpoint.Down(), false)

		w.b.stopping.Store(true)
		w.c.stopping.Store(true)
		pass(7 * time.Second)
		want(w.T, "failures, as they are a last resort", w.send(10, time.Second, time.Minute).failures, 0)
		want(w.T, "down when all stop", w.endpoint.Down(), true)
		w.b.stopping.Store(false)
		want(w.T, "share of the one that is back", servedLater()["b"], 10)
		want(w.T, "down when one is back", w.endpoint.Down(), false)
	})
}
