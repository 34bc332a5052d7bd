package direct_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/direct"
	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
)

var chaosCalls = flag.Int("calls", 600, "how many calls TestEverythingIsAccountedFor makes")

// chaos is three replicas that keep failing, and a ledger of what their callers were told.
type chaos struct {
	*world
	replicas [3]atomic.Pointer[replica]
	faults   struct{ lostReplies, failedYetStored, failed, kills, drops, rivalTook, inDoubt atomic.Int64 }

	mu sync.Mutex
	// holders has, for each server, the calls that hold it or a seat on it. shutDown has the servers that were given back.
	holders  map[string][]string
	shutDown []string
}

// TestEverythingIsAccountedFor has callers take and give back servers and rooms
// while replies are lost, writes fail after they were stored, watches are dropped,
// replicas are killed and a rival allocates too. The stored servers must agree with the ledger.
func TestEverythingIsAccountedFor(t *testing.T) {
	servers := controlplane.NewFleet("whole", *chaosCalls/2)
	for _, gs := range controlplane.NewFleet("rooms", *chaosCalls/10) {
		servers = append(servers, gs.WithLabels(map[string]string{"agones.dev/fleet": "rooms"}))
	}
	c := &chaos{world: newWorld(t, servers...), holders: map[string][]string{}}
	for i := range c.replicas {
		c.replicas[i].Store(c.unreliableReplica())
	}

	var callers sync.WaitGroup
	var next atomic.Int64
	for range 12 {
		callers.Go(func() {
			for n := next.Add(1); n <= int64(*chaosCalls); n = next.Add(1) {
				c.call(n)
			}
		})
	}
	for step, all := 1, int64(*chaosCalls); next.Load() < all; step++ {
		if c.faults.rivalTook.Load() < next.Load()/6+1 { // which leaves enough for every caller
			c.rivalAllocates(servers, fmt.Sprint("rival", step))
		}
		switch due := next.Load() * 8 / all; {
		case c.faults.kills.Load() < due:
			c.kill(rand.IntN(len(c.replicas)))
		case c.faults.drops.Load() < 2*due:
			c.faults.drops.Add(1)
			c.anyReplica().dropWatches()
		}
		time.Sleep(10 * time.Millisecond)
	}
	callers.Wait()
	c.audit()
}

func (c *chaos) anyReplica() *replica { return c.replicas[rand.IntN(len(c.replicas))].Load() }

func (c *chaos) unreliableReplica() *replica {
	r := c.replica(direct.WithoutEvents())
	r.failWrites(func(req *http.Request, forward func() (*http.Response, error)) (*http.Response, error) {
		switch rand.IntN(15) {
		case 0:
			c.faults.lostReplies.Add(1)
			return loseReply(req, forward)
		case 1:
			c.faults.failedYetStored.Add(1)
			return storeAndFail(req, forward)
		case 2:
			c.faults.failed.Add(1)
			return answer(http.StatusServiceUnavailable), nil
		default:
			return forward()
		}
	})
	return r
}

// kill replaces a replica. Its writes of that moment are stored, and it hears nothing more.
func (c *chaos) kill(i int) {
	c.faults.kills.Add(1)
	victim := c.replicas[i].Load()
	victim.holdWatches()
	victim.failAll(loseReply)
	c.replicas[i].Store(c.unreliableReplica())
	go victim.Close() // the test's cleanup waits for it
}

// rivalAllocates does what Agones' allocator does: a conditional write with no record.
func (c *chaos) rivalAllocates(servers []gameServer, id string) {
	gs := c.Get(servers[rand.IntN(len(servers))].Name)
	isWhole := strings.HasPrefix(gs.Name, "whole")
	if isWhole && gs.Status.State != "Ready" || !isWhole && (gs.Status.State != "Allocated" || rooms(gs) == 10) {
		return
	}
	patch := allocation(gs, 0)
	if !isWhole {
		players := `"` + strings.Join(append(gs.Status.Lists["players"].Values, id), `", "`) + `"`
		patch = strings.Replace(allocation(gs, rooms(gs)+1), `"counters"`, `"lists": {"players": {"values": [`+players+`]}}, "counters"`, 1)
	}
	if c.TryPatch(gs.Name, patch) == nil {
		c.faults.rivalTook.Add(1)
		c.hold(gs.Name, id)
	}
}

