package cli

import (
	"context"
	"time"

	"github.com/allocrouter/allocrouter/examples/allocctl/internal/orphans"
)

// watchOrphans shows what the watchers do until ctx ends. It fails if all of them end sooner.
func watchOrphans(ctx context.Context, out *output, clusters []*orphans.Cluster, options orphans.ReapOptions, metricsAddress string) error {
	if metricsAddress != "" {
		stop, err := serveReaperMetrics(ctx, metricsAddress, clusters, options.MinAge)
		if err != nil {
			return err
		}
		defer stop()
	}
	events := make(chan orphans.Event)
	go func() {
		defer close(events)
		inEachCluster(ctx, clusters, func(ctx context.Context, cluster *orphans.Cluster) struct{} {
			cluster.Watch(ctx, options, events)
			return struct{}{}
		})
	}()
	for event := range events {
		out.show(reaperEvent(event))
	}
	if ctx.Err() == nil {
		return exitError{exitCheckFailed}
	}
	return nil
}

type reaperEvent orphans.Event

func (e reaperEvent) text(out *output) {
	prefix := e.Time.UTC().Format(time.RFC3339) + " " + e.Context
	switch server := e.Result; {
	case e.Error != "":
		out.line("%s: failed: %s", prefix, e.Error)
	case server == nil:
		out.line("%s: watching %s", prefix, e.Watching)
	case server.Reason == "":
		out.line("%s: %s/%s: %s", prefix, server.Namespace, server.Name, server.Action)
	default:
		out.line("%s: %s/%s: %s: %s", prefix, server.Namespace, server.Name, server.Action, server.Reason)
	}
}
