package agones

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
)

// forward returns the request as a cluster gets it, labelled with the order's tag. With
// FindKey, it first matches the server that the tag's key already has. It
// shares the parts that it does not change with the caller's message.
func forward(req *backend.Request, order Order) *allocationpb.AllocationRequest {
	wanted := req.Selectors
	if order.FindKey {
		if len(wanted) == 0 {
			wanted = selectors{{}}
		}
		wanted = slices.Concat(order.Tag.keySelectors(), wanted)
	}
	forwarded := &allocationpb.AllocationRequest{
		Namespace:           order.Site.Namespace,
		GameServerSelectors: wanted,
		Metadata:            tagged(req.Patch, order),
		Scheduling:          req.Message.GetScheduling(),
		Priorities:          req.Message.GetPriorities(),
		Counters:            req.Message.GetCounters(),
		Lists:               req.Message.GetLists(),
	}
	copyUnknownFields(forwarded, req.Message)
	if setting := req.Message.GetMultiClusterSetting(); len(setting.ProtoReflect().GetUnknown()) > 0 {
		forwarded.MultiClusterSetting = &allocationpb.MultiClusterSetting{}
		copyUnknownFields(forwarded.MultiClusterSetting, setting)
	}
	return forwarded
}

func tagged(patch *allocationpb.MetaPatch, order Order) *allocationpb.MetaPatch {
	if !order.Tag.IsSet() {
		return patch
	}
	result := &allocationpb.MetaPatch{Labels: make(map[string]string, len(patch.GetLabels())+1), Annotations: patch.GetAnnotations()}
	maps.Copy(result.Labels, patch.GetLabels())
	order.Tag.write(result.Labels, order.mayReachAgones())
	if patch != nil {
		copyUnknownFields(result, patch)
	}
	return result
}

func copyUnknownFields(to, from proto.Message) {
	to.ProtoReflect().SetUnknown(from.ProtoReflect().GetUnknown())
}

// newLookup returns a request that finds an Allocated server and patches it. It
// has no actions and takes nothing, so it can be repeated. patch may be nil.
func newLookup(namespace string, wanted selectors, patch *allocationpb.MetaPatch) *allocationpb.AllocationRequest {
	lookup := &allocationpb.AllocationRequest{Namespace: namespace, GameServerSelectors: wanted, Metadata: patch}
	addDeprecatedForms(lookup)
	return lookup
}

// addDeprecatedForms repeats the selectors and the patch in their older fields, as
// Agones does. An allocator that knew only those would otherwise match any server.
func addDeprecatedForms(message *allocationpb.AllocationRequest) {
	message.MetaPatch = message.GetMetadata()
	wanted := message.GetGameServerSelectors()
	if last := len(wanted) - 1; last >= 0 {
		message.PreferredGameServerSelectors = wanted[:last]
		message.RequiredGameServerSelector = wanted[last]
	}
}
