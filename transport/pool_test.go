package transport_test

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/memnet"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/transport"
)

// world is a cluster and an endpoint for it, on fake time. A goroutine that
// outlives the pool fails the test.
type world struct {
	*testing.T
	network  *allocatortest.Network
	pool     *transport.Pool
	cluster  *allocatortest.Cluster
	endpoint *transport.Endpoint
	changes  chan error
}

func inWorld(t *testing.T, config transport.Config, test func(world), opts ...allocatortest.Option) {
	synctest.Test(t, func(t *testing.T) {
		w := world{T: t, network: allocatortest.NewNetwork(), changes: make(chan error, 100)}
		w.cluster = w.newCluster("a", opts...)
		config.DialOptions = append(config.DialOptions, w.network.DialOption())
		w.pool = newPool(t, config)
		w.endpoint = w.pool.Endpoint(targetOf(w.cluster, w.cluster.Secret()), func(err error) { w.changes <- err })
		test(w)
	})
}

func (w world) newCluster(name string, opts ...allocatortest.Option) *allocatortest.Cluster {
	return allocatortest.New(w.T, name, append(opts, allocatortest.WithNetwork(w.network), allocatortest.WithEndlessServers())...)
}

func targetOf(cluster *allocatortest.Cluster, secret mtls.Secret) transport.Target {
	config := mtls.ClientConfig{Certificate: must(certs.KeyPair(secret.Certificate, secret.Key)), CA: secret.CA}
	return transport.Target{Address: cluster.Endpoints()[0], TLS: must(config.TLS())}
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (w world) warm() {
	w.endpoint.Warm()
	pass(time.Second)
}

// timed makes one call that waits for at most limit.
func (w world) timed(limit time.Duration) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(w.Context(), limit)
	defer cancel()
	began := time.Now()
	_, err := allocate(ctx, w.endpoint, 0)
	return time.Since(began), err
}

// underLoad keeps calls in flight for a while, and wants each one served.
func (w world) underLoad(span, each time.Duration) {
	w.cluster.SetDelay(each)
	var calls sync.WaitGroup
	for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(each / 5) {
		calls.Go(func() { wantServed(w.T, w.endpoint) })
		want(w.T, "connections ready", w.endpoint.State().Connections, 4)
	}
	calls.Wait()
	pass(time.Second)
	want(w.T, "connections left", w.cluster.Connections(), 4)
}

// openings records when each connection that served a call was first used.
type openings struct {
	mu   sync.Mutex
	seen map[*grpc.ClientConn]time.Time
}

func (o *openings) config() transport.Config {
	o.seen = map[*grpc.ClientConn]time.Time{}
	record := func(
		ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption,
	) error {
		o.mu.Lock()
		if o.seen[cc].IsZero() {
			o.seen[cc] = time.Now()
		}
		o.mu.Unlock()
		return invoke(ctx, method, req, reply, cc, opts...)
	}
	return transport.Config{DialOptions: []grpc.DialOption{grpc.WithUnaryInterceptor(record)}}
}

// since counts the connections opened after a time.
func (o *openings) since(then time.Time) (n int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, at := range o.seen {
		if !at.Before(then) {
			n++
		}
	}
	return n
}

func TestWarmConnectionsOutlastIdlenessOnEveryKindOfServer(t *testing.T) {
	for _, opts := range [][]allocatortest.Option{nil, {allocatortest.WithSharedPort()}, {allocatortest.WithoutHealth()}} {
		var opened openings
		inWorld(t, opened.config(), func(w world) {
			pass(time.Second)
			want(w.T, "connections before warming", w.cluster.Connections(), 0)
			w.warm()
			want(w.T, "connections", w.cluster.Connections(), 4)
			warmed := time.Now()
			pass(230 * time.Second)
			wantServed(w.T, w.endpoint)
			want(w.T, "connections opened since", opened.since(warmed), 0)
			want(w.T, "changes", len(w.changes), 0)
		}, opts...)
	}
}

func TestRenewalByAge(t *testing.T) {
	var opened openings
	inWorld(t, opened.config(), func(w world) {
		w.warm()
		w.cluster.SetDelay(10 * time.Second)
		wantServed(w.T, w.endpoint) // until its first answer, a cluster this slow cannot be told from a hung one
		warmed := time.Now()
		w.underLoad(6*time.Minute, 10*time.Second)
		want(w.T, "connections renewed", opened.since(warmed), 4)
	})
}

