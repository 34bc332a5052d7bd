// Package order decides in which order a request tries the clusters.
package order

import (
	"cmp"
	"hash/maphash"
	"maps"
	"math/bits"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/allocrouter/allocrouter/policy"
)

// Selectors come from callers, so the plans made for them are bounded, in
// number and in the candidates that they hold together.
const (
	maxPlans      = 1024
	maxCandidates = 1 << 18
	// maxFilterBytes is the size past which a filter's plan is not worth keeping.
	maxFilterBytes = 2048
)

// Table is an immutable set of policies, arranged for drawing.
type Table struct {
	policies    []policy.Policy
	byNamespace map[string][]int
	labels      map[[2]string]bool // each namespace with each label name that a policy there has
	clusterOf   []int              // for each policy, a number that stands for its cluster name

	seed       maphash.Seed
	plans      atomic.Pointer[map[uint64]*plan] // copied on write, so reading takes no lock
	mu         sync.Mutex
	candidates int
}

// filter picks the policies of one step of a draw.
type filter struct {
	namespace string
	selector  map[string]string
	// When narrowed, only policies whose label has one of the values pass. An
	// empty label stands for the cluster name.
	narrowed bool
	label    string
	values   []string
	drained  bool
}

// plan is the clusters that pass a filter, by priority.
type plan struct {
	filter  filter      // without its selector, which the caller may change
	labels  [][2]string // the selector
	matched int
	tiers   [][]candidate
}

// candidate is a cluster at one priority.
type candidate struct {
	policy int
	weight int64
	upTo   float64 // the sum of the weights in the tier up to and including this one
	from   float64 // the fraction of the tier's weight that comes before this one
	// guide spares a binary search: in the k-th of n candidates, it is the index
	// of the one that holds the point k/n of the way through the tier's weight.
	guide int
}

// NewTable arranges policies, whose namespaces must be set. Draws return
// indexes into the slice.
func NewTable(policies []policy.Policy) *Table {
	t := &Table{policies: policies, byNamespace: map[string][]int{}, clusterOf: make([]int, len(policies)), seed: maphash.MakeSeed()}
	t.labels = map[[2]string]bool{}
	numbers := map[string]int{}
	for i, p := range policies {
		t.byNamespace[p.Namespace] = append(t.byNamespace[p.Namespace], i)
		for label := range p.Labels {
			t.labels[[2]string{p.Namespace, label}] = true
		}
		if _, known := numbers[p.Cluster()]; !known {
			numbers[p.Cluster()] = i
		}
		t.clusterOf[i] = numbers[p.Cluster()]
	}
	t.plans.Store(&map[uint64]*plan{})
	return t
}

// Has reports whether any policy serves namespace.
func (t *Table) Has(namespace string) bool { return len(t.byNamespace[namespace]) > 0 }

// HasLabel reports whether any policy in namespace has a label of that name.
func (t *Table) HasLabel(namespace, label string) bool { return t.labels[[2]string{namespace, label}] }

// Matches reports whether a draw for query yields any cluster.
func (t *Table) Matches(query Query) bool {
	draw := t.Draw(query, 0)
	_, ok := draw.Next()
	return ok
}

