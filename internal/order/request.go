package order

import (
	"fmt"
	"time"

	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/policy"
)

// Request is what decides a call's clusters. The Router and allocctl explain
// both start from it, so they cannot disagree.
type Request struct {
	Namespace string
	// Selector is the labels that a policy must have.
	Selector map[string]string
	Options  *wire.Options
	// OnlyBackfills is set if the request can get no Ready server.
	OnlyBackfills bool
}

// Query returns the query of a request that has waited that long for capacity.
func (t *Table) Query(req Request, waited time.Duration) Query {
	query := Query{Namespace: req.Namespace, Selector: req.Selector}
	options := req.Options
	switch {
	case options.Pinned:
		query.Prefer = []string{options.Cluster}
		query.Only = true
		query.Drained = req.OnlyBackfills
	case options.Latency != nil:
		query.Label = options.Latency.Label
		query.Only = true
		regions := options.Latency.Regions()
		step, _ := options.Latency.StepAfter(waited)
		// Nobody is kept waiting in a step that has no cluster.
		for ; step < len(regions); step++ {
			query.Tied = regions[:step+1]
			if t.Matches(query) {
				break
			}
		}
	default:
		query.Label = options.Label
		query.Prefer = options.Prefer
		query.Only = options.Only
	}
	return query
}

// MaxShare returns the largest fraction of such queries that may use the cluster of p.
func (q *Query) MaxShare(p *policy.Policy) float64 {
	// A cap limits new matches. Those that run there must still get their backfills.
	if p.Steering.MaxShare == 0 || q.Drained {
		return 1
	}
	return p.Steering.MaxShare
}

// WhyNoCluster says why a request has no cluster to go to.
func (t *Table) WhyNoCluster(req Request) (wire.Reason, string) {
	query := t.Query(req, 0)
	anywhere := Query{Namespace: query.Namespace, Selector: query.Selector, Drained: true}
	switch {
	case req.Options.Pinned && t.Matches(anywhere):
		return wire.NoPolicy, t.whyNotInCluster(query)
	case req.Options.Latency != nil && t.hasRegions(query):
		return wire.NoRegion, whyTooFar(req.Options.Latency)
	default:
		return wire.NoPolicy, t.WhyNone(query)
	}
}

func (t *Table) whyNotInCluster(query Query) string {
	query.Drained = true
	if t.Matches(query) {
		return fmt.Sprintf("cluster %q is drained, and takes only requests whose selectors are all for Allocated servers", query.Prefer[0])
	}
	return fmt.Sprintf("no matching policy in namespace %q names the cluster %.80q", query.Namespace, query.Prefer[0])
}

// hasRegions reports whether the policies could serve a match that is close to them.
func (t *Table) hasRegions(query Query) bool {
	labelled := query.Label == "" || t.HasLabel(query.Namespace, query.Label)
	return labelled && t.Matches(Query{Namespace: query.Namespace, Selector: query.Selector})
}

func whyTooFar(latency *wire.Latency) string {
	if len(latency.Worst) == 0 {
		return "there is no region that every player has a ping to"
	}
	limit := latency.Steps[len(latency.Steps)-1].Limit
	return fmt.Sprintf("no cluster is in a region within %v of every player; their worst pings are %.300s", limit, latency.DescribeWorst())
}
