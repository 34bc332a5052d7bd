package kube

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"google.golang.org/grpc/status"
)

const (
	// connectTimeout is how long a call waits for a connection, so that a Router
	// has time left for another cluster. The dial goes on, for later calls.
	connectTimeout = 3 * time.Second
	// maxResponseSize has room for the request, which Agones echoes, and a game server.
	maxResponseSize = 16 << 20
)

var errConnectTimeout = fmt.Errorf("no connection within %v", connectTimeout)

type response struct {
	code   int
	header http.Header
	body   []byte
}

// postOnce sends body at most once. Its error says whether any of it was sent.
//
// A RoundTripper follows no redirect, and cannot repeat a request whose body it
// has no way to read again: not after a GOAWAY, nor on a reused connection.
func postOnce(ctx context.Context, transport http.RoundTripper, url string, body []byte) (*response, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	content := &revocableBody{reader: bytes.NewReader(body)}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, content)
	if err != nil {
		return nil, notSentError(err)
	}
	request.ContentLength = int64(len(body))
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json")

	timer := time.AfterFunc(connectTimeout, func() {
		if content.revoke() {
			cancel(errConnectTimeout)
		}
	})
	defer timer.Stop()

	answer, err := roundTrip(transport, request)
	if err == nil {
		return answer, nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if content.revoke() {
		return nil, notSentError(err)
	}
	code := status.FromContextError(errors.Join(ctx.Err(), err)).Code()
	return nil, unknownOutcomeError(code, "no answer from the Kubernetes API server: %v", err)
}

func roundTrip(transport http.RoundTripper, request *http.Request) (*response, error) {
	answer, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer answer.Body.Close()
	body, err := io.ReadAll(io.LimitReader(answer.Body, maxResponseSize))
	if err != nil {
		return nil, err
	}
	return &response{code: answer.StatusCode, header: answer.Header, body: body}, nil
}

// revocableBody proves that a request was not sent. A transport may still be at
// work after RoundTrip has returned, so it is not enough to see that the body is unread.
type revocableBody struct {
	reader io.Reader

	mu      sync.Mutex
	started bool
	revoked bool
}

func (b *revocableBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.revoked {
		return 0, errConnectTimeout
	}
	b.started = true
	return b.reader.Read(p)
}

// revoke reports whether the body is unread, and if so keeps it that way.
func (b *revocableBody) revoke() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.revoked = !b.started
	return b.revoked
}
