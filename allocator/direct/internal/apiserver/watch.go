package apiserver

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
)

// Change is one event of a watch.
type Change struct {
	// Version is how far the watch has come.
	Version uint64
	// Server is nil if only the Version is news.
	Server  *gameserver.Server
	Deleted bool
}

// Watch is a stream of changes.
type Watch struct {
	body    io.Closer
	decoder *jsontext.Decoder
}

// Watch follows the changes after a version. The API server ends it after that time, in whole seconds.
func (c *Client) Watch(ctx context.Context, namespace string, version uint64, lasting time.Duration) (*Watch, error) {
	return c.watch(ctx, request{path: pathOf(servers, namespace)}, version, lasting)
}

// WatchFleets is Watch for Fleets. Each comes as a server that has only metadata.
func (c *Client) WatchFleets(ctx context.Context, namespace string, version uint64, lasting time.Duration) (*Watch, error) {
	return c.watch(ctx, request{path: pathOf(fleets, namespace), accept: metadataOnly}, version, lasting)
}

func (c *Client) watch(ctx context.Context, r request, version uint64, lasting time.Duration) (*Watch, error) {
	r.method = http.MethodGet
	r.query = url.Values{
		"watch":               {"true"},
		"allowWatchBookmarks": {"true"},
		"resourceVersion":     {strconv.FormatUint(version, 10)},
		"timeoutSeconds":      {strconv.Itoa(int(lasting.Seconds()))},
	}
	body, err := c.open(ctx, r)
	if err != nil {
		return nil, err
	}
	return &Watch{body: body, decoder: jsontext.NewDecoder(body, trusting)}, nil
}

// Next waits for a change. The error is io.EOF if the API server has ended the watch, and has the code 410 if the version is too old.
func (w *Watch) Next() (Change, error) {
	var event struct {
		Type   string         `json:"type"`
		Object jsontext.Value `json:"object"`
	}
	if err := json.UnmarshalDecode(w.decoder, &event); err != nil {
		return Change{}, err
	}
	if event.Type == "ERROR" {
		failure := new(StatusError)
		return Change{}, cmp.Or[error](json.Unmarshal(event.Object, failure, trusting), failure)
	}
	var object gameserver.Object
	if err := json.Unmarshal(event.Object, &object, trusting); err != nil {
		return Change{}, err
	}
	change := Change{Version: object.Metadata.ResourceVersion, Deleted: event.Type == "DELETED"}
	if event.Type != "BOOKMARK" {
		change.Server = object.Server()
	}
	return change, nil
}

// Close ends the watch.
func (w *Watch) Close() { w.body.Close() }
