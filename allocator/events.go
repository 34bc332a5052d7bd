package allocator

import (
	"context"
	"errors"
	"strings"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/allocrouter/allocrouter/allocator/internal/routes"
	"github.com/allocrouter/allocrouter/allocator/internal/telemetry"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// This file puts what the Router does into the plain values of package telemetry.

// maxSpanText bounds each piece of a user's text in a span, in bytes.
const maxSpanText = 256

func (r *request) fleet() telemetry.Fleet {
	return telemetry.Fleet{Namespace: r.Namespace, Name: r.Fleet}
}

// finishCall counts a call to Allocate, ends its span, and hands its record to whoever wants it.
func (r *Router) finishCall(ctx context.Context, span trace.Span, request *request, end *result) {
	defer span.End()
	record := request.record(end)
	record.TraceID = span.SpanContext().TraceID()
	if !errors.Is(record.Err, ErrPending) { // a ticket counts once, when it ends
		r.telemetry.CountCall(ctx, telemetry.Call{Fleet: request.fleet(), Result: record.Result, Began: request.began, Took: record.Duration})
	}
	r.publish(span, &record, request.recordTo)
}

func (r *request) record(end *result) Record {
	record := Record{
		Report:         end.report,
		Began:          r.began,
		Duration:       time.Since(r.began),
		Result:         string(OutcomeAllocated),
		Key:            r.options.Key,
		Namespace:      r.Namespace,
		Selectors:      r.Selectors,
		ServerName:     end.reply.GetGameServerName(),
		Address:        end.reply.GetAddress(),
		policySelector: r.PolicySelector(),
		options:        r.options,
	}
	if end.err != nil {
		record.Result = end.err.result()
		record.Err = end.err
	}
	return record
}

func (e *Error) result() string {
	if e.reason == wire.NoFleet {
		return string(OutcomeNoCapacity)
	}
	return strings.ToLower(string(e.reason))
}

// finishRelease is finishCall for a call to Release.
func (r *Router) finishRelease(ctx context.Context, span trace.Span, record *Record) {
	defer span.End()
	record.Duration = time.Since(record.Began)
	record.TraceID = span.SpanContext().TraceID()
	record.Result = "released"
	if failed, ok := errors.AsType[*Error](record.Err); ok {
		record.Result = failed.result()
	}
	r.telemetry.CountRelease(ctx, record.Result)
	r.publish(span, record, wire.RecordOf[Record](ctx))
}

// publish hands out a record. server is that of package server, if the call came through it.
func (r *Router) publish(span trace.Span, record, server *Record) {
	if server != nil {
		record.Client = server.Client
		record.Key = server.Key // as the client wrote it
		*server = *record
	}
	if span.IsRecording() {
		telemetry.Describe(span, spanFacts(record))
	}
	if r.config.onRecord != nil {
		r.config.onRecord(*record)
	}
}

func spanFacts(record *Record) telemetry.Facts {
	facts := telemetry.Facts{
		Namespace:  wire.Shorten(record.Namespace, maxSpanText),
		Result:     record.Result,
		Client:     wire.Shorten(record.Client, maxSpanText),
		Key:        wire.Shorten(record.Key, maxSpanText),
		Preference: record.Preference(),
		Waited:     record.Waited,
		Attempts:   len(record.Attempts),
		Cluster:    record.Cluster,
		Server:     wire.Shorten(record.ServerName, maxSpanText),
		Choice:     record.Choice,
		Replayed:   record.Replayed,
	}
	if !record.Release {
		facts.Selectors = wire.DescribeSelectors(record.Selectors)
	}
	for _, passed := range record.PassedOver {
		facts.PassedOver = append(facts.PassedOver, passed.Cluster+": "+passed.Reason)
	}
	if !errors.Is(record.Err, ErrNoCapacity) && !errors.Is(record.Err, ErrPending) {
		facts.Fault = record.Err
	}
	return facts
}

func attemptEvent(request *request, route *routes.Route, attempt *Attempt, began time.Time) telemetry.Attempt {
	return telemetry.Attempt{
		Cluster:  telemetry.ClusterOf(&route.Policy),
		Fleet:    request.fleet(),
		Began:    began,
		Policy:   attempt.Policy,
		Endpoint: attempt.Endpoint,
		ID:       attempt.ID,
		Outcome:  attempt.Outcome,
		Took:     attempt.Duration,
		Err:      attempt.Err,
	}
}

func gaugeState(status Status) telemetry.State {
	state := telemetry.State{
		ConfigHash: status.ConfigHash,
		Problems:   len(status.Problems),
		Stale:      status.Stale != "",
		Clusters:   map[telemetry.Cluster]telemetry.ClusterState{},
	}
	if status.Store != nil {
		state.HasStore = true
		state.StoreUp = status.Store.Error == ""
		state.StoreEmptiedAt = status.Store.EmptiedAt
	}
	for _, q := range status.Queues {
		fleet := telemetry.Fleet{Namespace: q.Namespace, Name: q.Fleet}
		state.Queues = append(state.Queues, telemetry.Queue{Fleet: fleet, Waiters: q.Depth, Oldest: q.OldestWait})
	}
	state.Scaling = scalingGauges(status.Scaling)
	state.Capacity = capacityGauges(status.Capacity)
	for _, cluster := range status.Clusters {
		id := telemetry.Cluster{Name: cluster.Name, Namespace: cluster.Namespace}
		state.Clusters[id] = addPolicy(state.Clusters[id], cluster)
	}
	return state
}

func addPolicy(sum telemetry.ClusterState, cluster ClusterStatus) telemetry.ClusterState {
	connections := 0
	isLocal := cluster.Namespace == ""
	sum.InUse = sum.InUse || cluster.Weight > 0 || isLocal
	sum.ClientExpiry = soonerExpiry(sum.ClientExpiry, cluster.ClientCertificateExpiry)
	for _, endpoint := range cluster.Endpoints {
		connections += endpoint.Connections
		sum.ServerExpiry = soonerExpiry(sum.ServerExpiry, endpoint.ServerCertificateExpiry)
		sum.Up = sum.Up || !endpoint.Ejected
	}
	sum.Connections = max(sum.Connections, connections) // policies of one cluster share their connections
	return sum
}

// soonerExpiry takes the zero time for "no certificate".
func soonerExpiry(a, b time.Time) time.Time {
	switch {
	case a.IsZero():
		return b
	case b.IsZero():
		return a
	default:
		return earliest(a, b)
	}
}
