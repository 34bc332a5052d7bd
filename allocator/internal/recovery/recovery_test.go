package recovery

import (
	"context"
	"maps"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/labels"
	"github.com/allocrouter/allocrouter/internal/outcome"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// oneServer is a Finder for a cluster that has one Allocated server.
type oneServer struct {
	mu      sync.Mutex
	labels  map[string]string
	lookups int
	// afterLookup, if set, runs once.
	afterLookup func()
}

func (s *oneServer) Find(
	_ context.Context, selectors []*allocationpb.GameServerSelector, set map[string]string,
) (*allocationpb.AllocationResponse, outcome.Outcome) {
	defer func() {
		if after := s.afterLookup; after != nil {
			s.afterLookup = nil
			after()
		}
	}()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lookups++
	for _, selector := range selectors {
		if s.has(selector.GetMatchLabels()) {
			maps.Copy(s.labels, set)
			metadata := &allocationpb.AllocationResponse_GameServerMetadata{Labels: maps.Clone(s.labels)}
			return &allocationpb.AllocationResponse{GameServerName: "gs", Metadata: metadata}, outcome.Allocated
		}
	}
	return nil, outcome.NoCapacity
}

func (s *oneServer) has(wanted map[string]string) bool {
	for name, value := range wanted {
		if s.labels[name] != value {
			return false
		}
	}
	return true
}

// reach has a new attempt allocate the server.
func (s *oneServer) reach(key labels.Key, shared bool) labels.Attempt {
	attempt := labels.NewAttempt(key, shared)
	req := labels.NewRequest(&allocationpb.AllocationRequest{}, "default")
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.labels == nil {
		s.labels = map[string]string{}
	}
	maps.Copy(s.labels, req.Forward("default", attempt, false).GetMetadata().GetLabels())
	return attempt
}

type keys struct{ inProgress, given bool }

func (k keys) InProgress(labels.KeyID) bool                         { return k.inProgress }
func (k keys) AccountsFor(_ labels.KeyID, _, _ string, _ bool) bool { return k.given }

var match = labels.Key{ID: labels.KeyID{1}, Label: "0123456789abcdef0123456789abcdef"}

func searchFor(t *testing.T, lost Lost, k keys) Finding {
	searches := NewSearches(Config{Window: time.Minute, Limit: 1, LookTimeout: time.Second, Keys: k})
	defer searches.Close()
	found := make(chan Finding, 1)
	lost.Done = func(finding Finding) { found <- finding }
	searches.Start(t.Context(), lost)
	return <-found
}

func TestGuardsAgainstMarking(t *testing.T) {
	keyed := func(s *oneServer) labels.Attempt { return s.reach(match, false) }
	for name, row := range map[string]struct {
		lose   func(*oneServer) labels.Attempt
		keys   keys
		state  State
		reason string
	}{
		"nobody has it":                 {func(s *oneServer) labels.Attempt { return s.reach(labels.Key{}, false) }, keys{}, Marked, "no caller"},
		"nobody has it, with a key":     {keyed, keys{}, Marked, "no caller"},
		"its key's call is under way":   {keyed, keys{inProgress: true}, Unmarked, ""},
		"its key's caller was given it": {keyed, keys{given: true}, NoOrphan, ""},
		"it is shared": {func(s *oneServer) labels.Attempt { return s.reach(labels.Key{}, true) },
			keys{}, Unmarked, "other matches"},
		"a later attempt took it over": {func(s *oneServer) labels.Attempt {
			defer keyed(s)
			return keyed(s)
		}, keys{}, NoOrphan, ""},
		"it landed on its key's running match": {func(s *oneServer) labels.Attempt {
			keyed(s)
			return keyed(s)
		}, keys{}, Unmarked, "same key"},
		"it is taken between the look and the mark": {func(s *oneServer) labels.Attempt {
			s.afterLookup = func() { keyed(s) }
			return keyed(s)
		}, keys{}, NoOrphan, ""},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var server oneServer
				got := searchFor(t, Lost{Attempt: row.lose(&server), Finder: &server}, row.keys)
				if got.State != row.state || !strings.Contains(got.Reason, row.reason) {
					t.Errorf("got %q because %q, want %q because %q", got.State, got.Reason, row.state, row.reason)
				}
				if marked := labels.Server(server.labels).IsMarked(); marked != (row.state == Marked) {
					t.Errorf("marked: %t", marked)
				}
			})
		})
	}
}

func TestRecoverAsksAgainAfterOneMiss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var server oneServer
		attempt := server.reach(match, false)
		landed := server.labels
		server.labels = nil
		if Recover(t.Context(), &server, attempt) != nil || server.lookups != 2 {
			t.Fatalf("%d lookups for a server that is not there, want 2 misses", server.lookups)
		}
		server.afterLookup = func() { server.labels = landed }
		if Recover(t.Context(), &server, attempt) == nil {
			t.Error("a server that showed after the first lookup was not found")
		}
	})
}

func TestRelabelDoesNotTakeAnotherServerForItsOwn(t *testing.T) {
	var twin oneServer
	attempt := twin.reach(labels.Key{}, false)
	if Relabel(t.Context(), &twin, attempt, &allocationpb.AllocationResponse{GameServerName: "ours"}, labels.Unmark()) {
		t.Error("relabelling the twin counted as relabelling ours")
	}
}

func TestLocateDoesNotTakeAnotherServerForTheOneGiven(t *testing.T) {
	var twin oneServer
	twin.reach(match, false)
	metadata := &allocationpb.AllocationResponse_GameServerMetadata{Labels: twin.labels}
	if found, _ := Locate(t.Context(), &twin, &allocationpb.AllocationResponse{GameServerName: "ours", Metadata: metadata}); found != nil {
		t.Error("the twin would have been released in place of ours")
	}
}

func TestKeepLeavesAMarkedServerAsItIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var server oneServer
		attempt := server.reach(match, false)
		maps.Copy(server.labels, labels.Mark())
		if Keep(t.Context(), &server, attempt) != nil || attempt.WasKept(server.labels) {
			t.Errorf("a marked server was claimed: %v", server.labels)
		}
	})
}
