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
func Request(data []byte) (*allocationpb.AllocationRequest, error) {
	req := new(allocationpb.AllocationRequest)
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if len(bytes.TrimSpace(data)) == 0 {
		return req, nil
	}
	if !utf8.Valid(data) {
		return nil, errors.New("the request is not UTF-8 text")
	}
	var whole json.RawMessage
	if err := json.Unmarshal(data, &whole); err != nil {
		return nil, fmt.Errorf("the request is not JSON: %w", err)
	}
	if err := (node{raw: whole}).message(req.ProtoReflect()); err != nil {
		return nil, err
	}
	return req, nil
}

// node is valid JSON at a path in the request.
type node struct {
	path string
	raw  json.RawMessage
}

func (n node) errorf(format string, args ...any) error {
	where := strings.TrimPrefix(n.path, ".")
	if where == "" {
		where = "the request"
	}
	return fmt.Errorf("%s: %s", where, fmt.Sprintf(format, args...))
}

func (n node) message(into protoreflect.Message) error {
	fields := into.Descriptor().Fields()
	var seen uint64
	return n.members(func(name string, member node) error {
		field, null := findField(fields, name), string(member.raw) == "null"
		switch removed := name == "players" && into.Descriptor().Name() == "GameServerSelector"; {
		case removed && null: // older generated clients write out every field
			return nil
		case removed:
			return member.errorf("Agones has removed the player filter; select on a counter or a list")
		case field == nil:
			return member.errorf("unknown field; %s", spelling.Hint(name, fieldNames(fields)...))
		case null:
			return nil
		case seen&(1<<field.Index()) != 0:
			return member.errorf("%s is given twice", field.JSONName())
		}
		seen |= 1 << field.Index()
		return member.field(into, field)
	})
}

func (n node) field(into protoreflect.Message, field protoreflect.FieldDescriptor) error {
	switch {
	case field.IsMap():
		entries := into.Mutable(field).Map()
		return n.members(func(name string, member node) error {
			key := protoreflect.ValueOfString(name).MapKey()
			if entries.Has(key) {
				return member.errorf("is given twice")
			}
			return member.value(field.MapValue(), entries.NewValue(), func(v protoreflect.Value) { entries.Set(key, v) })
		})
	case field.IsList():
		var items []json.RawMessage
		if json.Unmarshal(n.raw, &items) != nil {
			return n.errorf("must be a list")
		}
		list := into.Mutable(field).List()
		for i, item := range items {
			if err := (node{fmt.Sprintf("%s[%d]", n.path, i), item}).value(field, list.NewElement(), list.Append); err != nil {
				return err
			}
		}
		return nil
	default:
		return n.value(field, into.NewField(field), func(v protoreflect.Value) { into.Set(field, v) })
	}
}

// members visits an object's members in order, those with a repeated name too.
func (n node) members(visit func(name string, member node) error) error {
	decoder := json.NewDecoder(bytes.NewReader(n.raw))
	if first, _ := decoder.Token(); first != json.Delim('{') {
		return n.errorf("must be an object")
	}
	for decoder.More() {
		token, _ := decoder.Token()
		name, _ := token.(string)
		member := node{path: fmt.Sprintf("%s.%.80s", n.path, name)}
		if err := decoder.Decode(&member.raw); err != nil {
			return member.errorf("%v", err)
		}
		if err := visit(name, member); err != nil {
			return err
		}
	}
	return nil
}

func findField(fields protoreflect.FieldDescriptors, name string) protoreflect.FieldDescriptor {
	if field := fields.ByJSONName(name); field != nil {
		return field
	}
	name = fold(name)
	for i := range fields.Len() {
		if known := fold(fields.Get(i).JSONName()); known == name || known == resourceNames[name] {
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
