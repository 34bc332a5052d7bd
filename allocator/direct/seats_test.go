package direct_test

import "testing"

// A backfill whose reply is lost is sent again, and its first attempt is then given back as an orphan.
func TestASeatThatTwoAllocationsAskedForStaysUntilBothAreGivenBack(t *testing.T) {
	for _, order := range [][]string{{"a1", "a2"}, {"a2", "a1"}} {
		gs := fleet(1)[0]
		gs.Status.State = "Allocated"
		w := newWorld(t, gs)
		r := w.replica()
		r.allocate(aBackfill, adding("ann"), labelled("attempt", "a1"))
		r.allocate(aBackfill, adding("ann"), labelled("attempt", "a2"))
		r.giveBackOrphan(w.attempt(order[0]), released)
		w.wantStored(first, "Allocated", 0, "ann")
		r.giveBack(w.attempt(order[1]), released)
		w.wantStored(first, "Allocated", 0)
	}
}

func TestAnOrphanedSeatIsKeptOnceAgonesHasHadItsServer(t *testing.T) {
	w := newWorld(t, fleet(1)...)
	r := w.replica()
	r.allocate(keyedRoom("k1", "a1"))
	r.allocate(aBackfill, adding("ann"), labelled("attempt", "a2"))
	w.Patch(first, allocation(w.Get(first), 1))
	r.giveBackOrphan(w.attempt("a2"), kept)
}
