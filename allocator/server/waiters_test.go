package server_test

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/server"
	"github.com/allocrouter/allocrouter/internal/serverapi"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// forNewFleet asks for a server that no cluster has until addNewFleet.
const forNewFleet = `{"selectors":[{"matchLabels":{"agones.dev/fleet":"new"}}]}`

func (w *world) addNewFleet(n int) {
	w.eu.AddServers(n, allocatortest.GameServer{Labels: map[string]string{"agones.dev/fleet": "new"}})
}

// wait is forNewFleet over gRPC.
func (c *client) wait(limit string, opts ...grpc.CallOption) error {
	selector := &allocationpb.GameServerSelector{MatchLabels: map[string]string{"agones.dev/fleet": "new"}}
	req := &allocationpb.AllocationRequest{GameServerSelectors: []*allocationpb.GameServerSelector{selector}}
	ctx := metadata.AppendToOutgoingContext(c.Context(), wire.WaitHeader, limit)
	_, err := allocationpb.NewAllocationServiceClient(c.conn).Allocate(ctx, req, opts...)
	return err
}

func (c *client) waitOverREST(over *http.Transport, limit string, headers ...string) string {
	return c.post(over, strings.NewReader(forNewFleet), append(headers, wire.WaitHeader, limit)...)
}

func TestAWaitOutlastsEveryTimeout(t *testing.T) {
	onEachLayout(t, func(w *world) {
		c := w.named("matchmaker")
		var calls sync.WaitGroup
		calls.Go(func() {
			var header metadata.MD
			w.expectCode(c.wait("10m", grpc.Header(&header)), codes.OK)
			w.expect("="+strings.Join(header[serverapi.WaitedHeader], ""), "=36") // 360 s and a little, in ms
		})
		for _, over := range []*http.Transport{c.h1, c.h2} {
			calls.Go(func() { w.expect(c.waitOverREST(over, "10m"), "200 OK", "Allocrouter-Waited:[36") })
		}
		time.Sleep(6 * time.Minute)
		w.addNewFleet(3)
		calls.Wait()
	})
}

func TestAWaitOutlastsTheWriteTimeoutOfAnEmbeddingServer(t *testing.T) {
	inWorld(t, func(w *world) {
		s, err := server.New(w.router, server.WithTLS(w.trust))
		w.must(err)
		web := &http.Server{Handler: s, TLSConfig: w.trust.TLS(), WriteTimeout: time.Second}
		w.restPort = newPort()
		go func() { _ = web.ServeTLS(w.restPort, "", "") }()
		defer web.Close()
		time.AfterFunc(time.Minute, s.StopWaiting)
		c := w.named("matchmaker")
		w.expect(c.waitOverREST(c.h2, "1h"), "503", "CLOSED")
	})
}

func TestAWaitEndsInAgonesWords(t *testing.T) {
	onEachLayout(t, func(w *world) {
		c := w.named("matchmaker")
		var trailer metadata.MD
		answer := status.Convert(c.wait("2s", grpc.Trailer(&trailer)))
		if answer.Code() != codes.ResourceExhausted || answer.Message() != wire.NoServerMessage {
			w.Errorf("got %v", answer)
		}
		w.expect(strings.Join(trailer[serverapi.WaitedHeader], ""), "2000ms")
		const body = `{"code":8,"message":"` + wire.NoServerMessage + `","details":[]}`
		w.expect(c.waitOverREST(c.h1, "2s"), "429", body, "Allocrouter-Waited:[2000ms]")
		w.expect(c.waitOverREST(c.h1, "30"), "400", wire.WaitHeader)
		w.expect(c.waitOverREST(c.h1, "2h"), "400")
	})
}

func TestWaitersLeaveTheirConnectionToOtherCalls(t *testing.T) {
	const limit = 2200 // past a connection's 1,000 streams, the namespace's slots and the count of uploads
	onEachLayout(t, func(w *world) {
		c := w.named("matchmaker")
		var calls sync.WaitGroup
		for range limit {
			calls.Go(func() { w.expectReason(c.wait("1h"), wire.Closed) })
		}
		synctest.Wait()

		began := time.Now()
		_, err := c.allocate("")
		w.must(err)
		_, err = grpc_health_v1.NewHealthClient(c.conn).Check(w.Context(), &grpc_health_v1.HealthCheckRequest{})
		w.must(err)
		w.expectReason(c.wait("1h"), wire.Overloaded)
		w.expect(c.waitOverREST(c.h1, "1h"), "503", "Retry-After", "limit of 2200 calls that wait")
		if took := time.Since(began); took > time.Second {
			w.Errorf("the other calls took %v", took)
		}
		w.stop()
		calls.Wait()
	}, server.WithMaxWaiters(limit), server.WithLimits(10, 0))
}

