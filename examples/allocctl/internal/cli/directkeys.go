package cli

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/transport"
)

func (d *direct) find(ctx context.Context, namespace, key string) *keyResult {
	req := &allocationpb.KeyRequest{Namespace: namespace, BinaryKey: []byte(key)}
	found := new(allocationpb.FindResponse)
	if err := d.endpoint.Call(ctx, 0, allocationpb.FindMethod, req, found); err != nil {
		return failedKeyCall(err)
	}
	return &keyResult{
		Result:          endFound,
		Cluster:         found.GetCluster(),
		TargetNamespace: found.GetTargetNamespace(),
		Server:          (*gameServer)(found.GetServer()),
		Unconfirmed:     found.GetUnconfirmed(),
	}
}

func (d *direct) release(ctx context.Context, namespace, key string) *keyResult {
	req := &allocationpb.KeyRequest{Namespace: namespace, BinaryKey: []byte(key)}
	if err := d.endpoint.Call(ctx, 0, allocationpb.ReleaseMethod, req, new(allocationpb.ReleaseResponse)); err != nil {
		return failedKeyCall(err)
	}
	return &keyResult{Result: endReleased}
}

func failedKeyCall(err error) *keyResult {
	result := &keyResult{Result: endUnavailable, Error: err.Error()}
	failure, ok := errors.AsType[*transport.Error](err)
	if !ok || failure.Stage != transport.StageCall {
		result.Fault = faultOf(err)
		return result
	}
	answer := status.Convert(failure.Err)
	result.Result = endingOfError(failure.Err)
	result.Error = answer.Message()
	result.Place = placeOf(failure.Err)
	if answer.Code() == codes.Unimplemented {
		result.Error = "the endpoint cannot find or release: it is Agones' own allocator, or an older allocator-server"
	}
	return result
}
