package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http/httptest"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/autoscale"
)

const (
	wakeMatches = 20
	wakeBoot    = 2 * time.Second
	// cheapMax is too few for the matches, so the next cluster takes the rest.
	cheapMax = 15
)

var restingFleet = map[string]string{"agones.dev/fleet": "tournament"}

// wake has matches come for a Fleet that rests at zero in two clusters, and prints what its autoscalers are told.
func (t *traffic) wake(ctx context.Context, c *clusters) error {
	token := rand.Text()
	handler, err := autoscale.New(t.router, token)
	if err != nil {
		return err
	}
	webhook := httptest.NewTLSServer(handler)
	defer webhook.Close()
	for i, most := range []int{cheapMax, 100} {
		fleet := c.fakes[i].StartFleet(allocatortest.FleetSpec{
			Name: restingFleet["agones.dev/fleet"], Boot: wakeBoot, Sync: time.Second, Client: webhook.Client(),
			Webhook: fmt.Sprintf("%s/autoscale/%s?token=%s&buffer=0&max=%d", webhook.URL, c.fakes[i].Name(), token, most),
		})
		defer fleet.Close()
	}

	fmt.Fprintf(t.out, "\n-- a fleet rests at zero in two clusters, and its servers boot in %v\n", wakeBoot)
	for len(t.router.Status().Scaling) < 2 && ctx.Err() == nil {
		time.Sleep(callEvery)
	}
	shown := map[string]int{}
	t.printNewDecisions(shown)
	fmt.Fprintf(t.out, "-- %d matches come\n", wakeMatches)
	results := make(chan waitResult, wakeMatches)
	for i := range wakeMatches {
		go func() { results <- t.waitForServer(ctx, restingFleet, i+1) }()
	}
	for len(results) < wakeMatches {
		time.Sleep(callEvery)
		t.printNewDecisions(shown)
	}
	t.printServed(results, wakeMatches)
	return nil
}

// printNewDecisions keeps each cluster's last answer in shown.
func (t *traffic) printNewDecisions(shown map[string]int) {
	for _, decision := range t.router.Status().Scaling {
		if last, known := shown[decision.Cluster]; known && last == decision.Replicas {
			continue
		}
		shown[decision.Cluster] = decision.Replicas
		fmt.Fprintf(t.out, "%-9s is told to have %d servers", decision.Cluster, decision.Replicas)
		for _, reason := range decision.Reasons {
			fmt.Fprint(t.out, "; ", reason.Text)
		}
		fmt.Fprintln(t.out)
	}
}
