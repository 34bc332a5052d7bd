package allocator_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/policy"
)

func TestARecordAndItsSpanExplainACall(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cluster("down").SetDown(true)
		w.cluster("full", allocatortest.WithServers(0))
		w.cluster("c", allocatortest.WithEndlessServers())
		var record allocator.Record
		spans := tracetest.NewSpanRecorder()
		router := w.router(
			allocator.WithRecordHandler(func(r allocator.Record) { record = r }),
			allocator.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))))
		w.pass(5 * time.Second)
		preference := allocator.Prefer(allocator.Preference{Values: []string{"down", "full"}})
		got := ask(w.Context(), router, fromFleet("blue"), key("match-4711"), preference, allocator.WaitForCapacity(time.Minute))

		want(w, "who asked", record.Key+" "+record.Namespace, "match-4711 default")
		want(w, "the end", record.Result+" "+record.Cluster+" "+record.ServerName, "allocated c "+got.name())
		want(w, "preference", record.Preference(), "prefer down,full; wait 1m0s")
		want(w, "passed over", fmt.Sprint(record.PassedOver), "[{down down down}]")
		want(w, "attempts", fmt.Sprint(answer{Report: record.Report}.outcomes()), "[no_capacity allocated]")

		span := spans.Ended()[2]
		want(w, "trace", record.TraceID, span.SpanContext().TraceID())
		attributes := attribute.NewSet(span.Attributes()...)
		for name, text := range map[attribute.Key]string{
			"key":         "match-4711",
			"selectors":   "agones.dev/fleet=blue",
			"preference":  record.Preference(),
			"passed_over": `["down: down"]`,
			"game_server": got.name(),
		} {
			value, _ := attributes.Value("allocrouter." + name)
			want(w, string(name), value.String(), text)
		}
	})
}

func TestFailuresAndReleasesHaveRecords(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cluster("a", allocatortest.WithServers(1))
		var records []allocator.Record
		option, read := w.meter()
		router := w.router(option, allocator.WithRecordHandler(func(r allocator.Record) { records = append(records, r) }))
		server := w.ask(router, key("m")).name()
		w.ask(router)
		ask(w.Context(), router, nil)
		for range 2 {
			_ = router.Release(w.Context(), allocator.ByKey("", "m"))
		}
		var results []string
		for _, record := range records {
			results = append(results, record.Result)
		}
		want(w, "results", fmt.Sprint(results), "[allocated no_capacity invalid_request released not_found]")
		want(w, "the error", errors.Is(records[1].Err, allocator.ErrNoCapacity), true)
		released := records[3]
		want(w, "the release", fmt.Sprintln(released.Release, released.Key, released.ServerName), fmt.Sprintln(true, "m", server))
		w.wantSeries(read(), map[string]int64{"releases{result=released}": 1, "releases{result=not_found}": 1, "releases{result=shared}": 0})
	})
}

func TestTheReportNamesTheRegion(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.cluster("a").Policy(1, 100)
		p.Labels = map[string]string{"region": "eu"}
		router := w.routerFor([]policy.Policy{p})
		fallsBack := allocator.Prefer(allocator.Preference{Label: "region", Values: []string{"us"}})
		byName := allocator.WithinLatency(allocator.Latency{
			Pings: []map[string]time.Duration{{"a": time.Millisecond}},
			Steps: []allocator.LatencyStep{{Limit: time.Second}},
		})
		want(w, "with no preference", w.ask(router).Region, "")
		want(w, "by label", w.ask(router, fallsBack, key("m")).Region, "eu")
		want(w, "replayed", w.ask(router, fallsBack, key("m")).Region, "eu")
		want(w, "by name", w.ask(router, byName).Region, "a")
	})
}
