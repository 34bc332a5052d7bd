package server

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
)

// tier is the clusters that share traffic by weight: those of one namespace and priority.
type tier struct {
	Namespace string
	Priority  int32
	Rows      []row
}

// row is a cluster on the status page.
type row struct {
	allocator.ClusterStatus
	// Recent is what it allocated over its AllocatedHistory.
	Recent uint64
	// Share and Target are percentages within the tier: of Recent, and of the weights.
	Share, Target float64
	// Bars is its AllocatedHistory as an SVG path, one unit wide for each count and 100 high.
	Bars           string
	MoreFullFor    int
	Took, ErrorAge string
	Client, Server expiry
}

func newTiers(clusters []allocator.ClusterStatus, now time.Time) []*tier {
	slices.SortStableFunc(clusters, func(a, b allocator.ClusterStatus) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Priority, b.Priority))
	})
	var tiers []*tier
	var t *tier
	for _, cluster := range clusters {
		if t == nil || t.Namespace != cluster.Namespace || t.Priority != cluster.Priority {
			t = &tier{Namespace: cluster.Namespace, Priority: cluster.Priority}
			tiers = append(tiers, t)
		}
		t.Rows = append(t.Rows, newRow(cluster, now))
	}
	for _, t := range tiers {
		t.compareRows()
	}
	return tiers
}

// compareRows fills in what a row has in proportion to the others.
func (t *tier) compareRows() {
	var weight, recent float64
	var peak uint64
	for _, r := range t.Rows {
		weight += float64(r.Weight)
		recent += float64(r.Recent)
		for _, count := range r.AllocatedHistory {
			peak = max(peak, count)
		}
	}
	for i, r := range t.Rows {
		t.Rows[i].Share = 100 * float64(r.Recent) / max(recent, 1)
		t.Rows[i].Target = 100 * float64(r.Weight) / max(weight, 1)
		t.Rows[i].Bars = barsPath(r.AllocatedHistory, peak)
	}
}

func barsPath(history []uint64, peak uint64) string {
	const leastHeight = 8 // so that a trickle can be told from nothing
	var path strings.Builder
	for i, count := range history {
		if count > 0 {
			fmt.Fprintf(&path, "M%d.5 100v-%d", i, max(100*count/peak, leastHeight))
		}
	}
	return path.String()
}

func newRow(cluster allocator.ClusterStatus, now time.Time) row {
	r := row{
		ClusterStatus: cluster,
		MoreFullFor:   max(len(cluster.FullFor)-maxFullFor, 0),
		Client:        newExpiry(cluster.ClientCertificateExpiry, now),
		Server:        newExpiry(firstServerExpiry(cluster.Endpoints), now),
		ErrorAge:      formatDuration(now.Sub(cluster.LastErrorAt)),
	}
	r.FullFor = r.FullFor[:len(r.FullFor)-r.MoreFullFor]
	for _, count := range cluster.AllocatedHistory {
		r.Recent += count
	}
	if cluster.Latency > 0 {
		r.Took = formatMillis(cluster.Latency.Seconds() * 1000)
	}
	return r
}

func firstServerExpiry(endpoints []allocator.EndpointStatus) time.Time {
	var first time.Time
	for _, endpoint := range endpoints {
		at := endpoint.ServerCertificateExpiry
		isSooner := first.IsZero() || at.Before(first)
		if !at.IsZero() && isSooner {
			first = at
		}
	}
	return first
}
