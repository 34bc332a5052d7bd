package backend

import (
	"cmp"
	"encoding/binary"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// AppendCanonical appends the bytes of a request that a key's hash covers: its
// protobuf encoding with fields in order of number, map entries in order of key,
// and unknown fields last. The protobuf module's own "deterministic" encoding
// may change with the version that an importer chooses, and this may not.
func AppendCanonical(b []byte, message protoreflect.Message) []byte {
	fields := message.Descriptor().Fields()
	set := make([]protoreflect.FieldDescriptor, 0, 8)
	for i := range fields.Len() {
		if message.Has(fields.Get(i)) {
			set = append(set, fields.Get(i))
		}
	}
	slices.SortFunc(set, func(a, b protoreflect.FieldDescriptor) int { return cmp.Compare(a.Number(), b.Number()) })
	for _, field := range set {
		value := message.Get(field)
		switch {
		case field.IsMap():
			b = appendMap(b, field, value.Map())
		case field.IsList():
			for i := range value.List().Len() {
				b = appendField(b, field, value.List().Get(i))
			}
		default:
			b = appendField(b, field, value)
		}
	}
	return append(b, message.GetUnknown()...)
}

func appendMap(b []byte, field protoreflect.FieldDescriptor, entries protoreflect.Map) []byte {
	keys := make([]protoreflect.MapKey, 0, entries.Len())
	for key := range entries.Range {
		keys = append(keys, key)
	}
	slices.SortFunc(keys, func(a, b protoreflect.MapKey) int { return cmp.Compare(a.String(), b.String()) })
	for _, key := range keys {
		b = protowire.AppendTag(b, field.Number(), protowire.BytesType)
		start := len(b)
		b = appendField(b, field.MapKey(), key.Value())
		b = appendField(b, field.MapValue(), entries.Get(key))
		b = insertLength(b, start)
	}
	return b
}

// insertLength puts the length of b[start:] in front of it.
func insertLength(b []byte, start int) []byte {
	var room [binary.MaxVarintLen64]byte
	return slices.Insert(b, start, protowire.AppendVarint(room[:0], uint64(len(b)-start))...)
}

// appendField knows the four kinds that a request has. A test fails if it gains another.
func appendField(b []byte, field protoreflect.FieldDescriptor, value protoreflect.Value) []byte {
	switch field.Kind() {
	case protoreflect.MessageKind:
		b = protowire.AppendTag(b, field.Number(), protowire.BytesType)
		return insertLength(AppendCanonical(b, value.Message()), len(b))
	case protoreflect.StringKind:
		b = protowire.AppendTag(b, field.Number(), protowire.BytesType)
		return protowire.AppendString(b, value.String())
	case protoreflect.EnumKind:
		b = protowire.AppendTag(b, field.Number(), protowire.VarintType)
		return protowire.AppendVarint(b, uint64(value.Enum()))
	default:
		b = protowire.AppendTag(b, field.Number(), protowire.VarintType)
		return protowire.AppendVarint(b, uint64(value.Int()))
	}
}
