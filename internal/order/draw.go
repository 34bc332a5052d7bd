package order

import (
	"cmp"
	"math"
	"slices"
)

// Query is what a request asks of the policies.
type Query struct {
	Namespace string
	Selector  map[string]string
	// Prefer lists values of the policy label Label, or cluster names if Label
	// is empty. Their clusters go first, in that order.
	Label  string
	Prefer []string
	// Tied replaces Prefer. The values of each element tie, so that priority and weight decide among them.
	Tied [][]string
	// Only leaves out the clusters that are not preferred.
	Only bool
	// Drained lets in the policies with weight 0, as if it were 1.
	Drained bool
}

func (q *Query) preferences() int { return max(len(q.Prefer), len(q.Tied)) }

// steps is the number of filters that a draw goes through: one for each
// preference, and one for the rest.
func (q *Query) steps() int {
	if q.Only {
		return q.preferences()
	}
	return q.preferences() + 1
}

func (q *Query) filter(step int) filter {
	f := filter{namespace: q.Namespace, selector: q.Selector, drained: q.Drained}
	if step >= q.preferences() {
		return f
	}
	f.narrowed = true
	f.label = q.Label
	if len(q.Tied) > 0 {
		f.values = q.Tied[step]
	} else {
		f.values = q.Prefer[step : step+1]
	}
	return f
}

// choice is the Pick.Choice of a step's clusters.
func (q *Query) choice(step int) int {
	if step >= q.preferences() {
		return 0
	}
	return step + 1
}

// Pick is one cluster of a draw.
type Pick struct {
	// Policy is the index of the policy whose connection to use.
	Policy int
	// Choice is the cluster's place in the query's preferences, from 1, or 0 if it has none.
	Choice int
	// Point is evenly spread over [0, 1), and lowest in the draws that have this
	// cluster first in its priority. So a cap on it takes from those draws last.
	Point float64
}

// Draw yields the clusters for one request: by preference, then by priority,
// then at random by weight, each cluster name once. It works lazily, and
// allocates nothing for the first few.
type Draw struct {
	table *Table
	query Query
	state uint64

	step  int
	tiers [][]candidate // what is left of the step's plan
	// shuffled is the rest of the first tier, once guessing has stopped paying.
	shuffled []candidate
	// firstFraction is the tier's first random number, if it has had one.
	firstFraction float64
	started       bool

	drawn     int
	firstSeen [4]int
	laterSeen map[int]bool
}

// Draw starts a draw. The same policies, query and seed give the same order, in
// any process and in every release.
func (t *Table) Draw(query Query, seed uint64) Draw {
	return Draw{table: t, query: query, state: seed}
}

// Next returns the next cluster, or false when there is none left.
func (d *Draw) Next() (Pick, bool) {
	for {
		for len(d.tiers) == 0 {
			if d.step == d.query.steps() {
				return Pick{}, false
			}
			f := d.query.filter(d.step)
			d.tiers = d.table.plan(&f).tiers
			d.step++
		}
		if c := d.fromTier(d.tiers[0]); c != nil {
			d.see(c.policy)
			point := d.firstFraction - c.from
			return Pick{Policy: c.policy, Choice: d.query.choice(d.step - 1), Point: point - math.Floor(point)}, true
		}
		d.tiers = d.tiers[1:]
		d.shuffled = nil
		d.started = false
	}
}

// fromTier returns nil when the tier has no cluster left.
func (d *Draw) fromTier(tier []candidate) *candidate {
	if d.shuffled == nil {
		// Drawing from the whole tier and rejecting repeats is drawing without replacement.
		for range 4 {
			fraction := d.random()
			if !d.started {
				d.started = true
				d.firstFraction = fraction
			}
			start := tier[int(fraction*float64(len(tier)))].guide
			if c := &tier[find(tier, start, fraction)]; !d.seen(c.policy) {
				return c
			}
		}
		d.shuffled = d.shuffle(tier)
	}
	if len(d.shuffled) == 0 {
		return nil
	}
	next := &d.shuffled[0]
	d.shuffled = d.shuffled[1:]
	return next
}

// shuffle orders the unseen candidates by weight in one go: each waits an
// exponential time at the rate of its weight, and the soonest comes first.
func (d *Draw) shuffle(tier []candidate) []candidate {
	rest := []candidate{}
	for _, c := range tier {
		if !d.seen(c.policy) {
			c.upTo = -math.Log1p(-d.random()) / float64(c.weight)
			rest = append(rest, c)
		}
	}
	slices.SortFunc(rest, func(a, b candidate) int { return cmp.Compare(a.upTo, b.upTo) })
	return rest
}

func (d *Draw) seen(policy int) bool {
	if d.drawn == 0 {
		return false
	}
	cluster := d.table.clusterOf[policy]
	return slices.Contains(d.firstSeen[:min(d.drawn, len(d.firstSeen))], cluster) || d.laterSeen[cluster]
}

func (d *Draw) see(policy int) {
	switch cluster := d.table.clusterOf[policy]; {
	case d.drawn < len(d.firstSeen):
		d.firstSeen[d.drawn] = cluster
	case d.laterSeen == nil:
		d.laterSeen = map[int]bool{cluster: true}
	default:
		d.laterSeen[cluster] = true
	}
	d.drawn++
}

// random returns a number in [0, 1), by SplitMix64.
func (d *Draw) random() float64 {
	d.state += 0x9e3779b97f4a7c15
	return float64(mix(d.state)>>11) / (1 << 53)
}

func mix(z uint64) uint64 {
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}
