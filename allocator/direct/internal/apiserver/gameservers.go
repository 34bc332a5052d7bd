package apiserver

import (
	"context"
	"net/http"
	"net/url"

	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
)

const (
	servers = "gameservers"
	fleets  = "fleets"
	// The API server leaves out all but the metadata for these.
	metadataOnly     = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
	metadataListOnly = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"

	// absentName is that of no server: Kubernetes allows no underscore there.
	absentName = "allocrouter_probe"
)

// pathOf is that of a namespace's objects of one resource. "" is all namespaces.
func pathOf(resource, namespace string) string {
	if namespace == "" {
		return "apis/agones.dev/v1/" + resource
	}
	return "apis/agones.dev/v1/namespaces/" + namespace + "/" + resource
}

func serverPath(key gameserver.Key) string { return pathOf(servers, key.Namespace) + "/" + key.Name }

// Get reads a server from etcd. It returns nil if there is none.
func (c *Client) Get(ctx context.Context, key gameserver.Key) (*gameserver.Server, error) {
	object, err := call[gameserver.Object](ctx, c, request{method: http.MethodGet, path: serverPath(key)})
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
	object, err := call[gameserver.Object](ctx, c, request{
		method: http.MethodPatch, path: serverPath(from.Key), body: gameserver.Patch(from, to),
		query: url.Values{"fieldManager": {gameserver.FieldManager}},
	})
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
	absent := gameserver.Key{Namespace: namespace, Name: absentName}
	_, err := call[struct{}](ctx, c, request{method: http.MethodPatch, path: serverPath(absent), body: []byte("{}")})
	if Code(err) == http.StatusNotFound {
		return nil
	}
	return err
}

// StoredVersion returns etcd's version, which any write moves.
func (c *Client) StoredVersion(ctx context.Context, namespace string) (uint64, error) {
	return c.version(ctx, namespace, "")
}

// CachedVersion returns how far the API server's watches of servers have come, in all namespaces.
func (c *Client) CachedVersion(ctx context.Context, namespace string) (uint64, error) {
	return c.version(ctx, namespace, "0")
}

// version lists nothing, and so costs the same at any size.
func (c *Client) version(ctx context.Context, namespace, resourceVersion string) (uint64, error) {
	query := url.Values{"fieldSelector": {"metadata.name=" + absentName}, "resourceVersion": {resourceVersion}}
	type emptyList struct {
		Metadata listMetadata `json:"metadata"`
	}
	list, err := call[emptyList](ctx, c, request{method: http.MethodGet, path: pathOf(servers, namespace), query: query})
	if err != nil {
		return 0, err
	}
	return list.Metadata.ResourceVersion, nil
}
