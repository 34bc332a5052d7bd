package allocatortest

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// The pace of a Watch.
const (
	openedPause  = 20 * time.Millisecond
	changesEvery = time.Second
	heartbeat    = 5 * time.Second
)

var errNotDirect = status.Error(codes.Unimplemented, "unknown service "+allocationpb.ClusterServiceName)

// clusterService is the in-process allocator's own service. The replicas that play Agones lack it.
type clusterService struct {
	service
	stopping <-chan struct{} // closed when its server drains
}

func (s clusterService) Inspect(ctx context.Context, req *allocationpb.InspectRequest) (*allocationpb.AllocationStatus, error) {
	if err := s.admit(ctx, req.GetAllocation()); err != nil {
		return nil, err
	}
	answer := s.ledger.inspect(req)
	return answer, s.holdReply(ctx, false)
}

func (s clusterService) GiveBack(ctx context.Context, req *allocationpb.GiveBackRequest) (*allocationpb.AllocationStatus, error) {
	if err := s.admit(ctx, req.GetAllocation()); err != nil {
		return nil, err
	}
	answer, hadEffect := s.ledger.giveBack(req)
	return answer, s.holdReply(ctx, hadEffect)
}

// admit returns nil when a question about ref is to be answered.
func (s clusterService) admit(ctx context.Context, ref *allocationpb.AllocationRef) error {
	replica := s.replicaOf(ctx)
	switch {
	case !replica.direct.Load():
		return errNotDirect
	case ref.GetNamespace() == "" || ref.GetAttempt() == "" && ref.GetKeyId() == "":
		return status.Error(codes.InvalidArgument, "an allocation needs a namespace, and an attempt or a key_id")
	case s.config.endless:
		return status.Error(codes.Unavailable, "a cluster with endless servers keeps no record")
	default:
		return replica.waitOutHang(ctx, s.closed)
	}
}

func (s clusterService) Watch(ctx context.Context, req *allocationpb.WatchRequest, send func(*allocationpb.CapacityUpdate) error) error {
	if !s.replicaOf(ctx).direct.Load() {
		return errNotDirect
	}
	w := s.ledger.addWatcher(req.GetNamespace())
	defer s.ledger.removeWatcher(w)
	ticker := time.NewTicker(changesEvery)
	defer ticker.Stop()
	for sentAt := (time.Time{}); ; {
		update := &allocationpb.CapacityUpdate{Complete: sentAt.IsZero(), ListsAllFleets: !s.config.endless, Fleets: s.ledger.changesFor(w)}
		if len(update.GetFleets()) > 0 || time.Since(sentAt) > heartbeat-changesEvery {
			if err := send(update); err != nil {
				return err
			}
			sentAt = time.Now()
		}
		if err := sleep(ctx, openedPause); err != nil {
			return err
		}
		select {
		case <-w.opened:
		case <-ticker.C:
		case <-s.stopping:
			return status.Error(codes.Unavailable, "the allocator is shutting down")
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
	}
}