func TestUnsentWaitersLeaveTheUploadsToOtherCalls(t *testing.T) {
	onEachLayout(t, func(w *world) {
		c := w.named("matchmaker")
		ctx := metadata.AppendToOutgoingContext(w.Context(), wire.WaitHeader, "1m")
		for range 1024 {
			_, err := c.conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true}, allocationpb.AllocateMethod)
			w.must(err)
		}
		synctest.Wait()
		w.expectReason(c.wait("1m"), wire.Overloaded)
		_, err := c.allocate("")
		w.must(err)
		time.Sleep(11 * time.Second)
	}, server.WithMaxWaiters(100), server.WithLimits(10, 0))
}

func TestAWaitersHeadersCountTowardsTheLimit(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.named("matchmaker")
		var calls sync.WaitGroup
		calls.Go(func() { w.expect(c.waitOverREST(c.h2, "1s", "Padding", strings.Repeat("x", 20<<10)), "429") })
		synctest.Wait()
		w.expectReason(c.wait("1s"), wire.Overloaded)
		calls.Wait()
		w.expectReason(c.wait("1s"), wire.NoCapacity)
	}, server.WithMaxWaiters(5))
}

func TestTheStopReleasesWaitersOnceTheirRetryGoesElsewhere(t *testing.T) {
	const delay = 10 * time.Second
	onEachLayout(t, func(w *world) {
		c := w.named("matchmaker")
		began := time.Now()
		var calls sync.WaitGroup
		calls.Go(func() {
			err := c.wait("1h")
			w.expectCode(err, codes.Unavailable)
			w.expect(err.Error(), "try again")
			if took := time.Since(began); took < delay || took > delay+time.Second {
				w.Errorf("released after %v", took)
			}
			_, err = c.allocate("")
			w.expect(status.Convert(err).Message(), "dialing") // a new connection, which a balancer would send on
		})
		calls.Go(func() {
			w.expect(c.waitOverREST(c.h1, "1h", "Idempotency-Key", "match"), "503", "CLOSED", "Retry-After")
		})
		synctest.Wait()
		w.stop()
		calls.Wait()
	}, server.WithShutdownDelay(delay))
}

func TestADeniedClientStopsWaiting(t *testing.T) {
	onEachLayout(t, func(w *world) {
		c := w.named("matchmaker")
		var calls sync.WaitGroup
		calls.Go(func() { w.expectCode(c.wait("1h"), codes.Unauthenticated) })
		calls.Go(func() { w.expect(c.waitOverREST(c.h1, "1h", "Idempotency-Key", "match"), "401") })
		synctest.Wait()
		w.write("ca/gone.deny", []byte("matchmaker"))
		time.Sleep(2 * time.Second)
		w.addNewFleet(2)
		time.Sleep(10 * time.Second)
		calls.Wait()
		if taken := w.eu.Allocated(); len(taken) > 0 {
			w.Errorf("it got %v", taken)
		}
	})
}

func TestHeadersThatChooseClusters(t *testing.T) {
	onEachLayout(t, func(w *world) {
		c := w.named("matchmaker")
		for _, headers := range [][]string{
			{wire.InClusterHeader, "us"},
			{wire.LatencyHeader, "50ms", wire.PingsHeader, "eu=10ms,us=40ms", wire.PingsHeader, "eu=90ms,us=20ms"},
		} {
			name, err := c.allocate("", headers...)
			w.must(err)
			w.expect(name, "us-")
			w.expect(c.post(c.h1, nil, headers...), "Allocrouter-Cluster:[us]")
		}

		w.eu.SetFull(true)
		steps := []string{wire.LatencyHeader, "50ms/10s,100ms", wire.PingsHeader, "eu=20ms,us=90ms", wire.WaitHeader, "1m"}
		w.expect(c.post(c.h2, nil, steps...), "Allocrouter-Cluster:[us]", "Allocrouter-Choice:[2]", "Allocrouter-Waited:[10")

		tooFar := []string{wire.LatencyHeader, "50ms", wire.PingsHeader, "eu=200ms"}
		_, err := c.allocate("", tooFar...)
		w.expectCode(err, codes.FailedPrecondition)
		w.expect(c.post(c.h1, nil, tooFar...), "422", "Allocrouter-Reason:[NO_REGION]")
		w.expect(c.post(c.h1, nil, wire.PingsHeader, "eu=20ms"), "400", wire.LatencyHeader)
	})
}
