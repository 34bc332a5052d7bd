package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/allocrouter/allocrouter/allocator"
)

// failoverTrace is a span exporter that keeps the first call with more than one
// attempt. A real program would export over OTLP.
type failoverTrace struct {
	mu       sync.Mutex
	attempts []sdktrace.ReadOnlySpan // of the call under way
	kept     []sdktrace.ReadOnlySpan
}

func (f *failoverTrace) ExportSpans(_ context.Context, spans []sdktrace.ReadOnlySpan) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, span := range spans {
		if span.Parent().IsValid() {
			f.attempts = append(f.attempts, span)
			continue
		}
		if f.kept == nil && len(f.attempts) > 1 {
			f.kept = slices.Insert(f.attempts, 0, span)
		}
		f.attempts = nil
	}
	return nil
}

func (*failoverTrace) Shutdown(context.Context) error { return nil }

func (f *failoverTrace) String() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	var text strings.Builder
	for i, span := range f.kept {
		name := span.Name()
		if i > 0 {
			name = "  " + name // an attempt, under its call
		}
		took := span.EndTime().Sub(span.StartTime())
		outcome := cmp.Or(attributeOf(span, "allocrouter.outcome"), attributeOf(span, "allocrouter.result"))
		fmt.Fprintf(&text, "  %-40s%9s  %-9s %s\n", name, millis(took), attributeOf(span, "allocrouter.cluster"), outcome)
		if cause := span.Status().Description; cause != "" {
			fmt.Fprintf(&text, "      %s\n", cause)
		}
	}
	return text.String()
}

func attributeOf(span sdktrace.ReadOnlySpan, key attribute.Key) string {
	attributes := attribute.NewSet(span.Attributes()...)
	value, _ := attributes.Value(key)
	return value.AsString()
}

// orphanList collects what the router reports of servers that nobody was given.
type orphanList struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *orphanList) add(orphan allocator.Orphan) {
	l.mu.Lock()
	defer l.mu.Unlock()
	fmt.Fprintf(&l.text, "Orphan found afterwards: %s, taken for %s, is %s: %s\n",
		orphan.Server.GetGameServerName(), orphan.Key, orphan.State, orphan.Reason)
}

func (l *orphanList) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
