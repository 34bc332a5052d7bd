package wire

import "strconv"

// Reply headers.
const (
	// ClusterHeader is the percent-encoded name of the cluster that served.
	ClusterHeader = "allocrouter-cluster"
	// ChoiceHeader is its place among the caller's preferences, from 1. It is absent if it has none.
	ChoiceHeader = "allocrouter-choice"
	// ReplayedHeader is "true" if the reply is that of another call with the same key.
	ReplayedHeader = "allocrouter-replayed"
	// UnconfirmedHeader is "true" if the cluster did not confirm that the match still runs.
	UnconfirmedHeader = "allocrouter-unconfirmed"
)

// ServedHeaders are the names of those.
var ServedHeaders = []string{ClusterHeader, ChoiceHeader, ReplayedHeader, UnconfirmedHeader}

// Served is what the reply headers say.
type Served struct {
	Cluster               string
	Choice                int
	Replayed, Unconfirmed bool
}

// Headers returns name, value pairs.
func (s Served) Headers() []string {
	pairs := []string{ClusterHeader, escape(s.Cluster)}
	if s.Choice != 0 {
		pairs = append(pairs, ChoiceHeader, strconv.Itoa(s.Choice))
	}
	if s.Replayed {
		pairs = append(pairs, ReplayedHeader, "true")
	}
	if s.Unconfirmed {
		pairs = append(pairs, UnconfirmedHeader, "true")
	}
	return pairs
}
