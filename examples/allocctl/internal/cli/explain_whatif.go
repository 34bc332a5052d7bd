package cli

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/allocrouter/allocrouter/internal/policydiff"
	"github.com/allocrouter/allocrouter/policy"
)

// estimateDraws puts an estimated share within about a third of a percentage point.
const estimateDraws = 200_000

// whatIf is how a request's traffic moves, from the current policies to the
// proposed ones if there are any, and otherwise as the clusters in Down go down.
type whatIf struct {
	Down []string `json:"down,omitempty"`
	// Changes has a line for each policy that differs, in any namespace.
	Changes  []string `json:"changes,omitempty"`
	Traffic  []shift  `json:"traffic"`
	Unserved shift    `json:"unserved"`
	// Estimated is set if a max-share has a say, so that the shares come from drawing.
	Estimated bool `json:"estimated,omitempty"`
}

// shift is a fraction of all such requests, before and after.
type shift struct {
	Cluster string  `json:"cluster,omitempty"`
	Before  float64 `json:"before"`
	After   float64 `json:"after"`
}

func newWhatIf(current *explanation, down []string) (*whatIf, error) {
	proposed := cmp.Or(current.Proposed, current)
	for _, name := range down {
		namesIt := func(p policy.Policy) bool { return p.Cluster() == name }
		if !slices.ContainsFunc(slices.Concat(current.policies, proposed.policies), namesIt) {
			return nil, fmt.Errorf("--down: no policy names the cluster %q", name)
		}
	}
	w := &whatIf{Down: down, Traffic: []shift{}, Estimated: current.hasCap() || proposed.hasCap()}
	var downBefore []string
	if current.Proposed != nil {
		downBefore = down
		w.Changes = changedPolicies(current.policies, proposed.policies)
	}
	before, after := current.traffic(downBefore), proposed.traffic(down)
	for _, at := range slices.Concat(current.Order, proposed.Order) {
		if !slices.ContainsFunc(w.Traffic, func(s shift) bool { return s.Cluster == at.Cluster }) {
			w.Traffic = append(w.Traffic, shift{Cluster: at.Cluster, Before: before[at.Cluster], After: after[at.Cluster]})
		}
	}
	w.Unserved = shift{Before: before[noCluster], After: after[noCluster]}
	return w, nil
}

func changedPolicies(current, proposed []policy.Policy) []string {
	var lines []string
	find := func(policies []policy.Policy, p policy.Policy) int {
		return slices.IndexFunc(policies, func(other policy.Policy) bool { return qualified(other) == qualified(p) })
	}
	for _, p := range proposed {
		change := "added"
		if i := find(current, p); i >= 0 {
			change = policydiff.Describe(&current[i], &p)
		}
		if change != "" {
			lines = append(lines, qualified(p)+": "+change)
		}
	}
	for _, p := range current {
		if find(proposed, p) < 0 {
			lines = append(lines, qualified(p)+": removed")
		}
	}
	return lines
}

// noCluster stands for the requests that no cluster serves.
const noCluster = ""

func (e *explanation) hasCap() bool {
	return slices.ContainsFunc(e.Order, func(p place) bool { return p.MaxShare > 0 })
}

// traffic returns the fraction of requests that each cluster serves, if all but those in down have servers.
func (e *explanation) traffic(down []string) map[string]float64 {
	if e.hasCap() {
		return e.estimateTraffic(down)
	}
	up := slices.DeleteFunc(slices.Clone(e.Order), func(p place) bool { return slices.Contains(down, p.Cluster) })
	if len(up) == 0 {
		return map[string]float64{noCluster: 1}
	}
	rank := up[0].Rank
	up = slices.DeleteFunc(up, func(p place) bool { return p.Rank != rank })
	total := 0.0
	for _, p := range up {
		total += float64(p.Weight)
	}
	shares := map[string]float64{}
	for _, p := range up {
		shares[p.Cluster] = float64(p.Weight) / total
	}
	return shares
}

// estimateTraffic makes the router's own draws, from fixed seeds.
func (e *explanation) estimateTraffic(down []string) map[string]float64 {
	seeds := rand.NewPCG(0, 0)
	shares := map[string]float64{}
	for range estimateDraws {
		shares[e.servedBy(seeds.Uint64(), down)]++
	}
	for cluster := range shares {
		shares[cluster] /= estimateDraws
	}
	return shares
}

func (e *explanation) servedBy(seed uint64, down []string) string {
	draw := e.table.Draw(e.query, seed)
	for pick, ok := draw.Next(); ok; pick, ok = draw.Next() {
		p := &e.policies[pick.Policy]
		if pick.Point < e.query.MaxShare(p) && !slices.Contains(down, p.Cluster()) {
			return p.Cluster()
		}
	}
	return noCluster
}

func (w *whatIf) text(out *output, compared bool) {
	for _, change := range w.Changes {
		out.line("changed: %s", change)
	}
	if compared && len(w.Changes) == 0 {
		out.line("changed: nothing")
	}
	title := "Share of the traffic"
	if len(w.Down) > 0 {
		title += " with " + strings.Join(w.Down, ", ") + " down"
	}
	if w.Estimated {
		title += " (estimated, since a max-share applies)"
	}
	out.line("%s:", title)
	rows := [][]string{{"CLUSTER", "ALL UP", "THEN"}}
	if compared {
		rows[0] = []string{"CLUSTER", "CURRENT", "PROPOSED"}
	}
	for _, s := range w.Traffic {
		rows = append(rows, []string{s.Cluster, percent(s.Before), percent(s.After)})
	}
	if w.Unserved != (shift{}) {
		rows = append(rows, []string{"(unserved)", percent(w.Unserved.Before), percent(w.Unserved.After)})
	}
	out.table(rows)
}
