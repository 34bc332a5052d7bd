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

// value reads one value of field's type. blank is a new one of that type.
func (r *reader) value(at path, field protoreflect.FieldDescriptor, blank protoreflect.Value) (protoreflect.Value, error) {
	var wrapper proto.Message
	switch field.Kind() {
	case protoreflect.EnumKind:
		return r.enum(at, field.Enum().Values())
	case protoreflect.MessageKind:
		if field.Message().ParentFile().Package() == "google.protobuf" {
			return blank, r.scalar(at, blank.Message().Interface())
		}
		return blank, r.message(at, blank.Message())
	case protoreflect.BoolKind:
		wrapper = new(wrapperspb.BoolValue)
	case protoreflect.Int64Kind:
		wrapper = new(wrapperspb.Int64Value)
	default:
		wrapper = new(wrapperspb.StringValue)
	}
	err := r.scalar(at, wrapper)
	wrapped := wrapper.ProtoReflect()
	return wrapped.Get(wrapped.Descriptor().Fields().Get(0)), err
}

// scalar leaves the forms of numbers and strings to protojson, as Agones does.
func (r *reader) scalar(at path, wrapper proto.Message) error {
	if protojson.Unmarshal(r.raw(), wrapper) == nil {
		return nil
	}
	switch wrapper.(type) {
	case *wrapperspb.BoolValue:
		return at.errorf("must be true or false")
	case *wrapperspb.Int64Value:
		return at.errorf("must be a whole number of at most 64 bits")
	case *wrapperspb.UInt64Value:
		return at.errorf("must be a whole number, 0 or more, of at most 64 bits")
	default:
		return at.errorf("must be a string")
	}
}

// enum refuses an unknown number too, which Agones would take for the default.
func (r *reader) enum(at path, values protoreflect.EnumValueDescriptors) (protoreflect.Value, error) {
	raw := r.raw()
	var word string
	if json.Unmarshal(raw, &word) != nil {
		word = string(raw)
	}
	names := make([]string, values.Len())
	for i := range names {
		value := values.Get(i)
		names[i] = string(value.Name())
		if fold(word) == fold(names[i]) || word == strconv.Itoa(int(value.Number())) {
			return protoreflect.ValueOfEnum(value.Number()), nil
		}
	}
	return protoreflect.Value{}, at.errorf("unknown value %.40q; %s", word, spelling.Hint(word, names...))
}
