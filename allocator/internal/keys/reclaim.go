package keys

import (
	"context"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// reclaimAnswers allows an earlier attempt's cluster two misses, and two batches of contention.
const reclaimAnswers = 4

// Earlier returns the open attempts of earlier calls with the same key and request.
func (c *Call) Earlier() []Attempt {
	if !c.intent.Key.IsSet() {
		return nil
	}
	e := c.lockEntry()
	defer e.unlock()
	return c.earlier(e)
}

func (c *Call) earlier(e *entry) (attempts []Attempt) {
	for _, attempt := range e.record.attempts {
		if attempt.Tag.Key == c.intent.Key && attempt.Tag.ID != e.sending {
			attempts = append(attempts, attempt)
		}
	}
	return attempts
}

// Reclaim asks the cluster of an earlier attempt for its server, and gives that
// to the key. It returns nil if it cannot.
func (c *Call) Reclaim(ctx context.Context, earlier Attempt) *allocationpb.AllocationResponse {
	site := c.keys.siteAt(earlier.Place, c.intent.Options)
	allowed := min(site.Patience(reclaimAnswers), c.TimeForLookups())
	if c.Terms().AtMostOnce { // there is no other cluster to keep time for
		site.EvenIfDown = true
		allowed = min(c.keys.config.AttemptTimeout, c.Remaining())
	}
	reply := c.keep(ctx, site, earlier.Tag, allowed)
	if reply == nil {
		return nil
	}
	c.keys.noteReuse(context.WithoutCancel(ctx), earlier.Place, reply, nil)
	c.attempt = earlier
	if c.record(ctx, newAllocation(earlier.Place, 0, reply), false) != nil {
		return nil
	}
	return reply
}
