// Package decode turns the wire form of a request into a message, unless it has
// too many selectors or entries. It counts them first, because decoding is what
// would take the memory.
package decode

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// Request decodes data and counts its entries. Its error is
// [wire.ErrTooManySelectors], [wire.ErrTooManyEntries] or why it is malformed.
func Request(data []byte) (req *allocationpb.AllocationRequest, entries int, err error) {
	req = new(allocationpb.AllocationRequest)
	var counts counts
	if err := counts.add(data, req.ProtoReflect().Descriptor()); err != nil {
		return nil, 0, err
	}
	if err := proto.Unmarshal(data, req); err != nil {
		return nil, 0, malformed(err)
	}
	return req, counts.entries, nil
}

func malformed(err error) error { return fmt.Errorf("it is not a valid protobuf message: %w", err) }

// counts are those of [wire.CheckCounts], but a map key that is sent twice counts twice.
type counts struct{ entries, selectors, preferredSelectors int }

// add counts one message. No message of a request can contain its own kind, which bounds the recursion.
func (c *counts) add(data []byte, message protoreflect.MessageDescriptor) error {
	for len(data) > 0 {
		number, wireType, length := protowire.ConsumeField(data)
		if length < 0 {
			return malformed(protowire.ParseError(length))
		}
		field := message.Fields().ByNumber(number)
		if field != nil && wireType == protowire.BytesType { // the only type that lists and maps come in
			if err := c.addField(data[:length], field); err != nil {
				return err
			}
		}
		data = data[length:]
	}
	return nil
}

// addField counts one well-formed field, whose data begins with its tag.
func (c *counts) addField(data []byte, field protoreflect.FieldDescriptor) error {
	if field.Cardinality() == protoreflect.Repeated {
		c.entries++
	}
	switch field.Name() {
	case "gameServerSelectors":
		c.selectors++
	case "preferredGameServerSelectors":
		c.preferredSelectors++
	}
	switch {
	case max(c.selectors, c.preferredSelectors) > wire.MaxSelectors:
		return wire.ErrTooManySelectors
	case c.entries > wire.MaxEntries:
		return wire.ErrTooManyEntries
	case field.Message() == nil:
		return nil
	}
	_, _, tagLength := protowire.ConsumeTag(data)
	value, _ := protowire.ConsumeBytes(data[tagLength:])
	return c.add(value, field.Message())
}
