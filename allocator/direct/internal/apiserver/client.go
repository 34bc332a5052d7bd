// Package apiserver makes the few requests that the allocator has for the
// Kubernetes API server.
//
// Only the transport is client-go's. Its REST client throttles, repeats writes
// by itself, and cannot tell whether one was sent.
package apiserver

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/allocrouter/allocrouter/internal/restconfig"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	// RequestTimeout bounds a request for one object, here and in the API server.
	RequestTimeout = 5 * time.Second
	// stallTime is how long the API server may answer none of those before it counts as frozen.
	stallTime = 3 * time.Second
	// maxMessageBytes keeps a proxy's error page out of logs and gRPC trailers.
	maxMessageBytes = 2048
)

// trusting skips the checks that the API server's own JSON does not need. With it, this
// decoder reads a server four times as fast as encoding/json, and every replica reads every change.
var trusting = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// ErrNotSent marks the error of a request that got no connection.
var ErrNotSent = errors.New("no connection to the Kubernetes API server")

// StatusError is an answer that is not a success.
type StatusError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("the Kubernetes API server answered %d: %s", e.Code, wire.Shorten(e.Message, maxMessageBytes))
}

// Code returns the HTTP status that err stands for, or 0 if there was no answer.
func Code(err error) int {
	if answer, ok := errors.AsType[*StatusError](err); ok {
		return answer.Code
	}
	return 0
}

// Client is safe for concurrent use.
type Client struct {
	server    *url.URL
	transport http.RoundTripper
	dialer    *connrotation.Dialer

	mu sync.Mutex
	// waiting counts the requests for one object that are in flight.
	waiting int
	// quietSince is when one of them was last answered, or the first was sent.
	quietSince time.Time
}

// New returns a client that has connections of its own.
func New(config *rest.Config) (*Client, error) {
	config, dialer := restconfig.WithOwnConnections(config)
	config.DisableCompression = true // within a cluster, compressing a list takes longer than sending it
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	return &Client{server: server, transport: transport, dialer: dialer}, nil
}

// Disconnect cuts the connections, and the requests on them. The next request dials again.
func (c *Client) Disconnect() {
	utilnet.CloseIdleConnectionsFor(c.transport) // this also ends dials in progress
	c.dialer.CloseAll()
}

// Stalled reports whether requests are waiting and none has been answered for some seconds.
func (c *Client) Stalled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.waiting > 0 && time.Since(c.quietSince) > stallTime
}

func (c *Client) beginWait() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiting == 0 {
		c.quietSince = time.Now()
	}
	c.waiting++
}

func (c *Client) endWait(answered bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if answered {
		c.quietSince = time.Now()
	}
	c.waiting--
}

type request struct {
	method string
	path   string
	query  url.Values
	// accept is plain JSON if it is empty.
	accept string
	body   []byte
}

// call makes a request for one object.
func call[T any](ctx context.Context, c *Client, r request) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	if r.query == nil {
		r.query = url.Values{}
	}
	r.query.Set("timeout", RequestTimeout.String())
	c.beginWait()
	result, err := fetch[T](ctx, c, r)
	c.endWait(ctx.Err() == nil && Code(err) != http.StatusGatewayTimeout)
	return result, err
}

func fetch[T any](ctx context.Context, c *Client, r request) (*T, error) {
	body, err := c.open(ctx, r)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	content, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	result := new(T)
	return result, json.Unmarshal(content, result, trusting)
}

// open returns the body of a successful answer.
func (c *Client) open(ctx context.Context, r request) (io.ReadCloser, error) {
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	target := c.server.JoinPath(r.path)
	target.RawQuery = r.query.Encode()
	req, err := http.NewRequestWithContext(ctx, r.method, target.String(), bytes.NewReader(r.body))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	req.Header.Set("Accept", cmp.Or(r.accept, "application/json"))
	req.Header.Set("Content-Type", "application/json")
	if r.method == http.MethodPatch {
		req.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := c.transport.RoundTrip(req)
	if err != nil && !connected.Load() {
		return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK || response.StatusCode == http.StatusCreated {
		return response.Body, nil
	}
	defer response.Body.Close()
	content, _ := io.ReadAll(io.LimitReader(response.Body, 1<<20)) // the code says enough
	answer := new(StatusError)
	if err := json.Unmarshal(content, answer); err != nil {
		answer.Message = string(content)
	}
	answer.Code = response.StatusCode
	return nil, answer
}
