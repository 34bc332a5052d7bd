package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/devtools/issuertest"
	"github.com/allocrouter/allocrouter/internal/devtools/rig"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// The fleets that calls ask for.
const (
	stockedFleet = "arena"
	roomFleet    = "halls"
	lateFleet    = "late"  // its servers come while calls wait
	emptyFleet   = "empty" // the studio's waiters wait for it throughout
)

const longWait = 10 * time.Minute

// size is all that grows with a studio. Each policy has a cluster of its own, with every
// fleet, and the servers are spread over them all. The keys and waiters are each router's.
type size struct{ policies, fleets, servers, keys, waiters, replyBytes int }

func (s size) times(n int) size {
	return size{s.policies * n, s.fleets * n, s.servers * n, s.keys * n, s.waiters * n, s.replyBytes * n}
}

// studio is fake clusters with our allocator, an embedded router, two servers, and the ways to them.
type studio struct {
	rig      *rig.Rig
	size     size
	fakes    *fakes
	ways     []way
	cleanups []func()
}

// way is one way in.
type way struct {
	frontEnd
	name      string
	serverPID int
}

// Cleanup, TempDir and Fatal are what an issuer needs.
func (s *studio) Cleanup(cleanup func()) { s.cleanups = append(s.cleanups, cleanup) }
func (s *studio) TempDir() string        { return s.rig.Path(".") }
func (s *studio) Fatal(args ...any)      { log.Fatal(args...) }

func (s *studio) close() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}

func (s *studio) open(ctx context.Context) error {
	if err := s.startClusters(); err != nil {
		return err
	}
	router, err := allocator.New(ctx, policy.Static(s.fakes.Policies...), mtls.Static(s.fakes.Secrets...), quietly)
	if err != nil {
		return err
	}
	s.Cleanup(func() { router.Close() })
	s.ways = append(s.ways, way{name: "library", frontEnd: goCaller{router}})

	issuer := issuertest.Start(s)
	flags := []string{
		"--oidc-issuer=" + issuer.URL, "--oidc-audience=" + issuertest.Audience, "--oidc-ca-file=" + issuer.CAFile,
		"--grant=default=" + issuer.URL + "#load", "--grant=default=ca.crt",
	}
	shared, err := s.startServer(flags...)
	if err != nil {
		return err
	}
	own, err := s.startServer(append(flags, "--http-port=-1")...)
	if err != nil {
		return err
	}
	certificate := s.rig.Client()
	token := mtls.Secret{CA: certificate.CA, Token: []byte(issuer.Token("load"))}
	if err := errors.Join(s.addWays(ctx, "certificate", certificate, shared, own), s.addWays(ctx, "token", token, shared, own)); err != nil {
		return err
	}

	filled := map[int]bool{}
	for _, w := range s.ways {
		if !filled[w.serverPID] {
			filled[w.serverPID] = true
			err = errors.Join(err, s.fill(ctx, w))
		}
	}
	return err
}

var quietly = allocator.WithLogger(slog.New(slog.DiscardHandler))

// startClusters makes the first one the preferred, where the turns add their servers.
func (s *studio) startClusters() (err error) {
	s.fakes, err = startFakes(fakeSpec{Clusters: s.size.policies, Direct: true, Padding: s.size.replyBytes})
	if err != nil {
		return err
	}
	s.Cleanup(s.fakes.close)
	s.fakes.Policies[0].Priority = 0
	const spare = 100 // for the calls that connect
	supplies := []supply{{Fleet: stockedFleet, Servers: spare}}
	for cluster := range s.size.policies {
		for _, fleet := range []string{stockedFleet, roomFleet, lateFleet, emptyFleet} {
			supplies = append(supplies, supply{Cluster: cluster, Fleet: fleet})
		}
		for fleet := range s.size.fleets {
			each := s.size.servers / s.size.policies / s.size.fleets
			supplies = append(supplies, supply{Cluster: cluster, Fleet: fmt.Sprint("fleet-", fleet), Servers: each})
		}
	}
	for _, more := range supplies {
		if err := s.fakes.add(more); err != nil {
			return err
		}
	}
	return s.rig.WriteManifests(s.fakes.Policies, s.fakes.Secrets)
}

