package direct_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
)

var errCut = errors.New("the test has cut the link")

// fault handles one request in place of the API server. forward sends it there.
type fault func(r *http.Request, forward func() (*http.Response, error)) (*http.Response, error)

// link lies between one replica and the real API server.
type link struct {
	next http.RoundTripper
	// writes and reads count the requests for one game server.
	writes, reads atomic.Int64

	mu      sync.Mutex
	onWrite fault
	onAny   fault
	watches []io.Closer
	// held is open while watches deliver nothing.
	held     chan struct{}
	spareNew bool
}

func newLink() *link {
	l := &link{held: make(chan struct{})}
	close(l.held)
	return l
}

func (l *link) wrap(next http.RoundTripper) http.RoundTripper {
	l.next = next
	return l
}

// WrappedRoundTripper lets client-go close the real transport's connections.
func (l *link) WrappedRoundTripper() http.RoundTripper { return l.next }

func (l *link) RoundTrip(r *http.Request) (*http.Response, error) {
	forward := func() (*http.Response, error) { return l.next.RoundTrip(r) }
	if handle := l.faultFor(r); handle != nil {
		return handle(r, forward)
	}
	response, err := forward()
	if err == nil && r.URL.Query().Has("watch") {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.watches = append(l.watches, response.Body)
		if !l.spareNew {
			response.Body = watchBody{response.Body, r.Context(), l}
		}
	}
	return response, err
}

func (l *link) faultFor(r *http.Request) fault {
	l.mu.Lock()
	defer l.mu.Unlock()
	ofServer := strings.Contains(r.URL.Path, "/gameservers/") && !strings.HasSuffix(r.URL.Path, "probe")
	isWrite := ofServer && r.Method == http.MethodPatch
	if isWrite {
		l.writes.Add(1)
	} else if ofServer {
		l.reads.Add(1)
	}
	if isWrite && l.onAny == nil {
		return l.onWrite
	}
	return l.onAny
}

func (l *link) failWrites(f fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.onWrite = f
}

func (l *link) failAll(f fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.onAny = f
}

func (l *link) dropWatches() {
	l.mu.Lock()
	watches := l.watches
	l.watches = nil
	l.mu.Unlock()
	for _, watch := range watches {
		watch.Close()
	}
}

// holdWatches makes watches silent, until the function that it returns is called.
func (l *link) holdWatches() (release func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	held := make(chan struct{})
	l.held = held
	return sync.OnceFunc(func() { close(held) })
}

// lagWatches is holdWatches for the watch in progress alone.
func (l *link) lagWatches() (release func()) {
	release = l.holdWatches()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.spareNew = true
	return release
}

type watchBody struct {
	io.ReadCloser
	ctx  context.Context
	link *link
}

func (b watchBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.link.mu.Lock()
	held := b.link.held
	b.link.mu.Unlock()
	select {
	case <-held:
		return n, err
	case <-b.ctx.Done():
		return 0, b.ctx.Err()
	}
}

func answer(code int) *http.Response {
	return &http.Response{StatusCode: code, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(`{"message": "made up by the test"}`))}
}

// loseReply lets the API server have the request, and then breaks the connection.
func loseReply(_ *http.Request, forward func() (*http.Response, error)) (*http.Response, error) {
	if response, err := forward(); err == nil {
		response.Body.Close()
	}
	return nil, errCut
}

// storeAndFail is a write that etcd stores just as the API server gives up on it.
func storeAndFail(r *http.Request, forward func() (*http.Response, error)) (*http.Response, error) {
	_, _ = loseReply(r, forward)
	return answer(http.StatusInternalServerError), nil
}

func answerWith(code int) fault {
	return func(*http.Request, func() (*http.Response, error)) (*http.Response, error) { return answer(code), nil }
}

func cut(*http.Request, func() (*http.Response, error)) (*http.Response, error) { return nil, errCut }

func freeze(r *http.Request, _ func() (*http.Response, error)) (*http.Response, error) {
	<-r.Context().Done()
	return nil, r.Context().Err()
}

// once applies a fault to one request.
func once(f fault) fault {
	var done atomic.Bool
	return func(r *http.Request, forward func() (*http.Response, error)) (*http.Response, error) {
		if done.Swap(true) {
			return forward()
		}
		return f(r, forward)
	}
}
