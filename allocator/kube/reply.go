package kube

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// reply returns what Agones' allocator answers for this status.
func (s *allocationStatus) reply() (*allocationpb.AllocationResponse, error) {
	switch {
	case s.State == "UnAllocated":
		return nil, status.Error(codes.ResourceExhausted, wire.NoServerMessage)
	case s.State == "Contention":
		return nil, status.Error(codes.Aborted, wire.ContentionMessage)
	case s.State != "Allocated" || s.GameServerName == "":
		return nil, unknownOutcomeError(codes.Internal, "Agones answered with the state %q and the game server %q", s.State, s.GameServerName)
	}
	reply := &allocationpb.AllocationResponse{
		GameServerName: s.GameServerName,
		Ports:          convertSlice(s.Ports, convertPort),
		Address:        s.Address,
		Addresses:      convertSlice(s.Addresses, convertAddress),
		NodeName:       s.NodeName,
		Source:         s.Source,
		Counters:       convertMap(s.Counters, convertCounterStatus),
		Lists:          convertMap(s.Lists, convertListStatus),
	}
	if s.Metadata != nil {
		reply.Metadata = &allocationpb.AllocationResponse_GameServerMetadata{Labels: s.Metadata.Labels, Annotations: s.Metadata.Annotations}
	}
	return reply, nil
}

func convertPort(p port) *allocationpb.AllocationResponse_GameServerStatusPort {
	return &allocationpb.AllocationResponse_GameServerStatusPort{Name: p.Name, Port: p.Port}
}

func convertAddress(a address) *allocationpb.AllocationResponse_GameServerStatusAddress {
	return &allocationpb.AllocationResponse_GameServerStatusAddress{Type: a.Type, Address: a.Address}
}

func convertCounterStatus(c counterStatus) *allocationpb.AllocationResponse_CounterStatus {
	return &allocationpb.AllocationResponse_CounterStatus{Count: wrapperspb.Int64(c.Count), Capacity: wrapperspb.Int64(c.Capacity)}
}

func convertListStatus(l listStatus) *allocationpb.AllocationResponse_ListStatus {
	return &allocationpb.AllocationResponse_ListStatus{Values: l.Values, Capacity: wrapperspb.Int64(l.Capacity)}
}
