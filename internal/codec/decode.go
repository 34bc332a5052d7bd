package codec

import (
	"encoding/binary"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

func (d decoder) request(m *allocationpb.AllocationRequest) {
	m.Namespace = d.text(1)
	if setting, ok := d.message(2); ok {
		m.MultiClusterSetting = &allocationpb.MultiClusterSetting{Enabled: setting.number(1) != 0}
		setting.finish(m.MultiClusterSetting)
	}
	m.Scheduling = allocationpb.AllocationRequest_SchedulingStrategy(d.number(5))
	if patch, ok := d.message(7); ok {
		m.Metadata = &allocationpb.MetaPatch{Labels: patch.labels(1), Annotations: patch.labels(2)}
		patch.finish(m.Metadata)
	}
	m.GameServerSelectors = decodeList(&d, 8, func(d decoder) *allocationpb.GameServerSelector {
		selector := &allocationpb.GameServerSelector{MatchLabels: d.labels(1)}
		d.finish(selector)
		return selector
	})
	d.finish(m)
}

func (d decoder) reply(m *allocationpb.AllocationResponse) {
	m.GameServerName = d.text(2)
	m.Ports = decodeList(&d, 3, func(d decoder) *allocationpb.AllocationResponse_GameServerStatusPort {
		port := &allocationpb.AllocationResponse_GameServerStatusPort{Name: d.text(1), Port: int32(d.number(2))}
		d.finish(port)
		return port
	})
	m.Address, m.NodeName, m.Source = d.text(4), d.text(5), d.text(6)
	if metadata, ok := d.message(7); ok {
		m.Metadata = &allocationpb.AllocationResponse_GameServerMetadata{Labels: metadata.labels(1), Annotations: metadata.labels(2)}
		metadata.finish(m.Metadata)
	}
	m.Addresses = decodeList(&d, 8, func(d decoder) *allocationpb.AllocationResponse_GameServerStatusAddress {
		address := &allocationpb.AllocationResponse_GameServerStatusAddress{Type: d.text(1), Address: d.text(2)}
		d.finish(address)
		return address
	})
	m.Counters = decodeMap(&d, 9, func(d decoder) *allocationpb.AllocationResponse_CounterStatus {
		counter := &allocationpb.AllocationResponse_CounterStatus{Count: d.wrapper(1), Capacity: d.wrapper(2)}
		d.finish(counter)
		return counter
	})
	m.Lists = decodeMap(&d, 10, func(d decoder) *allocationpb.AllocationResponse_ListStatus {
		list := &allocationpb.AllocationResponse_ListStatus{Values: decodeList(&d, 1, decoder.asText), Capacity: d.wrapper(2)}
		d.finish(list)
		return list
	})
	d.finish(m)
}

// decoder reads the usual fields of one message, in the order of their numbers,
// in which they are usually written. A read takes nothing if another field is next.
type decoder struct {
	rest   string // all decoded strings are parts of this one
	failed *bool
}

// finish leaves the rest, from the first unusual field on, to the protobuf library.
func (d *decoder) finish(m proto.Message) {
	if d.rest != "" && (proto.UnmarshalOptions{Merge: true}).Unmarshal([]byte(d.rest), m) != nil {
		*d.failed = true
	}
}

// varint reads a tag of one byte and the number after it.
func (d *decoder) varint(field protowire.Number, kind protowire.Type) (value uint64, ok bool) {
	if d.rest == "" || uint64(d.rest[0]) != protowire.EncodeTag(field, kind) {
		return 0, false
	}
	value, size := protowire.ConsumeVarint([]byte(d.rest[1:min(len(d.rest), 1+binary.MaxVarintLen64)]))
	if size < 0 {
		return 0, false
	}
	d.rest = d.rest[1+size:]
	return value, true
}

func (d *decoder) number(field protowire.Number) uint64 {
	value, _ := d.varint(field, protowire.VarintType)
	return value
}

func (d *decoder) message(field protowire.Number) (inner decoder, ok bool) {
	inner.failed = d.failed
	length, ok := d.varint(field, protowire.BytesType)
	if length > uint64(len(d.rest)) {
		*d.failed = true
		return inner, false
	}
	inner.rest, d.rest = d.rest[:length], d.rest[length:]
	return inner, ok
}

func (d decoder) asText() string {
	*d.failed = *d.failed || !utf8.ValidString(d.rest)
	return d.rest
}

func (d *decoder) text(field protowire.Number) string {
	inner, _ := d.message(field)
	return inner.asText()
}

func (d *decoder) wrapper(field protowire.Number) (m *wrapperspb.Int64Value) {
	if inner, ok := d.message(field); ok {
		m = wrapperspb.Int64(int64(inner.number(1)))
		inner.finish(m)
	}
	return m
}

func (d *decoder) labels(field protowire.Number) map[string]string {
	return decodeMap(d, field, decoder.asText)
}

func decodeList[V any](d *decoder, field protowire.Number, decode func(decoder) V) (values []V) {
	for inner, ok := d.message(field); ok; inner, ok = d.message(field) {
		values = append(values, decode(inner))
	}
	return values
}

func decodeMap[V any](d *decoder, field protowire.Number, decode func(decoder) V) (values map[string]V) {
	for entry, ok := d.message(field); ok; entry, ok = d.message(field) {
		if values == nil {
			values = map[string]V{}
		}
		key := entry.text(1)
		value, _ := entry.message(2)
		values[key] = decode(value)
		*d.failed = *d.failed || entry.rest != ""
	}
	return values
}
