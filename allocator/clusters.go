package allocator

import (
	"fmt"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/routes"
	"github.com/allocrouter/allocrouter/internal/order"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/policy"
)

// onlyFirstRoute draws the first route and nothing else.
var onlyFirstRoute = order.NewTable([]policy.Policy{{Weight: 1}})

// cluster is one of the clusters that a request may go to.
type cluster struct {
	route *routes.Route
	// choice is its place in the call's preference.
	choice int
	// capped is set if its max-share keeps this call out.
	capped bool
}

// clusters yields a request's clusters, in the order that the policies and its options give them.
type clusters struct {
	routes []*routes.Route
	draw   order.Draw
	// pinned and backfill are as the request's.
	pinned, backfill bool
}

func noClusters() clusters { return clusters{draw: onlyFirstRoute.Draw(order.Query{Only: true}, 0)} }

// clusters is for a call that has waited that long for capacity.
func (r *request) clusters(snapshot *routes.Snapshot, seed uint64, waited time.Duration) clusters {
	if r.options.LocalOnly {
		return clusters{routes: []*routes.Route{snapshot.Local}, draw: onlyFirstRoute.Draw(order.Query{}, 0)}
	}
	query := r.query(snapshot.Table, waited)
	return clusters{routes: snapshot.Routes, draw: snapshot.Table.Draw(query, seed), pinned: r.options.Pinned, backfill: query.Drained}
}

func (cs *clusters) next() (cluster, bool) {
	pick, ok := cs.draw.Next()
	if !ok {
		return cluster{}, false
	}
	next := cluster{route: cs.routes[pick.Policy]}
	if !cs.pinned {
		next.choice = pick.Choice
	}
	// A cap limits new matches. Those that run there must still get their backfills.
	share := next.route.Policy.Steering.MaxShare
	next.capped = share > 0 && pick.Point >= share && !cs.backfill
	return next, true
}

func (r *request) query(table *order.Table, waited time.Duration) order.Query {
	query := order.Query{Namespace: r.Namespace, Selector: r.PolicySelector()}
	switch options := &r.options; {
	case options.Pinned:
		query.Prefer = []string{options.Cluster}
		query.Only = true
		query.Drained = r.OnlyBackfills()
	case options.Latency != nil:
		query.Label = options.Latency.Label
		query.Only = true
		regions := options.Latency.Regions()
		step, _ := options.Latency.StepAfter(waited)
		// Nobody is kept waiting in a step that has no cluster.
		for ; step < len(regions); step++ {
			query.Tied = regions[:step+1]
			if table.Matches(query) {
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

// whyNoCluster is the error of a request that has no cluster to go to.
func (r *request) whyNoCluster(snapshot *routes.Snapshot) *failure {
	query := r.query(snapshot.Table, 0)
	anywhere := order.Query{Namespace: query.Namespace, Selector: query.Selector, Drained: true}
	switch options := &r.options; {
	case options.Pinned && snapshot.Table.Matches(anywhere):
		return &failure{reason: wire.NoPolicy, detail: whyNotInCluster(snapshot.Table, query)}
	case options.Latency != nil && hasRegions(snapshot.Table, query):
		return &failure{reason: wire.NoRegion, detail: whyTooFar(options.Latency)}
	default:
		return &failure{reason: wire.NoPolicy, detail: snapshot.WhyNone(query)}
	}
}

func whyNotInCluster(table *order.Table, query order.Query) string {
	query.Drained = true
	if table.Matches(query) {
		return fmt.Sprintf("cluster %q is drained, and takes only requests whose selectors are all for Allocated servers", query.Prefer[0])
	}
	return fmt.Sprintf("no matching policy in namespace %q names the cluster %.80q", query.Namespace, query.Prefer[0])
}

// hasRegions reports whether the policies could serve a match that is close to them.
func hasRegions(table *order.Table, query order.Query) bool {
	labelled := query.Label == "" || table.HasLabel(query.Namespace, query.Label)
	return labelled && table.Matches(order.Query{Namespace: query.Namespace, Selector: query.Selector})
}

func whyTooFar(latency *wire.Latency) string {
	if len(latency.Worst) == 0 {
		return "there is no region that every player has a ping to"
	}
	limit := latency.Steps[len(latency.Steps)-1].Limit
	return fmt.Sprintf("no cluster is in a region within %v of every player; their worst pings are %.300s", limit, fmt.Sprint(latency.Worst))
}
