package direct

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

const (
	// openedSpacing is the least time between two updates that announce room.
	openedSpacing = 10 * time.Millisecond
	// changeInterval is how often other changes are sent.
	changeInterval = time.Second
	// heartbeat is the longest silence. It is checked at each changeInterval.
	heartbeat = 5*time.Second - changeInterval
)

// Watch reports the capacity of a namespace's fleets, until send fails or ctx
// ends. It fails with Unavailable when the index is no longer current, or the Allocator closes.
func (a *Allocator) Watch(ctx context.Context, req *allocationpb.WatchRequest, send func(*allocationpb.CapacityUpdate) error) error {
	if !isNamespace(req.GetNamespace()) {
		return status.Error(codes.InvalidArgument, "namespace is not the name of a namespace")
	}
	reader := a.tally.NewReader(req.GetNamespace())
	defer reader.Close()
	var sent time.Time
	for tick := time.Tick(changeInterval); ; {
		if _, err := a.currentFeed(req.GetNamespace()); err != nil {
			return err
		}
		if update, isNews := reader.Next(); isNews || time.Since(sent) >= heartbeat {
			if err := send(update); err != nil {
				return err
			}
			sent = time.Now()
		}
		select {
		case <-reader.Opened:
			time.Sleep(openedSpacing - time.Since(sent))
		case <-tick:
		case <-a.open.Done():
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
	}
}
