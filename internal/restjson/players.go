package restjson

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/allocrouter/allocrouter/internal/spelling"
)

// playersField is the selector's player filter, which Agones removed in 2026.
const playersField = 3

// playerBounds are the filter's fields, numbered from 1.
var playerBounds = []string{"minAvailable", "maxAvailable"}

// players stores the player filter as an unknown field of selector, in the bytes
// that an older gRPC client sends, so that a key has one hash over REST and gRPC.
func (r *reader) players(at path, selector protoreflect.Message) error {
	if r.skip("null") {
		return nil
	}
	if len(selector.GetUnknown()) > 0 {
		return at.errorf("players is given twice")
	}
	bounds := make([]*wrapperspb.UInt64Value, len(playerBounds))
	err := r.members(at, func(at path, name string) error {
		i := slices.IndexFunc(playerBounds, func(known string) bool { return fold(known) == fold(name) })
		switch {
		case i < 0:
			return at.errorf("unknown field; %s", spelling.Hint(name, playerBounds...))
		case r.skip("null"):
			return nil
		case bounds[i] != nil:
			return at.errorf("is given twice")
		}
		bounds[i] = new(wrapperspb.UInt64Value)
		return r.scalar(at, bounds[i])
	})
	if err != nil {
		return err
	}
	var filter []byte
	for i, bound := range bounds {
		if bound.GetValue() != 0 {
			filter = protowire.AppendTag(filter, protowire.Number(i+1), protowire.VarintType)
			filter = protowire.AppendVarint(filter, bound.GetValue())
		}
	}
	tag := protowire.AppendTag(nil, playersField, protowire.BytesType)
	selector.SetUnknown(protowire.AppendBytes(tag, filter))
	return nil
}
