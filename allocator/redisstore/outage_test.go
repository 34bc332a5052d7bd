package redisstore_test

import (
	"fmt"
	"strings"
	"testing"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/internal/devtools/valkeytest"
)

func TestAStoreThatIsAwayFailsNoCall(t *testing.T) {
	t.Parallel()
	for name, outage := range map[string]struct{ begin, end func(*valkeytest.Server) }{
		"down": {(*valkeytest.Server).Kill, (*valkeytest.Server).Restart},
		"hung": {(*valkeytest.Server).Pause, (*valkeytest.Server).Resume},
		"full": {
			func(s *valkeytest.Server) { s.Do("CONFIG", "SET", "maxmemory", "1") },
			func(s *valkeytest.Server) { s.Do("CONFIG", "SET", "maxmemory", "0") },
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := valkeytest.Start(t, valkeytest.Options{Password: password})
			w := newWorld(t, server.URL())
			meter, metric := w.meter()
			r := w.routerWith(meter, allocator.WithStore(open(t, w.url))) // with its usual limit on the store's time

			w.inFlight(10, func(i int) { r.allocate(anyServer(), strings.Repeat("k", i%2*i)) }, func() { outage.begin(server) })
			during := allocateKeys(r, 10)
			eventually(t, "the status and the metric to say so", func() bool {
				return r.Status().Store.Error != "" && metric("allocrouter.store.up") == 0
			})
			want(t, "the status shows the password", strings.Contains(fmt.Sprint(*r.Status().Store), "s3cret"), false)

			outage.end(server)
			eventually(t, "the store to be back", func() bool { return r.Status().Store.Error == "" && metric("allocrouter.store.up") == 1 })
			other := w.router()
			for i, given := range during {
				eventually(t, "a key from the outage to reach the store", func() bool {
					found, _ := other.Find(t.Context(), "", fmt.Sprint(i))
					return found.Server.GetGameServerName() == given
				})
			}
			want(t, "servers taken", w.taken(), 20)
			want(t, "servers marked", len(w.marked()), 0)
		})
	}
}

func TestAnEmptiedStoreFailsNoCall(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, valkeytest.Options{})
	w := newWorld(t, server.URL())
	meter, metric := w.meter()
	r, other := w.router(meter), w.router()
	want(t, "the metric at first", metric("allocrouter.store.emptied"), 0)
	before := r.allocate(anyServer(), "before")
	var during [10]string
	w.inFlight(len(during), func(i int) { during[i] = r.allocate(anyServer(), fmt.Sprint(i)) }, func() { server.Do("FLUSHALL") })

	want(t, "a key that only its router remembers", r.allocate(anyServer(), "before"), before)
	want(t, "that key through another router", other.allocate(anyServer(), "before"), before)
	want(t, "the keys that were in flight", [10]string(allocateKeys(other, len(during))), during)
	want(t, "servers taken", w.taken(), 11)
	want(t, "servers marked", len(w.marked()), 0)
	eventually(t, "the status and the metric to say so", func() bool {
		return !r.Status().Store.EmptiedAt.IsZero() && metric("allocrouter.store.emptied") > 0
	})
}

// meter returns an option for a router, and a way to read its gauges.
func (w *world) meter() (option allocator.Option, metric func(name string) int64) {
	reader := sdkmetric.NewManualReader()
	return allocator.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))), func(name string) int64 {
		var collected metricdata.ResourceMetrics
		if err := reader.Collect(w.Context(), &collected); err != nil {
			w.Fatal(err)
		}
		for _, m := range collected.ScopeMetrics[0].Metrics {
			if gauge, isGauge := m.Data.(metricdata.Gauge[int64]); isGauge && m.Name == name {
				return gauge.DataPoints[0].Value
			}
		}
		w.Fatalf("there is no gauge %s", name)
		return 0
	}
}
