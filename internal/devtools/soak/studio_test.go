//go:build soak

package soak

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/devtools/rig"
	"github.com/allocrouter/allocrouter/internal/devtools/valkeytest"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

const (
	namespace = "default"
	// A match has a whole server of the Fleet arena, or a room on one of the Fleet lobby.
	arena, lobby = "arena", "lobby"
	bootTime     = 2 * time.Second
	syncEvery    = time.Second
)

// studio is everything that runs. Its first router and its second allocator live all day, so that what they leak adds up.
type studio struct {
	*testing.T
	rig        *rig.Rig
	ledger     *ledger
	store      *valkeytest.Server
	stock      *stockCluster
	ours       *ourCluster
	allocators [2]*replica
	routers    [3]*replica
	clients    [3]*allocator.Client

	credentials  mtls.Secret
	webhookToken string
	stockWeight  int64
	routerKills  int
	dayEnds      time.Time

	matches sync.WaitGroup
	// turn deals calls out over the routers.
	turn atomic.Int64
}

func openStudio(t *testing.T) *studio {
	s := &studio{T: t, ledger: newLedger(), webhookToken: rand.Text(), stockWeight: 100}
	s.store = valkeytest.Start(t, valkeytest.Options{})
	s.stock = newStockCluster(t)
	var err error
	s.rig, err = rig.New()
	s.must(err)
	t.Cleanup(s.rig.Close)
	s.ours = newOurCluster(t, s.rig.Path("kubeconfig"))
	s.credentials = s.rig.Client()
	s.credentials.Name = "ours"
	s.must(s.rig.Write("token", []byte(s.webhookToken)))

	for i := range s.allocators {
		s.allocators[i] = s.startReplica("--local-in-process", "--kubeconfig="+s.rig.Path("kubeconfig"))
	}
	s.writeManifests()
	for i := range s.routers {
		s.routers[i] = s.startReplica("--policies="+s.rig.Path(rig.Manifests), "--store="+s.store.URL(), "--key-lifetime=2m",
			"--autoscaler-port=0", "--autoscaler-tls-dir="+s.rig.Path("tls"), "--autoscaler-token-file="+s.rig.Path("token"))
		s.clients[i], err = allocator.Dial(t.Context(), s.routers[i].address, mtls.Static(s.credentials))
		s.must(err)
		t.Cleanup(func() { s.clients[i].Close() })
	}
	return s
}

func (s *studio) writeManifests() {
	ours := policy.Policy{Name: "ours", Namespace: namespace, TargetNamespace: namespace, SecretName: "ours", Priority: 1, Weight: 100}
	for _, r := range s.allocators {
		ours.Endpoints = append(ours.Endpoints, r.address)
	}
	policies := []policy.Policy{ours, s.stock.Policy(1, s.stockWeight)}
	s.check(s.rig.WriteManifests(policies, []mtls.Secret{s.credentials, s.stock.Secret()}))
}

// anyRouter returns the index of the next router that is alive, as a load balancer would.
func (s *studio) anyRouter() int {
	for {
		i := int(s.turn.Add(1)) % len(s.routers)
		if !s.routers[i].life().killed.Load() {
			return i
		}
	}
}

// startFleets starts both Fleets in both clusters. They have no servers but those that the autoscaler asks for.
func (s *studio) startFleets() {
	config, err := rig.ClientTLS(s.credentials)
	s.must(err)
	config.NextProtos = nil
	dialAnyRouter := func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, s.routers[s.anyRouter()].life().AutoscalerAddress)
	}
	// A connection that was kept would count among a router's descriptors.
	transport := &http.Transport{TLSClientConfig: config, DialContext: dialAnyRouter, DisableKeepAlives: true}
	client := &http.Client{Transport: transport, Timeout: 15 * time.Second}
	webhook := func(cluster string) string {
		return fmt.Sprintf("https://127.0.0.1/autoscale/%s?token=%s&max=100", cluster, s.webhookToken)
	}
	for _, fleet := range []string{arena, lobby} {
		spec := allocatortest.FleetSpec{Name: fleet, Boot: bootTime, Sync: syncEvery, Client: client, Webhook: webhook("stock")}
		s.Cleanup(s.stock.StartFleet(spec).Close)
		s.ours.startFleet(fleet, client, webhook("ours"))
	}
}

func (s *studio) logf(format string, args ...any) {
	fmt.Fprintf(s.Output(), "%s  %s\n", time.Now().Format(time.TimeOnly), fmt.Sprintf(format, args...))
}

// must is for the test's own goroutine, and check for any.
func (s *studio) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *studio) check(err error) {
	s.Helper()
	if err != nil {
		s.Error(err)
	}
}
