package allocator

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// RegionsByLatency orders regions for a match, for use in a [Preference]. Each
// element of pings is one player's measured latency to each region.
//
// The region where the worst-off player does best comes first; ties go to the
// next worst-off player. A region is left out if any player is over limit there
// or has no measurement of it. A limit of 0 means none, a negative ping means
// unreachable, and a player with no pings at all has no say.
func RegionsByLatency(pings []map[string]time.Duration, limit time.Duration) []string {
	players := 0
	latencies := map[string][]time.Duration{}
	for _, player := range pings {
		players += min(len(player), 1)
		for region, ping := range player {
			if ping >= 0 && (limit <= 0 || ping <= limit) {
				latencies[region] = append(latencies[region], ping)
			}
		}
	}
	maps.DeleteFunc(latencies, func(_ string, measured []time.Duration) bool { return len(measured) < players })
	for _, measured := range latencies {
		slices.Sort(measured)
		slices.Reverse(measured)
	}
	return slices.SortedFunc(maps.Keys(latencies), func(a, b string) int {
		return cmp.Or(slices.Compare(latencies[a], latencies[b]), cmp.Compare(a, b))
	})
}
