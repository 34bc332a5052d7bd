// Package kube allocates game servers through the Kubernetes API, by creating
// GameServerAllocation resources. It needs no allocator service and no
// certificates, only permission to create that resource.
//
// Give a [Client] to allocator.WithLocal, or use it alone.
package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/restconfig"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// Client is an [allocationpb.AllocationServiceClient] for one cluster. It is
// safe for concurrent use.
type Client struct {
	server    *url.URL
	transport http.RoundTripper
	dialer    *connrotation.Dialer
	turns     *semaphore.Weighted
	closed    atomic.Bool
}

// NewClient returns a client of the cluster that config leads to. It connects
// at the first call.
//
// It takes the address and the credentials from config, but not the rate limit
// or the timeout. Up to 48 calls are sent at once, the others wait for their turn,
// and each ends with its context.
func NewClient(config *rest.Config) (*Client, error) {
	if config == nil {
		return nil, errors.New("kube: the config is nil")
	}
	config, dialer := restconfig.WithOwnConnections(config)

	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, fmt.Errorf("kube: %w", err)
	}
	// Only the transport is client-go's. Its REST client throttles, and repeats
	// a POST that is answered with Retry-After.
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, fmt.Errorf("kube: %w", err)
	}
	return &Client{server: server, transport: transport, dialer: dialer, turns: semaphore.NewWeighted(maxOpenCreates)}, nil
}

// Allocate sends req at most once. It ignores gRPC's call options and metadata.
//
// Its errors are gRPC statuses. "No server", contention and an invalid request
// come as from Agones' allocator, and a request with a field that the resource
// cannot carry is invalid. PermissionDenied, Unauthenticated and Unimplemented
// say what to grant, renew or install. Unavailable means that the request did
// not reach Agones. After any other code a server may have been allocated.
func (c *Client) Allocate(
	ctx context.Context, req *allocationpb.AllocationRequest, _ ...grpc.CallOption,
) (*allocationpb.AllocationResponse, error) {
	if err := checkConvertible(req); err != nil {
		return nil, status.Error(wire.InvalidCode, err.Error())
	}
	namespace := req.GetNamespace()
	if !isNamespace(namespace) { // Agones' allocator finds no server there
		return nil, status.Error(codes.ResourceExhausted, wire.NoServerMessage)
	}
	if err := c.awaitTurn(ctx); err != nil {
		return nil, err
	}
	defer c.turns.Release(1)
	result, err := c.create(ctx, namespace, convertRequest(req))
	if err != nil {
		return nil, err
	}
	return result.reply()
}

// Check returns nil if the client may allocate in the namespace and Agones
// answers, and otherwise the error that Allocate would. It allocates nothing.
func (c *Client) Check(ctx context.Context, namespace string) error {
	if !isNamespace(namespace) {
		return status.Errorf(codes.InvalidArgument, "%q is not a namespace", namespace)
	}
	// Agones refuses this at once, without waiting for a batch or counting a miss.
	invalid := allocationSpec{
		Scheduling: "Check",
		Selectors:  []selector{{GameServerState: "Check"}},
	}
	_, err := c.create(ctx, namespace, invalid)
	if status.Code(err) == wire.InvalidCode {
		return nil
	}
	return err
}

// Close cuts the client's connections, and with them the calls in flight. Close
// a Router that uses the client first.
func (c *Client) Close() error {
	c.closed.Store(true)
	utilnet.CloseIdleConnectionsFor(c.transport) // this also ends dials in progress
	c.dialer.CloseAll()
	return nil
}

func (c *Client) create(ctx context.Context, namespace string, spec allocationSpec) (*allocationStatus, error) {
	if c.closed.Load() {
		return nil, notSentError(errors.New("the client is closed"))
	}
	body, err := json.Marshal(allocation{APIVersion: apiVersion, Kind: kind, Spec: spec})
	if err != nil {
		return nil, status.Error(wire.InvalidCode, err.Error())
	}
	target := c.server.JoinPath("apis", apiVersion, "namespaces", namespace, resource)
	response, err := postOnce(ctx, c.transport, target.String(), body)
	if err != nil {
		return nil, err
	}
	if response.code != http.StatusCreated && response.code != http.StatusOK {
		return nil, responseError(response, namespace)
	}
	var created struct{ Status allocationStatus }
	if err := json.Unmarshal(response.body, &created); err != nil {
		return nil, unknownOutcomeError(codes.Internal, "the answer is not a %s: %v", kind, err)
	}
	return &created.Status, nil
}

func isNamespace(name string) bool { return len(validation.IsDNS1123Label(name)) == 0 }