func (c *chaos) hold(server, id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holders[server] = append(c.holders[server], id)
}

// call takes a server or a room as a router would, and gives every third back.
func (c *chaos) call(n int64) {
	id := fmt.Sprint("a", n)
	isWhole := n%4 == 0
	fields := aServer
	if !isWhole {
		fields = strings.ReplaceAll(aRoom, `{}]`, `{"matchLabels": {"agones.dev/fleet": "rooms"}}]`)
		fields = strings.Replace(fields, `"ALLOCATED",`, `"ALLOCATED", "matchLabels": {"agones.dev/fleet": "rooms"},`, 1) + "," + adding(id)
	}
	got, err := c.anyReplica().try(fields, labelled("attempt", id))
	switch status.Code(err) {
	case codes.OK:
	case codes.Unavailable, codes.Aborted: // the audit checks that it took nothing
		time.Sleep(20 * time.Millisecond)
		return
	case codes.Unknown:
		c.faults.inDoubt.Add(1)
		got = c.ask(func(ctx context.Context, r *replica) (*allocationpb.AllocationStatus, error) {
			return r.Inspect(ctx, &allocationpb.InspectRequest{Allocation: c.attempt(id)})
		}).GetServer()
	default:
		c.Errorf("%s: %v", id, err)
	}
	if got != nil && n%3 == 0 {
		c.giveBack(id, got.GetGameServerName(), isWhole)
	} else if got != nil {
		c.hold(got.GetGameServerName(), id)
	}
}

func (c *chaos) giveBack(id, server string, isWhole bool) {
	for range 2 {
		got := c.ask(func(ctx context.Context, r *replica) (*allocationpb.AllocationStatus, error) {
			return r.GiveBack(ctx, &allocationpb.GiveBackRequest{Allocation: c.given(id, server)})
		})
		if got.GetState() != released {
			c.Errorf("giving back %s on %s: %v", id, server, got.GetState())
		}
	}
	if isWhole {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.shutDown = append(c.shutDown, server)
	}
}

// ask repeats a question until some replica can answer it.
func (c *chaos) ask(question func(context.Context, *replica) (*allocationpb.AllocationStatus, error)) *allocationpb.AllocationStatus {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		got, err := question(c.Context(), c.anyReplica())
		if err == nil {
			return got
		}
		if status.Code(err) != codes.Unavailable || time.Now().After(deadline) {
			c.Errorf("no answer: %v", err)
			return nil
		}
	}
}

func (c *chaos) audit() {
	held := 0
	for _, gs := range c.List() {
		holders := slices.Sorted(slices.Values(c.holders[gs.Name]))
		held += len(holders)
		if strings.HasPrefix(gs.Name, "rooms") {
			seated := slices.Sorted(slices.Values(gs.Status.Lists["players"].Values))
			if !slices.Equal(seated, holders) || rooms(gs) != int64(len(holders)) {
				c.Errorf("%s counts %d rooms and seats %v, and is held by %v", gs.Name, rooms(gs), seated, holders)
			}
			continue
		}
		want, holdersWanted := "Ready", 0
		if slices.Contains(c.shutDown, gs.Name) {
			want = "Shutdown"
		} else if len(holders) > 0 {
			want, holdersWanted = "Allocated", 1
		}
		if gs.Status.State != want || len(holders) != holdersWanted {
			c.Errorf("%s is %s and held by %v, want %s", gs.Name, gs.Status.State, holders, want)
		}
	}
	f := &c.faults
	c.Logf("%d held, %d of them by the rival; %d calls in doubt", held, f.rivalTook.Load(), f.inDoubt.Load())
	c.Logf("%d replies lost, %d writes stored yet failed, %d failed, %d kills, %d dropped watches",
		f.lostReplies.Load(), f.failedYetStored.Load(), f.failed.Load(), f.kills.Load(), f.drops.Load())
	if held < *chaosCalls/5 || f.lostReplies.Load() == 0 || f.kills.Load() == 0 || f.rivalTook.Load() == 0 {
		c.Error("too little happened to prove anything")
	}
}
