package codec

import (
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// decoder fails on bad bytes, and on any that are valid but unusual.
type decoder struct{ failed bool }

func (d *decoder) request(data []byte, m *allocationpb.AllocationRequest) {
	d.fields(data, m, func(field protowire.Number, content []byte) bool {
		switch field {
		case 2:
			d.setting(content, ensure(&m.MultiClusterSetting))
		case 7:
			patch := ensure(&m.Metadata)
			d.metadata(content, patch, &patch.Labels, &patch.Annotations)
		case 8:
			m.GameServerSelectors = append(m.GameServerSelectors, d.selector(content))
		default:
			return false
		}
		return true
	})
}

func (d *decoder) setting(data []byte, m *allocationpb.MultiClusterSetting) {
	d.fields(data, m, func(field protowire.Number, content []byte) bool {
		if field == 2 {
			selector := ensure(&m.PolicySelector)
			d.fields(content, selector, func(field protowire.Number, entry []byte) bool {
				return field == 1 && d.label(entry, &selector.MatchLabels)
			})
		}
		return field == 2
	})
}

func (d *decoder) selector(data []byte) *allocationpb.GameServerSelector {
	m := new(allocationpb.GameServerSelector)
	d.fields(data, m, func(field protowire.Number, entry []byte) bool { return field == 1 && d.label(entry, &m.MatchLabels) })
	return m
}

func (d *decoder) reply(data []byte, m *allocationpb.AllocationResponse) {
	d.fields(data, m, func(field protowire.Number, content []byte) bool {
		switch field {
		case 7:
			metadata := ensure(&m.Metadata)
			d.metadata(content, metadata, &metadata.Labels, &metadata.Annotations)
		case 9:
			key, value := d.entry(content)
			counter := new(allocationpb.AllocationResponse_CounterStatus)
			d.other(value, counter)
			put(&m.Counters, key, counter)
		case 10:
			key, value := d.entry(content)
			list := new(allocationpb.AllocationResponse_ListStatus)
			d.other(value, list)
			put(&m.Lists, key, list)
		default:
			return false
		}
		return true
	})
}

func (d *decoder) metadata(data []byte, m proto.Message, labels, annotations *map[string]string) {
	d.fields(data, m, func(field protowire.Number, entry []byte) bool {
		return field == 1 && d.label(entry, labels) || field == 2 && d.label(entry, annotations)
	})
}

// fields offers each length-delimited field to take. The rest, unknown ones
// included, go to the protobuf library, as many in a row as there are.
func (d *decoder) fields(data []byte, m proto.Message, take func(field protowire.Number, content []byte) bool) {
	for left := 0; left < len(data); {
		field, _, size := protowire.ConsumeField(data[left:])
		if size < 0 {
			d.failed = true
			return
		}
		if content, _ := cut(data[left:], field); content != nil && take(field, content) {
			d.other(data[:left], m)
			data, left = data[left+size:], 0
		} else {
			left += size
		}
	}
	d.other(data, m)
}

func (d *decoder) other(data []byte, m proto.Message) {
	if len(data) > 0 && (proto.UnmarshalOptions{Merge: true, AllowPartial: true}).Unmarshal(data, m) != nil {
		d.failed = true
	}
}

// label always takes the entry.
func (d *decoder) label(entry []byte, into *map[string]string) bool {
	key, value := d.entry(entry)
	d.failed = d.failed || !utf8.Valid(value)
	put(into, key, string(value))
	return true
}

func (d *decoder) entry(data []byte) (string, []byte) {
	key, data := cut(data, 1)
	value, data := cut(data, 2)
	d.failed = d.failed || len(data) > 0 || !utf8.Valid(key)
	return string(key), value
}

// cut splits off the first field if it is this one and length-delimited. Otherwise content is nil.
func cut(data []byte, field protowire.Number) (content, rest []byte) {
	if found, kind, tagSize := protowire.ConsumeTag(data); found == field && kind == protowire.BytesType {
		if content, size := protowire.ConsumeBytes(data[tagSize:]); size >= 0 {
			return content, data[tagSize+size:]
		}
	}
	return nil, data
}

func ensure[M any](m **M) *M {
	if *m == nil {
		*m = new(M)
	}
	return *m
}

func put[V any](into *map[string]V, key string, value V) {
	if *into == nil {
		*into = map[string]V{}
	}
	(*into)[key] = value
}
