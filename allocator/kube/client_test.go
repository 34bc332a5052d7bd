package kube_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"k8s.io/client-go/rest"

	"github.com/allocrouter/allocrouter/allocator/kube"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// wantMeaning checks how a Router reads the error. Unavailable would mean "never sent".
func wantMeaning(t *testing.T, err error, want wire.Reason, parts ...string) {
	t.Helper()
	failure := status.Convert(err)
	if err == nil || failure.Code() == codes.Unavailable || wire.Meaning(failure) != want {
		t.Errorf("got %v, want %s", err, want)
	}
	wantStatus(t, err, failure.Code(), parts...)
}

func TestAnswersAreReadAndNeverRepeated(t *testing.T) {
	for _, c := range []struct {
		code    int
		body    string
		meaning wire.Reason
		message string
	}{
		{201, `{"status": {"state": "UnAllocated"}}`, wire.NoCapacity, wire.NoServerMessage},
		{201, `{"status": {"state": "Contention"}}`, wire.Overloaded, wire.ContentionMessage},
		{201, `{"status": {"state": "Allocated"}}`, wire.OutcomeUnknown, `game server ""`},
		{201, `{"status": {"state": "Queued", "gameServerName": "gs-1"}}`, wire.OutcomeUnknown, "Queued"},
		{200, `<html>`, wire.OutcomeUnknown, "not a GameServerAllocation"},
		{307, ``, wire.OutcomeUnknown, "307"},
		{413, `too large`, wire.InvalidRequest, "too large"},
		{422, `{"message": "spec.metadata: bad"}`, wire.InvalidRequest, "spec.metadata: bad"},
		{429, "Too many requests", wire.Overloaded, "Too many requests"},
		{500, wire.NoPolicyMessage + "\n", wire.NoPolicy, wire.NoPolicyMessage},
		{500, "\xff" + strings.Repeat("é", 1<<16), wire.OutcomeUnknown, "500"},
		{503, "service unavailable\n", wire.OutcomeUnknown, "503"}, // from a proxy: it has no Audit-Id
		{504, `{"message": "Timeout"}`, wire.OutcomeUnknown, "Timeout"},
	} {
		var calls atomic.Int32
		client := newClient(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
			calls.Add(1)
			w.Header().Set("Retry-After", "0")
			w.Header().Set("Location", r.URL.Path)
			answer(w, c.code, c.body)
		}))
		_, err := client.Allocate(t.Context(), anyServer())
		wantMeaning(t, err, c.meaning, c.message)
		if calls.Load() != 1 || len(err.Error()) > 4096 {
			t.Errorf("answer %d: %d requests, and an error of %d bytes", c.code, calls.Load(), len(err.Error()))
		}
	}
}

func TestBrokenReusedConnectionIsUnknown(t *testing.T) {
	for _, useHTTP2 := range []bool{false, true} {
		var calls atomic.Int32
		server := httptest.NewUnstartedServer(nil)
		server.EnableHTTP2 = useHTTP2
		server.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			if calls.Add(1) == 2 {
				server.CloseClientConnections()
			}
			answer(w, http.StatusCreated, allocated)
		})
		client := newClient(t, start(t, server))
		_, err := client.Allocate(t.Context(), anyServer())
		must(t, err)
		_, err = client.Allocate(t.Context(), anyServer())
		wantMeaning(t, err, wire.OutcomeUnknown)
		if calls.Load() != 2 {
			t.Errorf("HTTP/2 %v: two calls made %d requests", useHTTP2, calls.Load())
		}
	}
}

// Both frames invite a client to send again, but a proxy may have passed the request on.
func TestDisownedRequestIsNotRepeated(t *testing.T) {
	for name, disown := range map[string]func(*http2.Framer, uint32) error{
		"GOAWAY": func(f *http2.Framer, _ uint32) error { return f.WriteGoAway(0, http2.ErrCodeNo, nil) },
		"REFUSED_STREAM": func(f *http2.Framer, stream uint32) error {
			return f.WriteRSTStream(stream, http2.ErrCodeRefusedStream)
		},
	} {
		ctx, cancel := context.WithCancel(t.Context())
		var calls atomic.Int32
		server := httptest.NewUnstartedServer(nil)
		server.EnableHTTP2 = true
		server.Config.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){
			"h2": func(_ *http.Server, conn *tls.Conn, _ http.Handler) {
				onEachRequest(conn, func(framer *http2.Framer, stream uint32) {
					if calls.Add(1) > 1 {
						cancel()
					}
					_ = disown(framer, stream)
				})
			},
		}
		_, err := newClient(t, start(t, server)).Allocate(ctx, anyServer())
		cancel()
		wantMeaning(t, err, wire.OutcomeUnknown)
		if calls.Load() != 1 {
			t.Errorf("%s: %d requests", name, calls.Load())
		}
	}
}

