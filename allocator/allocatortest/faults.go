package allocatortest

import (
	"fmt"
	"time"
)

// SetDown cuts the open connections and refuses new ones. SetDown(false) brings
// every endpoint back on its old address, drained ones included. It panics if
// another program has meanwhile asked for that very port.
func (c *Cluster) SetDown(down bool) {
	if down {
		for _, e := range c.endpoints {
			e.down()
		}
		c.links.refuse(true)
		return
	}
	c.links.refuse(false)
	for _, e := range c.endpoints {
		if err := e.up(); err != nil {
			panic(fmt.Sprintf("bringing fake cluster %q back: %v", c.name, err))
		}
	}
}

// SetSilent accepts connections but moves no byte either way, on old ones or
// new. What was sent meanwhile arrives when the silence ends, so a request can
// take a server after its caller has left.
func (c *Cluster) SetSilent(silent bool) { c.links.setSilent(silent) }

// SetDelay holds back each answer to Allocate. The server is taken before the
// delay, and health checks are still answered at once.
func (c *Cluster) SetDelay(delay time.Duration) { c.delay.Store(int64(delay)) }

// SetFull makes Ready servers match nothing. Allocated ones are still found.
func (c *Cluster) SetFull(full bool) { c.full.Store(full) }

// SetRejectClients cuts the open connections, and answers every client
// certificate with a TLS alert.
func (c *Cluster) SetRejectClients(reject bool) {
	c.trust.rejecting.Store(reject)
	if reject {
		c.links.cut()
	}
}

// LoseReplies lets the next n calls that take a Ready server or carry a counter
// or list action take effect, and then cuts their connection in place of a
// reply. Lookups are answered. A later call replaces n.
func (c *Cluster) LoseReplies(n int) { c.repliesToLose.Store(int64(n)) }

func (c *Cluster) losesReply() bool {
	return c.repliesToLose.Load() > 0 && c.repliesToLose.Add(-1) >= 0
}

// Drain stops the endpoint with that index in [Cluster.Endpoints] gracefully:
// it refuses new connections, sends GOAWAY, and returns when its calls are done.
func (c *Cluster) Drain(endpoint int) { c.endpoints[endpoint].drain() }