func (t *Table) plan(f *filter) *plan {
	hash, size := f.hash(t.seed)
	if p := (*t.plans.Load())[hash]; p != nil && p.isFor(f) {
		return p
	}
	p := t.compile(f)
	if size > maxFilterBytes {
		return p
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	plans := *t.plans.Load()
	t.candidates += p.matched
	if len(plans) >= maxPlans || t.candidates > maxCandidates {
		plans = map[uint64]*plan{}
		t.candidates = p.matched
	}
	plans = maps.Clone(plans)
	plans[hash] = p
	t.plans.Store(&plans)
	return p
}

func (t *Table) compile(f *filter) *plan {
	var matched []int
	for _, i := range t.byNamespace[f.namespace] {
		if f.passes(&t.policies[i]) {
			matched = append(matched, i)
		}
	}
	// By name, so that a seed gives the same order in every router. Stable, so
	// that a merged cluster keeps its first policy.
	byPlace := func(i, j int) int {
		a, b := &t.policies[i], &t.policies[j]
		return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(a.Cluster(), b.Cluster()))
	}
	slices.SortStableFunc(matched, byPlace)

	p := &plan{matched: len(matched)}
	// Copies, since these may be small parts of something large.
	p.filter = filter{namespace: strings.Clone(f.namespace), narrowed: f.narrowed, label: strings.Clone(f.label), drained: f.drained}
	for _, value := range f.values {
		p.filter.values = append(p.filter.values, strings.Clone(value))
	}
	for label, value := range f.selector {
		p.labels = append(p.labels, [2]string{label, value})
	}
	for rest := matched; len(rest) > 0; {
		merged := 1
		for merged < len(rest) && byPlace(rest[0], rest[merged]) == 0 {
			merged++
		}
		weight := t.averageWeight(rest[:merged])
		if f.drained {
			weight = max(weight, 1)
		}
		if weight > 0 {
			p.add(t, candidate{policy: rest[0], weight: weight, upTo: float64(weight)})
		}
		rest = rest[merged:]
	}
	for _, tier := range p.tiers {
		for k := 1; k < len(tier); k++ {
			tier[k].guide = find(tier, tier[k-1].guide, float64(k)/float64(len(tier)))
			tier[k].from = tier[k-1].upTo / tier[len(tier)-1].upTo
		}
	}
	return p
}

// find returns the first candidate, from start on, that holds the point a
// fraction of the way through the tier's weight.
func find(tier []candidate, start int, fraction float64) int {
	last := len(tier) - 1
	for start < last && tier[start].upTo <= fraction*tier[last].upTo {
		start++
	}
	return start
}

func (p *plan) add(t *Table, c candidate) {
	last := len(p.tiers) - 1
	if last < 0 || t.policies[p.tiers[last][0].policy].Priority != t.policies[c.policy].Priority {
		p.tiers = append(p.tiers, []candidate{c})
		return
	}
	c.upTo += p.tiers[last][len(p.tiers[last])-1].upTo
	p.tiers[last] = append(p.tiers[last], c)
}

// averageWeight rounds down, as Agones does. The sum may not fit in 64 bits.
func (t *Table) averageWeight(policies []int) int64 {
	var high, low, carry uint64
	for _, i := range policies {
		low, carry = bits.Add64(low, uint64(t.policies[i].Weight), 0)
		high += carry
	}
	average, _ := bits.Div64(high, low, uint64(len(policies)))
	return int64(average)
}

func (f *filter) passes(p *policy.Policy) bool {
	for label, want := range f.selector {
		if got, ok := p.Labels[label]; !ok || got != want {
			return false
		}
	}
	if !f.narrowed {
		return true
	}
	if f.label == "" {
		return slices.Contains(f.values, p.Cluster())
	}
	value, ok := p.Labels[f.label]
	return ok && slices.Contains(f.values, value)
}

func (f *filter) hash(seed maphash.Seed) (hash uint64, size int) {
	pair := func(a, b string) uint64 {
		size += len(a) + len(b) + 32
		return mix(maphash.String(seed, a) + 31*maphash.String(seed, b))
	}
	hash = maphash.String(seed, f.namespace)
	if f.narrowed {
		hash++
	}
	if f.drained {
		hash += 2
	}
	for _, value := range f.values {
		hash += 7 * pair(f.label, value)
	}
	if len(f.selector) > 0 { // starting to range over a map costs more than all the rest
		for label, value := range f.selector {
			hash += pair(label, value)
		}
	}
	return hash, size + len(f.namespace)
}

func (p *plan) isFor(f *filter) bool {
	for _, label := range p.labels {
		if value, ok := f.selector[label[0]]; !ok || value != label[1] {
			return false
		}
	}
	ours := &p.filter
	sameNarrowing := ours.narrowed == f.narrowed && ours.label == f.label && slices.Equal(ours.values, f.values)
	return sameNarrowing && len(p.labels) == len(f.selector) && ours.namespace == f.namespace && ours.drained == f.drained
}
