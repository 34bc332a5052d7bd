package health

import (
	"time"

	"github.com/allocrouter/allocrouter/policy"
)

// steering is what the operator has asked of a cluster's health.
type steering struct {
	policy.Steering
	drained     bool
	undrainedAt time.Time
}

// Steer applies a version of the cluster's policy.
func (c *Cluster) Steer(p *policy.Policy) {
	old := c.loadSteering()
	next := steering{Steering: p.Steering, drained: p.Weight == 0, undrainedAt: old.undrainedAt}
	if old.drained && !next.drained {
		next.undrainedAt = time.Now()
	}
	c.steering.Store(&next)
}

func (c *Cluster) loadSteering() steering {
	if s := c.steering.Load(); s != nil {
		return *s
	}
	return steering{}
}

// rampLocked returns the part of its traffic that the endpoint takes now.
func (e *Endpoint) rampLocked(now time.Time) float64 {
	s := e.cluster.loadSteering()
	if s.RampUp == 0 {
		return 1
	}
	back := min(now.Sub(s.undrainedAt), now.Sub(e.recoveredAt))
	if e.prober != nil {
		back = min(back, now.Sub(e.prober.RecoveredAt()))
	}
	return min(float64(back)/float64(s.RampUp), 1)
}

// fraction spreads seeds evenly over [0, 1), apart from the weighted draw that they also fix.
func fraction(seed uint64) float64 {
	return float64((seed^seed>>29)*0xd6e8feb86659fd93>>11) / (1 << 53)
}

func (e *Endpoint) isSlowLocked() bool {
	return e.slowness.open && e.cluster.loadSteering().MaxLatency > 0
}

func (e *Endpoint) observeSlownessLocked(took time.Duration, now time.Time) {
	limit := e.cluster.loadSteering().MaxLatency
	if limit > 0 && took > limit {
		e.slowness.strike(slowRule, now)
	} else {
		e.slowness.reset()
	}
}
