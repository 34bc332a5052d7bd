package allocator

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// key is an idempotency key, hashed. Routers of different releases must agree on both parts.
type key struct {
	// id covers the namespace and the key.
	id [sha256.Size]byte
	// label covers the request too. So elsewhere a different request under the
	// same key misses, rather than patching the server of a running match.
	label string
}

func (k key) short() uint64 { return binary.BigEndian.Uint64(k.id[:]) }

func newKey(c *call) (key, error) {
	// The request by its meaning, whichever spelling it came in.
	meaning := &allocationpb.AllocationRequest{
		MultiClusterSetting: &allocationpb.MultiClusterSetting{PolicySelector: &allocationpb.LabelSelector{MatchLabels: c.query.Selector}},
		Scheduling:          c.req.GetScheduling(),
		Metadata:            &allocationpb.MetaPatch{Labels: wire.Patch(c.req).GetLabels(), Annotations: wire.Patch(c.req).GetAnnotations()},
		GameServerSelectors: wire.Selectors(c.req),
		Priorities:          c.req.GetPriorities(),
		Counters:            c.req.GetCounters(),
		Lists:               c.req.GetLists(),
	}
	k := key{id: sha256.Sum256(fmt.Appendf(nil, "%d:%s%s", len(c.query.Namespace), c.query.Namespace, c.options.Key))}
	encoded, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend(slices.Clone(k.id[:]), meaning)
	sum := sha256.Sum256(encoded)
	k.label = hex.EncodeToString(sum[:16])
	return k, err
}
