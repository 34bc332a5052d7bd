package apiserver

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
)

const (
	pageSize = "1000"
	// pageTimeout is the API server's own default.
	pageTimeout = time.Minute
)

type listMetadata struct {
	ResourceVersion uint64 `json:"resourceVersion,string"`
	// Continue asks for the next page. It is empty on the last.
	Continue string `json:"continue"`
}

// List calls each with every server, and returns the version to watch from.
//
// With cached it asks the API server's cache, which is several times quicker than etcd, but sends everything as one page.
func (c *Client) List(ctx context.Context, namespace string, cached bool, each func(*gameserver.Server)) (uint64, error) {
	query := url.Values{"limit": {pageSize}}
	if cached {
		query.Set("resourceVersion", "0")
	}
	return c.list(ctx, request{path: pathOf(servers, namespace), query: query}, each)
}

// ListFleets is List for Fleets. Each comes as a server that has only metadata.
func (c *Client) ListFleets(ctx context.Context, namespace string, each func(*gameserver.Server)) (uint64, error) {
	return c.list(ctx, request{path: pathOf(fleets, namespace), accept: metadataListOnly}, each)
}

func (c *Client) list(ctx context.Context, r request, each func(*gameserver.Server)) (uint64, error) {
	r.method = http.MethodGet
	for {
		page, err := c.page(ctx, r, each)
		if err != nil || page.Continue == "" {
			return page.ResourceVersion, err
		}
		r.query = url.Values{"limit": {pageSize}, "continue": {page.Continue}}
	}
}

// page decodes one item at a time, since a page can have a gigabyte of pod templates.
func (c *Client) page(ctx context.Context, r request, each func(*gameserver.Server)) (listMetadata, error) {
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	body, err := c.open(ctx, r)
	if err != nil {
		return listMetadata{}, err
	}
	defer body.Close()
	var page struct {
		Metadata listMetadata `json:"metadata"`
		Items    []listItem   `json:"items"`
	}
	pass := json.UnmarshalFromFunc(func(decoder *jsontext.Decoder, _ *listItem) error {
		var item gameserver.Object
		if err := json.UnmarshalDecode(decoder, &item); err != nil {
			return err
		}
		each(item.Server())
		return nil
	})
	err = json.UnmarshalRead(body, &page, trusting, json.WithUnmarshalers(pass))
	return page.Metadata, err
}

// listItem takes no memory. It stands for a server that has been passed on.
type listItem struct{}
