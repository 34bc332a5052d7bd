package conformance_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

const (
	// maxAnnotationBytes is Kubernetes' limit on all the keys and values of one object.
	maxAnnotationBytes = 256 << 10
	// Agones tries this many servers before it gives up on a request.
	maxTries = 5
)

// annotating asks for any server, with annotations of size bytes.
func (s *scene) annotating(size int) *allocationpb.AllocationRequest {
	req := s.request(anyServer)
	req.Metadata = &allocationpb.MetaPatch{Annotations: labels{"k": strings.Repeat("v", size-len("k"))}}
	return req
}

func TestAnnotationsThatPassValidationCanFailEveryUpdate(t *testing.T) {
	t.Parallel()
	runOn(t, likeAgones(), func(s *scene) {
		s.add(slices.Repeat([]gameServer{{Annotations: labels{"own": "counts too"}}}, maxTries)...)
		room := maxAnnotationBytes - len(lastAllocated)
		for key, value := range s.servers()[0].Annotations {
			room -= len(key) + len(value)
		}
		// The time in lastAllocated is shortest on a whole second in UTC.
		shortestTime := len("2006-01-02T15:04:05Z")
		longestTime := len(time.RFC3339Nano)

		_, err := s.send(s.annotating(room - shortestTime + 1))
		s.wantError(err, codes.Unknown, "could not update the selected GameServer")
		if allocated := s.allocated(); len(allocated) > 0 {
			s.Errorf("%d servers are allocated, want none", len(allocated))
		}
		// The allocator lost sight of all five, and resyncs when it gives up.
		_, err = s.send(s.annotating(room - longestTime))
		s.must(err)
	})
}

// It runs alone, because another test's failure would make the allocator resync.
func TestARefusedUpdateHidesItsServer(t *testing.T) {
	runOn(t, likeAgones(), func(s *scene) {
		s.add(gameServer{})
		s.wantNoServer(s.annotating(maxAnnotationBytes))
		s.wantNoServer(s.request(anyServer))
		if allocated := s.allocated(); len(allocated) > 0 {
			s.Errorf("%d servers are allocated, want none", len(allocated))
		}
	})
}
