package order

import (
	"fmt"
	"maps"
	"slices"
)

// Place is a cluster's position in the order.
type Place struct {
	Pick
	// Rank counts from 1. Clusters of one rank are drawn at random.
	Rank int
	// Weight is the average over the policies merged into the cluster.
	Weight int64
	// Share is the chance of going first within the rank.
	Share float64
}

// Explain returns the clusters that a draw for query yields, and for each other
// policy, by index, why it is left out.
func (t *Table) Explain(query Query) (places []Place, leftOut map[int]string) {
	placed := map[int]int{} // cluster to policy
	rank := 0
	for step := range query.steps() {
		f := query.filter(step)
		for _, tier := range t.plan(&f).tiers {
			tier = slices.DeleteFunc(slices.Clone(tier), func(c candidate) bool {
				_, done := placed[t.clusterOf[c.policy]]
				return done
			})
			total := 0.0
			for _, c := range tier {
				total += float64(c.weight)
			}
			rank += min(len(tier), 1)
			for _, c := range tier {
				placed[t.clusterOf[c.policy]] = c.policy
				pick := Pick{Policy: c.policy, Choice: query.choice(step)}
				places = append(places, Place{Pick: pick, Rank: rank, Weight: c.weight, Share: float64(c.weight) / total})
			}
		}
	}
	leftOut = map[int]string{}
	for i := range t.policies {
		if winner, ok := placed[t.clusterOf[i]]; !ok {
			leftOut[i] = t.whyNot(query, i, -1)
		} else if winner != i {
			leftOut[i] = t.whyNot(query, i, winner)
		}
	}
	return places, leftOut
}

func (t *Table) whyNot(query Query, index, winner int) string {
	p := &t.policies[index]
	if p.Namespace != query.Namespace {
		return fmt.Sprintf("it is in namespace %q", p.Namespace)
	}
	for _, label := range slices.Sorted(maps.Keys(query.Selector)) {
		if value, ok := p.Labels[label]; !ok || value != query.Selector[label] {
			return fmt.Sprintf("it lacks the label %s=%s", label, query.Selector[label])
		}
	}
	preferred := !query.Only
	for step := range query.preferences() {
		f := query.filter(step)
		preferred = preferred || f.passes(p)
	}
	switch {
	case !preferred && len(query.Tied) > 0:
		return "its region is not within the latency limit of every player"
	case !preferred:
		return "it is not among the preferred, and there is no fallback"
	case winner >= 0 && t.policies[winner].Priority == p.Priority:
		return fmt.Sprintf("it is merged into policy %q, which names the same cluster", t.policies[winner].Name)
	case p.Weight == 0:
		return "its weight is 0"
	case winner >= 0:
		return fmt.Sprintf("its cluster is already visited through policy %q", t.policies[winner].Name)
	default:
		return "the average weight of its cluster's policies rounds down to 0"
	}
}

// WhyNone says why a draw for query yields nothing.
func (t *Table) WhyNone(query Query) string {
	all := t.plan(&filter{namespace: query.Namespace, selector: query.Selector, drained: query.Drained})
	switch {
	case !t.Has(query.Namespace):
		return fmt.Sprintf("namespace %.80q has none", query.Namespace)
	case all.matched == 0:
		return fmt.Sprintf("none in namespace %q matches the policy selector %.80q", query.Namespace, query.Selector)
	case len(all.tiers) == 0:
		return fmt.Sprintf("every matching policy in namespace %q has weight 0", query.Namespace)
	case query.Label != "" && !t.HasLabel(query.Namespace, query.Label):
		return fmt.Sprintf("none in namespace %q has the label %.80q, and there is no fallback", query.Namespace, query.Label)
	default:
		return fmt.Sprintf("none in namespace %q with a weight above 0 is among the preferred %.80q, and there is no fallback",
			query.Namespace, query.Prefer)
	}
}
