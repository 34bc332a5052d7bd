package direct_test

import (
	"cmp"
	"crypto/md5"
	"encoding/json"
	"fmt"
	"maps"
	"runtime"
	"runtime/metrics"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/allocrouter/allocrouter/allocator/direct"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/capacity"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/plan"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/request"
	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
)

var sizes = []int{1000, 10_000, 50_000, 100_000}

func hexID(kind string, i int) string { return fmt.Sprintf("%x", md5.Sum(fmt.Append(nil, kind, i))) }

// realisticServer is one of ten fleets, on a node with 25. Four in five host a keyed match of four players, and have no room left.
func realisticServer(i int) gameServer {
	fleet := fmt.Sprint("fleet-", i%10)
	gs := controlplane.NewGameServer(fmt.Sprintf("%s-7xk2p-%s", fleet, hexID("name", i)[:8]))
	gs.Spec = controlplane.RealisticSpec
	gs.Finalizers = []string{"agones.dev/controller"}
	gs.Labels = map[string]string{"agones.dev/fleet": fleet, "agones.dev/gameserverset": fleet + "-7xk2p", "version": "2027.01.02"}
	gs.Annotations = map[string]string{
		"agones.dev/sdk-version": "1.60.0", "agones.dev/ready-container-id": "containerd://" + hexID("a", i) + hexID("b", i),
	}
	gs.Status.NodeName = "games-pool-1a2b3c4d-" + hexID("node", i/25)[:6]
	gs.Status.Addresses = []controlplane.Address{
		{Type: "InternalIP", Address: "10.128.100.100"}, {Type: "ExternalIP", Address: "203.0.113.100"},
		{Type: "Hostname", Address: gs.Status.NodeName}, {Type: "PodIP", Address: "10.200.100.100"},
	}
	if i/10%5 == 0 {
		return gs
	}
	attempt, key, at := hexID("attempt", i), hexID("key", i), "2027-01-02T03:04:05.123456789Z"
	players := []string{hexID("p", i), hexID("q", i), hexID("r", i), hexID("s", i)}
	gs.Status.State = "Allocated"
	gs.Status.Counters["rooms"] = counter{Count: 10 - int64(i/10%100/99), Capacity: 10}
	gs.Status.Lists["players"] = list{Values: players, Capacity: 10}
	maps.Copy(gs.Labels, map[string]string{
		"match": hexID("match", i), "allocrouter/attempt": attempt, "allocrouter/key": key, "allocrouter/key-id": hexID("id", i),
	})
	for _, row := range "abcd" {
		gs.Labels[fmt.Sprintf("allocrouter/trail.%c%02d", row, i%32)] = attempt
	}
	gs.Annotations[lastAllocated] = at
	gs.Annotations["allocrouter/record"] = fmt.Sprintf(
		`{"lastAllocated":%q,"entries":[{"id":"3w5e11264sgsf","attempts":[%q],"key":%q,"keyId":%q,`+
			`"shares":[{"name":"players","values":["%s"]}]}]}`,
		at, attempt, key, hexID("id", i), strings.Join(players, `","`))
	return gs
}

// liveHeap returns the bytes in use after a collection.
func liveHeap() float64 {
	runtime.GC()
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64())
}

// planOf fills a plan as a feed would, from the servers' JSON.
func planOf(b *testing.B, size int) *plan.Plan {
	p := plan.New(capacity.New())
	for i := range size {
		gs := realisticServer(i)
		gs.Namespace, gs.UID, gs.ResourceVersion, gs.Spec = "games", types.UID(hexID("uid", i)), "1", nil
		encoded, err := json.Marshal(gs)
		var object gameserver.Object
		if err := cmp.Or(err, json.Unmarshal(encoded, &object)); err != nil {
			b.Fatal(err)
		}
		p.Put(object.Server())
	}
	return p
}

// BenchmarkChoose claims a server and gives it up again, so each choice also pays for two updates of the index.
func BenchmarkChoose(b *testing.B) {
	const ready, allocated = `{"matchLabels": {"agones.dev/fleet": "fleet-3"}}`, `"gameServerState": "ALLOCATED"`
	selecting := func(selectors ...string) string {
		return `"gameServerSelectors": [` + strings.Join(selectors, ",") + `]`
	}
	room := func(free int) string {
		return fmt.Sprintf(`{%s, "matchLabels": {"agones.dev/fleet": "fleet-3"}, "counters": {"rooms": {"minAvailable": %d}}}`, allocated, free)
	}
	cases := []struct {
		name, request string
		misses        bool
	}{
		{name: "fleet", request: selecting(ready)},
		{name: "any", request: selecting()},
		{name: "distributed", request: selecting(ready) + `, "scheduling": "Distributed"`},
		{name: "room", request: selecting(room(1), ready) + `, "priorities": [{"key": "rooms"}],
			"counters": {"rooms": {"action": "Increment", "amount": 1}}`},
		{name: "keyed", request: selecting(byLabel("key", "new"), ready) + "," + labelled("attempt", "a", "key", "new")},
		{name: "lookup", request: lookup("key", hexID("key", 13))},
		{name: "match", request: selecting(fmt.Sprintf(`{%s, "matchLabels": {"match": %q}}`, allocated, hexID("match", 13)))},
		{name: "player", request: selecting(fmt.Sprintf(`{%s, "lists": {"players": {"containsValue": %q}}}`, allocated, hexID("p", 13)))},
		{name: "miss-fleet", request: selecting(`{"matchLabels": {"agones.dev/fleet": "none"}}`), misses: true},
		{name: "miss-room", request: selecting(room(2)), misses: true},
	}
	for _, size := range sizes {
		b.Run(fmt.Sprint("servers=", size), func(b *testing.B) {
			before := liveHeap()
			p := planOf(b, size)
			perServer := (liveHeap() - before) / float64(size)
			w := &world{TB: b, GameServers: &controlplane.GameServers{Namespace: "games"}}
			for _, c := range cases {
				b.Run(c.name, func(b *testing.B) {
					r, err := request.Parse(w.request(c.request), "")
					w.must(err)
					choose := func() {
						claim, err := p.Choose(b.Context(), r, nil)
						if (err != nil) != c.misses {
							b.Fatalf("got %v", err)
						}
						if claim != nil {
							claim.End()
						}
					}
					began := time.Now()
					choose()
					firstUse := time.Since(began)
					for b.Loop() {
						choose()
					}
					b.ReportMetric(float64(firstUse.Microseconds()), "first-µs")
					b.ReportMetric(perServer, "B/server")
				})
			}
		})
	}
}

// BenchmarkTimeToReady starts an allocator on a real API server. That needs 16 GB for 100,000 servers, so choose the sizes with -bench.
func BenchmarkTimeToReady(b *testing.B) {
	w := newWorld(b)
	created := 0
	for _, size := range sizes {
		b.Run(fmt.Sprint("servers=", size), func(b *testing.B) {
			for ; created < size; created += 1000 {
				var servers []gameServer
				for i := range 1000 {
					servers = append(servers, realisticServer(created+i))
				}
				w.Create(servers...)
			}
			before := liveHeap()
			for b.Loop() {
				a, err := direct.New(w.cluster.Config(w.token), []string{w.Namespace}, quiet)
				w.must(err)
				w.must(a.WaitReady(b.Context()))
				b.StopTimer()
				b.ReportMetric((liveHeap()-before)/(1<<20), "MiB")
				w.must(a.Close())
				b.StartTimer()
			}
		})
	}
}
