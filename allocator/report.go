package allocator

import (
	"fmt"
	"time"
)

// Report says how a call went. See [ReportTo].
type Report struct {
	// Cluster, Policy and Endpoint are who served. They are empty after an error.
	Cluster, Policy, Endpoint string
	// Region is the serving policy's value of the label in the call's [Latency] or [Preference],
	// or the cluster's name if that label is empty. It is empty if the call had neither.
	Region string
	// Choice is the cluster's place in the call's [Preference], or the step of its
	// [Latency] that allowed it, from 1. It is 0 if the call had neither, or fell
	// back, or if the server came from an earlier attempt of its key.
	Choice int
	// Replayed means that the reply is that of an earlier or concurrent call
	// with the same key: in this process or, with a store, in any.
	Replayed bool
	// Unconfirmed means that it is an earlier call's, and that the cluster did not confirm
	// to this call that the match still runs; see [Allocation.Unconfirmed].
	Unconfirmed bool
	// Waited is how long the call stood in line; see [WaitForCapacity].
	Waited time.Duration
	// Attempts are in order. One with [OutcomeUnknown] may have left an
	// [Orphan], even if a later one served. A call that waits keeps about 16.
	Attempts []Attempt
	// PassedOver lists up to 16 clusters that were not asked in their turn.
	PassedOver []PassedOver
}

// PassedOver is a cluster that a call left out, or moved to the end of its order.
type PassedOver struct {
	Cluster, Policy string
	// Reason is in words, such as "down", "full" or "over its max-share".
	Reason string
}

func (p PassedOver) wasLeftOut() bool { return p.Reason == reasonCapped || p.Reason == reasonWaiters }

// Attempt is one try at one endpoint.
type Attempt struct {
	Cluster, Policy string
	// Endpoint is host:port, or "local". It is empty if the policy is unusable.
	Endpoint string
	// ID is the value of the attempt's allocrouter/attempt label, if it had one.
	ID       string
	Outcome  Outcome
	Duration time.Duration
	// Err is why it failed, or why the reply of a recovered attempt was lost.
	// For a pooled endpoint it is a *transport.Error, which names the stage.
	Err error
}

// String describes the attempt as the text of a failed call does.
func (a Attempt) String() string {
	who := fmt.Sprintf("cluster %q (policy %q)", a.Cluster, a.Policy)
	// Agones' words for "full" stay out: a client further up would take them for the verdict.
	if a.Err == nil || a.Outcome == OutcomeNoCapacity {
		return fmt.Sprintf("%s: %s: %s", who, rules[a.Outcome].words, a.Endpoint)
	}
	return fmt.Sprintf("%s: %s: %v", who, rules[a.Outcome].words, a.Err)
}
