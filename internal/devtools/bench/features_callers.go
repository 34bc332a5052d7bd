package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/devtools/rig"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/mtls"
)

// frontEnd is one kind of caller. The error is allocator.ErrPending for a key that waits.
type frontEnd interface {
	allocate(context.Context, *allocationpb.AllocationRequest, wire.Options) error
	find(ctx context.Context, key string) error
	release(ctx context.Context, key string) error
}

// goCaller calls a Router, or the Client that Dial returns.
type goCaller struct {
	router interface {
		allocationpb.AllocationServiceClient
		Find(ctx context.Context, namespace, key string) (allocator.Allocation, error)
		Release(context.Context, allocator.ServerRef) error
	}
}

func (c goCaller) allocate(ctx context.Context, req *allocationpb.AllocationRequest, options wire.Options) error {
	_, err := c.router.Allocate(ctx, req, wire.Option{Apply: func(o *wire.Options) { *o = options }})
	return err
}

func (c goCaller) find(ctx context.Context, key string) error {
	_, err := c.router.Find(ctx, "", key)
	return err
}

func (c goCaller) release(ctx context.Context, key string) error {
	return c.router.Release(ctx, allocator.ByKey("", key))
}

func withToken(token string, headers []string) []string {
	if token == "" {
		return headers
	}
	return append(headers, "authorization", "Bearer "+token)
}

// grpcCaller is a plain grpc-go client.
type grpcCaller struct {
	conn  *grpc.ClientConn
	token string
}

func (c grpcCaller) allocate(ctx context.Context, req *allocationpb.AllocationRequest, options wire.Options) error {
	_, err := allocationpb.NewAllocationServiceClient(c.conn).Allocate(c.context(ctx, options), req)
	return orPending(err)
}

func (c grpcCaller) find(ctx context.Context, key string) error {
	_, err := allocationpb.NewKeyServiceClient(c.conn).Find(c.context(ctx, wire.Options{}), &allocationpb.KeyRequest{Key: key})
	return orPending(err)
}

func (c grpcCaller) release(ctx context.Context, key string) error {
	_, err := allocationpb.NewKeyServiceClient(c.conn).Release(c.context(ctx, wire.Options{}), &allocationpb.KeyRequest{Key: key})
	return err
}

func (c grpcCaller) context(ctx context.Context, options wire.Options) context.Context {
	return metadata.AppendToOutgoingContext(ctx, withToken(c.token, options.Headers())...)
}

func orPending(err error) error {
	if err != nil && wire.ReasonOf(status.Convert(err)) == wire.Pending {
		return allocator.ErrPending
	}
	return err
}

// restCaller speaks HTTP/2, and does not parse its replies.
type restCaller struct {
	transport  *http.Transport
	url, token string
}

func (c restCaller) allocate(ctx context.Context, req *allocationpb.AllocationRequest, options wire.Options) error {
	body, err := protojson.Marshal(req)
	if err != nil {
		return err
	}
	headers := wire.Options{Wait: options.Wait, Async: options.Async}.Headers()
	if options.Keyed {
		headers = append(headers, wire.KeyHeader, options.Key)
	}
	return c.send(ctx, http.MethodPost, "/gameserverallocation", body, headers)
}

func (c restCaller) find(ctx context.Context, key string) error {
	return c.send(ctx, http.MethodGet, "/allocations/"+key, nil, nil)
}

func (c restCaller) release(ctx context.Context, key string) error {
	return c.send(ctx, http.MethodDelete, "/allocations/"+key, nil, nil)
}

func (c restCaller) send(ctx context.Context, method, path string, body []byte, headers []string) error {
	req, err := http.NewRequestWithContext(ctx, method, c.url+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	for pair := range slices.Chunk(withToken(c.token, headers), 2) {
		req.Header.Add(pair[0], pair[1])
	}
	reply, err := c.transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	switch reply.StatusCode {
	case http.StatusOK:
		return err
	case http.StatusAccepted:
		return allocator.ErrPending
	default:
		return fmt.Errorf("%s: %s", reply.Status, text)
	}
}

const (
	allocctlProgram = "allocctl"
	pendingExitCode = 12
)

// allocctlCaller starts the program for each call, as a script would.
type allocctlCaller struct {
	program string
	flags   []string
	cpu     atomic.Int64 // a time.Duration: that of all its processes so far
}

// newAllocctlCaller writes the Secret to a folder of that name in the rig.
func newAllocctlCaller(r *rig.Rig, folder, address string, as mtls.Secret) (c *allocctlCaller, err error) {
	for name, data := range map[string][]byte{"tls.crt": as.Certificate, "tls.key": as.Key, "ca.crt": as.CA, "token": as.Token} {
		if data != nil {
			err = errors.Join(err, r.Write(folder+"/"+name, data))
		}
	}
	return &allocctlCaller{program: r.Path(allocctlProgram), flags: []string{"--endpoint", address, "--secrets-dir", r.Path(folder)}}, err
}

func (c *allocctlCaller) allocate(ctx context.Context, req *allocationpb.AllocationRequest, options wire.Options) error {
	body, err := protojson.Marshal(req)
	if err != nil {
		return err
	}
	args := []string{"allocate", "--file=-", fmt.Sprint("--wait=", options.Wait), fmt.Sprint("--async=", options.Async)}
	if options.Keyed {
		args = append(args, "--idempotency-key", options.Key)
	}
	return c.run(ctx, body, args...)
}

func (c *allocctlCaller) find(ctx context.Context, key string) error {
	return c.run(ctx, nil, "find", key)
}

func (c *allocctlCaller) release(ctx context.Context, key string) error {
	return c.run(ctx, nil, "release", key)
}

func (c *allocctlCaller) run(ctx context.Context, input []byte, args ...string) error {
	command := exec.CommandContext(ctx, c.program, append(args, c.flags...)...)
	command.Stdin = bytes.NewReader(input)
	output, err := command.CombinedOutput()
	ended := command.ProcessState
	if ended == nil {
		return err
	}
	c.cpu.Add(int64(ended.UserTime() + ended.SystemTime()))
	switch {
	case ended.ExitCode() == pendingExitCode:
		return allocator.ErrPending
	case err != nil:
		return fmt.Errorf("%w: %s", err, output)
	default:
		return nil
	}
}
