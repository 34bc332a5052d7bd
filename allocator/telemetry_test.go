package allocator_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

func TestSpansShowAFailover(t *testing.T) {
	inWorld(t, func(w *world) {
		var tap tap
		a, _, _ := w.cluster("a"), w.cluster("b", allocatortest.WithServers(0)), w.cluster("c", tap.option())
		recorder := tracetest.NewSpanRecorder()
		provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
		router := w.router(allocator.WithTracerProvider(provider))
		goDownAfterAllocating(a)
		ctx, matchmaking := provider.Tracer("test").Start(w.Context(), "matchmaking")
		w.wantServed(ask(ctx, router, &request{}, key("m")), "c", time.Second)

		spans := recorder.Ended()
		var got []string
		for _, span := range spans {
			set := attribute.NewSet(span.Attributes()...)
			value := func(name attribute.Key) string { v, _ := set.Value(name); return v.AsString() }
			ending := value("allocrouter.outcome") + value("allocrouter.result")
			got = append(got, fmt.Sprint(span.Name(), " ", value("allocrouter.cluster"), " ", ending, " ", span.Status().Code == codes.Error))
		}
		want(w, "spans", strings.Join(got, "\n"), `allocation.AllocationService/Allocate a unknown true
allocation.AllocationService/Allocate b no_capacity false
allocation.AllocationService/Allocate c allocated false
allocrouter.Allocate c allocated false`)
		want(w, "the call's parent", spans[3].Parent().SpanID(), matchmaking.SpanContext().SpanID())
		want(w, "the attempt's parent", spans[2].Parent().SpanID(), spans[3].SpanContext().SpanID())
		_, headers := tap.last()
		parent := fmt.Sprintf("[00-%s-%s-01]", matchmaking.SpanContext().TraceID(), spans[2].SpanContext().SpanID())
		want(w, "traceparent", fmt.Sprint(headers["traceparent"]), parent)
	})
}

// meter returns an option, and a function that reads every series as name{values of its attributes}.
func (w *world) meter() (allocator.Option, func() map[string]int64) {
	reader := sdkmetric.NewManualReader()
	return allocator.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))), func() map[string]int64 {
		var collected metricdata.ResourceMetrics
		if err := reader.Collect(w.Context(), &collected); err != nil {
			w.Fatal(err)
		}
		series := map[string]int64{}
		for _, m := range collected.ScopeMetrics[0].Metrics {
			add := func(attributes attribute.Set, value int64) {
				series[m.Name+"{"+strings.ReplaceAll(attributes.Encoded(attribute.DefaultEncoder()), "allocrouter.", "")+"}"] = value
			}
			var points []metricdata.DataPoint[int64]
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				points = data.DataPoints
			case metricdata.Gauge[int64]:
				points = data.DataPoints
			case metricdata.Gauge[float64]:
				for _, point := range data.DataPoints {
					add(point.Attributes, int64(point.Value))
				}
			case metricdata.Histogram[float64]:
				for _, point := range data.DataPoints {
					add(point.Attributes, int64(point.Count))
				}
			}
			for _, point := range points {
				add(point.Attributes, point.Value)
			}
		}
		return series
	}
}

func TestMetricsOfAnOutage(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair()
		option, read := w.meter()
		router := w.router(option, allocator.WithOrphanSearch(time.Second, 0))
		w.ask(router)
		goDownAfterAllocating(a)
		w.ask(router)
		w.ask(router)
		ask(w.Context(), router, &request{Namespace: "elsewhere"})
		w.pass(2 * time.Second)

		series, status := read(), router.Status().Clusters[1]
		w.wantSeries(series, map[string]int64{
			"allocation.duration{result=allocated}":                           3,
			"allocation.duration{result=no_policy}":                           1,
			"attempt.duration{cluster=a,namespace=default,outcome=allocated}": 1,
			"attempt.duration{cluster=a,namespace=default,outcome=unknown}":   1,
			"attempt.duration{cluster=b,namespace=default,outcome=allocated}": 2,
			"failovers{cluster=a,namespace=default}":                          2,
			"ejections{cluster=a,namespace=default}":                          1,
			"orphans{cluster=a,namespace=default,state=unresolved}":           1,
			"connections{cluster=a,namespace=default}":                        0,
			"connections{cluster=b,namespace=default}":                        int64(b.Connections()),
			"cluster.up{cluster=a,namespace=default}":                         0,
			"cluster.up{cluster=b,namespace=default}":                         1,
			"certificate.expiry{cluster=b,namespace=default,role=client}":     status.ClientCertificateExpiry.Unix(),
			"certificate.expiry{cluster=b,namespace=default,role=server}":     status.Endpoints[0].ServerCertificateExpiry.Unix(),
			"config.problems{}": 0,
			"config.stale{}":    0,
		})
	})
}

func TestSeriesAndLogDoNotGrowWithTraffic(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cluster("full", allocatortest.WithServers(0))
		w.cluster("b", allocatortest.WithEndlessServers())
		option, read := w.meter()
		router := w.router(option)
		send := func(n int) {
			for i := range n {
				w.wantServed(ask(w.Context(), router, fromFleet(fmt.Sprint("fleet-", i%100))), "b", 0)
				ask(w.Context(), router, &request{Namespace: fmt.Sprint("namespace-", i)})
			}
		}
		send(100) // each fleet has series of its own
		before, lines := read(), w.logged("\n")
		send(10_000)
		if after := read(); !maps.EqualFunc(before, after, func(int64, int64) bool { return true }) {
			w.Errorf("the series went from %v to %v", before, after)
		}
		want(w, "log lines", w.logged("\n"), lines)
		want(w, "warnings", w.logged("level=WARN")+w.logged("level=ERROR"), 0)
	})
}
