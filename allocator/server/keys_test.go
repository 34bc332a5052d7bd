package server_test

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/server"
	"github.com/allocrouter/allocrouter/internal/wire"
)

func (c *client) findMatch() (*allocationpb.FindResponse, error) {
	return allocationpb.NewKeyServiceClient(c.conn).Find(c.Context(), &allocationpb.KeyRequest{Key: "match"})
}

func (c *client) release(namespace, key string) error {
	_, err := allocationpb.NewKeyServiceClient(c.conn).Release(c.Context(), &allocationpb.KeyRequest{Namespace: namespace, Key: key})
	return err
}

func (c *client) get(path string) string    { return c.send(c.h1, http.MethodGet, path, nil) }
func (c *client) delete(path string) string { return c.send(c.h2, http.MethodDelete, path, nil) }

func (c *client) allocateKey(namespace, key string) string {
	c.Helper()
	name, err := c.allocate(namespace, wire.BinaryKeyHeader, key)
	c.must(err)
	return name
}

// expectMarked checks which of eu's servers are marked for the reaper.
func (w *world) expectMarked(want ...string) {
	w.Helper()
	var marked []string
	for _, gameServer := range w.eu.Allocated() {
		if gameServer.Labels["allocrouter/orphan"] != "" {
			marked = append(marked, gameServer.Name)
		}
	}
	if strings.Join(marked, ",") != strings.Join(want, ",") {
		w.Errorf("%v are marked, want %v", marked, want)
	}
}

func TestFindAndReleaseOverGRPC(t *testing.T) {
	onEachLayout(t, func(w *world) {
		c := w.named("matchmaker")
		_, err := c.findMatch()
		w.expectCode(err, codes.NotFound)
		name := c.allocateKey("default", "match")

		found, err := w.named("matchmaker").findMatch() // with a renewed certificate
		w.must(err)
		if found.GetServer().GetGameServerName() != name || found.GetCluster() != "eu" || found.GetTargetNamespace() != "default" {
			w.Errorf("found %v", found)
		}
		w.expectMarked()
		w.must(c.release("", "match"))
		w.expectMarked(name)
		w.expectReason(c.release("", "match"), wire.NotFound)
		if c.allocateKey("", "match") == name {
			w.Error("the key got the released server")
		}

		both := &allocationpb.KeyRequest{Key: "a", BinaryKey: []byte("b")}
		_, err = allocationpb.NewKeyServiceClient(c.conn).Release(w.Context(), both)
		w.expectCode(err, codes.InvalidArgument)
	})
}

func TestAnyStringIsAKeyOverREST(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.named("matchmaker")
		for _, key := range []string{"match", "eu/ranked/7", "a//../b/", "50% ?#+&", "%2F", "é\x00\xff", ""} {
			path := "/allocations/" + url.PathEscape(key)
			w.expect(c.get(path), "404", "Allocrouter-Reason:[NOT_FOUND]")
			name := `"gameServerName":"` + c.allocateKey("", key) + `"`
			w.expect(c.get(path), "200 OK", name, "Allocrouter-Cluster:[eu]", "Allocrouter-Target-Namespace:[default]", "no-store")
			w.expect(c.get(strings.ReplaceAll(path, "%2F", "/")+"?namespace=default"), name)
			w.expect(c.delete(path+"?namespace=other"), "404")
			w.expect(c.delete(path), "200 OK", "{}")
			w.expect(c.delete(path), "404")
		}
	})
}

func TestAMistypedReleaseReleasesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.named("matchmaker")
		c.allocateKey("", "match")
		w.expect(c.delete("/allocations/match?namspace=other"), "400", "namspace")
		w.expect(c.delete("/allocations/match?namespace=default&namespace=other"), "400", "twice")
		w.expect(c.delete("/allocations/match?namespace=%zz"), "400")
		w.expect(c.send(c.h1, http.MethodPost, "/allocations/match", nil), "501")
		w.expectMarked()
	})
}

func TestAClientReachesOnlyItsOwnKeysAndNamespaces(t *testing.T) {
	onEachLayout(t, func(w *world) {
		arena := w.named("arena")
		racing := w.named("racing")
		arena.allocateKey("", "match")
		_, err := racing.findMatch()
		w.expectCode(err, codes.NotFound)
		w.expectCode(racing.release("", "match"), codes.NotFound)
		w.expect(racing.delete("/allocations/match"), "404")
		w.expectCode(arena.release("other", "match"), codes.PermissionDenied)
		w.expect(arena.get("/allocations/match?namespace=other"), "403")

		w.expect(arena.get("/allocations/match"), "200 OK")
		w.write("ca/gone.deny", []byte("arena"))
		time.Sleep(2 * time.Second)
		if arena.release("", "match") == nil {
			w.Error("a denied client released its server")
		}
		w.expectMarked()
	}, server.WithGrant("default", "studio.crt"))
}

func TestASharedServerIsNotReleased(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.named("matchmaker")
		const room = `{"selectors":[{"gameServerState":"ALLOCATED"},{"gameServerState":"READY"}]}`
		w.expect(c.post(c.h1, strings.NewReader(room), "Idempotency-Key", "room"), "200 OK")
		w.expect(c.delete("/allocations/room"), "409", "Allocrouter-Reason:[SHARED]", "lowers its counter")
		w.expectCode(c.release("", "room"), codes.FailedPrecondition)
		w.expectMarked()
	})
}

func TestASlowReleaseHoldsASlotAndTheStopWaitsForIt(t *testing.T) {
	onEachLayout(t, func(w *world) {
		c := w.named("matchmaker")
		name := c.allocateKey("", "match")
		w.eu.SetDelay(7 * time.Second) // twice that is past the time for a body
		var calls sync.WaitGroup
		calls.Go(func() { w.expect(c.send(c.h1, http.MethodDelete, "/allocations/match", nil), "200 OK") })
		synctest.Wait()
		_, err := c.findMatch()
		w.expectReason(err, wire.Overloaded)
		w.stop()
		calls.Wait()
		w.expectMarked(name)
	}, server.WithLimits(1, 0))
}

func TestAKeyRequestThatNeverArrivesIsCutOff(t *testing.T) {
	onEachLayout(t, func(w *world) {
		stream, err := w.named("slow").conn.NewStream(w.Context(), &grpc.StreamDesc{ClientStreams: true}, allocationpb.FindMethod)
		w.must(err)
		w.expectCode(stream.RecvMsg(new(allocationpb.FindResponse)), codes.DeadlineExceeded)
	})
}

func TestRegisterAddsTheKeyService(t *testing.T) {
	inWorld(t, func(w *world) {
		s, err := server.New(w.router, server.WithTLS(w.trust))
		w.must(err)
		methods := make(chan string, 10)
		intercept := func(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			methods <- info.FullMethod
			return next(ctx, req)
		}
		theirs := grpc.NewServer(grpc.Creds(credentials.NewTLS(w.trust.TLS())), grpc.UnaryInterceptor(intercept))
		s.Register(theirs)
		w.grpcPort = newPort()
		go func() { _ = theirs.Serve(w.grpcPort) }()
		defer theirs.Stop()

		c := w.named("arena")
		name := c.allocateKey("", "match")
		_, err = w.named("racing").findMatch()
		w.expectCode(err, codes.NotFound)
		w.must(c.release("", "match"))
		w.expectMarked(name)
		w.expect(<-methods+<-methods+<-methods, allocationpb.FindMethod, allocationpb.ReleaseMethod)
	})
}
