package simulation_test

import (
	"context"
	"hash/crc32"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

const (
	// The matches of reusedFleet end, and most of its servers then return to Ready. Other clients use it too.
	reusedFleet = "reused"
	// outsider is the match label of every other client.
	outsider = "another client"

	// The reaper tells matches apart by whole seconds, and a mark's date may be a second late.
	shortestMatch = 2 * time.Second
	longestMatch  = 8 * time.Second

	allocatedAtAnnotation = "allocrouter/allocated-at"
)

// tenure is the time from a server's leaving Ready to the end of that match.
type tenure struct {
	period
	server string
	number int    // which of the server's matches it is
	owner  string // the name of a match, or outsider
	// attempt is the one that began it, unless an outsider did.
	attempt string
	// backfilledAt and reapableAt are when that first happened, or zero. A server that was given back counts as reapable.
	backfilledAt, reapableAt time.Time
	// reapableWithPlayers is set if it was reapable after a backfill.
	reapableWithPlayers bool
	marked              bool
}

// games plays the game on each of a cluster's reused servers, and the reaper.
type games struct {
	cluster *cluster
	history *history
	seed    uint64
	closed  <-chan struct{}
}

func (g *games) addServers(n int) {
	g.cluster.AddServers(n, allocatortest.GameServer{Labels: inFleet(reusedFleet), Counters: map[string]allocatortest.Counter{}})
}

// watch hears of every write to a reused server.
func (g *games) watch(gs allocatortest.GameServer) {
	h := g.history
	now := time.Now()
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.tenures[gs.Name]) < gs.Matches {
		h.tenures[gs.Name] = append(h.tenures[gs.Name], g.begin(gs))
	}
	t := h.tenures[gs.Name][gs.Matches-1]
	if len(gs.Lists["players"].Values) > 0 && t.backfilledAt.IsZero() {
		t.backfilledAt = now
	}
	t.marked = t.marked || gs.Labels[orphanLabel] == "true" || gs.Shutdown
	if gs.Shutdown {
		t.ended = now
	}
	if gs.IsReapable() || gs.Shutdown {
		t.reapableWithPlayers = !t.backfilledAt.IsZero()
		if t.reapableAt.IsZero() {
			t.reapableAt = now
		}
	}
}

// begin starts a match, and decides when and how it ends.
func (g *games) begin(gs allocatortest.GameServer) *tenure {
	random := rand.New(rand.NewPCG(g.seed+uint64(gs.Matches), uint64(crc32.ChecksumIEEE([]byte(gs.Name)))))
	lasts := shortestMatch + time.Duration(random.Int64N(int64(longestMatch-shortestMatch)))
	now := time.Now()
	go func() {
		select {
		case <-time.After(lasts):
			g.history.count(g.end(gs.Name, random.IntN(100)))
		case <-g.closed:
		}
	}()
	return &tenure{
		period: period{now, now.Add(lasts)}, server: gs.Name, number: gs.Matches, owner: gs.Labels[matchLabel], attempt: gs.Labels[attemptLabel],
	}
}

// end ends a match in the way that percentile picks, and says which that was. The Fleet replaces a server that goes.
func (g *games) end(name string, percentile int) (event string) {
	c := g.cluster
	gs, _ := c.Server(name)
	switch {
	case gs.Shutdown, gs.IsReapable() && percentile < 50: // the reaper does not always come before the game gives up
		c.Release(name)
		event = "servers reaped"
	case percentile < 85:
		c.Update(name, func(gs *allocatortest.GameServer) { gs.Lists = nil })
		c.ReturnToReady(name)
		return "servers reused"
	case percentile < 95:
		c.Release(name)
		event = "servers shut down"
	default:
		c.Crash(name)
		event = "servers crashed"
	}
	g.addServers(1)
	return event
}

// planReusedMatch plans the calls of a match in reusedFleet, and sometimes a player who joins it.
func (r *round) planReusedMatch(at time.Duration) (calls int) {
	m := r.newMatch(reusedFleet, r.chance(70))
	calls = r.planCalls(at, m)
	if r.chance(85) {
		return calls
	}
	joiner := r.newMatch(reusedFleet, r.chance(50))
	joiner.joins = m
	joiner.request.GameServerSelectors[0].GameServerState = allocationpb.GameServerSelector_ALLOCATED
	joiner.request.GameServerSelectors[0].MatchLabels[matchLabel] = m.name
	joiner.request.Lists = map[string]*allocationpb.ListAction{"players": {AddValues: []string{joiner.name}}}
	joiner.request.Metadata = nil
	c := r.newCaller(joiner, oneOf(r, r.slots...))
	r.after(at+r.upTo(shortestMatch), func() { c.allocate() })
	return calls + 1
}

// planOtherClients has clients that know nothing of the routers take servers of reusedFleet.
func (r *round) planOtherClients() {
	req := &allocationpb.AllocationRequest{
		GameServerSelectors: []*allocationpb.GameServerSelector{{MatchLabels: inFleet(reusedFleet)}},
		Metadata:            &allocationpb.MetaPatch{Labels: map[string]string{matchLabel: outsider}},
	}
	for range *roundRequests / 12 {
		c := oneOf(r, r.clusters...)
		r.after(r.upTo(roundLength+longestMatch), func() { c.AllocateAsOtherClient(req) })
	}
}

// dateMarksNow makes every mark claim to be for the server's present match.
func dateMarksNow(
	ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption,
) error {
	if sent, ok := req.(*allocationpb.AllocationRequest); ok && sent.GetMetadata().GetLabels()[orphanLabel] == "true" {
		sent.Metadata.Annotations = map[string]string{allocatedAtAnnotation: time.Now().Format(time.RFC3339Nano)}
	}
	return invoke(ctx, method, req, reply, conn, opts...)
}
