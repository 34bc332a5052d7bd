package redisstore_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/internal/devtools/valkeytest"
	"github.com/allocrouter/allocrouter/policy"
)

// BenchmarkCall has a router without a store and one with it take turns, so that
// whatever else the machine does slows both. The cluster answers at once.
func BenchmarkCall(b *testing.B) {
	for _, keyed := range []bool{false, true} {
		b.Run(fmt.Sprint("keyed=", keyed), func(b *testing.B) {
			server := valkeytest.Start(b, valkeytest.Options{})
			counted := &countingBackend{Store: patientBackend{open(b, server.URL())}}
			without := endlessRouter(b)
			with := endlessRouter(b, allocator.WithStore(counted))
			server.Do("CONFIG", "RESETSTAT")
			var timesWithout, timesWith []time.Duration
			for b.Loop() {
				timesWithout = append(timesWithout, timeCall(b, without, keyed))
				timesWith = append(timesWith, timeCall(b, with, keyed))
			}
			calls := float64(b.N)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(medianMicroseconds(timesWithout), "µs-without")
			b.ReportMetric(medianMicroseconds(timesWith), "µs-with")
			b.ReportMetric(medianMicroseconds(timesWith)/medianMicroseconds(timesWithout), "ratio")
			b.ReportMetric(float64(counted.roundTrips.Load())/calls, "round-trips/call")
			b.ReportMetric(microseconds(b, server.Text("INFO", "commandstats"), "evalsha")/calls, "server-µs/call")
		})
	}
}

// BenchmarkMemoryPerKey has a router allocate for 1,000 keys, and the server copy their records, which is
// many times faster than allocating for each. It reports the growth of the server's used_memory.
func BenchmarkMemoryPerKey(b *testing.B) {
	const allocated, copiesAtOnce = 1000, 10
	for _, keys := range []int{100_000, 1_000_000} {
		for _, annotation := range []int{0, 1000} {
			b.Run(fmt.Sprintf("keys=%d/annotation=%d", keys, annotation), func(b *testing.B) {
				server := valkeytest.Start(b, valkeytest.Options{})
				router := endlessRouter(b, allocator.WithStore(patientBackend{open(b, server.URL())}))
				before := number(b, server.Info("used_memory"))
				replyBytes := 0
				for range allocated {
					req := matchRequest()
					req.Metadata.Annotations = map[string]string{"roster": strings.Repeat("x", annotation)}
					reply, err := router.Allocate(b.Context(), req, allocator.IdempotencyKey(rand.Text()))
					if err != nil {
						b.Fatal(err)
					}
					replyBytes += proto.Size(reply)
				}
				router.Close()
				records, _ := server.Do("KEYS", "*}:"+strings.Repeat("?", 32)).AsStrSlice()
				want(b, "records", len(records), allocated)
				for copies := 1; copies < keys/allocated; copies += copiesAtOnce {
					span := []string{fmt.Sprint(copies), fmt.Sprint(min(copies+copiesAtOnce, keys/allocated) - 1)}
					server.Do(slices.Concat([]string{"EVAL", copyScript, fmt.Sprint(allocated)}, records, span)...)
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric((number(b, server.Info("used_memory"))-before)/float64(keys), "B/key")
				b.ReportMetric(float64(replyBytes)/allocated, "B/reply")
			})
		}
	}
}

// copyScript makes the copies numbered ARGV[1] to ARGV[2] of each record, under names of the same length.
const copyScript = `
for _, key in ipairs(KEYS) do
  local value, expiry = redis.call('GET', key), redis.call('PTTL', key)
  for i = tonumber(ARGV[1]), tonumber(ARGV[2]) do
    redis.call('SET', string.sub(key, 1, -9) .. string.format('%08x', i), value, 'PX', expiry)
  end
end
return 0`

// endlessRouter returns a router whose cluster never runs out. It keeps no ledger, and so stays small.
func endlessRouter(b *testing.B, opts ...allocator.Option) *allocator.Router {
	cluster := allocatortest.New(b, "europe-west4", allocatortest.WithEndlessServers())
	opts = append(opts, allocator.WithLogger(slog.New(slog.DiscardHandler)))
	router, err := allocator.New(b.Context(), policy.Static(cluster.Policy(1, 100)), allocatortest.Secrets(cluster), opts...)
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { router.Close() })
	return router
}

func matchRequest() *allocationpb.AllocationRequest {
	return &allocationpb.AllocationRequest{
		GameServerSelectors: []*allocationpb.GameServerSelector{{MatchLabels: map[string]string{"agones.dev/fleet": "arena"}}},
		Metadata:            &allocationpb.MetaPatch{Labels: map[string]string{"match": rand.Text()}},
	}
}

func timeCall(b *testing.B, router *allocator.Router, keyed bool) time.Duration {
	req := matchRequest()
	key := ""
	if keyed {
		key = rand.Text()
	}
	began := time.Now()
	if _, err := router.Allocate(b.Context(), req, keyOption(key)...); err != nil {
		b.Error(err)
	}
	return time.Since(began)
}

func medianMicroseconds(times []time.Duration) float64 {
	slices.Sort(times)
	return float64(times[len(times)/2]) / float64(time.Microsecond)
}

// countingBackend counts the round trips that calls make, and not those of the background's probes.
type countingBackend struct {
	store.Store
	roundTrips atomic.Int64
}

func (b *countingBackend) Load(ctx context.Context, id store.ID) (store.Record, error) {
	b.roundTrips.Add(1)
	return b.Store.Load(ctx, id)
}

func (b *countingBackend) Swap(ctx context.Context, id store.ID, version string, write store.Write) (store.Record, bool, error) {
	b.roundTrips.Add(1)
	return b.Store.Swap(ctx, id, version, write)
}
