package orphans

// origin is what a watch has seen of how a server's present match began.
type origin int

const (
	// unseen is a match that began before the watch did, or no match.
	unseen origin = iota
	// byRouter is a match that began with the write of a new attempt label.
	byRouter
	// byStranger is a match that began with the labels of an earlier one left as they were.
	byStranger
)

// witness is what an unbroken watch has seen of one server. It proves more than the
// server's history, which cannot order events within two seconds. The zero value is
// for a server that has had no label of ours.
type witness struct {
	latest Server
	origin origin
	// before is the server's last version before its present match.
	before Server
}

// see takes the server's next version.
func (w *witness) see(next Server) {
	switch {
	case next.State != stateAllocated:
		w.origin = unseen
	case w.latest.State == stateAllocated: // the same match goes on
	case next.Attempt == w.latest.Attempt:
		w.origin, w.before = byStranger, w.latest
	case next.marked && w.latest.LastAllocated.IsZero(): // nothing dates the match that this mark is from
		w.origin = unseen
	default:
		w.origin, w.before = byRouter, w.latest
	}
	w.latest = next
}

// hasStaleLabels reports whether all our labels on the server are from a match that is over.
func (w *witness) hasStaleLabels() bool {
	return w.latest.State == stateReady || w.origin == byStranger && w.latest.Attempt == w.before.Attempt
}

// doubt returns why the marked server may not hold the allocation that was marked, or "".
func (w *witness) doubt() string {
	hadMatch := !w.before.LastAllocated.IsZero()
	markIsNewer := w.latest.history.allocatedAt.After(w.before.LastAllocated.Add(estimateError))
	switch {
	case w.origin == byStranger:
		return "it returned to Ready, and another client has allocated it"
	case w.origin == byRouter && (!hadMatch || markIsNewer):
		return ""
	default:
		return w.latest.doubt()
	}
}
