package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

type fleetsReport struct {
	Clusters []*clusterFleets `json:"clusters"`
}

type clusterFleets struct {
	Cluster   string  `json:"cluster"`
	Namespace string  `json:"namespace,omitempty"`
	Fleets    []fleet `json:"fleets,omitempty"`
	// Unknown is why a cluster that works cannot tell.
	Unknown string `json:"unknown,omitempty"`
	Fault   *fault `json:"fault,omitempty"`
}

type fleet struct {
	Name         string           `json:"name"`
	Ready        int64            `json:"ready"`
	Allocated    int64            `json:"allocated"`
	FreeCounters map[string]int64 `json:"freeCounters,omitempty"`
	FreeLists    map[string]int64 `json:"freeLists,omitempty"`
}

func (c *clusterFleets) isSameAs(other *clusterFleets) bool {
	return c.Cluster == other.Cluster && c.Namespace == other.Namespace
}

// set also forgets what other endpoints of the cluster have answered.
func (c *clusterFleets) set(update *allocationpb.CapacityUpdate) {
	c.Unknown, c.Fault = "", nil
	for _, f := range update.GetFleets() {
		c.Fleets = append(c.Fleets, fleet{f.GetName(), f.GetReady(), f.GetAllocated(), f.GetFreeCounters(), f.GetFreeLists()})
	}
	slices.SortFunc(c.Fleets, func(a, b fleet) int { return cmp.Compare(a.Name, b.Name) })
}

func (r fleetsReport) text(out *output) {
	rows := [][]string{{"CLUSTER", "NAMESPACE", "FLEET", "READY", "ALLOCATED", "FREE COUNTERS", "FREE LISTS"}}
	for _, c := range r.Clusters {
		for _, f := range c.Fleets {
			rows = append(rows, []string{
				c.Cluster, cmp.Or(c.Namespace, "-"), cmp.Or(f.Name, "(none)"),
				fmt.Sprint(f.Ready), fmt.Sprint(f.Allocated), freeText(f.FreeCounters), freeText(f.FreeLists),
			})
		}
	}
	if len(rows) > 1 {
		out.table(rows)
	}
	for _, c := range r.Clusters {
		switch {
		case c.Fault != nil:
			out.line("%s: could not be asked", c.Cluster)
			c.Fault.text(out)
		case c.Unknown != "":
			out.line("%s: cannot tell: %s", c.Cluster, c.Unknown)
		case len(c.Fleets) == 0:
			out.line("%s: no fleets", c.Cluster)
		}
	}
}

func freeText(free map[string]int64) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(free)) {
		parts = append(parts, fmt.Sprintf("%s=%d", name, free[name]))
	}
	return cmp.Or(strings.Join(parts, ","), "-")
}
