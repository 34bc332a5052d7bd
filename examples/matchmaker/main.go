// Command matchmaker is a small director, of the kind that runs beside Open
// Match. It is meant to be copied; director.go has the part that allocates.
//
// It makes up tickets, gets servers for their matches and ends. It runs on fake
// clusters unless it is given --policies. Those must be in the namespace
// "default" and have a "region" label, and the servers that it takes are real.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

type settings struct {
	policies, regions, fleet string
	tickets                  int
}

// leavers leave before their match starts: one match is cancelled, and another has a seat to fill.
var leavers = []string{"ticket-2", "ticket-5", "ticket-14"}

func main() {
	var s settings
	flag.StringVar(&s.policies, "policies", "", "`files` or folders of policies and Secrets, separated by commas (default: fake clusters)")
	flag.StringVar(&s.regions, "regions", "eu,us,asia", "`values` of the policies' region label, separated by commas")
	flag.StringVar(&s.fleet, "fleet", "arena", "the `fleet` to allocate from")
	flag.IntVar(&s.tickets, "tickets", 24, "how many tickets to make up")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, s, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "matchmaker:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, s settings, out io.Writer) error {
	regions := strings.Split(s.regions, ",")
	policies := policy.Files(strings.Split(s.policies, ",")...)
	secrets := mtls.Manifests(strings.Split(s.policies, ",")...)
	if s.policies == "" {
		var fakes []*allocatortest.Cluster
		var routes []policy.Policy
		for i, region := range regions {
			// The first is too small, so that a match spills over to its second choice.
			fake, err := allocatortest.Start(region, allocatortest.WithServers(1+3*i))
			if err != nil {
				return err
			}
			defer fake.Close()
			fakes = append(fakes, fake)
			routes = append(routes, regionPolicy(fake))
		}
		policies = policy.Static(routes...)
		secrets = allocatortest.Secrets(fakes...)
	}

	log := slog.New(slog.NewTextHandler(out, nil))
	router, err := allocator.New(ctx, policies, secrets, allocator.WithLogger(log))
	if err != nil {
		return err
	}
	// A signal closes the router, which ends the waits. Cancelling a call that was sent could leak its server.
	defer context.AfterFunc(ctx, func() { router.Close() })()
	d := director{router: router, fleet: s.fleet, log: log}
	released := d.run(context.WithoutCancel(ctx), madeUpTickets(s.tickets, regions))
	log.Info("done", "assigned", max(s.tickets, 0)-len(released), "released", len(released))
	return errors.Join(ctx.Err(), router.Close())
}

func regionPolicy(fake *allocatortest.Cluster) policy.Policy {
	p := fake.Policy(1, 100)
	p.Labels = map[string]string{"region": fake.Name()}
	return p
}

// madeUpTickets spreads players over the regions. Each is near one region, can
// play in the next, and is too far from the others.
func madeUpTickets(n int, regions []string) (tickets []*ticket) {
	for i := range n {
		pings := map[string]time.Duration{}
		for distance := range regions {
			pings[regions[(i+distance)%len(regions)]] = time.Duration(20+90*distance) * time.Millisecond
		}
		id := fmt.Sprint("ticket-", i+1)
		tickets = append(tickets, &ticket{id: id, pings: pings, left: slices.Contains(leavers, id)})
	}
	return tickets
}