// onEachRequest speaks just enough HTTP/2 to read whole requests.
func onEachRequest(conn net.Conn, handle func(*http2.Framer, uint32)) {
	_, _ = io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
	framer := http2.NewFramer(conn, conn)
	_ = framer.WriteSettings()
	for {
		frame, err := framer.ReadFrame()
		if err != nil {
			return
		}
		if data, ok := frame.(*http2.DataFrame); ok && data.StreamEnded() {
			handle(framer, data.StreamID)
		}
	}
}

func TestCallerWhoLeavesAfterSendingIsUnknown(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	client := newClient(t, serve(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		cancel()
		<-r.Context().Done()
	}))
	_, err := client.Allocate(ctx, anyServer())
	wantMeaning(t, err, wire.OutcomeUnknown)
	wantStatus(t, err, codes.Canceled)
}

func TestNeverSentIsUnavailable(t *testing.T) {
	untrusted := serve(t, refusingServer(t))
	untrusted.CAData = nil
	_, err := newClient(t, untrusted).Allocate(t.Context(), anyServer())
	wantStatus(t, err, codes.Unavailable, "certificate")

	stopped := httptest.NewUnstartedServer(refusingServer(t))
	config := start(t, stopped)
	stopped.Close()
	_, err = newClient(t, config).Allocate(t.Context(), anyServer())
	wantStatus(t, err, codes.Unavailable, "refused")

	closed := newClient(t, serve(t, refusingServer(t)))
	must(t, closed.Close())
	_, err = closed.Allocate(t.Context(), anyServer())
	wantStatus(t, err, codes.Unavailable, "closed")
}

func TestHangingDialLeavesTimeForAnotherCluster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hang := func(ctx context.Context, _, _ string) (net.Conn, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		began := time.Now()
		_, err := newClient(t, &rest.Config{Host: "https://127.0.0.1", Dial: hang}).Allocate(t.Context(), anyServer())
		wantStatus(t, err, codes.Unavailable, "no connection within 3s")
		if took := time.Since(began); took != 3*time.Second {
			t.Errorf("it took %v", took)
		}
	})
}

type roundTripper func(*http.Request) (*http.Response, error)

func (r roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return r(request) }

func TestRequestReportedAsNotSentCannotBeSentLater(t *testing.T) {
	var body io.Reader
	giveUp := roundTripper(func(r *http.Request) (*http.Response, error) {
		body = r.Body
		return nil, io.ErrClosedPipe
	})
	_, err := newClient(t, &rest.Config{Host: "127.0.0.1", Transport: giveUp}).Allocate(t.Context(), anyServer())
	wantStatus(t, err, codes.Unavailable)
	if late, err := io.ReadAll(body); err == nil || len(late) > 0 {
		t.Errorf("the transport could still read %q", late)
	}
}

func TestSlowAnswersAreNeitherThrottledNorCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const answerAfter = 20 * time.Second
		slow := roundTripper(func(r *http.Request) (*http.Response, error) {
			_, _ = io.Copy(io.Discard, r.Body)
			time.Sleep(answerAfter)
			return &http.Response{StatusCode: http.StatusCreated, Body: io.NopCloser(bytes.NewBufferString(allocated))}, r.Context().Err()
		})
		client := newClient(t, &rest.Config{Host: "127.0.0.1", Transport: slow, QPS: 1, Burst: 1, Timeout: time.Second})
		began := time.Now()
		var calls sync.WaitGroup
		for range 48 { // as many as are sent at once
			calls.Go(func() {
				_, err := client.Allocate(t.Context(), anyServer())
				wantStatus(t, err, codes.OK)
			})
		}
		calls.Wait()
		if took := time.Since(began); took != answerAfter {
			t.Errorf("the calls took %v", took)
		}
	})
}

func TestMetadataAndCallOptionsAreIgnored(t *testing.T) {
	config := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer ours" || r.Header.Get("Idempotency-Key") != "" {
			t.Errorf("got the headers %v", r.Header)
		}
		answer(w, http.StatusCreated, allocated)
	})
	config.BearerToken = "ours"
	ctx := metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer theirs", "idempotency-key", "match-1")
	var remote peer.Peer
	_, err := newClient(t, config).Allocate(ctx, anyServer(), grpc.Peer(&remote), grpc.WaitForReady(true))
	if err != nil || remote.Addr != nil {
		t.Errorf("got %v and the peer %v", err, remote.Addr)
	}
}

func TestBadConfig(t *testing.T) {
	missingCA := &rest.Config{Host: "https://127.0.0.1", TLSClientConfig: rest.TLSClientConfig{CAFile: "none.crt"}}
	for want, config := range map[string]*rest.Config{"nil": nil, "none.crt": missingCA} {
		_, err := kube.NewClient(config)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
