// Package outcome reads how one request to an allocator ended. The Router and
// allocctl share it, so they cannot disagree.
package outcome

import (
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// Outcome has the values of allocator.Outcome, which describes them.
type Outcome string

// The outcomes.
const (
	Allocated  Outcome = "allocated"
	Recovered  Outcome = "recovered"
	NotSent    Outcome = "not_sent"
	NoCapacity Outcome = "no_capacity"
	Contention Outcome = "contention"
	Invalid    Outcome = "invalid"
	Refused    Outcome = "refused"
	Unknown    Outcome = "unknown"
)

// All lists the outcomes.
var All = []Outcome{Allocated, Recovered, NotSent, NoCapacity, Contention, Invalid, Refused, Unknown}

// OfReply classifies a success. Under --http-unallocated-status-code 200,
// Agones says "no server" with an empty one.
func OfReply(reply *allocationpb.AllocationResponse) Outcome {
	if reply.GetGameServerName() == "" {
		return NoCapacity
	}
	return Allocated
}

// OfError classifies a failure. sent is whether the request may have left the process.
func OfError(failure *status.Status, sent bool) Outcome {
	if !sent && strings.HasPrefix(failure.Message(), "header key") { // gRPC refuses the caller's metadata
		return Invalid
	}
	if !sent {
		return NotSent
	}
	switch wire.Meaning(failure) {
	case wire.NoCapacity:
		return NoCapacity
	case wire.InvalidRequest:
		return Invalid
	case wire.Overloaded, wire.Closed:
		return Contention
	case wire.Unavailable:
		return ofUnavailableRouter(failure.Code())
	case wire.Refused, wire.NoPolicy:
		return Refused
	default:
		return Unknown
	}
}

// ofUnavailableRouter tells a router whose clusters were busy from one whose clusters are down.
func ofUnavailableRouter(code codes.Code) Outcome {
	if code == codes.Aborted {
		return Contention
	}
	return Refused
}
