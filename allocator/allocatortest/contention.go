package allocatortest

import "github.com/allocrouter/allocrouter/allocator/allocationpb"

// contention models the lag of each replica's cache. A replica has not yet heard
// of the latest update by another, and catches up when it has lost once in a batch.
// A retry does not lose again. At 40 requests a second over three replicas, that
// gives about as many conflicts as Agones has. A nil contention has no conflicts.
type contention struct {
	latest     try
	before     GameServer // the server of latest, as the other replicas still see it
	lastLostIn map[*replica]int64
}

func (c *contention) recordUpdate(t try, before GameServer) {
	if c == nil {
		return
	}
	c.latest = t
	c.before = before
}

func (c *contention) recordLoss(t try) { c.lastLostIn[t.replica] = t.batch }

// wouldLose reports whether selector chooses the server that another replica just updated.
func (c *contention) wouldLose(t try, selector *allocationpb.GameServerSelector, othersMatch bool) bool {
	if c == nil || t.isRetry || !c.isStale(t) {
		return false
	}
	choosesAtRandom := t.req.GetScheduling() == allocationpb.AllocationRequest_Distributed
	if choosesAtRandom && othersMatch {
		return false
	}
	inNamespace := c.before.Namespace == t.req.GetNamespace()
	inState := c.before.Allocated != wantsReady(selector)
	return inNamespace && inState && c.before.matches(selector)
}

func (c *contention) isStale(t try) bool {
	caughtUp := c.lastLostIn[t.replica] == t.batch
	return c.latest.batch == t.batch && c.latest.replica != t.replica && !caughtUp
}
