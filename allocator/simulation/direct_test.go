package simulation_test

import (
	"context"
	"strings"
	"time"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

// allocators says which allocator a round's clusters run.
type allocators int

const (
	onlyAgones allocators = iota
	onlyOurs
	// With bothKinds, cluster a runs the in-process allocator and c Agones'. In b both stand behind one address.
	bothKinds
)

var allAllocators = []allocators{onlyAgones, onlyOurs, bothKinds}

func (a allocators) String() string {
	return [...]string{"Agones' allocator", "our allocator", "both allocators"}[a]
}

func (a allocators) options(cluster string) []allocatortest.Option {
	switch {
	case a == onlyOurs, a == bothKinds && cluster == "a":
		return []allocatortest.Option{allocatortest.WithDirect()}
	case a == bothKinds && cluster == "b":
		return []allocatortest.Option{allocatortest.WithDirect(0)}
	default:
		return nil
	}
}

// drawRollout returns a fault that gives one replica to either allocator.
func (r *round) drawRollout(c *cluster) fault {
	replica := r.random.IntN(len(c.Replicas()))
	ours := r.chance(50)
	return c.overConnections(momentary("allocator replaced", func() { c.SetDirect(ours, replica) }))
}

// interceptService records what is given back, even if its caller has left.
func (c *cluster) interceptService(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	arrived := time.Now()
	answer, err := handle(context.WithoutCancel(ctx), req)
	giveBack, isGiveBack := req.(*allocationpb.GiveBackRequest)
	status, _ := answer.(*allocationpb.AllocationStatus)
	// The fake shows the server only to the call that gave it back.
	if isGiveBack && status.GetState() == allocationpb.AllocationStatus_RELEASED && status.GetServer() != nil {
		c.history.gaveBack(status.GetServer(), giveBack.GetOrphan(), arrived)
	}
	return answer, err
}

func (h *history) gaveBack(reply *allocationpb.AllocationResponse, orphan bool, at time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if orphan {
		h.events["orphans given back"]++
	}
	labels := reply.GetMetadata().GetLabels()
	id := strings.TrimSuffix(labels[attemptLabel], "-kept")
	sent := h.attempts[id] // nil for a player who joined a reused server
	if sent != nil && !orphan {
		sent.match.gaveBackAt = time.Now()
	}
	s := h.server(reply.GetGameServerName())
	switch fleet := labels[fleetLabel]; {
	case fleet == reusedFleet: // its game has heard of it
	case isShared(fleet):
		h.events["rooms given back"]++
		s.givenBack[sent.match.name] = append(s.givenBack[sent.match.name], id)
	default:
		h.events["servers given back"]++
		s.marked = true
		s.markedAt = at
	}
}

// giveBackTheNeighbourToo follows each GiveBack with one for an attempt from the same server's labels.
func giveBackTheNeighbourToo(
	ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption,
) error {
	err := invoke(ctx, method, req, reply, conn, opts...)
	status, _ := reply.(*allocationpb.AllocationStatus)
	if method != allocationpb.GiveBackMethod {
		return err
	}
	for name, id := range status.GetServer().GetMetadata().GetLabels() {
		if strings.HasPrefix(name, "allocrouter/trail.") {
			neighbour := &allocationpb.GiveBackRequest{Allocation: &allocationpb.AllocationRef{Namespace: "default", Attempt: id}}
			return invoke(ctx, method, neighbour, new(allocationpb.AllocationStatus), conn, opts...)
		}
	}
	return err
}
