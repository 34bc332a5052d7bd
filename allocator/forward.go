package allocator

import (
	"cmp"
	"maps"
	"slices"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// forwarded is the request as a cluster gets it. It shares the parts that it
// does not change with the caller's.
func (c *call) forwarded(to *route, stamp stamp) *allocationpb.AllocationRequest {
	selectors, patch := wire.Selectors(c.req), wire.Patch(c.req)
	if stamp.key != "" && !c.hasCounterActions() { // a repeat would apply them again
		if len(selectors) == 0 {
			selectors = []*allocationpb.GameServerSelector{{}}
		}
		selectors = slices.Concat(stamp.keySelectors(), selectors)
	}
	if stamp.id != "" {
		stamped := &allocationpb.MetaPatch{Labels: make(map[string]string, len(patch.GetLabels())+1), Annotations: patch.GetAnnotations()}
		maps.Copy(stamped.Labels, patch.GetLabels())
		stamp.write(stamped.Labels)
		if patch != nil {
			stamped.ProtoReflect().SetUnknown(patch.ProtoReflect().GetUnknown())
		}
		patch = stamped
	}
	req := newRequest(c.targetNamespace(to), selectors, patch)
	req.Scheduling, req.Priorities, req.Counters, req.Lists = c.req.GetScheduling(), c.req.GetPriorities(), c.req.GetCounters(), c.req.GetLists()
	req.ProtoReflect().SetUnknown(c.req.ProtoReflect().GetUnknown())
	if setting := c.req.GetMultiClusterSetting(); setting != nil {
		req.MultiClusterSetting = &allocationpb.MultiClusterSetting{}
		req.MultiClusterSetting.ProtoReflect().SetUnknown(setting.ProtoReflect().GetUnknown())
	}
	return req
}

func (c *call) targetNamespace(to *route) string {
	return cmp.Or(to.policy.TargetNamespace, c.query.Namespace)
}

// newRequest writes the selectors and the patch in both of their forms, as
// Agones does. An allocator that knew only the older would otherwise match any server.
func newRequest(namespace string, selectors []*allocationpb.GameServerSelector, patch *allocationpb.MetaPatch) *allocationpb.AllocationRequest {
	req := &allocationpb.AllocationRequest{Namespace: namespace, GameServerSelectors: selectors, Metadata: patch, MetaPatch: patch}
	if last := len(selectors) - 1; last >= 0 {
		req.PreferredGameServerSelectors, req.RequiredGameServerSelector = selectors[:last], selectors[last]
	}
	return req
}

func (c *call) hasCounterActions() bool { return len(c.req.GetCounters()) > 0 }

// mayShareServer reports whether the server of this request may host other matches too.
func (c *call) mayShareServer() bool {
	return c.hasCounterActions() || len(c.req.GetLists()) > 0 ||
		slices.ContainsFunc(wire.Selectors(c.req), func(s *allocationpb.GameServerSelector) bool {
			return s.GetGameServerState() != allocationpb.GameServerSelector_READY
		})
}
