package labels

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const fleetLabel = "agones.dev/fleet"

var fingerprintSeed = maphash.MakeSeed()

// Request is a caller's request, with its deprecated spellings resolved. It
// never changes the caller's message. It is not safe for concurrent use.
type Request struct {
	// Namespace is the one that picks the policies. It is never empty.
	Namespace string

	message     *allocationpb.AllocationRequest
	selectors   []*allocationpb.GameServerSelector
	patch       *allocationpb.MetaPatch
	fleet       string
	fingerprint uint64 // 0 until it is needed
}

// NewRequest reads message.
func NewRequest(message *allocationpb.AllocationRequest, defaultNamespace string) Request {
	selectors := wire.Selectors(message)
	return Request{
		Namespace: cmp.Or(message.GetNamespace(), defaultNamespace),
		message:   message,
		selectors: selectors,
		patch:     wire.Patch(message),
		fleet:     firstFleet(selectors),
	}
}

// Clone returns a Request that shares nothing with the caller's message.
func (r *Request) Clone() Request { return NewRequest(proto.CloneOf(r.message), r.Namespace) }

// PolicySelector returns the labels that a policy must have.
func (r *Request) PolicySelector() map[string]string {
	return r.message.GetMultiClusterSetting().GetPolicySelector().GetMatchLabels()
}

// HasCounterActions reports whether sending the request twice would count twice.
func (r *Request) HasCounterActions() bool { return len(r.message.GetCounters()) > 0 }

// MayShareServer reports whether the server of this request may host other matches too.
func (r *Request) MayShareServer() bool {
	return r.HasCounterActions() || len(r.message.GetLists()) > 0 || r.MayBackfill()
}

// Selectors returns the request's selectors, in order. None means any Ready server.
func (r *Request) Selectors() []*allocationpb.GameServerSelector { return r.selectors }

// MayBackfill reports whether the request can get a server that is already Allocated.
func (r *Request) MayBackfill() bool { return slices.ContainsFunc(r.selectors, selectsAllocated) }

// OnlyBackfills reports whether the request can get no Ready server.
func (r *Request) OnlyBackfills() bool { return wire.OnlyBackfills(r.selectors) }

// Fleet returns the first fleet that the request's selectors name, or "".
func (r *Request) Fleet() string { return r.fleet }

func firstFleet(selectors []*allocationpb.GameServerSelector) string {
	for _, selector := range selectors {
		if fleet := selector.GetMatchLabels()[fleetLabel]; fleet != "" {
			return fleet
		}
	}
	return ""
}

func selectsAllocated(selector *allocationpb.GameServerSelector) bool {
	return selector.GetGameServerState() != allocationpb.GameServerSelector_READY
}

// Fingerprint is equal for requests that want the same servers. It holds only within this process.
func (r *Request) Fingerprint() uint64 {
	if r.fingerprint == 0 {
		wanted := &allocationpb.AllocationRequest{Namespace: r.Namespace, GameServerSelectors: r.selectors}
		r.fingerprint = maphash.Bytes(fingerprintSeed, appendCanonical(nil, wanted.ProtoReflect())) | 1
	}
	return r.fingerprint
}

// Forward returns the request as a cluster gets it, labelled for attempt. With
// findKey, it first matches the server that the attempt's key already has. It
// shares the parts that it does not change with the caller's message.
func (r *Request) Forward(namespace string, attempt Attempt, findKey bool) *allocationpb.AllocationRequest {
	selectors := r.selectors
	if findKey {
		if len(selectors) == 0 {
			selectors = []*allocationpb.GameServerSelector{{}}
		}
		selectors = slices.Concat(attempt.KeySelectors(), selectors)
	}
	forwarded := &allocationpb.AllocationRequest{
		Namespace:           namespace,
		GameServerSelectors: selectors,
		Metadata:            r.labelledPatch(attempt),
		Scheduling:          r.message.GetScheduling(),
		Priorities:          r.message.GetPriorities(),
		Counters:            r.message.GetCounters(),
		Lists:               r.message.GetLists(),
	}
	copyUnknownFields(forwarded, r.message)
	if setting := r.message.GetMultiClusterSetting(); len(setting.ProtoReflect().GetUnknown()) > 0 {
		forwarded.MultiClusterSetting = &allocationpb.MultiClusterSetting{}
		copyUnknownFields(forwarded.MultiClusterSetting, setting)
	}
	return forwarded
}

func (r *Request) labelledPatch(attempt Attempt) *allocationpb.MetaPatch {
	if attempt.ID == "" {
		return r.patch
	}
	patch := &allocationpb.MetaPatch{Labels: make(map[string]string, len(r.patch.GetLabels())+1), Annotations: r.patch.GetAnnotations()}
	maps.Copy(patch.Labels, r.patch.GetLabels())
	attempt.write(patch.Labels)
	if r.patch != nil {
		copyUnknownFields(patch, r.patch)
	}
	return patch
}

func copyUnknownFields(to, from proto.Message) {
	to.ProtoReflect().SetUnknown(from.ProtoReflect().GetUnknown())
}

// Lookup returns a request that finds an Allocated server and sets labels on
// it. It has no actions and takes nothing, so it can be repeated.
func Lookup(namespace string, selectors []*allocationpb.GameServerSelector, labels map[string]string) *allocationpb.AllocationRequest {
	lookup := &allocationpb.AllocationRequest{
		Namespace: namespace, GameServerSelectors: selectors, Metadata: &allocationpb.MetaPatch{Labels: labels},
	}
	AddDeprecatedForms(lookup)
	return lookup
}

// AddDeprecatedForms repeats the selectors and the patch in their older fields, as
// Agones does. An allocator that knew only those would otherwise match any server.
func AddDeprecatedForms(message *allocationpb.AllocationRequest) {
	message.MetaPatch = message.GetMetadata()
	selectors := message.GetGameServerSelectors()
	if last := len(selectors) - 1; last >= 0 {
		message.PreferredGameServerSelectors = selectors[:last]
		message.RequiredGameServerSelector = selectors[last]
	}
}
