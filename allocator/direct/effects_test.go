package direct_test

import (
	"bytes"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/allocrouter/allocrouter/allocator/direct"
)

func TestAWriteKeepsWhatItDoesNotKnow(t *testing.T) {
	gs := fleet(1)[0]
	gs.Finalizers = []string{"agones.dev/controller"}
	w := newWorld(t, gs)
	w.Patch(gs.Name, `{"spec": {"fromTheFuture": {"n": 9007199254740993}}}`)
	before := w.Get(gs.Name)
	w.replica().allocate(aRoom)
	after := w.Get(gs.Name)
	if !bytes.Equal(after.Spec, before.Spec) || after.Status.Eviction["safe"] != "Never" || len(after.Finalizers) != 1 {
		t.Errorf("the server is now %s with %+v and %v", after.Spec, after.Status, after.Finalizers)
	}
}

func TestAServerThatIsBeingDeletedIsNotChosen(t *testing.T) {
	servers := fleet(2)
	servers[0].Finalizers = []string{"agones.dev/controller"}
	w := newWorld(t, servers...)
	w.Delete("gs-00000")
	if got := w.replica().allocate(aServer).GetGameServerName(); got != "gs-00001" {
		t.Errorf("got %s", got)
	}
}

func TestEachRoomIsAWriteOfItsOwnAndTheSidecarGetsGaps(t *testing.T) {
	gs := fleet(1)[0]
	gs.Status.Counters = map[string]counter{"rooms": {Capacity: 100}}
	w := newWorld(t, gs)
	r := w.replica()
	var ended time.Time
	gaps := 0
	r.failWrites(func(_ *http.Request, forward func() (*http.Response, error)) (*http.Response, error) {
		if !ended.IsZero() && time.Since(ended) >= 45*time.Millisecond {
			gaps++
		}
		defer func() { ended = time.Now() }()
		return forward()
	})
	given, _ := w.burst([]*replica{r}, 100, aRoom)
	w.wantRooms(given)
	if writes := r.writes.Load(); writes != 100 || gaps < 100/16 {
		t.Errorf("100 rooms took %d writes with %d gaps, want 100 with a gap after every 16", writes, gaps)
	}
}

func TestWhatCannotBeHonouredIsRefused(t *testing.T) {
	w := newWorld(t, fleet(1)...)
	r := w.replica()
	r.wantError(`"metadata": {"annotations": {"allocrouter/record": "{}"}}`, 422, "allocrouter/record")

	req := w.request(aServer)
	playerFilter := protowire.AppendBytes(protowire.AppendTag(nil, 3, protowire.BytesType), []byte{8, 1})
	req.GameServerSelectors[0].ProtoReflect().SetUnknown(playerFilter)
	_, err := r.Allocate(t.Context(), req)
	wantStatus(t, err, 422, "gameServerSelectors[0]", "does not know")

	req = w.request(`"lists": {"players": {}}`)
	req.Lists["players"].AddValues = []string{"\xff"}
	_, err = r.Allocate(t.Context(), req)
	wantStatus(t, err, 422, "UTF-8")
	if allocated := w.allocated(); len(allocated) > 0 {
		t.Errorf("%d servers are allocated", len(allocated))
	}
}

type syncBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (w *world) events() []string {
	const line = `{range .items[*]}{.involvedObject.name}/{.source.component}/{.type}/{.reason} {end}`
	return slices.Sorted(slices.Values(strings.Fields(w.cluster.Kubectl(w, "get", "events", "-n", w.Namespace, "-o", "jsonpath="+line))))
}

func TestSkippedAndCutActionsAreCountedLoggedAndRecorded(t *testing.T) {
	w := newWorld(t, fleet(1)...)
	var log syncBuffer
	reader := sdkmetric.NewManualReader()
	r := w.replica(direct.WithLogger(slog.New(slog.NewTextHandler(&log, nil))),
		direct.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))
	r.allocate(`"counters": {"rooms": {"action": "Increment", "amount": 11}, "tables": {"capacity": 1}},
		"lists": {"players": {"capacity": 1, "addValues": ["ann", "bo"]}, "guests": {"addValues": ["cy"]}}`)
	w.must(r.Close())

	const from = "gs-00000/GameServerAllocation-Allocator/"
	want := []string{from + "Normal/Allocated", from + "Warning/CounterActionError", from + "Warning/ListActionError"}
	if got := w.events(); !slices.Equal(got, want) {
		t.Errorf("the events are %v, want %v", got, want)
	}
	for _, name := range []string{"rooms", "tables", "players", "guests"} {
		if !strings.Contains(log.String(), name) {
			t.Errorf("the log does not name %s:\n%s", name, log.String())
		}
	}
	var collected metricdata.ResourceMetrics
	w.must(reader.Collect(t.Context(), &collected))
	counts := map[string]int64{}
	for _, metric := range collected.ScopeMetrics[0].Metrics {
		for _, point := range metric.Data.(metricdata.Sum[int64]).DataPoints {
			counts[point.Attributes.ToSlice()[0].Value.AsString()] = point.Value
		}
	}
	wantCounts := map[string]int64{"stored": 1, "CounterActionError": 1, "ListActionError": 1, "CounterActionCut": 1, "ListActionCut": 1}
	if !maps.Equal(counts, wantCounts) {
		t.Errorf("the metrics are %v, want %v", counts, wantCounts)
	}
}

func TestEventsThatAreRefusedFailNoCall(t *testing.T) {
	w := newWorld(t, fleet(2)...)
	w.grant(`[{apiGroups: [agones.dev], resources: [gameservers], verbs: [get, list, watch, patch]}]`)
	for advice, opts := range map[string][]direct.Option{"grant create on events": nil, "": {direct.WithoutEvents()}} {
		var log syncBuffer
		r := w.replica(append(opts, direct.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))...)
		r.allocate(aServer)
		w.must(r.Close())
		if got := log.String(); !strings.Contains(got, advice) || advice == "" && strings.Contains(got, "event") {
			t.Errorf("the log is %q, want %q", got, advice)
		}
	}
}
