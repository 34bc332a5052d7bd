package index

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/request"
)

func parse(t *testing.T, fields string) *request.Request {
	t.Helper()
	message := new(allocationpb.AllocationRequest)
	if err := protojson.Unmarshal([]byte("{"+fields+"}"), message); err != nil {
		t.Fatal(err)
	}
	r, err := request.Parse(message, "")
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func randomServer(random *rand.Rand, i int) *gameserver.Server {
	pick := func(values ...string) string { return values[random.IntN(len(values))] }
	return &gameserver.Server{
		Key:      gameserver.Key{Namespace: []string{"a", "b"}[i%2], Name: fmt.Sprint("gs-", i)},
		State:    gameserver.State(pick("Ready", "Ready", "Allocated", "Allocated", "Reserved")),
		Deleting: random.IntN(20) == 0,
		Node:     fmt.Sprint(random.IntN(30)),
		Labels:   map[string]string{"mode": pick("x", "y", "z"), "allocrouter/a": pick("1", "2"), "allocrouter/b": pick("1", "2")},
		Counters: map[string]gameserver.Counter{pick("rooms", "rooms", "bots"): {Count: random.Int64N(4), Capacity: 3}},
		Lists:    map[string]gameserver.List{"mode": {Values: []string{pick("x", "y", fmt.Sprint(i))}, Capacity: 2}},
	}
}

// best sorts all the servers, as Agones does.
func best(servers []*gameserver.Server, r *request.Request) (first *gameserver.Server, matching int) {
	counts := map[[2]string]int{}
	for _, s := range servers {
		counts[[2]string{s.Node, string(s.State)}]++
	}
	busier := func(a, b *gameserver.Server, state string) int {
		if !r.Order.Packed {
			return 0
		}
		return counts[[2]string{b.Node, state}] - counts[[2]string{a.Node, state}]
	}
	for _, s := range servers {
		if s.Namespace != "a" || !r.Selectors[0].Matches(s) {
			continue
		}
		matching++
		if first == nil || cmp.Or(busier(s, first, "Allocated"), busier(s, first, "Ready"), r.Order.Compare(s, first)) < 0 {
			first = s
		}
	}
	return first, matching
}

func TestItAgreesWithASortWhileServersChange(t *testing.T) {
	var requests []*request.Request
	for _, selector := range []string{
		`{}`, `{"matchLabels": {"mode": "x"}}`, `{"matchExpressions": [{"key": "mode", "values": ["x", "z"]}]}`,
		`{"matchExpressions": [{"key": "allocrouter/a", "values": ["1", "2"]}]}`, `{"matchLabels": {"allocrouter/a": "1"}}`,
		`{"gameServerState": "ALLOCATED", "counters": {"rooms": {"minAvailable": 1}}}`,
		`{"lists": {"mode": {"containsValue": "x"}}}`, `{"lists": {"mode": {"containsValue": "42"}}}`,
	} {
		for _, order := range []string{
			`"scheduling": "Packed"`, `"priorities": [{"key": "rooms"}]`,
			`"scheduling": "Distributed", "priorities": [{"key": "rooms", "order": "Descending"}]`,
		} {
			requests = append(requests, parse(t, `"gameServerSelectors": [`+selector+`], `+order))
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	x := New()
	x.views.Resize(len(requests) - 6) // so some are dropped and built again
	servers := make([]*gameserver.Server, 600)
	for i := range servers {
		servers[i] = randomServer(random, i)
		x.Add(servers[i])
	}
	for step := range 3000 {
		i := random.IntN(len(servers))
		x.Remove(servers[i])
		servers[i] = randomServer(random, i)
		x.Add(servers[i])

		r := requests[random.IntN(len(requests))]
		matching, _ := x.Matching("a", r.Selectors[0], r.Order)
		got := slices.Collect(matching)
		if want, count := best(servers, r); len(got) != count || count > 0 && got[0] != want {
			t.Fatalf("step %d: got %d servers, want %d starting with %+v", step, len(got), count, want)
		}
	}
	for _, s := range servers {
		x.Remove(s)
	}
	if left := len(x.postings.one) + len(x.postings.many) + len(x.nodes) + len(x.anywhere.groups); left > 0 {
		t.Errorf("an empty index still holds %d things", left)
	}
}

func TestDistributedChoosesEveryServerAlike(t *testing.T) {
	r := parse(t, `"scheduling": "Distributed"`)
	for _, size := range []int{10, 100} {
		x := New()
		for i := range size {
			x.Add(&gameserver.Server{Key: gameserver.Key{Namespace: "a", Name: fmt.Sprint(i)}, State: gameserver.Ready, Node: fmt.Sprint(min(i, 1))})
		}
		chosen := map[string]int{}
		for range 1000 * size {
			matching, _ := x.Matching("a", r.Selectors[0], r.Order)
			for s := range matching {
				chosen[s.Name]++
				break
			}
		}
		for i := range size {
			if n := chosen[fmt.Sprint(i)]; n < 750 || n > 1250 { // eight standard deviations
				t.Errorf("server %d of %d was chosen %d times, want about 1000", i, size, n)
			}
		}
	}
}
