//go:build soak

package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

// cluster is what games and the audit see of either cluster.
type cluster interface {
	// server returns an empty one if it is gone.
	server(name string) gameServer
	servers() []gameServer
	// end does to a server what its game does. The ending is not released.
	end(name string, how ending)
	// leave frees a match's room.
	leave(name, match string)
}

type gameServer struct {
	name      string
	allocated bool
	labels    map[string]string
	rooms     int64
	// tenants are the matches that have those rooms.
	tenants []string
}

func (gs gameServer) String() string {
	return fmt.Sprintf("%q (allocated %t, marked %t, attempt %q, match %q, %d rooms for %v)",
		gs.name, gs.allocated, gs.isMarked(), gs.labels[attemptLabel], gs.labels[matchLabel], gs.rooms, gs.tenants)
}

func (gs gameServer) isMarked() bool { return gs.labels["allocrouter/orphan"] == "true" }

// stockCluster is the fake of a cluster with Agones' own allocator, and its reaper.
type stockCluster struct {
	*allocatortest.Cluster
	// holding counts the replies that it is keeping back.
	holding atomic.Int64
}

func newStockCluster(t *testing.T) *stockCluster {
	c := new(stockCluster)
	c.Cluster = allocatortest.New(t, "stock", allocatortest.WithBatches(100*time.Millisecond), allocatortest.WithInterceptor(c.hold))
	return c
}

// hold keeps back the reply to a held call for as long as its router lives.
func (c *stockCluster) hold(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	reply, err := handle(ctx, req)
	request, _ := req.(*allocationpb.AllocationRequest)
	if err == nil && request.GetMetadata().GetLabels()[wayLabel] == string(heldCall) {
		c.holding.Add(1)
		defer c.holding.Add(-1)
		<-ctx.Done()
	}
	return reply, err
}

// misbehave has a fault for one second in every five.
func (c *stockCluster) misbehave(ctx context.Context, l *ledger) {
	faults := []func(on bool){
		c.SetDown,
		c.SetSilent,
		c.SetRejectClients,
		func(on bool) { c.SetDelay(map[bool]time.Duration{true: time.Second}[on]) },
		func(on bool) { c.LoseReplies(map[bool]int{true: 3}[on]) },
	}
	random := rand.New(rand.NewPCG(*seed, 2))
	for sleep(ctx, 4*time.Second) {
		set := faults[random.IntN(len(faults))]
		set(true)
		sleep(ctx, time.Second)
		set(false)
		l.count("faults of the stock cluster")
		c.Reap()
	}
}

func (c *stockCluster) server(name string) gameServer {
	gs, _ := c.Server(name)
	return fromFake(gs)
}

func (c *stockCluster) servers() (all []gameServer) {
	for _, gs := range c.Servers() {
		all = append(all, fromFake(gs))
	}
	return all
}

func fromFake(gs allocatortest.GameServer) gameServer {
	return gameServer{
		name: gs.Name, allocated: gs.Allocated, labels: gs.Labels, rooms: gs.Counters[roomCounter].Count, tenants: gs.Lists[tenantList].Values,
	}
}

func (c *stockCluster) end(name string, how ending) {
	switch how {
	case reused:
		c.ReturnToReady(name)
	case crashed:
		c.Crash(name)
	default:
		c.Release(name)
	}
}

func (c *stockCluster) leave(name, match string) {
	c.Update(name, func(gs *allocatortest.GameServer) {
		rooms := gs.Counters[roomCounter]
		rooms.Count--
		gs.Counters[roomCounter] = rooms
		tenants := gs.Lists[tenantList]
		tenants.Values = without(tenants.Values, match)
		gs.Lists[tenantList] = tenants
	})
}

func without(tenants []string, match string) []string {
	return slices.DeleteFunc(slices.Clone(tenants), func(tenant string) bool { return tenant == match })
}
