package auth

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// ourPrefix begins the labels and annotations by which routers find, and give back, game servers.
const ourPrefix = "allocrouter/"

// CheckRequest returns why the client may not send req, or nil. Once there are
// grants or routers, only a router may relay a request, or name our labels and annotations:
// with those, a client could take or mark the game server of another.
func (r *Rules) CheckRequest(client string, req *allocationpb.AllocationRequest, relayed bool) error {
	if err := r.CheckNamespace(client, req.GetNamespace()); err != nil {
		return err
	}
	anyoneMayRoute := !r.HasGrants() && len(r.routers) == 0
	if anyoneMayRoute || r.isAmong(client, r.routers) {
		return nil
	}
	if relayed {
		return notARouterError(client, "relay a request, as the header "+wire.ViaHeader+" says it does")
	}
	// Agones ignores the deprecated forms when the new ones are there, but older releases do not.
	for _, patch := range []*allocationpb.MetaPatch{req.GetMetadata(), req.GetMetaPatch()} {
		if name := firstOfOurs(maps.Keys(patch.GetLabels())); name != "" {
			return notARouterError(client, fmt.Sprintf("write the label %.80q", name))
		}
		if name := firstOfOurs(maps.Keys(patch.GetAnnotations())); name != "" {
			return notARouterError(client, fmt.Sprintf("write the annotation %.80q", name))
		}
	}
	required := []*allocationpb.GameServerSelector{req.GetRequiredGameServerSelector()}
	for _, selector := range slices.Concat(req.GetGameServerSelectors(), req.GetPreferredGameServerSelectors(), required) {
		if name := selectedLabelOfOurs(selector); name != "" {
			return notARouterError(client, fmt.Sprintf("select by the label %.80q", name))
		}
	}
	return nil
}

// selectedLabelOfOurs returns a label of ours that a game server must have to match, or "".
// Anyone may keep away from servers that have one, such as the marked ones.
func selectedLabelOfOurs(selector *allocationpb.GameServerSelector) string {
	for _, expression := range selector.GetMatchExpressions() {
		operator := expression.GetOperator()
		excludes := operator == allocationpb.LabelMatchExpressions_NotIn || operator == allocationpb.LabelMatchExpressions_DoesNotExist
		if !excludes && strings.HasPrefix(expression.GetKey(), ourPrefix) {
			return expression.GetKey()
		}
	}
	return firstOfOurs(maps.Keys(selector.GetMatchLabels()))
}

func firstOfOurs(names iter.Seq[string]) string {
	for name := range names {
		if strings.HasPrefix(name, ourPrefix) {
			return name
		}
	}
	return ""
}

func notARouterError(client, action string) error {
	return fmt.Errorf("client %.200q may not %s (fix: if it is a router, name it in the server's --router)", client, action)
}
