package direct_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestAWriteInDoubtTakesOneServerOnce(t *testing.T) {
	for name, f := range map[string]fault{
		"stored and yet failed":     storeAndFail,
		"stored and its reply lost": loseReply,
		"failed":                    answerWith(http.StatusInternalServerError),
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, fleet(3)...)
			r := w.replica()
			defer r.holdWatches()() // so only reading back can tell
			given := map[string]int64{}
			for range 2 {
				r.failWrites(once(f))
				given[r.allocate(aRoom).GetGameServerName()]++
			}
			w.wantRooms(given)
		})
	}
}

func TestAWriteInDoubtThatIsStoredLateCountsOnce(t *testing.T) {
	w := newWorld(t, fleet(3)...)
	r := w.replica()
	var late func() (*http.Response, error)
	r.failWrites(func(req *http.Request, forward func() (*http.Response, error)) (*http.Response, error) {
		if late == nil {
			late = func() (*http.Response, error) { return r.next.RoundTrip(req.WithContext(t.Context())) }
			return answer(http.StatusGatewayTimeout), nil
		}
		_, _ = loseReply(req, late) // after it was read back, and just before its repeat
		return forward()
	})
	w.wantRooms(map[string]int64{r.allocate(aRoom).GetGameServerName(): 1})
}

func TestAWriteThatCannotBeSettledIsUnknownAndTakesNoOtherServer(t *testing.T) {
	t.Parallel()
	w := newWorld(t, fleet(3)...)
	r := w.replica()
	r.failWrites(func(req *http.Request, forward func() (*http.Response, error)) (*http.Response, error) {
		r.holdWatches()
		r.failAll(cut)
		return loseReply(req, forward)
	})
	r.wantError(aServer, codes.Unknown, "may have been stored")
	if allocated := w.allocated(); len(allocated) != 1 {
		t.Errorf("%d servers are allocated, want the one", len(allocated))
	}
}

func TestAStaleIndexAllocatesNoServerTwice(t *testing.T) {
	w := newWorld(t, fleet(4)...)
	r := w.replica()
	defer r.holdWatches()()
	w.Patch("gs-00000", allocation(w.Get("gs-00000"), 0))
	w.Patch("gs-00001", `{"status": {"state": "Shutdown"}}`)
	w.Delete("gs-00002")
	if got := r.allocate(aServer).GetGameServerName(); got != "gs-00003" {
		t.Errorf("got %s, want the only server that is Ready", got)
	}
}

func TestAServerThatCannotBeWrittenDoesNotBlockItsFleet(t *testing.T) {
	servers := fleet(2)
	servers[0].Annotations = map[string]string{"own": strings.Repeat("x", 200<<10)}
	w := newWorld(t, servers...)
	r := w.replica()
	large := aServer + fmt.Sprintf(`, "metadata": {"annotations": {"map": %q}}`, strings.Repeat("x", 100<<10))
	if got := r.allocate(large).GetGameServerName(); got != "gs-00001" {
		t.Errorf("got %s, want the server that has room", got)
	}
	r.wantError(large, 422, "metadata.annotations")
	r.allocate(aServer)
}

func TestABrokenLinkIsUnavailableAndNotFull(t *testing.T) {
	t.Parallel()
	for name, breakLink := range map[string]func(*replica) (mend func()){
		"refused": func(r *replica) func() {
			r.failAll(cut)
			r.dropWatches()
			return func() { r.failAll(nil) }
		},
		"frozen": func(r *replica) func() {
			r.failAll(freeze)
			release := r.holdWatches()
			return func() {
				r.failAll(nil)
				release()
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			r := w.replica()
			mend := breakLink(r)
			w.Create(fleet(2)...)
			r.wantError(aServer, codes.Unavailable)
			w.eventually("the replica is not ready", func() bool { return r.Ready() != nil })
			r.wantError(aServer, codes.Unavailable)

			mend()
			r.awaitReady()
			r.allocate(aServer)
		})
	}
}

