package restjson

import (
	"encoding/json"
	"strconv"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/allocrouter/allocrouter/internal/spelling"
)

// value reads one value of field's type and hands it to store. blank is a new one of that type.
func (n node) value(field protoreflect.FieldDescriptor, blank protoreflect.Value, store func(protoreflect.Value)) error {
	var wrapper proto.Message
	switch field.Kind() {
	case protoreflect.EnumKind:
		return n.enum(field.Enum().Values(), store)
	case protoreflect.MessageKind:
		store(blank)
		if field.Message().ParentFile().Package() == "google.protobuf" {
			return n.scalar(blank.Message().Interface())
		}
		return n.message(blank.Message())
	case protoreflect.BoolKind:
		wrapper = new(wrapperspb.BoolValue)
	case protoreflect.Int64Kind:
		wrapper = new(wrapperspb.Int64Value)
	default:
		wrapper = new(wrapperspb.StringValue)
	}
	wrapped := wrapper.ProtoReflect()
	if err := n.scalar(wrapper); err != nil {
		return err
	}
	store(wrapped.Get(wrapped.Descriptor().Fields().Get(0)))
	return nil
}

// scalar leaves the forms of numbers and strings to protojson, as Agones does.
func (n node) scalar(wrapper proto.Message) error {
	if protojson.Unmarshal(n.raw, wrapper) == nil {
		return nil
	}
	switch wrapper.(type) {
	case *wrapperspb.BoolValue:
		return n.errorf("must be true or false")
	case *wrapperspb.Int64Value:
		return n.errorf("must be a whole number of at most 64 bits")
	default:
		return n.errorf("must be a string")
	}
}

// enum refuses an unknown number too, which Agones would take for the default.
func (n node) enum(values protoreflect.EnumValueDescriptors, store func(protoreflect.Value)) error {
	var word string
	if json.Unmarshal(n.raw, &word) != nil {
		word = string(n.raw)
	}
	names := make([]string, values.Len())
	for i := range names {
		value := values.Get(i)
		if names[i] = string(value.Name()); fold(word) == fold(names[i]) || word == strconv.Itoa(int(value.Number())) {
			store(protoreflect.ValueOfEnum(value.Number()))
			return nil
		}
	}
	return n.errorf("unknown value %.40q; %s", word, spelling.Hint(word, names...))
}
