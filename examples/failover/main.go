// Command failover shows a Router riding out an outage, a lost reply and a peak,
// and waking a fleet.
// It needs nothing but Go: the three Agones clusters are fakes on loopback,
// reached over real mTLS through policy and Secret manifests.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "failover:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer) error {
	clusters, err := startClusters()
	if err != nil {
		return err
	}
	defer clusters.close()

	traces := &failoverTrace{}
	orphans := &orphanList{}
	router, err := allocator.New(ctx, policy.Files(clusters.policies), mtls.Manifests(clusters.secrets),
		allocator.WithOrphanHandler(orphans.add),
		allocator.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSyncer(traces))),
		allocator.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return err
	}
	defer router.Close()

	for _, cluster := range router.Status().Clusters {
		fmt.Fprintf(out, "%-9s priority %d, weight %3d, at %s\n",
			cluster.Name, cluster.Priority, cluster.Weight, cluster.Endpoints[0].Address)
	}
	players := newTraffic(router, out)
	preferred := clusters.fakes[0]
	players.send(ctx, 2*time.Second, "all is well")
	clusters.crashDuringNextCall()
	players.send(ctx, 2*time.Second, preferred.Name()+" goes down in the middle of a call")
	preferred.SetDown(false)
	players.send(ctx, 3*time.Second, preferred.Name()+" is back")
	preferred.LoseReplies(1)
	players.send(ctx, 2*time.Second, preferred.Name()+" allocates a server, and the reply is lost")
	for router.Status().OrphanSearches > 0 && ctx.Err() == nil {
		players.send(ctx, time.Second, "an orphan is still being looked for")
	}

	fmt.Fprintf(out, "\nThe trace of the call that %s went down in:\n%s\n", preferred.Name(), traces)
	fmt.Fprintf(out, "%sLost reply recovered: %s\n", orphans, strings.Join(players.recovered, "; "))
	players.peak(ctx, clusters)
	if err := players.wake(ctx, clusters); err != nil {
		return err
	}

	allocated, marked := clusters.countServers()
	leaked := allocated - players.served - marked
	fmt.Fprintf(out, "\n%d matches served, %d failed. %d servers allocated, %d marked as orphans, %d leaked.\n",
		players.served, len(players.failures), allocated, marked, leaked)
	if leaked != 0 {
		return errors.New("the clusters' ledgers do not add up")
	}
	return errors.Join(players.failures...)
}
