package main

import (
	"context"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"
)

// measureFailover times single requests through each router while its preferred cluster has a fault.
func (b *bench) measureFailover(ctx context.Context) error {
	if !b.failover {
		return nil
	}
	preferred := b.clusters.preferred
	table := tabwriter.NewWriter(b.out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(table, "\nthe preferred cluster\troute\twhile healthy\tfirst request\tafterwards\tback within\t\n")
	faults := []struct {
		name string
		set  func(bool)
	}{
		{"refuses connections", preferred.SetDown},
		{"rejects our certificate", preferred.SetRejectClients},
		{"goes silent", preferred.SetSilent},
	}
	for _, fault := range faults {
		for _, r := range b.routes {
			if r.set != oneCluster {
				continue
			}
			timer := failoverTimer{route: r, preferred: preferred.Name()}
			cells := timer.timeFault(ctx, fault.set)
			if timer.err != nil {
				return fmt.Errorf("%s, while the preferred cluster %s: %w", r.name, fault.name, timer.err)
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t\n", fault.name, r.name, strings.Join(cells, "\t"))
		}
	}
	return table.Flush()
}

// failoverTimer makes no more calls after one has failed.
type failoverTimer struct {
	route       *route
	preferred   string
	onPreferred bool // whether that cluster served the last call
	err         error
}

func (t *failoverTimer) timeFault(ctx context.Context, setFault func(bool)) []string {
	t.awaitPreferred(ctx)
	healthy := t.medianOfCalls(ctx, 101)
	setFault(true)
	first := t.call(ctx)
	afterwards := t.medianOfCalls(ctx, 3)
	setFault(false)
	back := t.awaitPreferred(ctx)
	return []string{formatDuration(healthy), formatDuration(first), formatDuration(afterwards), formatDuration(back)}
}

func (t *failoverTimer) call(ctx context.Context) time.Duration {
	if t.err != nil {
		return 0
	}
	start := time.Now()
	reply, err := t.route.client.Allocate(ctx, request(failoverPair))
	t.err = err
	t.onPreferred = strings.HasPrefix(reply.GetGameServerName(), t.preferred)
	return time.Since(start)
}

func (t *failoverTimer) medianOfCalls(ctx context.Context, n int) time.Duration {
	took := make([]time.Duration, n)
	for i := range took {
		took[i] = t.call(ctx)
	}
	return percentile(took, 50)
}

func (t *failoverTimer) awaitPreferred(ctx context.Context) time.Duration {
	start := time.Now()
	for {
		t.call(ctx)
		if t.onPreferred || t.err != nil {
			return time.Since(start)
		}
		time.Sleep(10 * time.Millisecond)
	}
}
