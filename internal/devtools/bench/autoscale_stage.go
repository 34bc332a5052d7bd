package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/autoscale"
	"github.com/allocrouter/allocrouter/allocator/redisstore"
	"github.com/allocrouter/allocrouter/internal/devtools/valkeytest"
	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// stagedCluster is a namespace that stands for a cluster, with one Fleet. Each is dearer than the one before.
type stagedCluster struct {
	// query is the webhook's. Without one, the Fleet has a Buffer autoscaler.
	query         string
	down, drained bool
	// stuck keeps its pods from being scheduled.
	stuck bool
}

// stage is three routers with a store, which take turns at the matches and at the webhook.
type stage struct {
	*autoscaling
	fleets   []*scaledFleet
	policies []policy.Policy
	token    string
	store    *valkeytest.Server
	routers  atomic.Pointer[[3]stagedRouter]
	turn     atomic.Uint32
	cleanups []func()
}

type stagedRouter struct {
	*allocator.Router
	store   *redisstore.Store
	webhook http.Handler
}

// start returns once the Fleets have their buffers.
func (s *stage) start(ctx context.Context, clusters []stagedCluster) error {
	store, stop, err := valkeytest.StartForTool(valkeytest.Options{})
	if err != nil {
		return err
	}
	s.store = store
	s.token = rand.Text()
	s.cleanups = append(s.cleanups, stop, func() { closeRouters(s.routers.Load()) })
	for i, cluster := range clusters {
		if err := s.addCluster(ctx, i, cluster); err != nil {
			return err
		}
	}
	if err := s.restartRouters(ctx); err != nil {
		return err
	}
	address, ca, err := s.serveWebhook()
	if err != nil {
		return err
	}
	for i, cluster := range clusters {
		scaling := fmt.Sprintf(`{"type": "Buffer", "buffer": {"bufferSize": %d, "maxReplicas": 1000}}`, s.buffer)
		if cluster.query != "" {
			url := fmt.Sprintf("https://%s/autoscale/%s?token=%s&%s", address, s.policies[i].Name, s.token, cluster.query)
			scaling = webhookPolicy(url, ca)
		}
		if err := s.fleets[i].create(ctx, s.template, cluster.stuck, scaling); err != nil {
			return err
		}
	}
	pause(ctx, s.boot+8*time.Second)
	return ctx.Err()
}

func (s *stage) addCluster(ctx context.Context, i int, cluster stagedCluster) error {
	fleet, err := newScaledFleet(ctx, s.config)
	if err != nil {
		return err
	}
	s.fleets = append(s.fleets, fleet)
	p := policy.Policy{
		Name: fmt.Sprint("cluster-", i), TargetNamespace: fleet.namespace, Priority: int32(i), Weight: 1,
		Endpoints: []string{s.endpoint}, SecretName: "client", TLS: policy.TLS{ChainOnly: true},
	}
	if cluster.drained {
		p.Weight = 0
	}
	if cluster.down {
		closed, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		p.Endpoints = []string{closed.Addr().String()}
		closed.Close()
	}
	s.policies = append(s.policies, p)
	return nil
}

// restartRouters replaces all three at once.
func (s *stage) restartRouters(ctx context.Context) (err error) {
	routers := new([3]stagedRouter)
	defer func() { closeRouters(routers) }()
	for i := range routers {
		r := &routers[i]
		if r.store, err = redisstore.Open(ctx, s.store.URL()); err != nil {
			return err
		}
		quiet := allocator.WithLogger(slog.New(slog.DiscardHandler))
		r.Router, err = allocator.New(ctx, policy.Static(s.policies...), mtls.Dir(s.secretDir), allocator.WithStore(r.store), quiet)
		if err != nil {
			return err
		}
		if r.webhook, err = autoscale.New(r.Router, s.token); err != nil {
			return err
		}
	}
	routers = s.routers.Swap(routers)
	return nil
}

func closeRouters(routers *[3]stagedRouter) {
	if routers == nil {
		return
	}
	for _, r := range routers {
		if r.Router != nil {
			r.Close()
		}
		if r.store != nil {
			r.store.Close()
		}
	}
}

func (s *stage) serveWebhook() (address string, ca []byte, err error) {
	authority := pki.MustIssue(nil, pki.Spec{Usage: pki.Authority, Name: "webhooks"})
	identity := pki.MustIssue(authority, pki.Spec{Usage: pki.Server, Name: "webhook", Hosts: []string{s.webhookIP}})
	listener, err := tls.Listen("tcp", net.JoinHostPort(s.webhookIP, "0"), &tls.Config{Certificates: []tls.Certificate{*identity.TLS}})
	if err != nil {
		return "", nil, fmt.Errorf("-webhook-ip: %w", err)
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.routers.Load()[s.turn.Add(1)%3].webhook.ServeHTTP(w, r)
	})}
	go func() { _ = server.Serve(listener) }() // it returns when it is closed
	s.cleanups = append(s.cleanups, func() { server.Close() })
	return listener.Addr().String(), authority.CertPEM, nil
}

func (s *stage) close() (err error) {
	for _, fleet := range s.fleets {
		err = errors.Join(err, fleet.remove())
	}
	for i := range s.cleanups {
		s.cleanups[len(s.cleanups)-1-i]()
	}
	return err
}

// stream is matches that come at those moments.
type stream struct {
	request *allocationpb.AllocationRequest
	moments []time.Duration
	wait    time.Duration
	// length is how long each match lasts, or 0 if it outlasts the measurement.
	length time.Duration
}

type playedMatch struct {
	at, took       time.Duration
	waited, failed bool
}

// play returns when each match has a server or has given up.
func (s *stage) play(ctx context.Context, matches stream) []playedMatch {
	played := make([]playedMatch, len(matches.moments))
	var calls sync.WaitGroup
	for i, at := range matches.moments {
		calls.Go(func() {
			pause(ctx, at)
			began := time.Now()
			var report allocator.Report
			reply, err := s.routers.Load()[i%3].Allocate(ctx, matches.request, allocator.WaitForCapacity(matches.wait), allocator.ReportTo(&report))
			played[i] = playedMatch{at: at, took: time.Since(began), waited: report.Waited > 0, failed: err != nil}
			if err == nil && matches.length > 0 {
				s.fleets[0].endAfter(reply.GetGameServerName(), matches.length)
			}
		})
	}
	calls.Wait()
	return played
}
