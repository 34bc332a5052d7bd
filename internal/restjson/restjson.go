// Package restjson reads an allocation request from JSON, and drops none of it.
//
// Agones ignores what it does not know, so a misspelt selector matches any
// server. Here a spelling whose meaning is plain is understood, and the rest is
// an error that names the field.
package restjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/spelling"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// resourceNames are the spellings of the GameServerAllocation resource.
var resourceNames = map[string]string{
	"selectors": "gameserverselectors",
	"required":  "requiredgameserverselector",
	"preferred": "preferredgameserverselectors",
}

// Request reads protobuf JSON. It also takes names in snake_case, names and enum
// values in any letter case, and the GameServerAllocation resource's "selectors",
// "required" and "preferred". No data at all is an empty request.
//
// It stops at the first element past wire.MaxSelectors or wire.MaxEntries.
func Request(data []byte) (*allocationpb.AllocationRequest, error) {
	req, _, err := CountedRequest(data)
	return req, err
}

// CountedRequest is [Request], and also returns the number that wire.MaxEntries bounds.
func CountedRequest(data []byte) (req *allocationpb.AllocationRequest, entries int, err error) {
	req = new(allocationpb.AllocationRequest)
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if len(bytes.TrimSpace(data)) == 0 {
		return req, 0, nil
	}
	if !utf8.Valid(data) {
		return nil, 0, errors.New("the request is not UTF-8 text")
	}
	if !json.Valid(data) {
		return nil, 0, fmt.Errorf("the request is not JSON: %w", json.Unmarshal(data, new(json.RawMessage)))
	}
	r := reader{data: data, tokens: json.NewDecoder(bytes.NewReader(data))}
	if err := r.message("", req.ProtoReflect()); err != nil {
		return nil, 0, err
	}
	return req, r.entries, nil
}

func (r *reader) message(at path, into protoreflect.Message) error {
	message := into.Descriptor()
	var seen uint64
	return r.members(at, func(at path, name string) error {
		field := findField(message.Fields(), name)
		if field == nil {
			return r.foreignField(at, name, into)
		}
		if r.skip("null") || field.Kind() == protoreflect.EnumKind && r.skip(`""`) {
			return nil // a serializer wrote out a field that was never set
		}
		bit := uint64(1) << field.Index()
		if seen&bit != 0 {
			return at.errorf("%s is given twice", field.JSONName())
		}
		seen |= bit
		return r.field(at, into, field)
	})
}

// foreignField reads a field that our protobuf definition lacks.
func (r *reader) foreignField(at path, name string, into protoreflect.Message) error {
	switch into.Interface().(type) {
	case *allocationpb.GameServerSelector:
		if fold(name) == "players" {
			return r.players(at, into)
		}
	case *allocationpb.LabelSelector:
		// The resource has a whole Kubernetes selector here, whose empty half may be written out.
		if fold(name) == "matchexpressions" && (r.skip("null") || r.skip("[]")) {
			return nil
		}
	}
	return at.errorf("unknown field; %s", spelling.Hint(name, fieldNames(into.Descriptor().Fields())...))
}

func (r *reader) field(at path, into protoreflect.Message, field protoreflect.FieldDescriptor) error {
	switch {
	case field.IsMap():
		return r.mapField(at, into.Mutable(field).Map(), field)
	case field.IsList():
		return r.listField(at, into.Mutable(field).List(), field)
	}
	value, err := r.value(at, field, into.NewField(field))
	if err != nil {
		return err
	}
	into.Set(field, value)
	return nil
}

func (r *reader) mapField(at path, entries protoreflect.Map, field protoreflect.FieldDescriptor) error {
	return r.members(at, func(at path, name string) error {
		if err := r.countEntry(); err != nil {
			return err
		}
		key := protoreflect.ValueOfString(name).MapKey()
		if entries.Has(key) {
			return at.errorf("is given twice")
		}
		value, err := r.value(at, field.MapValue(), entries.NewValue())
		if err != nil {
			return err
		}
		entries.Set(key, value)
		return nil
	})
}

func (r *reader) listField(at path, list protoreflect.List, field protoreflect.FieldDescriptor) error {
	ofSelectors := field.Message() != nil && field.Message().Name() == "GameServerSelector"
	return r.elements(at, func(at path) error {
		if ofSelectors && list.Len() == wire.MaxSelectors {
			return wire.ErrTooManySelectors
		}
		if err := r.countEntry(); err != nil {
			return err
		}
		value, err := r.value(at, field, list.NewElement())
		if err != nil {
			return err
		}
		list.Append(value)
		return nil
	})
}

func (r *reader) countEntry() error {
	r.entries++
	if r.entries > wire.MaxEntries {
		return wire.ErrTooManyEntries
	}
	return nil
}

func findField(fields protoreflect.FieldDescriptors, name string) protoreflect.FieldDescriptor {
	if field := fields.ByJSONName(name); field != nil {
		return field
	}
	name = fold(name)
	for i := range fields.Len() {
		known := fold(fields.Get(i).JSONName())
		if known == name || known == resourceNames[name] {
			return fields.Get(i)
		}
	}
	return nil
}

func fieldNames(fields protoreflect.FieldDescriptors) []string {
	names := make([]string, fields.Len())
	for i := range names {
		names[i] = fields.Get(i).JSONName()
	}
	return names
}

func fold(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "")) }