func TestRenewalByCredentials(t *testing.T) {
	var opened openings
	inWorld(t, opened.config(), func(w world) {
		w.warm()
		warmed := time.Now()
		renewed := targetOf(w.cluster, w.cluster.RenewSecret())
		time.AfterFunc(500*time.Millisecond, func() { w.endpoint.Update(renewed) })
		w.underLoad(time.Second, 200*time.Millisecond)
		want(w.T, "connections renewed", opened.since(warmed), 4)
		w.endpoint.Update(renewed)
		pass(time.Second)
		want(w.T, "connections renewed after an update that changes nothing", opened.since(warmed), 4)
	})
}

func TestRejectedRenewalLeavesTheOldConnectionsServing(t *testing.T) {
	inWorld(t, transport.Config{}, func(w world) {
		w.warm()
		secret := w.newCluster("b").Secret()
		secret.CA = w.cluster.Secret().CA
		w.endpoint.Update(targetOf(w.cluster, secret))
		w.underLoad(3*time.Second, time.Second)
		wantFailure(w.T, w.endpoint.State().Err, transport.StageClientCertificate, false)
		want(w.T, "down", w.endpoint.Down(), false)
		want(w.T, "changes", len(w.changes), 1)
		w.cluster.SetDown(true)
		synctest.Wait()
		want(w.T, "down as soon as they are lost", w.endpoint.Down(), true)
	})
}

func TestWithdrawnTrustEndsTheOldConnections(t *testing.T) {
	inWorld(t, transport.Config{}, func(w world) {
		w.warm()
		w.endpoint.Update(targetOf(w.cluster, w.newCluster("b").Secret()))
		pass(time.Second)
		_, err := w.timed(time.Second)
		wantFailure(w.T, err, transport.StageServerCertificate, false)
		want(w.T, "calls", w.cluster.Calls(), 0)
	})
}

func TestPoolIsBounded(t *testing.T) {
	inWorld(t, transport.Config{Connections: 2, Endpoints: 2}, func(w world) {
		b := w.newCluster("b")
		c := w.newCluster("c")
		toB := w.pool.Endpoint(targetOf(b, b.Secret()), nil)
		toC := w.pool.Endpoint(targetOf(c, c.Secret()), nil)
		wantOpen := func(when string, wanted [3]int) {
			w.Helper()
			pass(time.Second)
			want(w.T, when, [3]int{w.cluster.Connections(), b.Connections(), c.Connections()}, wanted)
		}
		w.warm()
		toB.Warm()
		toC.Warm()
		wantOpen("warming evicts nothing", [3]int{2, 2, 0})
		wantServed(w.T, w.endpoint)
		wantServed(w.T, toC)
		wantOpen("the least recently used goes", [3]int{2, 0, 2})

		var calls sync.WaitGroup
		for range 30 {
			for _, e := range []*transport.Endpoint{w.endpoint, toB, toC} {
				calls.Go(func() { wantServed(w.T, e) })
			}
		}
		calls.Wait()
		pass(time.Second)
		want(w.T, "connections after a crowd", w.cluster.Connections()+b.Connections()+c.Connections(), 4)
	})
}

func TestAConnectionInUseIsNeverClosed(t *testing.T) {
	for name, end := range map[string]func(world){
		"endpoint closed": func(w world) { w.endpoint.Close() },
		"pool closed":     func(w world) { w.pool.Close() },
		"server drained":  func(w world) { w.cluster.Drain(0) },
		"evicted": func(w world) {
			b := w.newCluster("b")
			wantServed(w.T, w.pool.Endpoint(targetOf(b, b.Secret()), nil))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, transport.Config{Endpoints: 1}, func(w world) {
				w.warm()
				w.cluster.SetDelay(20 * time.Second)
				time.AfterFunc(time.Second, func() { end(w) })
				wantServed(w.T, w.endpoint)
				pass(2 * time.Second)
				want(w.T, "connections left", w.cluster.Connections(), 0)
				want(w.T, "calls", w.cluster.Calls(), 1)
				_, err := w.timed(time.Minute)
				want(w.T, "refuses as closed", errors.Is(err, transport.ErrClosed), name == "endpoint closed" || name == "pool closed")
			})
		})
	}
}

func TestCloseDoesNotWaitForADial(t *testing.T) {
	inWorld(t, transport.Config{}, func(w world) {
		w.cluster.SetSilent(true)
		w.warm()
		began := time.Now()
		w.pool.Close()
		want(w.T, "wait", time.Since(began), 0)
	})
}

