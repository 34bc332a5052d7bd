package keys

import (
	"strings"
	"testing"

	"github.com/allocrouter/allocrouter/allocator/internal/agones"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/store"
)

// These are records as commit 38f8c7d stores them. Every later release must read them.
const (
	goldenOpen = `{"v":1,"gen":5,"owner":"a","calling":true,"request":"0123456789abcdef0123456789abcdef","attempts":[` +
		`{"policyNs":"mm","policy":"eu-1","cluster":"eu","endpoint":"eu.test:443","ns":"games","id":"0123456789ab-01",` +
		`"state":"sent","trail":[1,2,3,4],"request":"0123456789abcdef0123456789abcdef","key":"match-42"}]}`
	goldenGiven = `{"v":1,"gen":5,"request":"0123456789abcdef0123456789abcdef","given":` +
		`{"policyNs":"mm","policy":"eu-1","cluster":"eu","endpoint":"eu.test:443","ns":"games","name":"gs-1","choice":2}}` +
		"\n\x12\x04gs-1"
)

var (
	match = agones.Key{ID: agones.KeyID{7}, Label: "0123456789abcdef0123456789abcdef"}
	place = backend.Place{PolicyNamespace: "mm", Policy: "eu-1", Cluster: "eu", Endpoint: "eu.test:443", Namespace: "games"}
)

func mustDecode(t *testing.T, value string, intact bool) record {
	t.Helper()
	r, err := decode(store.ID(match.ID), store.Record{Value: []byte(value), Intact: intact})
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestGoldenRecords(t *testing.T) {
	open := mustDecode(t, goldenOpen, true)
	attempt := Attempt{
		Tag: agones.Tag{ID: "0123456789ab-01", Key: match, Trail: [4]byte{1, 2, 3, 4}}, Place: place, state: sent, keyText: "match-42",
	}
	if open.state != claimed || open.attempts[0] != attempt || string(open.encode()) != goldenOpen {
		t.Errorf("read %+v, which is written as %s", open, open.encode())
	}
	given := mustDecode(t, goldenGiven, true)
	if given.state != held || given.server.Place != place || given.server.id.name != "gs-1" || string(given.encode()) != goldenGiven {
		t.Errorf("read %+v, which is written as %q", given, given.encode())
	}
}

func TestARecordThatMayHaveLostWritesProvesNothing(t *testing.T) {
	open, given := mustDecode(t, goldenOpen, false), mustDecode(t, goldenGiven, false)
	if open.attempts[0].state != doubtful || given.state != unconfirmed || given.generation == 5 {
		t.Errorf("read %+v and %+v", open, given)
	}
}

func TestEveryStateSurvivesTheStore(t *testing.T) {
	for state := range transitions {
		r := record{state: state, waitRecord: waitRecord{waitingFor: "NO_CAPACITY"}}
		if state == failed {
			r.failure = &Failure{Reason: "NO_CAPACITY"}
		}
		if state.hasServer() {
			r.server = mustDecode(t, goldenGiven, true).server
		}
		if got := mustDecode(t, string(r.encode()), true).state; got != state {
			t.Errorf("state %d came back as %d", state, got)
		}
	}
}

func FuzzRecord(f *testing.F) {
	for _, seed := range []string{goldenOpen, goldenGiven, `{"v":2}`, strings.Replace(goldenOpen, match.Label+`","key`, `0","key`, 1)} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		r, err := decode(store.ID{}, store.Record{Value: value, Intact: true})
		if err != nil {
			return
		}
		again := mustDecode(t, string(r.encode()), true)
		if again.state != r.state || len(again.attempts) != len(r.attempts) || (r.server != nil) != r.state.hasServer() {
			t.Errorf("%+v came back as %+v", r, again)
		}
	})
}
