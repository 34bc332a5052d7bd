package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// percentile returns the value that p percent of values are below, or zero if there are none.
func percentile[V cmp.Ordered](values []V, p int) V {
	if len(values) == 0 {
		var zero V
		return zero
	}
	sorted := slices.Sorted(slices.Values(values))
	return sorted[len(sorted)*p/100]
}

func orDash(known bool, text string) string {
	if !known {
		return "-"
	}
	return text
}

func formatDuration(d time.Duration) string {
	if d >= time.Second {
		return fmt.Sprintf("%.2f s", d.Seconds())
	}
	return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
}
