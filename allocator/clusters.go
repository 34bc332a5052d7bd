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
	query  order.Query
	pinned bool
}

func noClusters() clusters { return clusters{draw: onlyFirstRoute.Draw(order.Query{Only: true}, 0)} }

// clusters is for a call that has waited that long for capacity.
func (r *request) clusters(snapshot *routes.Snapshot, waited time.Duration) clusters {
	if r.options.LocalOnly {
		return clusters{routes: []*routes.Route{snapshot.Local}, draw: onlyFirstRoute.Draw(order.Query{}, 0)}
	}
	query := snapshot.Table.Query(r.forOrder(), waited)
	return clusters{routes: snapshot.Routes, draw: snapshot.Table.Draw(query, r.seed), pinned: r.options.Pinned, query: query}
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
	share := cs.query.MaxShare(&next.route.Policy)
	next.capped = share < 1 && pick.Point >= share
	return next, true
}

func (r *request) forOrder() order.Request {
	onlyBackfills := wire.OnlyBackfills(r.Selectors)
	return order.Request{Namespace: r.Namespace, Selector: r.PolicySelector(), Options: &r.options, OnlyBackfills: onlyBackfills}
}

// regionOf returns the Report.Region of a report that has the rest.
func (r *request) regionOf(snapshot *routes.Snapshot, report *Report) string {
	label := r.options.Label
	switch {
	case r.options.Latency != nil:
		label = r.options.Latency.Label
	case label == "" && len(r.options.Prefer) == 0:
		return ""
	}
	if label == "" {
		return report.Cluster
	}
	return snapshot.Labels(r.Namespace, report.Policy)[label]
}

// whyNoCluster is the error of a request that has no cluster to go to.
func (r *request) whyNoCluster(snapshot *routes.Snapshot) *Error {
	reason, why := snapshot.Table.WhyNoCluster(r.forOrder())
	if reason == wire.NoPolicy && len(snapshot.Problems) > 0 {
		why += fmt.Sprintf(" (the router's status lists %d problems with its policies)", len(snapshot.Problems))
	}
	return &Error{reason: reason, detail: why}
}

// appendBestClusters adds, in order, those that the request would stand in line for: up to maxLines that no cap keeps it from.
func (r *request) appendBestClusters(best []cluster, snapshot *routes.Snapshot, waited time.Duration) []cluster {
	all := r.clusters(snapshot, waited)
	for next, ok := all.next(); ok && len(best) < maxLines; next, ok = all.next() {
		if !next.capped {
			best = append(best, next)
		}
	}
	return best
}
