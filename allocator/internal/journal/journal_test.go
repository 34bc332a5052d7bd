package journal

import (
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/allocrouter/allocrouter/allocator/internal/idempotency"
	"github.com/allocrouter/allocrouter/allocator/internal/labels"
	"github.com/allocrouter/allocrouter/allocator/internal/recovery"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/allocator/store/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	match   = labels.Key{ID: labels.KeyID{7}, Label: "0123456789abcdef0123456789abcdef"}
	place   = routes.Place{PolicyNamespace: "mm", Policy: "eu-1", Cluster: "eu", Endpoint: "eu.test:443", Namespace: "games"}
	attempt = Attempt{Labels: labels.Attempt{ID: "0123456789ab-01", Key: match, Trail: [4]byte{1, 2, 3, 4}}, Place: place, KeyText: "match-42"}
	given   = &idempotency.Allocation{Place: place, KeyLabel: match.Label, Choice: 2, Server: "gs-1", EncodedReply: []byte("\x12\x04gs-1\n")}
)

// router is a Journal whose background work runs only if a test starts it.
type router struct {
	*Journal
	store   *storetest.Client
	adopted chan *Search
}

func newRouter(t *testing.T, memory *storetest.Memory, name string) router {
	r := router{store: memory.NewClient(), adopted: make(chan *Search, 8)}
	r.Journal = New(Config{
		Store: r.store, Owner: name, KeyLifetime: time.Hour, Logger: slog.New(slog.DiscardHandler),
		Adopted: func(s *Search) { r.adopted <- s },
	})
	t.Cleanup(r.Stop)
	return r
}

// send claims the key and records the attempt.
func (r router) send(t *testing.T) *Call {
	t.Helper()
	call, known, err := r.Claim(t.Context(), match, time.Minute)
	if err != nil || known.Given != nil || !call.Sending(attempt, time.Minute) {
		t.Fatalf("claim: %v, %v", known, err)
	}
	return &call
}

// These are the records as routers store them. Every later release must read them.
const (
	goldenOpen = `{"v":1,"gen":5,"owner":"a","calling":true,"request":"0123456789abcdef0123456789abcdef","attempts":[` +
		`{"policyNs":"mm","policy":"eu-1","cluster":"eu","endpoint":"eu.test:443","ns":"games","id":"0123456789ab-01",` +
		`"state":"sent","trail":[1,2,3,4],"request":"0123456789abcdef0123456789abcdef","key":"match-42"}]}`
	goldenGiven = `{"v":1,"gen":5,"request":"0123456789abcdef0123456789abcdef","given":` +
		`{"policyNs":"mm","policy":"eu-1","cluster":"eu","endpoint":"eu.test:443","ns":"games","name":"gs-1","choice":2}}` +
		"\n\x12\x04gs-1\n"
)

func TestGoldenRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := storetest.NewMemory()
		wantStored := func(golden string) record {
			stored, _ := decode(memory.Records()[store.ID(match.ID)])
			stored.Generation = 5
			if got := string(stored.encode()); got != golden {
				t.Errorf("got  %q\nwant %q", got, golden)
			}
			read, err := decode(store.Record{Value: []byte(golden), Intact: true})
			if err != nil {
				t.Fatal(err)
			}
			return read
		}
		call := newRouter(t, memory, "a").send(t)
		sent := attempt
		sent.State = Sent
		if got := wantStored(goldenOpen).Attempts[0].attempt(store.ID(match.ID)); got != sent {
			t.Errorf("read %+v", got)
		}
		call.Commit(attempt.Labels.ID, given, time.Minute)
		read := wantStored(goldenGiven)
		if got := read.allocation(); got.Place != place || string(got.EncodedReply) != string(given.EncodedReply) {
			t.Errorf("read %+v", got)
		}
	})
}

func TestARecordOfALaterFormatIsLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := storetest.NewMemory()
		const later = `{"v":2}`
		_, _, _ = memory.Swap(t.Context(), store.ID(match.ID), "", storetest.Lasting(later))
		r := newRouter(t, memory, "a")
		call := r.send(t)
		if call.KnowsKey() || !call.Commit(attempt.Labels.ID, given, time.Minute) {
			t.Error("the call did not go on as without a store")
		}
		call.End(time.Minute)
		r.Stop()
		if got := string(memory.Records()[store.ID(match.ID)].Value); got != later || r.Status().Err != nil {
			t.Errorf("the record is %q, and the store's error %v", got, r.Status().Err)
		}
	})
}

func TestWhatATakeoverMayDo(t *testing.T) {
	for name, row := range map[string]struct {
		meanwhile func(*storetest.Memory)
		want      State
	}{
		"the record is whole":       {func(*storetest.Memory) {}, Abandoned},
		"the store has failed over": {(*storetest.Memory).Failover, Doubtful},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				memory := storetest.NewMemory()
				sleeper, taker := newRouter(t, memory, "sleeper"), newRouter(t, memory, "taker")
				began := time.Now()
				call := sleeper.send(t)
				row.meanwhile(memory)
				taker.Start()
				search := <-taker.adopted
				if search.State != row.want || time.Since(began) < lease {
					t.Errorf("adopted as %s after %v, want %s", search.State, time.Since(began), row.want)
				}
				if call.Commit(attempt.Labels.ID, given, time.Minute) {
					t.Error("the sleeper may still answer without a word to the cluster")
				}

				call.Give(attempt.Labels.ID, given, time.Minute)
				<-search.Dropped
				search.Finish(recovery.Finding{State: recovery.Unmarked}, func() {
					t.Error("the taker reports an attempt that its sender has settled")
				})
			})
		})
	}
}

func TestAClaimWaitsForTheRouterThatHasTheKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := storetest.NewMemory()
		first, second := newRouter(t, memory, "first"), newRouter(t, memory, "second")
		first.Start()
		call := first.send(t)
		if _, _, err := second.Claim(t.Context(), match, 3*lease); !errors.Is(err, ErrClaimed) {
			t.Errorf("while its lease is renewed: %v", err)
		}
		time.AfterFunc(time.Second, func() { call.Commit(attempt.Labels.ID, given, time.Minute) })
		waited, known, err := second.Claim(t.Context(), match, time.Minute)
		if err != nil || known.Given.Server != "gs-1" || !known.Intact {
			t.Errorf("got %+v, %v", known, err)
		}
		waited.End(time.Minute)
		call.End(time.Minute)
		if len(first.heldIDs())+len(second.heldIDs()) > 0 {
			t.Error("an entry is still held")
		}
	})
}

func TestWhatWaitsForTheStoreIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := storetest.NewMemory()
		r := newRouter(t, memory, "a")
		memory.SetState(storetest.Down)
		large := *given
		large.EncodedReply = make([]byte, 64<<10)
		for i := range 1000 {
			call, _, _ := r.Claim(t.Context(), labels.Key{ID: labels.KeyID{byte(i), byte(i >> 8)}, Label: match.Label}, time.Minute)
			call.Commit("", &large, time.Minute)
			call.End(time.Minute)
		}
		held := len(r.heldIDs())
		if held == 0 || held*len(large.EncodedReply) > maxBacklog {
			t.Errorf("%d allocations wait", held)
		}
		memory.SetState(storetest.Up)
		r.upkeep(t.Context())
		if len(memory.Records()) != held || r.backlog != 0 {
			t.Errorf("%d of %d were written, and the backlog is %d", len(memory.Records()), held, r.backlog)
		}
	})
}
