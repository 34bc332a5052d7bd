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
		c.conns.refuse(true)
		return
	}
	c.conns.refuse(false)
	for _, e := range c.endpoints {
		if err := e.up(); err != nil {
			panic(fmt.Sprintf("bringing fake cluster %q back: %v", c.name, err))
		}
	}
}

// SetSilent accepts connections but moves no byte either way, on old ones or
// new. What was sent meanwhile arrives when the silence ends, so a request can
// take a server after its caller has left.
func (c *Cluster) SetSilent(silent bool) { c.conns.silence.setShut(silent) }

// GoAwayThenSilence sends GOAWAY on every open connection and then falls silent,
// like a node that vanishes while its allocator shuts down. Calls in flight get
// no answer. It returns at once, and SetSilent(false) ends the silence.
func (c *Cluster) GoAwayThenSilence() {
	c.SetSilent(true)
	for _, open := range c.conns.list() {
		open.oneMoreWrite.Store(true)
	}
	for _, e := range c.endpoints {
		if err := e.goAway(); err != nil {
			panic(fmt.Sprintf("restarting fake cluster %q: %v", c.name, err))
		}
	}
}

// SetHung makes allocations hang while health checks pass, as when Agones waits
// for its API server. It applies to the replicas with those indexes in
// [Cluster.Replicas], or to all if none is given.
//
// No server is taken during the hang. When it ends, the requests take effect: the
// first 101 of each replica even if their callers have left, and the others only
// if their callers still wait.
func (c *Cluster) SetHung(hung bool, replicas ...int) {
	for _, i := range replicas {
		c.replicas[i].hang.setShut(hung)
	}
	if len(replicas) > 0 {
		return
	}
	for _, r := range c.replicas {
		r.hang.setShut(hung)
	}
}

// FailUpdates lets the next n updates of a server be stored and yet fail, as after
// a timeout in etcd. The replica then cannot see that server for hideFor, so its
// lookups miss, and it tries the request again. One call can thus label two
// servers, or take one and answer "no server". After five failures the call ends
// with the code Unknown. A later call replaces n.
func (c *Cluster) FailUpdates(n int, hideFor time.Duration) { c.ledger.failUpdates(n, hideFor) }

// FailedUpdate is an update that [Cluster.FailUpdates] stored, and that no reply told of.
type FailedUpdate struct {
	Server string
	// Labels are those that the request set.
	Labels map[string]string
}

// FailedUpdates returns the updates that were stored and yet failed, oldest first.
func (c *Cluster) FailedUpdates() []FailedUpdate { return c.ledger.failedUpdates() }

// SetDelay holds back each answer to Allocate. The server is taken before the
// delay, and health checks are still answered at once.
func (c *Cluster) SetDelay(delay time.Duration) { c.delay.Store(int64(delay)) }

// SetFull makes Ready servers match nothing. Allocated ones are still found.
func (c *Cluster) SetFull(full bool) {
	c.full.Store(full)
	if !full {
		c.ledger.openAll()
	}
}

// SetRejectClients cuts the open connections, and answers every client
// certificate with a TLS alert.
func (c *Cluster) SetRejectClients(reject bool) {
	c.certificates.rejecting.Store(reject)
	if reject {
		c.conns.cut()
	}
}

// LoseReplies lets the next n calls that take a Ready server or carry a counter
// or list action, or give something back, take effect, and then cuts their connection in place of a
// reply. Lookups are answered. A later call replaces n.
func (c *Cluster) LoseReplies(n int) { c.repliesToLose.Store(int64(n)) }

func (c *Cluster) takeReplyToLose() bool {
	if c.repliesToLose.Load() <= 0 {
		return false
	}
	left := c.repliesToLose.Add(-1)
	return left >= 0
}

// Drain stops the endpoint with that index in [Cluster.Endpoints] gracefully:
// it refuses new connections, sends GOAWAY, and returns when its calls are done.
func (c *Cluster) Drain(endpoint int) { c.endpoints[endpoint].drain() }
