package apiserver

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
)

const (
	pageSize    = 1000
	pageTimeout = time.Minute
	// absentName is that of no server: Kubernetes allows no underscore there.
	absentName = "allocrouter_probe"
)

// path is that of a namespace's servers, or with a name of one of them. "" is all namespaces.
func path(namespace string, name ...string) []string {
	if namespace == "" {
		return []string{"apis/agones.dev/v1/gameservers"}
	}
	return append([]string{"apis/agones.dev/v1/namespaces", namespace, "gameservers"}, name...)
}

// Get reads a server from etcd. It returns nil if there is none.
func (c *Client) Get(ctx context.Context, key gameserver.Key) (*gameserver.Server, error) {
	object, err := call[gameserver.Object](ctx, c, request{http.MethodGet, path(key.Namespace, key.Name), url.Values{}, nil})
	if Code(err) == http.StatusNotFound {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return object.Server(), nil
}

// Update turns from into to, and returns the server as it was stored. The code is 409 if it is no longer from.
func (c *Client) Update(ctx context.Context, from, to *gameserver.Server) (*gameserver.Server, error) {
	query := url.Values{"fieldManager": {gameserver.FieldManager}}
	object, err := call[gameserver.Object](ctx, c, request{http.MethodPatch, path(from.Namespace, from.Name), query, gameserver.Patch(from, to)})
	if err != nil {
		return nil, err
	}
	return object.Server(), nil
}

// Ping returns nil if the API server and etcd answer, and we may read a server in the namespace.
func (c *Client) Ping(ctx context.Context, namespace string) error {
	_, err := c.Get(ctx, gameserver.Key{Namespace: namespace, Name: absentName})
	return err
}

// CheckUpdate returns nil if we may update a server in the namespace. It changes nothing.
func (c *Client) CheckUpdate(ctx context.Context, namespace string) error {
	_, err := call[struct{}](ctx, c, request{http.MethodPatch, path(namespace, absentName), url.Values{}, []byte("{}")})
	if Code(err) == http.StatusNotFound {
		return nil
	}
	return err
}

// Page is a part of a list. All its pages show the same moment.
type Page struct {
	Metadata struct {
		ResourceVersion uint64 `json:"resourceVersion,string"`
		// Continue asks for the next page. It is empty on the last.
		Continue string `json:"continue"`
	} `json:"metadata"`
	Items []gameserver.Object `json:"items"`
}

// List returns the page that a Continue names, or the first for "".
func (c *Client) List(ctx context.Context, namespace, page string) (*Page, error) {
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	return fetch[Page](ctx, c, request{http.MethodGet, path(namespace), url.Values{"limit": {strconv.Itoa(pageSize)}, "continue": {page}}, nil})
}

// Version returns a resourceVersion that no write stored before the call is past.
func (c *Client) Version(ctx context.Context, namespace string) (uint64, error) {
	page, err := call[Page](ctx, c, request{http.MethodGet, path(namespace), url.Values{"fieldSelector": {"metadata.name=" + absentName}}, nil})
	if err != nil {
		return 0, err
	}
	return page.Metadata.ResourceVersion, nil
}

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
	decoder *json.Decoder
}

// Watch follows the changes after a version. The API server ends it after that time, in whole seconds.
func (c *Client) Watch(ctx context.Context, namespace string, version uint64, lasting time.Duration) (*Watch, error) {
	body, err := c.open(ctx, request{http.MethodGet, path(namespace), url.Values{
		"watch":               {"true"},
		"allowWatchBookmarks": {"true"},
		"resourceVersion":     {strconv.FormatUint(version, 10)},
		"timeoutSeconds":      {strconv.Itoa(int(lasting.Seconds()))},
	}, nil})
	if err != nil {
		return nil, err
	}
	return &Watch{body: body, decoder: json.NewDecoder(body)}, nil
}

// Next waits for a change. The error is io.EOF if the API server has ended the watch, and has the code 410 if the version is too old.
func (w *Watch) Next() (Change, error) {
	var event struct {
		Type   string `json:"type"`
		Object struct {
			gameserver.Object
			StatusError
		} `json:"object"`
	}
	err := w.decoder.Decode(&event)
	if _, mistyped := errors.AsType[*json.UnmarshalTypeError](err); mistyped && event.Type == "ERROR" {
		err = nil // its status is a word, where a server's is an object
	}
	object := &event.Object.Object
	switch {
	case err != nil:
		return Change{}, err
	case event.Type == "ERROR":
		return Change{}, &event.Object.StatusError
	case event.Type == "BOOKMARK":
		return Change{Version: object.Metadata.ResourceVersion}, nil
	default:
		return Change{Version: object.Metadata.ResourceVersion, Server: object.Server(), Deleted: event.Type == "DELETED"}, nil
	}
}

// Close ends the watch.
func (w *Watch) Close() { w.body.Close() }
