package backend

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// kindMemory is how long one kind of replica is expected behind an address after it was seen there.
const kindMemory = 10 * time.Minute

// ErrUnsupported means that the allocator is Agones', or that this router may not use the service.
var ErrUnsupported = errors.New("the allocator does not offer the cluster service")

// Service is the optional part of a Backend: the questions that only our own
// allocator can answer. It learns by itself which kind an address has, or both.
type Service struct {
	carrier            carrier
	servedAt, lackedAt atomic.Pointer[time.Time]
}

// carrier takes the service's calls to an allocator.
type carrier interface {
	// carry runs call until a replica has the service. The error is Unimplemented if none has.
	carry(ctx context.Context, options Options, call func(serviceClient) error) error
	// mayServe reports whether a call could succeed, without a new connection.
	mayServe() bool
}

type serviceClient interface {
	Inspect(context.Context, *allocationpb.InspectRequest, ...grpc.CallOption) (*allocationpb.AllocationStatus, error)
	GiveBack(context.Context, *allocationpb.GiveBackRequest, ...grpc.CallOption) (*allocationpb.AllocationStatus, error)
	Watch(context.Context, *allocationpb.WatchRequest, func(*allocationpb.CapacityUpdate) error, ...grpc.CallOption) error
}

func isRecent(at *atomic.Pointer[time.Time]) bool {
	then := at.Load()
	return then != nil && time.Since(*then) < kindMemory
}

// IsOffered reports whether our allocator has lately answered at this address.
func (s *Service) IsOffered() bool { return isRecent(&s.servedAt) }

// IsOfferedByAll reports whether no replica of Agones' has lately answered there too.
func (s *Service) IsOfferedByAll() bool { return s.IsOffered() && !isRecent(&s.lackedAt) }

// IsWorthWatching reports whether Watch could succeed, without a new connection.
func (s *Service) IsWorthWatching() bool { return s.carrier.mayServe() }

// Inspect is the service's method.
func (s *Service) Inspect(ctx context.Context, req *allocationpb.InspectRequest, options Options) (*allocationpb.AllocationStatus, error) {
	return s.ask(ctx, options, func(client serviceClient) (*allocationpb.AllocationStatus, error) {
		return client.Inspect(ctx, req, options.GRPC...)
	})
}

// GiveBack is the service's method.
func (s *Service) GiveBack(
	ctx context.Context, req *allocationpb.GiveBackRequest, options Options,
) (*allocationpb.AllocationStatus, error) {
	return s.ask(ctx, options, func(client serviceClient) (*allocationpb.AllocationStatus, error) {
		return client.GiveBack(ctx, req, options.GRPC...)
	})
}

// Watch is the service's method. Its error is never nil.
func (s *Service) Watch(ctx context.Context, namespace string, receive func(*allocationpb.CapacityUpdate)) error {
	return s.call(ctx, Options{ConnectTimeout: time.Second}, func(client serviceClient) error {
		return client.Watch(ctx, &allocationpb.WatchRequest{Namespace: namespace}, func(update *allocationpb.CapacityUpdate) error {
			s.servedAt.Store(new(time.Now()))
			receive(update)
			return nil
		})
	})
}

func (s *Service) ask(
	ctx context.Context, options Options, question func(serviceClient) (*allocationpb.AllocationStatus, error),
) (answer *allocationpb.AllocationStatus, err error) {
	if isRecent(&s.lackedAt) && !s.IsOffered() { // the watch will tell when that changes
		return nil, ErrUnsupported
	}
	err = s.call(ctx, options, func(client serviceClient) (err error) {
		answer, err = question(client)
		return err
	})
	if err == nil {
		s.servedAt.Store(new(time.Now()))
	}
	return answer, err
}

func (s *Service) call(ctx context.Context, options Options, call func(serviceClient) error) error {
	err := s.carrier.carry(ctx, options, func(client serviceClient) error {
		err := call(client)
		if status.Code(err) == codes.Unimplemented {
			s.lackedAt.Store(new(time.Now()))
		}
		return err
	})
	switch status.Code(err) {
	case codes.Unimplemented, codes.PermissionDenied, codes.Unauthenticated:
		return ErrUnsupported
	default:
		return err
	}
}
