package allocator

import (
	"fmt"
	"time"
)

// Report says how a call went. See [ReportTo].
type Report struct {
	// Cluster, Policy and Endpoint are who served. They are empty after an error.
	Cluster, Policy, Endpoint string
	// Choice is the cluster's place in the call's [Preference], from 1. It is 0
	// if the call had none, or fell back past it.
	Choice int
	// Replayed means that the reply is that of an earlier or concurrent call,
	// in this process, with the same key.
	Replayed bool
	// Attempts are in order. One with [OutcomeUnknown] may have left an
	// [Orphan], even if a later one served.
	Attempts []Attempt
}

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