func (s *studio) startServer(flags ...string) (*rig.Server, error) {
	server, err := s.rig.StartServer(func(rig.LogLine) {}, flags...)
	if err == nil {
		s.Cleanup(func() { _ = server.Kill() })
	}
	return server, err
}

func (s *studio) addWays(ctx context.Context, proof string, as mtls.Secret, shared, own *rig.Server) error {
	add := func(name string, to *rig.Server, through frontEnd) {
		s.ways = append(s.ways, way{name: name + ", " + proof, serverPID: to.PID, frontEnd: through})
	}
	client, err := allocator.Dial(ctx, shared.Address, mtls.Static(as), quietly)
	if err != nil {
		return err
	}
	s.Cleanup(func() { client.Close() })
	add("Dial", shared, goCaller{client})

	config, err := rig.ClientTLS(as)
	if err != nil {
		return err
	}
	for _, port := range []struct {
		name   string
		server *rig.Server
	}{{"gRPC, own port", own}, {"gRPC, shared port", shared}} {
		conn, err := grpc.NewClient("passthrough:///"+port.server.Address, grpc.WithTransportCredentials(credentials.NewTLS(config)))
		if err != nil {
			return err
		}
		s.Cleanup(func() { conn.Close() })
		add(port.name, port.server, grpcCaller{conn: conn, token: string(as.Token)})
	}

	transport := &http.Transport{TLSClientConfig: config.Clone(), ForceAttemptHTTP2: true}
	s.Cleanup(transport.CloseIdleConnections)
	add("REST", shared, restCaller{transport: transport, url: "https://" + shared.Address, token: string(as.Token)})

	program, err := newAllocctlCaller(s.rig, proof, shared.Address, as)
	add("allocctl", shared, program)
	return err
}

// fill gives the router behind a way its keys and its waiters.
func (s *studio) fill(ctx context.Context, w way) error {
	if err := s.fakes.add(supply{Fleet: stockedFleet, Servers: s.size.keys}); err != nil {
		return err
	}
	var callers errgroup.Group
	callers.SetLimit(16)
	for i := range s.size.keys {
		callers.Go(func() error {
			return w.allocate(ctx, serverOf(stockedFleet), withKey(fmt.Sprint("earlier-", w.serverPID, "-", i)))
		})
	}
	if err := callers.Wait(); err != nil {
		return fmt.Errorf("%s, making its keys: %w", w.name, err)
	}

	ctx, cancel := context.WithCancel(ctx)
	var waiters sync.WaitGroup
	s.Cleanup(waiters.Wait)
	s.Cleanup(cancel)
	for i := range s.size.waiters {
		options := withKey(fmt.Sprint("waiter-", w.serverPID, "-", i))
		options.Wait = longWait
		waiters.Go(func() { _ = w.allocate(ctx, serverOf(emptyFleet), options) })
		if !rig.Await(ctx, time.Minute, func() bool { return i%100 != 99 || errors.Is(w.find(ctx, options.Key), allocator.ErrPending) }) {
			return fmt.Errorf("%s: its waiters do not wait", w.name)
		}
	}
	return nil
}

func serverOf(fleet string) *allocationpb.AllocationRequest {
	req := request(oneCluster)
	req.GameServerSelectors[0].MatchLabels[fleetLabel] = fleet
	return req
}

func roomOf(fleet string) *allocationpb.AllocationRequest {
	req := serverOf(fleet)
	req.GameServerSelectors = slices.Insert(req.GameServerSelectors, 0, &allocationpb.GameServerSelector{
		MatchLabels:     map[string]string{fleetLabel: fleet},
		GameServerState: allocationpb.GameServerSelector_ALLOCATED,
		Counters:        map[string]*allocationpb.CounterSelector{"rooms": {MinAvailable: 1}},
	})
	req.Counters = map[string]*allocationpb.CounterAction{"rooms": {Action: wrapperspb.String("Increment"), Amount: wrapperspb.Int64(1)}}
	return req
}
