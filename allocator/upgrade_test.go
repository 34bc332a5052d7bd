package allocator_test

import (
	"encoding/hex"
	"encoding/json"
	"os"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/allocator/store/storetest"
)

// storedByRelease is what the routers of commit 38f8c7d left in a store and on
// the servers of cluster "a". Never write it again with later code.
//
//	a-1  a room, for the key "room"
//	a-2  the key "whole"
//	a-3  the key "released", which was released
//	a-4  a call without a key
//	a-5  a call without a key, whose router was killed before it read the reply
//	a-6  the same, for the key "in flight"
const storedByRelease = "testdata/stored-by-38f8c7d.json"

type upgraded struct {
	cluster      *allocatortest.Cluster
	memory       *storetest.Memory
	unkeyedReply *reply
}

func (w *world) restoreRelease() upgraded {
	w.Helper()
	var stored struct {
		Records []struct {
			ID     string
			Value  []byte
			Leased bool
		}
		Servers      []allocatortest.GameServer
		UnkeyedReply json.RawMessage
	}
	must := func(err error) {
		if err != nil {
			w.Fatal(err)
		}
	}
	text, err := os.ReadFile(storedByRelease)
	must(err)
	must(json.Unmarshal(text, &stored))
	u := upgraded{cluster: w.cluster("a", batches, noServers), memory: seasonedStore(), unkeyedReply: &reply{}}
	must(protojson.Unmarshal(stored.UnkeyedReply, u.unkeyedReply))
	for _, gs := range stored.Servers {
		gs.Name = "" // the fake numbers them as it did then
		u.cluster.AddServers(1, gs)
	}
	u.cluster.AddServers(10, allocatortest.GameServer{})

	w.pass(10 * time.Second) // the servers were allocated about 5 s after they were added
	for _, record := range stored.Records {
		id, err := hex.DecodeString(record.ID)
		must(err)
		write := store.Write{Value: record.Value, Expiry: time.Hour}
		if record.Leased {
			write.Lease = 10 * time.Second
		}
		_, _, err = u.memory.Swap(w.Context(), store.ID(id), "", write)
		must(err)
	}
	return u
}

func TestTheRecordsOfTheLastReleaseAreRead(t *testing.T) {
	inWorld(t, func(w *world) {
		u := w.restoreRelease()
		router := w.replica(u.memory).Router
		want(w, "found", w.wantServed(w.find(router, "", "whole"), "a", 0).name(), "a-2")
		want(w, "repeated", ask(w.Context(), router, fromFleet("arena"), key("whole")).name(), "a-2")
		want(w, "the room", ask(w.Context(), router, roomRequest(), key("room")).name(), "a-1")
		w.wantError(ask(w.Context(), router, fromFleet("duel"), key("whole")), allocator.ErrInvalidRequest, codes.InvalidArgument)
		w.wantError(w.find(router, "", "released"), allocator.ErrNotFound, codes.NotFound)
		want(w, "requests", u.cluster.Calls(), 0)

		want(w, "the key that was in flight", ask(w.Context(), router, fromFleet("arena"), key("in flight")).name(), "a-6")
		want(w, "the released key", ask(w.Context(), router, fromFleet("arena"), key("released")).name(), "a-7")
		w.pass(time.Minute)
		want(w, "the orphan", w.wantOrphan(allocator.OrphanMarked, "").Server.GetGameServerName(), "a-5")

		w.wantError(w.release(router, allocator.ByKey("", "room")), allocator.ErrShared, codes.FailedPrecondition)
		want(w, "error", w.release(router, allocator.ByKey("", "whole")).err, nil)
		w.wantReapable(u.cluster, "a-2", "a-3", "a-5") // each is in its first match, so its mark needs no date
	})
}

func TestTheLabelsOfTheLastReleaseAreRead(t *testing.T) {
	inWorld(t, func(w *world) {
		u := w.restoreRelease()
		router := w.router()
		whole := ask(w.Context(), router, fromFleet("arena"), key("whole"))
		want(w, "repeated", whole.name(), "a-2")
		want(w, "the room", ask(w.Context(), router, roomRequest(), key("room")).name(), "a-1")
		want(w, "the released key", ask(w.Context(), router, fromFleet("arena"), key("released")).name(), "a-7")
		want(w, "taken", taken(u.cluster), 7)

		want(w, "error", w.release(router, allocator.ByReply(u.unkeyedReply)).err, nil)
		want(w, "error", w.release(router, allocator.ByReply(whole.server)).err, nil)
		w.wantReapable(u.cluster, "a-2", "a-3", "a-4")
	})
}
