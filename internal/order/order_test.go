package order

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/allocrouter/allocrouter/policy"
)

// policies reads words of the form name/cluster/priority/weight/region.
func policies(words string) (all []policy.Policy) {
	for word := range strings.FieldsSeq(words) {
		fields := strings.Split(word+"/", "/")
		p := policy.Policy{Name: fields[0], Namespace: "mm", ClusterName: fields[1], Labels: map[string]string{"region": fields[4]}}
		if _, err := fmt.Sscan(fields[2]+" "+fields[3], &p.Priority, &p.Weight); err != nil {
			panic(err)
		}
		all = append(all, p)
	}
	return all
}

var plain = Query{Namespace: "mm"}

func drawAll(t *Table, query Query, seed uint64) (picks []Pick) {
	draw := t.Draw(query, seed)
	for pick, ok := draw.Next(); ok; pick, ok = draw.Next() {
		picks = append(picks, pick)
	}
	return picks
}

func names(t *Table, query Query, seed uint64) (order string) {
	for _, pick := range drawAll(t, query, seed) {
		order += t.policies[pick.Policy].Name
	}
	return order
}

func TestAgonesMeaning(t *testing.T) {
	const regions = "a//0/1/us b//1/1/eu c//2/1/asia d//3/1/eu"
	for name, test := range map[string]struct {
		policies string
		query    Query
		want     string
	}{
		"priorities are numbers":      {"a//10/1 b//2/1 c//0/1", plain, "cba"},
		"weight 0 is no last resort":  {"a//0/0 b//1/1 c//1/0 d//2/0", plain, "b"},
		"the first one's connection":  {"z/x/0/0 a/x/0/2", plain, "z"},
		"the average rounds down":     {"a/x/0/1 b/x/0/0", plain, ""},
		"a name is visited once":      {"a/x/1/1 b/x/0/1 c//2/1", plain, "bc"},
		"drained at one priority":     {"a/x/0/0 b//1/1 c/x/2/1", plain, "bc"},
		"another namespace":           {regions, Query{Namespace: "other"}, ""},
		"selector":                    {regions, Query{Namespace: "mm", Selector: map[string]string{"region": "eu"}}, "bd"},
		"an empty value needs a key":  {regions, Query{Namespace: "mm", Selector: map[string]string{"tier": ""}}, ""},
		"selected before merging":     {"a/x/0/0/us b/x/0/1/eu", Query{Namespace: "mm", Selector: map[string]string{"region": "eu"}}, "b"},
		"preferences outrank":         {regions, Query{Namespace: "mm", Label: "region", Prefer: []string{"asia", "mars", "eu"}}, "cbda"},
		"only the preferred clusters": {regions, Query{Namespace: "mm", Prefer: []string{"d", "b", "d"}, Only: true}, "db"},
	} {
		if got := names(NewTable(policies(test.policies)), test.query, 1); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestEveryOrderIsAsLikelyAsDrawingByWeightMakesIt(t *testing.T) {
	const draws, most = 20_000, math.MaxInt64
	for words, weights := range map[string]map[rune]float64{
		"a//0/1 b//0/2 c//0/3 d//0/4":    {'a': 1, 'b': 2, 'c': 3, 'd': 4},
		"a//0/1000 b//0/1 c//0/3 d//0/6": {'a': 1000, 'b': 1, 'c': 3, 'd': 6}, // the rest are shuffled
		"a/x/0/1 z/x/0/2 b//0/3":         {'a': 1, 'b': 3},
		"a/x/0/1 z/x/1/9 b//1/1 c//1/2":  {'a': math.MaxFloat32, 'b': 1, 'c': 2},
		fmt.Sprintf("a/x/0/%[1]d y/x/0/%[1]d z/x/0/%[1]d b//0/%[1]d c//0/%d", int64(most), int64(most/2)): {'a': 2, 'b': 2, 'c': 1},
	} {
		table, counts := NewTable(policies(words)), map[string]float64{}
		for seed := range uint64(draws) {
			counts[names(table, plain, seed)]++
		}
		for order, count := range counts {
			chance, rest := 1.0, 0.0
			for _, name := range slices.Backward([]rune(order)) {
				rest += weights[name]
				chance *= weights[name] / rest
			}
			if expected := chance * draws; len(order) != len(weights) || !(math.Abs(count-expected) < 1+4*math.Sqrt(expected)) {
				t.Errorf("%s: %s came %v times, want about %.0f", words, order, count, expected)
			}
		}
	}
}

// Routers of different releases must send a repeated key to the same cluster.
func TestSeedsKeepTheirOrder(t *testing.T) {
	all := policies("a//0/1 b//0/20 c//0/300 d//0/4 e//0/50 f//0/6")
	for range 2 {
		table := NewTable(all)
		if got, want := names(table, plain, 1)+" "+names(table, plain, 2)+" "+names(table, plain, 3), "cebfda cebfda cbefda"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		slices.Reverse(all)
	}
}

func arbitrary(random *rand.Rand) (all []policy.Policy, query Query) {
	one := func(words ...string) string { return words[random.IntN(len(words))] }
	for i := range random.IntN(25) {
		all = append(all, policy.Policy{
			Name: fmt.Sprint("p", i), Namespace: one("mm", "mm", "other"), ClusterName: one("", "", "x", "y", "p1"),
			Labels:   map[string]string{"region": one("eu", "us", "asia"), one("tier", "zone"): one("", "1")},
			Priority: []int32{0, 2, 10}[random.IntN(3)], Weight: []int64{0, 1, 1, 7, 100, math.MaxInt64}[random.IntN(6)],
		})
	}
	query = Query{Namespace: "mm", Label: one("", "region"), Only: random.IntN(5) == 0}
	if random.IntN(3) == 0 {
		query.Selector = map[string]string{"tier": one("", "1")}
	}
	for range random.IntN(4) {
		query.Prefer = append(query.Prefer, one("eu", "us", "x", "p1"))
	}
	return all, query
}

// model is the meaning, written for clarity: the ranks in order, each with its picks' weights.
func model(all []policy.Policy, query Query) (ranks []map[Pick]int64) {
	visited := map[string]bool{}
	rank := func(choice int, wanted func(policy.Policy) bool) {
		for _, priority := range []int32{0, 2, 10} {
			merged := map[string][]int{}
			for i, p := range all {
				selected := maps.Clone(p.Labels)
				maps.Copy(selected, query.Selector)
				if p.Namespace == query.Namespace && p.Priority == priority && maps.Equal(selected, p.Labels) && wanted(p) && !visited[p.Cluster()] {
					merged[p.Cluster()] = append(merged[p.Cluster()], i)
				}
			}
			weights := map[Pick]int64{}
			for cluster, members := range merged {
				sum := new(big.Int)
				for _, i := range members {
					sum.Add(sum, big.NewInt(all[i].Weight))
				}
				if average := sum.Div(sum, big.NewInt(int64(len(members)))).Int64(); average > 0 {
					weights[Pick{Policy: members[0], Choice: choice}], visited[cluster] = average, true
				}
			}
			if len(weights) > 0 {
				ranks = append(ranks, weights)
			}
		}
	}
	for i, value := range query.Prefer {
		rank(i+1, func(p policy.Policy) bool { return cmp.Or(p.Labels[query.Label], p.Cluster()) == value })
	}
	rank(0, func(policy.Policy) bool { return !query.Only })
	return ranks
}

func TestDrawsAndExplanationsFollowTheModel(t *testing.T) {
	for seed := range uint64(2000) {
		all, query := arbitrary(rand.New(rand.NewPCG(seed, 0)))
		table := NewTable(all)
		picks := drawAll(table, query, seed)
		if again := drawAll(table, query, seed); !slices.Equal(picks, again) {
			t.Fatalf("seed %d: drew %v, then %v", seed, picks, again)
		}
		places, leftOut := table.Explain(query)
		if len(places) != len(picks) || len(places)+len(leftOut) != len(all) {
			t.Fatalf("seed %d: %d policies, %d drawn, %d placed, %d left out", seed, len(all), len(picks), len(places), len(leftOut))
		}
		for i, weights := range model(all, query) {
			total := 0.0
			for _, weight := range weights {
				total += float64(weight)
			}
			drawn, placed := map[Pick]int64{}, map[Pick]int64{}
			for j, place := range places[:min(len(weights), len(places))] {
				picks[j].Point = 0 // it differs from draw to draw
				drawn[picks[j]], placed[place.Pick] = weights[picks[j]], place.Weight
				if place.Rank != i+1 || math.Abs(place.Share-float64(place.Weight)/total) > 1e-9 || leftOut[place.Policy] != "" {
					t.Fatalf("seed %d: rank %d of %v has %+v", seed, i+1, weights, place)
				}
			}
			if !maps.Equal(drawn, weights) || !maps.Equal(placed, weights) {
				t.Fatalf("seed %d: drew %v and explained %v, want %v", seed, drawn, placed, weights)
			}
			picks, places = picks[len(weights):], places[len(weights):]
		}
		if len(picks) > 0 {
			t.Fatalf("seed %d: also drew %v", seed, picks)
		}
	}
}

func TestWhyAPolicyIsLeftOut(t *testing.T) {
	query := Query{Namespace: "mm", Selector: map[string]string{"region": "eu"}, Prefer: []string{"x", "a"}, Only: true}
	for want, words := range map[string]string{
		"lacks the label region=eu":          "a//0/1/us",
		"not among the preferred":            "b//0/1/eu",
		"its weight is 0":                    "a//0/0/eu",
		`merged into policy "b"`:             "b/x/0/2/eu a/x/0/0/eu",
		`already visited through policy "b"`: "b/x/0/1/eu a/x/1/1/eu",
		"rounds down to 0":                   "b/x/0/0/eu a/x/0/1/eu",
	} {
		all := policies(words)
		if _, leftOut := NewTable(all).Explain(query); !strings.Contains(leftOut[len(all)-1], want) {
			t.Errorf("%s: got %q, want %q", words, leftOut[len(all)-1], want)
		}
	}
	for want, words := range map[string]string{
		"has none": "", "matches the policy selector": "a//0/1/us", "has weight 0": "a//0/0/eu", "among the preferred": "b//0/1/eu",
	} {
		if got := NewTable(policies(words)).WhyNone(query); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", words, got, want)
		}
	}
}

func TestCallersCannotGrowOrChangeThePlans(t *testing.T) {
	table := NewTable(policies("a//0/1/eu b//0/1/us"))
	var callers sync.WaitGroup
	for caller := range 4 {
		callers.Go(func() {
			query := Query{Namespace: "mm", Selector: map[string]string{}}
			for i := range maxPlans / 2 {
				for region, want := range map[string]string{"eu": "a", "us": "b", fmt.Sprint(caller, i): ""} {
					if query.Selector["region"] = region; names(table, query, 0) != want {
						t.Errorf("region %s does not give %q", region, want)
					}
				}
			}
		})
	}
	callers.Wait()
	if plans := len(*table.plans.Load()); plans > maxPlans {
		t.Errorf("%d plans are kept", plans)
	}
}

// choosing calls run with a function that chooses one cluster, for each shape of table and query.
func choosing(run func(name string, choose func() bool)) {
	for _, count := range []int{10, 10_000} {
		for _, shape := range []struct {
			name       string
			priorities int
			query      Query
		}{
			{"one-priority", 1, plain},
			{"many-priorities", count, plain},
			{"selector", 1, Query{Namespace: "mm", Selector: map[string]string{"region": "r1"}}},
			{"preference", 1, Query{Namespace: "mm", Label: "region", Prefer: []string{"r1", "r0"}}},
		} {
			var words strings.Builder
			for i := range count {
				fmt.Fprintf(&words, "p%d//%d/%d/r%d ", i, i%shape.priorities, 1+i%100, i%2)
			}
			table, seed := NewTable(policies(words.String())), uint64(0)
			run(fmt.Sprint(count, "/", shape.name), func() bool {
				seed++
				draw := table.Draw(shape.query, seed)
				_, ok := draw.Next()
				return ok
			})
		}
	}
}

func TestChoosingAllocatesNothing(t *testing.T) {
	choosing(func(name string, choose func() bool) {
		if allocations := testing.AllocsPerRun(100, func() { choose() }); allocations != 0 || !choose() {
			t.Errorf("%s: %v allocations", name, allocations)
		}
	})
}

func BenchmarkChoose(b *testing.B) {
	choosing(func(name string, choose func() bool) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			choose() // makes the plan
			for b.Loop() {
				choose()
			}
		})
	})
}