func TestCloseDoesNotWaitForAPeerThatStoppedReading(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := memnet.New().Listen(1 << 16)
		allocator(nil)(t, listener)
		var stopped atomic.Bool
		unread, _ := net.Pipe()
		pool := newPool(t, transport.Config{Connections: 1, DialOptions: []grpc.DialOption{
			grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
				conn := must(listener.Dial())
				write := func(data []byte) (int, error) {
					if stopped.Load() {
						return unread.Write(data)
					}
					return conn.Write(data)
				}
				return faultyConn{conn, conn.Read, write, func() error { return errors.Join(conn.Close(), unread.Close()) }}, nil
			}),
		}})
		wantServed(t, pool.Endpoint(transport.Target{Address: "a.test:443", Plaintext: true}, nil))
		stopped.Store(true)
		began := time.Now()
		pool.Close()
		want(t, "wait", time.Since(began), 100*time.Millisecond)
	})
}

func TestSentTellsALostReplyFromARefusedConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := allocatortest.NewNetwork()
		cluster := allocatortest.New(t, "a", allocatortest.WithNetwork(network), allocatortest.WithServers(5))
		e := newPool(t, transport.Config{DialOptions: []grpc.DialOption{network.DialOption()}}).Endpoint(targetOf(cluster, cluster.Secret()), nil)
		cluster.LoseReplies(1)
		_, err := allocate(t.Context(), e, 0)
		wantFailure(t, err, transport.StageCall, true, "Unavailable")
		pass(time.Second)

		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		_, err = allocate(cancelled, e, 0)
		wantFailure(t, err, transport.StageCall, false, "Canceled")
		cluster.SetDown(true)
		pass(time.Second)
		began := time.Now()
		_, err = allocate(t.Context(), e, 0)
		wantFailure(t, err, transport.StageConnect, false, "refused")
		want(t, "wait", time.Since(began), 0)
		want(t, "calls", cluster.Calls(), 1)
	})
}

func TestCallsThatRaceAGracefulStopAreSentAtMostOnce(t *testing.T) {
	for _, opts := range [][]allocatortest.Option{nil, {allocatortest.WithSharedPort()}} {
		inWorld(t, transport.Config{}, func(w world) {
			w.warm()
			var served atomic.Int32
			var calls sync.WaitGroup
			for i := range 200 {
				if i == 100 {
					calls.Go(func() { w.cluster.Drain(0) })
				}
				calls.Go(func() {
					_, err := allocate(w.Context(), w.endpoint, 0, grpc.WaitForReady(true)) // which would wait for ever
					if failure, failed := errors.AsType[*transport.Error](err); !failed {
						served.Add(1)
					} else if failure.Sent {
						w.Errorf("the outcome is unknown: %v", err)
					}
				})
			}
			calls.Wait()
			want(w.T, "calls that arrived", w.cluster.Calls(), int(served.Load()))
		}, opts...)
	}
}

func TestEndpointReturnsSoonAfterALongOutage(t *testing.T) {
	var opened openings
	inWorld(t, opened.config(), func(w world) {
		w.warm()
		w.cluster.SetDown(true)
		pass(10 * time.Minute)
		// One change as dials start to fail, and one more if connections were still open then.
		want(w.T, "one or two changes", len(w.changes) == 1 || len(w.changes) == 2, true)
		for len(w.changes) > 0 {
			wantFailure(w.T, <-w.changes, transport.StageConnect, false, "refused")
		}
		began := time.Now()
		for range 1000 {
			_, _ = w.timed(time.Second)
		}
		want(w.T, "a crowd of callers shares a dial", opened.since(began) <= 2, true)
		w.cluster.SetDown(false)
		pass(2 * time.Second)
		want(w.T, "down", w.endpoint.Down(), false)
		want(w.T, "change", <-w.changes, nil)
		want(w.T, "further changes", len(w.changes), 0)
	})
}

func TestWaitingForAConnectionEndsOnTime(t *testing.T) {
	inWorld(t, transport.Config{}, func(w world) {
		w.cluster.SetSilent(true)
		took, err := w.timed(100 * time.Millisecond)
		wantFailure(w.T, err, transport.StageConnect, false)
		want(w.T, "code", status.Code(err), codes.DeadlineExceeded)
		want(w.T, "wait with a deadline", took, 100*time.Millisecond)
		took, err = w.timed(time.Minute)
		wantFailure(w.T, err, transport.StageConnect, false, "stayed silent")
		want(w.T, "wait for the rest of the dial", took, 2900*time.Millisecond)
	})
}
