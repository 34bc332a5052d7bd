// Package wire holds what routers, servers and fakes must agree on: Agones'
// answers, the meaning of its deprecated fields, and our own headers.
package wire

import (
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// Agones' answers. They are known by their text, because an operator can
// change the code that "no server" comes with.
const (
	NoServerMessage   = "there is no available GameServer to allocate"
	ContentionMessage = "too many concurrent requests have overwhelmed the system"
	NoPolicyMessage   = "no multi-cluster allocation policy is specified"

	// InvalidCode is an HTTP status that Agones sends as a gRPC code.
	InvalidCode codes.Code = 422
	// LocalSource is a reply's source when the local cluster served.
	LocalSource = "local"
)

// FleetLabel is the label by which Agones names the Fleet of a game server.
const FleetLabel = "agones.dev/fleet"

// DefaultBatch is how long Agones' allocator can take to answer, as its chart
// sets it up. It is only a first guess, until an endpoint's answers are measured.
const DefaultBatch = 500 * time.Millisecond

// Selectors returns the selectors that Agones tries for req, in order. None
// means any Ready server. The result may alias req.
func Selectors(req *allocationpb.AllocationRequest) []*allocationpb.GameServerSelector {
	preferred, required := req.GetPreferredGameServerSelectors(), req.GetRequiredGameServerSelector()
	if len(req.GetGameServerSelectors()) > 0 || len(preferred) == 0 && required == nil {
		return req.GetGameServerSelectors()
	}
	if required == nil {
		required = &allocationpb.GameServerSelector{}
	}
	return append(slices.Clip(preferred), required)
}

// Patch returns the labels and annotations that Agones applies for req.
func Patch(req *allocationpb.AllocationRequest) *allocationpb.MetaPatch {
	if patch := req.GetMetadata(); patch != nil {
		return patch
	}
	return req.GetMetaPatch()
}
