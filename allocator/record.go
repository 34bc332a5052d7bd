package allocator

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// maxPreferenceText bounds Record.Preference, in bytes.
const maxPreferenceText = 512

// Record explains one call to [Router.Allocate] or [Router.Release] that has ended.
type Record struct {
	// Report is empty for a release.
	Report
	// Release is set for a call to Release.
	Release  bool
	Began    time.Time
	Duration time.Duration
	// Result is "allocated", "released", or the error's reason as the metrics have it, such as "no_capacity".
	Result string
	Err    error
	// TraceID is zero if the call was in no trace.
	TraceID trace.TraceID

	// Client is who asked, if the call came through package server with a certificate or a token.
	Client string
	// Key is the call's [IdempotencyKey], if it had one.
	Key string
	// Namespace is that of the request.
	Namespace string
	// Selectors are the request's own, not copies.
	Selectors []*allocationpb.GameServerSelector
	// ServerName and Address are those of the game server, if there is one.
	ServerName, Address string

	policySelector map[string]string
	options        wire.Options
}

// WithRecordHandler has handle called with the record of each call, just before
// the call returns and on its goroutine. So it must be quick, and safe for concurrent use.
func WithRecordHandler(handle func(Record)) Option {
	return option(func(c *config) { c.onRecord = handle })
}

// Preference says in words where the call asked to go and how long it would
// wait, such as "prefer region=eu,us only; wait 30s". It is empty if it left that to the policies.
func (r Record) Preference() string {
	var parts []string
	options := &r.options
	switch {
	case options.Pinned:
		parts = append(parts, "in cluster "+options.Cluster)
	case options.Latency != nil:
		parts = append(parts, describeLatency(options.Latency))
	case options.Only:
		parts = append(parts, "prefer "+withLabel(options.Label, options.Prefer)+" only")
	case len(options.Prefer) > 0:
		parts = append(parts, "prefer "+withLabel(options.Label, options.Prefer))
	case options.LocalOnly:
		parts = append(parts, "local only")
	}
	for _, label := range slices.Sorted(maps.Keys(r.policySelector)) {
		parts = append(parts, "policies with "+label+"="+r.policySelector[label])
	}
	if options.Wait > 0 {
		parts = append(parts, "wait "+options.Wait.String())
	}
	if options.AtMostOnce {
		parts = append(parts, "at most once")
	}
	return wire.Shorten(strings.Join(parts, "; "), maxPreferenceText)
}

func withLabel(label string, values []string) string {
	if label == "" {
		return strings.Join(values, ",")
	}
	return label + "=" + strings.Join(values, ",")
}

func describeLatency(latency *wire.Latency) string {
	var steps []string
	for _, step := range latency.Steps {
		text := step.Limit.String()
		if step.For > 0 {
			text += "/" + step.For.String()
		}
		steps = append(steps, text)
	}
	return fmt.Sprintf("latency %s with worst pings %s", withLabel(latency.Label, steps), latency.DescribeWorst())
}
