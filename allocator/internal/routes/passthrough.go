package routes

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// The fields of a reply that passThrough tells apart.
const (
	nameField     protowire.Number = 2
	addressField  protowire.Number = 4
	sourceField   protowire.Number = 6
	metadataField protowire.Number = 7
)

// passThrough decodes only what the Router reads or sets in every reply. It keeps
// the other fields as unknown ones, which protobuf writes out again as they came.
// It returns nil for a reply that is malformed or has no metadata.
func passThrough(encoded []byte) *allocationpb.AllocationResponse {
	read := make([]byte, 0, 128)
	rest := make([]byte, 0, len(encoded))
	hasMetadata := false
	for len(encoded) > 0 {
		number, _, length := protowire.ConsumeField(encoded)
		if length < 0 {
			return nil
		}
		switch number {
		case nameField, addressField, sourceField:
			read = append(read, encoded[:length]...)
		default:
			rest = append(rest, encoded[:length]...)
		}
		hasMetadata = hasMetadata || number == metadataField
		encoded = encoded[length:]
	}
	reply := new(allocationpb.AllocationResponse)
	if !hasMetadata || proto.Unmarshal(read, reply) != nil {
		return nil
	}
	reply.ProtoReflect().SetUnknown(rest)
	return reply
}

// DecodedReply returns the Reply with all of its fields.
func (a Answer) DecodedReply() *allocationpb.AllocationResponse {
	if !a.Undecoded {
		return a.Reply
	}
	encoded, _ := proto.Marshal(a.Reply) // its strings have just been decoded
	whole := new(allocationpb.AllocationResponse)
	if proto.Unmarshal(encoded, whole) != nil {
		return a.Reply
	}
	return whole
}
