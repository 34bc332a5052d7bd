package demand

import (
	"cmp"
	"slices"
	"time"
)

// HistorySeconds is how far back arrivals are remembered.
const HistorySeconds = 640

// history counts arrivals by the second, oldest first. Older seconds are merged, so it has about 100 points at most.
type history []point

type point struct {
	second int64 // Unix time
	count  int
}

func (h history) search(at time.Time) (int, bool) {
	return slices.BinarySearchFunc(h, at.Unix(), func(p point, second int64) int { return cmp.Compare(p.second, second) })
}

func (h *history) add(at time.Time) {
	i, found := h.search(at)
	if !found {
		*h = slices.Insert(*h, i, point{second: at.Unix()})
	}
	(*h)[i].count++
}

// remove takes back an add, whose point may have been merged into an earlier one since.
func (h history) remove(at time.Time) {
	i, found := h.search(at)
	if !found {
		i--
	}
	if i >= 0 && h[i].count > 0 {
		h[i].count--
	}
}

func (h *history) compact(now time.Time) {
	kept := (*h)[:0]
	for _, p := range *h {
		switch age := now.Unix() - p.second; {
		case age > HistorySeconds || p.count == 0:
			continue
		case age > 160:
			p.second -= p.second % 16
		case age > 40:
			p.second -= p.second % 4
		}
		if last := len(kept) - 1; last >= 0 && kept[last].second == p.second {
			kept[last].count += p.count
		} else {
			kept = append(kept, p)
		}
	}
	*h = kept
}

// byAge leaves out the present second, which is not over.
func (h history) byAge(now time.Time) map[int]int {
	ages := make(map[int]int, len(h))
	for _, p := range h {
		if age := int(now.Unix()-p.second) - 1; age >= 0 {
			ages[age] = p.count
		}
	}
	return ages
}
