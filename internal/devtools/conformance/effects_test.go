package conformance_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

const (
	anyServer     = `"gameServerSelectors": [{}]`
	lastAllocated = "agones.dev/last-allocated"
	increment     = `"counters": {"rooms": {"action": "Increment", "amount": 1}}`
)

var occupied = gameServer{
	Counters: counters{"rooms": {Count: 5, Capacity: 10}},
	Lists:    lists{"players": {Values: []string{"ann", "bo"}, Capacity: 3}},
}

// theAllocated returns the scene's one allocated server.
func (s *scene) theAllocated() gameServer {
	s.Helper()
	allocated := s.allocated()
	if len(allocated) != 1 {
		s.Fatalf("%d servers are allocated, want 1", len(allocated))
	}
	return allocated[0]
}

func TestReplyDescribesTheServer(t *testing.T) {
	onEach(t, func(s *scene) {
		s.add(occupied)
		got := s.allocate(anyServer)
		gs := s.theAllocated()
		want := new(allocationpb.AllocationResponse)
		s.must(protojson.Unmarshal([]byte(`{
			"ports": [{"name": "default", "port": 7001}], "nodeName": "node-1", "source": "local",
			"address": "127.0.0.1", "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
			"counters": {"rooms": {"count": 5, "capacity": 10}},
			"lists": {"players": {"values": ["ann", "bo"], "capacity": 3}}}`), want))
		want.GameServerName = gs.Name
		want.Metadata = &allocationpb.AllocationResponse_GameServerMetadata{Labels: gs.Labels, Annotations: gs.Annotations}
		if !proto.Equal(got, want) {
			s.Errorf("got  %v\nwant %v", got, want)
		}
	})
}

func TestMetadataIsWrittenToTheServer(t *testing.T) {
	t.Parallel()
	const patch = `{"labels": {"mode": "team", "match": "m1"}, "annotations": {"Studio.example/Map": "any text!"}}`
	for name, fields := range map[string]string{
		"metadata":                          `"metadata": ` + patch,
		"metaPatch":                         `"metaPatch": ` + patch,
		"metadata replaces metaPatch whole": `"metadata": ` + patch + `, "metaPatch": {"labels": {"old": "not even checked"}}`,
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, func(s *scene) {
				s.add(gameServer{Labels: labels{"mode": "duel", "kept": "yes"}})
				s.allocate(anyServer + ", " + fields)
				gs := s.theAllocated()
				want := labels{sceneLabel: s.id, "mode": "team", "match": "m1", "kept": "yes"}
				if !maps.Equal(gs.Labels, want) || gs.Annotations["Studio.example/Map"] != "any text!" {
					s.Errorf("got %+v, want the annotation and the labels %v", gs, want)
				}
			})
		})
	}
}

func TestCounterActions(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		actions string
		want    counter
	}{
		"increment":                 {`"rooms": {"action": "Increment", "amount": 2}`, counter{Count: 7, Capacity: 10}},
		"stops at the capacity":     {`"rooms": {"action": "Increment", "amount": 9}`, counter{Count: 10, Capacity: 10}},
		"stops at zero":             {`"rooms": {"action": "Decrement", "amount": 9}`, counter{Count: 0, Capacity: 10}},
		"capacity changes first":    {`"rooms": {"action": "Decrement", "amount": 1, "capacity": 3}`, counter{Count: 2, Capacity: 3}},
		"capacity of zero":          {`"rooms": {"capacity": 0}`, counter{}},
		"unknown action is skipped": {`"rooms": {"action": "increment", "amount": 1}`, occupied.Counters["rooms"]},
		"absent counter is skipped": {`"tables": {"action": "Increment", "amount": 1}`, occupied.Counters["rooms"]},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, func(s *scene) {
				s.add(occupied)
				rooms := s.allocate(anyServer + `, "counters": {` + test.actions + `}`).GetCounters()["rooms"]
				replied := counter{Count: rooms.GetCount().GetValue(), Capacity: rooms.GetCapacity().GetValue()}
				if stored := s.theAllocated().Counters; replied != test.want || !maps.Equal(stored, counters{"rooms": test.want}) {
					s.Errorf("replied %+v and stored %+v, want %+v", replied, stored, test.want)
				}
			})
		})
	}
}

func TestListActions(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		actions  string
		values   []string
		capacity int64
	}{
		"adds each value once":         {`"players": {"addValues": ["bo", "cy", "cy"]}`, []string{"ann", "bo", "cy"}, 3},
		"deleting makes no room":       {`"players": {"addValues": ["cy", "di"], "deleteValues": ["ann", "zed"]}`, []string{"bo", "cy"}, 3},
		"capacity changes first":       {`"players": {"addValues": ["cy", "di"], "capacity": 4}`, []string{"ann", "bo", "cy", "di"}, 4},
		"capacity cuts the list":       {`"players": {"capacity": 1}`, []string{"ann"}, 1},
		"capacity past 1000 is denied": {`"players": {"addValues": ["cy"], "capacity": 1001}`, []string{"ann", "bo", "cy"}, 3},
		"absent list is skipped":       {`"guests": {"addValues": ["cy"]}`, []string{"ann", "bo"}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, func(s *scene) {
				s.add(occupied)
				replied := s.allocate(anyServer + `, "lists": {` + test.actions + `}`).GetLists()["players"]
				if !slices.Equal(replied.GetValues(), test.values) || replied.GetCapacity().GetValue() != test.capacity {
					s.Errorf("replied %v, want %v of %d", replied, test.values, test.capacity)
				}
				if stored := s.theAllocated().Lists; len(stored) != 1 || !slices.Equal(stored["players"].Values, test.values) {
					s.Errorf("stored %+v, want %v", stored, test.values)
				}
			})
		})
	}
}

// The router's recovery of lost replies rests on all of this.
func TestALabelFindsItsServerAgain(t *testing.T) {
	onEach(t, func(s *scene) {
		const (
			lookup  = `{"gameServerState": "ALLOCATED", "matchLabels": {"key": "k1"}}`
			effects = `, "metadata": {"labels": {"key": "k1"}}, "lists": {"players": {"addValues": ["cy"]}}, ` + increment
		)
		s.add(occupied, occupied)
		s.wantNoServer(s.request(selecting(lookup)))
		first := s.allocate(selecting(lookup+`, {}`) + effects)
		s.allocate(selecting(lookup+`, {}`) + effects)
		s.allocate(selecting(lookup) + `, "metadata": {"labels": {"key": ""}}`)
		s.wantNoServer(s.request(selecting(lookup)))

		gs := s.theAllocated()
		if key, kept := gs.Labels["key"]; key != "" || !kept {
			s.Errorf("the labels are %v, want the key emptied", gs.Labels)
		}
		if gs.Counters["rooms"].Count != 7 || len(gs.Lists["players"].Values) != 3 {
			s.Errorf("got %+v, want the counter raised twice and the player added once", gs)
		}
		var before, after time.Time
		s.must(before.UnmarshalText([]byte(first.GetMetadata().GetAnnotations()[lastAllocated])))
		s.must(after.UnmarshalText([]byte(gs.Annotations[lastAllocated])))
		if after.Equal(before) {
			s.Errorf("%s is still %v, want a lookup to renew it", lastAllocated, after)
		}
	})
}
