package allocatortest_test

import (
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

const only = "eu-1"

// withOneMatch runs test on a cluster whose only server has had the match "first" since 2.5 s after its start.
func withOneMatch(t *testing.T, test func(*testing.T, fixture, client)) {
	synctest.Test(t, func(t *testing.T) {
		f := inMemory(t, allocatortest.WithServers(1))
		c := f.dial(t)
		time.Sleep(2500 * time.Millisecond)
		wantCode(t, c.allocate(t.Context(), "first"), codes.OK)
		test(t, f, c)
	})
}

func TestAnEndedMatchIsFoundNoMore(t *testing.T) {
	for name, end := range map[string]func(*allocatortest.Cluster, string){
		"shutdown": (*allocatortest.Cluster).Release,
		"crash":    (*allocatortest.Cluster).Crash,
	} {
		t.Run(name, func(t *testing.T) {
			withOneMatch(t, func(t *testing.T, f fixture, c client) {
				end(f.Cluster, only)
				f.ReturnToReady(only)
				wantCode(t, c.lookUp(t.Context(), "first"), codes.ResourceExhausted)
				wantCode(t, c.allocate(t.Context(), "second"), codes.ResourceExhausted)
				if gs, _ := f.Server(only); gs.Unhealthy != (name == "crash") {
					t.Errorf("the server is %+v", gs)
				}
			})
		})
	}
}

func TestLabelsOutliveAMatch(t *testing.T) {
	withOneMatch(t, func(t *testing.T, f fixture, c client) {
		time.Sleep(time.Minute)
		f.ReturnToReady(only)
		wantCode(t, c.lookUp(t.Context(), "first"), codes.ResourceExhausted)

		gs, ok := f.AllocateAsOtherClient(nil)
		now := time.Now().UTC().Format(time.RFC3339Nano)
		if !ok || gs.Matches != 2 || !gs.ReadyAt.Equal(time.Now()) || gs.Annotations["agones.dev/last-allocated"] != now {
			t.Errorf("the other client got %+v, %t", gs, ok)
		}
		wantCode(t, c.lookUp(t.Context(), "first"), codes.OK)
		if _, ok := f.AllocateAsOtherClient(nil); ok {
			t.Error("a second client got the only server too")
		}
	})
}

func TestAGameUpdatesItsOwnServer(t *testing.T) {
	withOneMatch(t, func(t *testing.T, f fixture, c client) {
		f.Update(only, func(gs *allocatortest.GameServer) { gs.Labels["match"] = "renamed" })
		wantCode(t, c.lookUp(t.Context(), "first"), codes.ResourceExhausted)
		wantCode(t, c.lookUp(t.Context(), "renamed"), codes.OK)
	})
}

func TestTheReaperDeletesOnlyOnProof(t *testing.T) {
	const undated = -time.Hour
	for name, test := range map[string]struct {
		reused bool
		// dated is how long after the latest return to Ready the mark says that the allocation was made.
		dated  time.Duration
		reaped int
	}{
		"a first match":              {dated: undated, reaped: 1},
		"a later match, and no date": {reused: true, dated: undated},
		"a mark of an earlier match": {reused: true, dated: -time.Second},
		"a date too close to tell":   {reused: true, dated: 1499 * time.Millisecond},
		"a mark of this very match":  {reused: true, dated: 1500 * time.Millisecond, reaped: 1},
	} {
		t.Run(name, func(t *testing.T) {
			withOneMatch(t, func(t *testing.T, f fixture, c client) {
				if test.reused {
					f.ReturnToReady(only)
					f.AllocateAsOtherClient(nil)
				}
				mark := lookup("first")
				mark.Metadata = &allocationpb.MetaPatch{Labels: map[string]string{"allocrouter/orphan": "true"}}
				if test.dated != undated {
					mark.Metadata.Annotations = map[string]string{"allocrouter/allocated-at": time.Now().Add(test.dated).Format(time.RFC3339Nano)}
				}
				_, err := c.send(t.Context(), mark)
				wantCode(t, err, codes.OK)
				if reaped := len(f.Reap()); reaped != test.reaped {
					t.Errorf("%d servers were reaped, want %d", reaped, test.reaped)
				}
				f.wantAllocated(t, 1-test.reaped)
			})
		})
	}
}
