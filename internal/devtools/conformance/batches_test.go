package conformance_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

const (
	// batchInterval is Agones' default allocationBatchWaitTime.
	batchInterval = 500 * time.Millisecond
	// A busy machine can make a request miss the batch that it was meant for,
	// so a test about one batch has this many rounds in which to hit it.
	rounds = 5
)

// onEachBatching runs test alone, because other tests' requests keep a replica awake.
func onEachBatching(t *testing.T, test func(*scene)) {
	runOn(t, targets{"fake": fake(codes.ResourceExhausted, allocatortest.WithBatches(batchInterval))}, test)
}

// awaitBatch returns just after the allocator has gone to sleep.
func (s *scene) awaitBatch() {
	s.Helper()
	s.wantNoServer(s.request(selecting(`{"matchLabels": {"is": "none"}}`)))
}

func TestARequestRightAfterAReplyWaitsTheWholeInterval(t *testing.T) {
	onEachBatching(t, func(s *scene) {
		// Three batches are two whole intervals apart, however busy the machine is.
		start := time.Now()
		for range 3 {
			s.awaitBatch()
		}
		if took := time.Since(start); took < 2*batchInterval {
			s.Errorf("three requests in a row took %v, want at least two intervals", took)
		}
	})
}

func TestAQueuedRequestIsDroppedWhenItsCallerLeaves(t *testing.T) {
	onEachBatching(t, func(s *scene) {
		s.add(slices.Repeat([]gameServer{{}}, rounds)...)
		client := allocationpb.NewAllocationServiceClient(s.conn)
		for round := range rounds {
			s.awaitBatch()
			ctx, cancel := context.WithTimeout(s.ctx, batchInterval/5)
			_, err := client.Allocate(ctx, s.request(anyServer))
			cancel()
			s.awaitBatch()
			s.awaitBatch() // time for an update to be stored
			if status.Code(err) == codes.DeadlineExceeded && len(s.allocated()) == round {
				return
			}
		}
		s.Error("every request took a server after its caller had left")
	})
}

func TestAServerIsHiddenFromTheRestOfItsBatch(t *testing.T) {
	onEachBatching(t, func(s *scene) {
		const backfills = 4
		s.add(gameServer{Allocated: true})
		req := s.request(selecting(`{"gameServerState": "ALLOCATED"}`))
		for range rounds {
			s.awaitBatch()
			answers := make(chan string)
			for range backfills {
				go func() {
					reply, err := s.send(req)
					switch {
					case s.isNoServer(reply, err):
						answers <- "no server"
					case err == nil:
						answers <- "success"
					default:
						answers <- err.Error()
					}
				}()
			}
			counts := map[string]int{}
			for range backfills {
				counts[<-answers]++
			}
			if counts["success"] == 1 && counts["no server"] == backfills-1 {
				return
			}
		}
		s.Error(`no batch had one success and "no server" for the rest`)
	})
}
