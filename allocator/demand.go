package allocator

import (
	"slices"

	"github.com/allocrouter/allocrouter/allocator/internal/demand"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// countRouted tells the autoscaler of a call that has been through its clusters. One that goes on to wait is counted then.
func (c *call) countRouted(end *result) {
	isDemand := end.err == nil || end.err.reason == wire.NoCapacity && !c.mayWait()
	if !isDemand || !c.router.demand.IsCounting() {
		return
	}
	clusters := c.request.appendBestClusters(nil, c.router.routes.Snapshot(), c.waitedBefore())
	c.countWaiting(clusters)
	if end.err != nil {
		c.router.demand.Refused(&c.match)
		return
	}
	c.countWaitEnded(clusters, end)
}

// countWaiting leaves out a call that another router has sent, since that router counts it.
func (c *call) countWaiting(clusters []cluster) {
	request := c.request
	if request.intent.Relayed {
		return
	}
	if c.match.Request == nil {
		c.match = demand.Match{Request: &request.Request, Arrived: c.claim.Arrived(), ID: request.seed, Keyed: request.options.Keyed}
	}
	choices := make([]demand.Choice, len(clusters))
	for i, at := range clusters {
		choices[i] = demand.Choice{Route: at.route, Rank: at.choice}
	}
	c.router.demand.Wait(&c.match, choices)
}

func (c *call) countWaitEnded(clusters []cluster, end *result) {
	i := slices.IndexFunc(clusters, func(at cluster) bool { return at.route.Policy.Cluster() == end.report.Cluster })
	if end.reply == nil || i < 0 {
		c.router.demand.Left(&c.match)
		return
	}
	c.router.demand.Served(&c.match, clusters[i].route, end.reply)
}
