package simulation_test

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/policy"
)

// cluster is a fake whose requests are recorded, and can be made to land late.
type cluster struct {
	*allocatortest.Cluster
	policy  policy.Policy
	history *history
	// lateness holds the delays of its next few requests.
	lateness chan time.Duration
	games    *games

	shortcuts        *shortcuts
	connectionFaults atomic.Int32
}

func (r *round) startClusters() {
	r.network = allocatortest.NewNetwork()
	r.batch = oneOf(r, 0, 50*time.Millisecond, 500*time.Millisecond)
	r.startCluster("a", 0, 60, allocatortest.WithEndpoints(2))
	r.startCluster("b", 0, 40, allocatortest.WithSharedPort(), allocatortest.WithReplicas(3))
	r.startCluster("c", 1, 100, allocatortest.WithoutHealth(), allocatortest.WithNoServerCode(codes.OK))
}

func (r *round) startCluster(name string, priority int32, weight int64, shape ...allocatortest.Option) {
	c := &cluster{history: r.history, shortcuts: &r.shortcuts, lateness: make(chan time.Duration, 4)}
	c.games = &games{cluster: c, history: r.history, seed: r.random.Uint64(), closed: r.closed}
	shape = append(shape, r.allocators.options(name)...)
	shape = append(shape, allocatortest.WithWatch(c.watch), allocatortest.WithServiceInterceptor(c.interceptService))
	c.Cluster = allocatortest.New(r.t, name, append(shape,
		allocatortest.WithNetwork(r.network), allocatortest.WithBatches(r.batch), allocatortest.WithInterceptor(c.intercept))...)
	c.policy = c.Policy(priority, weight)
	c.addServers(*roundRequests/3, arenaFleet)
	c.games.addServers(4 + *roundRequests/100)
	c.AddServers(20+*roundRequests/40, allocatortest.GameServer{Labels: inFleet(roomsFleet), Lists: map[string]allocatortest.List{}})
	r.clusters = append(r.clusters, c)
}

// addServers adds servers for one match each.
func (c *cluster) addServers(n int, fleet string) {
	c.AddServers(n, allocatortest.GameServer{
		Labels:   inFleet(fleet),
		Counters: map[string]allocatortest.Counter{},
		Lists:    map[string]allocatortest.List{},
	})
}

// watch hears of every write to the cluster's servers.
func (c *cluster) watch(gs allocatortest.GameServer) {
	switch gs.Labels[fleetLabel] {
	case reusedFleet:
		c.games.watch(gs)
	case roomsFleet:
		c.history.counted(gs)
	}
}

func (c *cluster) intercept(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	c.shortcuts.arrived(ctx, c, handle)
	return c.serve(context.WithoutCancel(ctx), req.(*allocationpb.AllocationRequest), handle)
}

func (c *cluster) serve(ctx context.Context, req *allocationpb.AllocationRequest, handle grpc.UnaryHandler) (any, error) {
	if trouble := req.GetMetadata().GetAnnotations()[troubleAnnotation]; trouble != "" {
		return nil, c.refuse(trouble)
	}
	land := func(late bool) (any, error) {
		answer, err := handle(ctx, req)
		if server, _ := answer.(*allocationpb.AllocationResponse); server != nil {
			c.history.landed(req, server.GetGameServerName(), late)
		}
		return answer, err
	}
	select {
	case delay := <-c.lateness: // a proxy gives up on a request that it has passed on
		time.AfterFunc(delay, func() { _, _ = land(true) })
		return nil, status.Error(codes.Unavailable, "upstream timed out")
	default:
		return land(false)
	}
}

func (r *round) planClusterFaults() {
	if !r.clusterFaults {
		return
	}
	for _, c := range r.clusters {
		r.planFaults(2*time.Second, 4*time.Second, func() fault {
			if r.allocators == bothKinds && r.chance(10) {
				return r.drawRollout(c)
			}
			if r.chance(35) {
				return r.drawOutage(c)
			}
			return r.drawMishap(c)
		})
	}
}

// drawOutage returns a fault that lasts.
func (r *round) drawOutage(c *cluster) fault {
	delay := r.upTo(2 * time.Second)
	replica := r.random.IntN(len(c.Replicas()))
	return oneOf(r,
		c.overConnections(switched("cluster down", c.SetDown)),
		c.overConnections(switched("cluster silent", c.SetSilent)),
		switched("cluster full", c.SetFull),
		switched("cluster hung", func(on bool) { c.SetHung(on) }),
		switched("replica hung", func(on bool) { c.SetHung(on, replica) }),
		fault{"cluster slow", func(lasts time.Duration) {
			c.SetDelay(delay)
			time.Sleep(lasts)
			c.SetDelay(0)
		}},
		c.overConnections(fault{"GOAWAY, then silence", func(lasts time.Duration) {
			c.GoAwayThenSilence()
			time.Sleep(lasts)
			c.SetSilent(false)
		}}),
	)
}

// drawMishap returns a fault that befalls the next few requests.
func (r *round) drawMishap(c *cluster) fault {
	lateness := r.upTo(latestLanding >> r.random.IntN(8))
	if r.allocators != onlyAgones { // ours writes nothing long after a request's deadline, and routers rely on that
		lateness /= 4
	}
	hideFor := r.upTo(3 * time.Second)
	loseReplies := c.overConnections(momentary("replies lost", func() { c.LoseReplies(2) }))
	holdRequest := momentary("request held up", func() {
		select {
		case c.lateness <- lateness:
		default:
		}
	})
	failUpdates := momentary("updates made to fail", func() { c.FailUpdates(2, hideFor) })
	return oneOf(r, loseReplies, loseReplies, holdRequest, holdRequest, failUpdates)
}
