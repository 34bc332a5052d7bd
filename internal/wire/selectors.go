package wire

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// maxSelectorsText is the most bytes that DescribeSelectors returns, but for its mark of a cut.
const maxSelectorsText = 512

// OnlyBackfills reports whether a request with these selectors can get no Ready server.
func OnlyBackfills(selectors []*allocationpb.GameServerSelector) bool {
	return len(selectors) > 0 && !slices.ContainsFunc(selectors, selectsReady)
}

func selectsReady(selector *allocationpb.GameServerSelector) bool {
	return selector.GetGameServerState() == allocationpb.GameServerSelector_READY
}

// DescribeSelectors writes selectors for people, such as
// "Allocated, counter rooms available 1..; or agones.dev/fleet=blue".
func DescribeSelectors(selectors []*allocationpb.GameServerSelector) string {
	if len(selectors) == 0 {
		return describeSelector(nil)
	}
	text := describeSelector(selectors[0])
	for _, selector := range selectors[1:] {
		if len(text) > maxSelectorsText {
			break
		}
		text += "; or " + describeSelector(selector)
	}
	return Shorten(text, maxSelectorsText)
}

func describeSelector(selector *allocationpb.GameServerSelector) string {
	var terms []string
	if !selectsReady(selector) {
		terms = append(terms, "Allocated")
	}
	labels := selector.GetMatchLabels()
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		terms = append(terms, name+"="+labels[name])
	}
	for _, expression := range selector.GetMatchExpressions() {
		term := expression.GetKey() + " " + expression.GetOperator().String()
		if len(expression.GetValues()) > 0 {
			term += " (" + strings.Join(expression.GetValues(), ",") + ")"
		}
		terms = append(terms, term)
	}
	for _, name := range slices.Sorted(maps.Keys(selector.GetCounters())) {
		counter := selector.GetCounters()[name]
		count := describeRange("count", counter.GetMinCount(), counter.GetMaxCount())
		available := describeRange("available", counter.GetMinAvailable(), counter.GetMaxAvailable())
		terms = append(terms, "counter "+name+count+available)
	}
	for _, name := range slices.Sorted(maps.Keys(selector.GetLists())) {
		list := selector.GetLists()[name]
		term := "list " + name + describeRange("available", list.GetMinAvailable(), list.GetMaxAvailable())
		if list.GetContainsValue() != "" {
			term += " contains " + list.GetContainsValue()
		}
		terms = append(terms, term)
	}
	if len(terms) == 0 {
		return "any Ready server"
	}
	return strings.Join(terms, ", ")
}

// describeRange takes 0 for "no limit", as Agones does.
func describeRange(what string, lowest, highest int64) string {
	switch {
	case highest != 0:
		return fmt.Sprintf(" %s %d..%d", what, lowest, highest)
	case lowest != 0:
		return fmt.Sprintf(" %s %d..", what, lowest)
	default:
		return ""
	}
}

// Shorten makes a user's text valid UTF-8. Past limit bytes it is cut, and then ends in "…".
func Shorten(text string, limit int) string {
	if len(text) <= limit {
		return strings.ToValidUTF8(text, "\uFFFD")
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
