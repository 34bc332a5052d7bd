package backend

import (
	"cmp"
	"slices"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// Request is a caller's request, with its deprecated spellings resolved. It
// never changes the caller's message. It is not safe for concurrent use.
type Request struct {
	Message *allocationpb.AllocationRequest
	// Namespace is the one that picks the policies. It is never empty.
	Namespace string
	// Selectors are tried in order. None means any Ready server.
	Selectors []*allocationpb.GameServerSelector
	// Patch is the labels and annotations to write.
	Patch *allocationpb.MetaPatch
	// Fleet is the first fleet that the selectors name, or "".
	Fleet string

	selectorsHash uint64 // 0 until it is needed
}

// NewRequest reads message.
func NewRequest(message *allocationpb.AllocationRequest, defaultNamespace string) Request {
	selectors := wire.Selectors(message)
	return Request{
		Message:   message,
		Namespace: cmp.Or(message.GetNamespace(), defaultNamespace),
		Selectors: selectors,
		Patch:     wire.Patch(message),
		Fleet:     firstFleet(selectors),
	}
}

func firstFleet(selectors []*allocationpb.GameServerSelector) string {
	for _, selector := range selectors {
		if fleet := selector.GetMatchLabels()[wire.FleetLabel]; fleet != "" {
			return fleet
		}
	}
	return ""
}

// OnlyFleet returns the fleet that every selector names, or "" if a server of another would do.
func (r *Request) OnlyFleet() string {
	namesAnother := func(selector *allocationpb.GameServerSelector) bool {
		return selector.GetMatchLabels()[wire.FleetLabel] != r.Fleet
	}
	if slices.ContainsFunc(r.Selectors, namesAnother) {
		return ""
	}
	return r.Fleet
}

// Clone returns a Request that shares nothing with the caller's message.
func (r *Request) Clone() Request { return NewRequest(proto.CloneOf(r.Message), r.Namespace) }

// PolicySelector returns the labels that a policy must have.
func (r *Request) PolicySelector() map[string]string {
	return r.Message.GetMultiClusterSetting().GetPolicySelector().GetMatchLabels()
}

// HasCounterActions reports whether sending the request twice would count twice.
func (r *Request) HasCounterActions() bool { return len(r.Message.GetCounters()) > 0 }

// MayShareServer reports whether the server of this request may host other matches too.
func (r *Request) MayShareServer() bool {
	return r.HasCounterActions() || len(r.Message.GetLists()) > 0 || r.MayBackfill()
}

// MayBackfill reports whether the request can get a server that is already Allocated.
func (r *Request) MayBackfill() bool {
	return slices.ContainsFunc(r.Selectors, func(selector *allocationpb.GameServerSelector) bool {
		return selector.GetGameServerState() != allocationpb.GameServerSelector_READY
	})
}

// SelectorsHash is equal for equal selectors, in every process.
func (r *Request) SelectorsHash() uint64 {
	if r.selectorsHash == 0 {
		wanted := &allocationpb.AllocationRequest{GameServerSelectors: r.Selectors}
		r.selectorsHash = xxhash.Sum64(AppendCanonical(nil, wanted.ProtoReflect())) | 1
	}
	return r.selectorsHash
}

// Fingerprint is equal for requests that want the same servers from the same policies.
func (r *Request) Fingerprint() uint64 { return r.SelectorsHash() ^ xxhash.Sum64String(r.Namespace) }

// DescribeSelectors writes the selectors for people.
func (r *Request) DescribeSelectors() string { return wire.DescribeSelectors(r.Selectors) }