func TestOneDroppedWatchFailsNoCall(t *testing.T) {
	w := newWorld(t, fleet(20)...)
	r := w.replica()
	r.dropWatches()
	for range 20 {
		r.allocate(aServer)
	}
	r.wantError(aServer, codes.ResourceExhausted)
}

func TestASilentWatchIsNoticed(t *testing.T) {
	t.Parallel()
	w := newWorld(t, fleet(1)...)
	r := w.replica()
	defer r.holdWatches()()
	r.allocate(aServer)
	w.Create(fleet(2)[1])
	r.wantError(aServer, codes.Unavailable, "behind") // it has not even shown our own write
	w.eventually("the replica is not ready", func() bool { return r.Ready() != nil })
}

func TestAWatchThatIsTooOldIsReplacedByAList(t *testing.T) {
	w := newWorld(t, fleet(2)...)
	r := w.replica()
	r.failAll(cut)
	r.dropWatches()
	w.eventually("the replica is not ready", func() bool { return r.Ready() != nil })
	w.Delete("gs-00000")
	w.Create(fleet(3)[2])
	expire := once(func(req *http.Request, forward func() (*http.Response, error)) (*http.Response, error) {
		req.URL.RawQuery = "watch=true&resourceVersion=1"
		return forward()
	})
	r.failAll(func(req *http.Request, forward func() (*http.Response, error)) (*http.Response, error) {
		if req.URL.Query().Has("watch") {
			return expire(req, forward)
		}
		return forward()
	})
	r.awaitReady()
	r.allocate(aServer)
	r.allocate(aServer)
	r.wantError(aServer, codes.ResourceExhausted)
	if writes := r.writes.Load(); writes != 2 {
		t.Errorf("it made %d writes, want none for the deleted server", writes)
	}
}

func TestAListThatBreaksOffIsMadeAgainByPage(t *testing.T) {
	w := newWorld(t, fleet(5)...)
	r := w.start(func(r *http.Request, forward func() (*http.Response, error)) (*http.Response, error) {
		r.URL.RawQuery = strings.Replace(r.URL.RawQuery, "limit=1000", "limit=2", 1)
		response, err := forward()
		if query := r.URL.Query(); err == nil && query.Has("limit") && query.Has("resourceVersion") {
			defer response.Body.Close()
			part, _ := io.ReadAll(io.LimitReader(response.Body, 3000))
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(part))}, nil
		}
		return response, err
	})
	r.awaitReady()
	if given, failures := w.burst([]*replica{r}, 5, aServer); len(given) != 5 {
		t.Errorf("got %v and %v, want all five servers", given, failures)
	}
}

func TestItOutlivesTheAPIServer(t *testing.T) {
	w := newWorld(t, fleet(2)...)
	r := w.replica()
	w.cluster.StopAPIServer()
	w.eventually("the replica is not ready", func() bool { return r.Ready() != nil })
	r.wantError(aServer, codes.Unavailable)
	w.must(w.cluster.StartAPIServer())
	r.awaitReady()
	r.allocate(aServer)
}

func TestACallerWhoLeavesBeforeItsTurnTakesNothing(t *testing.T) {
	w := newWorld(t, fleet(1)...)
	r := w.replica()
	writing, resume := make(chan struct{}), make(chan struct{})
	r.failWrites(once(func(_ *http.Request, forward func() (*http.Response, error)) (*http.Response, error) {
		close(writing)
		<-resume
		return forward()
	}))
	earlier := make(chan error)
	go func() {
		_, err := r.try(aRoom)
		earlier <- err
	}()
	<-writing
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := r.Allocate(ctx, w.request(aRoom)); status.Code(err) != codes.DeadlineExceeded && status.Code(err) != codes.Aborted {
		t.Errorf("got %v, want the call to end with its context", err)
	}
	close(resume)
	w.must(<-earlier)
	r.allocate(aRoom)
	w.wantRooms(map[string]int64{"gs-00000": 2})
}
