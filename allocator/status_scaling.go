package allocator

import (
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/scaler"
	"github.com/allocrouter/allocrouter/allocator/internal/telemetry"
)

// ScalingDecision is the last answer to one Fleet's FleetAutoscaler, by any router that shares the store.
type ScalingDecision struct {
	Cluster string `json:"cluster"`
	// Namespace is the Fleet's.
	Namespace string    `json:"namespace"`
	Fleet     string    `json:"fleet"`
	At        time.Time `json:"at"`
	// Replicas is the answer. It is the sum of the next four, but at most Max.
	Replicas int `json:"replicas"`
	// InUse is the Allocated and Reserved servers.
	InUse int `json:"inUse"`
	// Waiting is the servers for matches that have none yet, and Buffer those for matches to come.
	Waiting int `json:"waiting"`
	Buffer  int `json:"buffer"`
	// Held is the servers that are not needed, and are given up slowly.
	Held int `json:"held"`
	Max  int `json:"max"`
	// LeadTime is how long a server takes from an answer until it shows as Ready. It is 0 until that has been seen.
	LeadTime time.Duration   `json:"leadTimeNanos"`
	Reasons  []ScalingReason `json:"reasons,omitempty"`
}

// ScalingReason is something that shaped a [ScalingDecision].
type ScalingReason struct {
	// Code is a word for programs, such as "waiting" or "at_max". Later releases may add more.
	Code string `json:"code"`
	Text string `json:"text"`
}

func scalingDecisions(fleets []*scaler.Fleet) (decisions []ScalingDecision) {
	for _, f := range fleets {
		d := &f.Decision
		decision := ScalingDecision{
			Cluster: f.Cluster, Namespace: f.Namespace, Fleet: f.Name, At: f.AskedAt,
			Replicas: d.Replicas, InUse: d.InUse, Waiting: d.Waiting, Buffer: d.Buffer, Held: d.Held,
			Max: f.Max, LeadTime: f.Pipeline.Lead,
		}
		for _, reason := range d.Reasons {
			decision.Reasons = append(decision.Reasons, ScalingReason(reason))
		}
		decisions = append(decisions, decision)
	}
	return decisions
}

func scalingGauges(decisions []ScalingDecision) (gauges []telemetry.Scaling) {
	for _, d := range decisions {
		gauge := telemetry.Scaling{
			Cluster: telemetry.Cluster{Name: d.Cluster, Namespace: d.Namespace}, Fleet: d.Fleet, Replicas: d.Replicas, LeadTime: d.LeadTime,
			Parts: map[string]int{"in_use": d.InUse, "waiting": d.Waiting, "buffer": d.Buffer, "held": d.Held},
		}
		for _, reason := range d.Reasons {
			gauge.Reasons = append(gauge.Reasons, reason.Code)
		}
		gauges = append(gauges, gauge)
	}
	return gauges
}
