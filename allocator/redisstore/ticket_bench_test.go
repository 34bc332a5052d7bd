package redisstore_test

import (
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/devtools/valkeytest"
	"github.com/allocrouter/allocrouter/policy"
)

// BenchmarkTickets has 10 routers hold tickets for a full cluster, each of which is asked
// for every 10 s, through the next router. It reports what that costs the store each second.
func BenchmarkTickets(b *testing.B) {
	const routerCount, pollEvery = 10, 10 * time.Second
	for _, tickets := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(tickets, " tickets"), func(b *testing.B) {
			server := valkeytest.Start(b, valkeytest.Options{})
			counted := &countingBackend{Store: patientBackend{open(b, server.URL())}}
			routers := fullClusterRouters(b, routerCount, allocator.WithStore(counted))
			before := number(b, server.Info("used_memory"))
			forEachTicket(b, tickets, 0, func(i int) error {
				_, err := routers[i%routerCount].Allocate(b.Context(), &allocationpb.AllocationRequest{},
					allocator.IdempotencyKey(fmt.Sprint(i)), allocator.WaitForCapacity(time.Hour), allocator.Async())
				return err
			})

			server.Do("CONFIG", "RESETSTAT")
			counted.roundTrips.Store(0)
			for b.Loop() {
				forEachTicket(b, tickets, pollEvery, func(i int) error {
					_, err := routers[(i+1)%routerCount].Find(b.Context(), "", fmt.Sprint(i))
					return err
				})
			}
			seconds := b.Elapsed().Seconds()
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(counted.roundTrips.Load())/seconds, "round-trips/s")
			b.ReportMetric(microseconds(b, server.Text("INFO", "commandstats"), "evalsha")/seconds/1e6, "server-cores")
			b.ReportMetric((number(b, server.Info("used_memory"))-before)/float64(tickets), "B/ticket")
		})
	}
}

func fullClusterRouters(b *testing.B, n int, opts ...allocator.Option) (routers []*allocator.Router) {
	cluster := allocatortest.New(b, "full", allocatortest.WithServers(0), allocatortest.WithDirect())
	opts = append(opts, allocator.WithLogger(slog.New(slog.DiscardHandler)))
	for range n {
		router, err := allocator.New(b.Context(), policy.Static(cluster.Policy(0, 1)), allocatortest.Secrets(cluster), opts...)
		if err != nil {
			b.Fatal(err)
		}
		b.Cleanup(func() { router.Close() })
		routers = append(routers, router)
	}
	return routers
}

// forEachTicket spreads the calls over span. Each must find its ticket pending.
func forEachTicket(b *testing.B, tickets int, span time.Duration, call func(i int) error) {
	var calls errgroup.Group
	calls.SetLimit(32)
	began := time.Now()
	for i := range tickets {
		time.Sleep(time.Until(began.Add(span * time.Duration(i) / time.Duration(tickets))))
		calls.Go(func() error {
			if err := call(i); !errors.Is(err, allocator.ErrPending) {
				return errors.Join(fmt.Errorf("ticket %d is not pending", i), err)
			}
			return nil
		})
	}
	if err := calls.Wait(); err != nil {
		b.Fatal(err)
	}
}
