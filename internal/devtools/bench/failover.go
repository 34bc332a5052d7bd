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
	for _, fault := range []struct {
		name string
		set  func(bool)
	}{{"refuses connections", preferred.SetDown}, {"rejects our certificate", preferred.SetRejectClients}, {"goes silent", preferred.SetSilent}} {
		for _, r := range b.routes {
			if r.set != oneCluster {
				continue
			}
			row, err := b.timeFault(ctx, r, fault.set)
			if err != nil {
				return fmt.Errorf("%s, while the preferred cluster %s: %w", r.name, fault.name, err)
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t\n", fault.name, r.name, row)
		}
	}
	return table.Flush()
}

func (b *bench) timeFault(ctx context.Context, r *route, setFault func(bool)) (row string, err error) {
	onPreferred := false
	// timeCalls returns the median time of n calls, one after another.
	timeCalls := func(n int) time.Duration {
		took := make([]time.Duration, n)
		for i := 0; i < n && err == nil; i++ {
			began := time.Now()
			reply, failure := r.client.Allocate(ctx, request(failoverPair))
			took[i], onPreferred, err = time.Since(began), strings.HasPrefix(reply.GetGameServerName(), b.clusters.preferred.Name()), failure
		}
		return median(took, func(d time.Duration) time.Duration { return d })
	}
	awaitPreferred := func() time.Duration {
		began, tick := time.Now(), time.Tick(10*time.Millisecond)
		for timeCalls(1); !onPreferred && err == nil; timeCalls(1) {
			<-tick
		}
		return time.Since(began)
	}
	awaitPreferred()
	healthy := timeCalls(101)
	setFault(true)
	first, afterwards := timeCalls(1), timeCalls(3)
	setFault(false)
	return strings.Join([]string{short(healthy), short(first), short(afterwards), short(awaitPreferred())}, "\t"), err
}
