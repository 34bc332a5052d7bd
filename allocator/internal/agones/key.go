package agones

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"strconv"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
)

// KeyLabelLength is the length of every Key.Label.
const KeyLabelLength = 32

// KeyID is the hash of an idempotency key and its namespace.
type KeyID [16]byte

// Key is an idempotency key, hashed. The zero value is no key.
type Key struct {
	ID KeyID
	// Label covers the request too. So elsewhere a different request under the
	// same key misses, rather than patching the server of a running match.
	Label string
}

// NewKeyID returns the ID of the Key that any request with this key would have.
func NewKeyID(namespace, key string) KeyID {
	sum := hashKey(namespace, key)
	return KeyID(sum[:])
}

// NewKey hashes key with what req means, in whichever spelling it came.
func NewKey(key string, req *backend.Request) Key {
	meaning := &allocationpb.AllocationRequest{
		MultiClusterSetting: &allocationpb.MultiClusterSetting{PolicySelector: &allocationpb.LabelSelector{MatchLabels: req.PolicySelector()}},
		Scheduling:          req.Message.GetScheduling(),
		Metadata:            &allocationpb.MetaPatch{Labels: req.Patch.GetLabels(), Annotations: req.Patch.GetAnnotations()},
		GameServerSelectors: req.Selectors,
		Priorities:          req.Message.GetPriorities(),
		Counters:            req.Message.GetCounters(),
		Lists:               req.Message.GetLists(),
	}
	id := hashKey(req.Namespace, key)
	sum := sha256.Sum256(backend.AppendCanonical(append(make([]byte, 0, 256), id[:]...), meaning.ProtoReflect()))
	return Key{ID: KeyID(id[:]), Label: hex.EncodeToString(sum[:KeyLabelLength/2])}
}

func hashKey(namespace, key string) [sha256.Size]byte {
	return sha256.Sum256([]byte(strconv.Itoa(len(namespace)) + ":" + namespace + key))
}

// IsSet reports whether there is a key.
func (k Key) IsSet() bool { return k.Label != "" }

// Seed fixes the weighted order of a keyed call, so that every router tries the same cluster first.
func (id KeyID) Seed() uint64 { return binary.BigEndian.Uint64(id[:]) }

func (id KeyID) slots() [slotRows]string { return keySlots.pick([slotRows]byte(id[8:])) }
