// Package health decides whether a call should ask an endpoint in its turn, or
// only after all the others. It never hides one.
//
// A call asks [Endpoint.Admit] before an attempt, tells [Endpoint.Begin] and
// [Endpoint.Observe] how it goes, and [Cluster.Record] how it ended. Failures,
// stalls, "full" and slowness each open a breaker, which is the one state machine here.
package health

import "time"

// Reason is why an endpoint is asked later.
type Reason string

// The reasons. Admitted is none.
const (
	Admitted Reason = ""
	// Down means that it cannot be connected to.
	Down Reason = "down"
	// Failing means that it connects, and its allocations fail or hang.
	Failing Reason = "failing"
	// Full means that it keeps answering "no server" to such requests.
	Full Reason = "full"
	// Slow means that it answers more slowly than its policy's max-latency.
	Slow Reason = "slow"
	// RampingUp means that it is back, and the call is not among those that it takes yet.
	RampingUp Reason = "ramping up"
)

// Request is what the rules need to know of a call.
type Request interface {
	// Fingerprint is equal for requests that want the same servers.
	Fingerprint() uint64
	// DescribeSelectors says in words which servers those are.
	DescribeSelectors() string
}

// Prober is a backend that checks its own connections in the background.
type Prober interface {
	// Down reports whether it cannot connect.
	Down() bool
	// RecoveredAt is when it last stopped being down, or zero.
	RecoveredAt() time.Time
}

// IsEjection reports whether the endpoint is expected to give no answer at all.
func (r Reason) IsEjection() bool { return r == Down || r == Failing }
