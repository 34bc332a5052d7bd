package codec

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"testing"

	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

func kinds() []proto.Message {
	return []proto.Message{&allocationpb.AllocationRequest{}, &allocationpb.AllocationResponse{}, &grpc_health_v1.HealthCheckRequest{}}
}

// fill sets fields by their descriptors, so that a new one is covered too.
func fill(random *rand.Rand, m protoreflect.Message) {
	value := func(field protoreflect.FieldDescriptor, blank func() protoreflect.Value) protoreflect.Value {
		switch field.Kind() {
		case protoreflect.MessageKind:
			inner := blank()
			fill(random, inner.Message())
			return inner
		case protoreflect.StringKind: // lengths of one, two and three bytes
			return protoreflect.ValueOf(strings.Repeat("é", []int{0, 1, 2, 3, 30, 63, 64, 9000}[random.IntN(8)]))
		case protoreflect.EnumKind:
			return protoreflect.ValueOfEnum(protoreflect.EnumNumber(random.IntN(4) - 1))
		case protoreflect.BoolKind:
			return protoreflect.ValueOf(true)
		case protoreflect.Int32Kind:
			return protoreflect.ValueOf(int32(random.Uint32()))
		default:
			return protoreflect.ValueOf(int64(random.Uint64()))
		}
	}
	for i := range m.Descriptor().Fields().Len() {
		field := m.Descriptor().Fields().Get(i)
		for range random.IntN(3) {
			switch {
			case field.IsMap():
				entries := m.Mutable(field).Map()
				entries.Set(value(field.MapKey(), nil).MapKey(), value(field.MapValue(), entries.NewValue))
			case field.IsList():
				list := m.Mutable(field).List()
				list.Append(value(field, list.NewElement))
			default:
				m.Set(field, value(field, func() protoreflect.Value { return m.NewField(field) }))
			}
		}
	}
	if random.IntN(3) == 0 {
		m.SetUnknown(protowire.AppendString(protowire.AppendTag(nil, 99, protowire.BytesType), "new"))
	}
}

// agree checks that the codec reads data as the library does, and writes what the library reads back.
func agree(t *testing.T, data []byte) {
	t.Helper()
	for i, want := range kinds() {
		wantErr := proto.Unmarshal(data, want)
		got, borrowed := kinds()[i], bytes.Clone(data)
		fill(rand.New(rand.NewPCG(1, 1)), got.ProtoReflect())
		err := Codec{}.Unmarshal(mem.BufferSlice{mem.SliceBuffer(borrowed)}, got)
		clear(borrowed)
		if (err == nil) != (wantErr == nil) || err == nil && !proto.Equal(got, want) {
			t.Fatalf("%T from %.200x: got %.300v, %v; want %.300v, %v", want, data, got, err, want, wantErr)
		}
		if err == nil {
			writesBack(t, want)
		}
	}
}

func writesBack(t *testing.T, m proto.Message) []byte {
	t.Helper()
	encoded, err := Codec{}.Marshal(m)
	back := m.ProtoReflect().New().Interface()
	if err != nil || proto.Unmarshal(encoded.Materialize(), back) != nil || !proto.Equal(m, back) || encoded.Len() != proto.Size(m) {
		t.Fatalf("%.300v was written as %.300v in %d bytes, %v", m, back, encoded.Len(), err)
	}
	if req, ok := m.(*allocationpb.AllocationRequest); ok && Size(req) != encoded.Len() {
		t.Fatalf("Size is %d, want %d", Size(req), encoded.Len())
	}
	return encoded.Materialize()
}

func TestEveryFieldAgreesWithTheLibrary(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		for _, m := range kinds() {
			fill(random, m.ProtoReflect())
			data := writesBack(t, m)
			agree(t, data)
			agree(t, bytes.Repeat(data, 2)) // a message that comes twice is merged
			if len(data) > 0 {
				data[random.IntN(len(data))] ^= byte(random.Uint32())
				agree(t, data)
			}
		}
	}
}

func TestNilPartsAreWrittenAsEmpty(t *testing.T) {
	req := &allocationpb.AllocationRequest{
		GameServerSelectors: []*allocationpb.GameServerSelector{nil},
		Priorities:          []*allocationpb.Priority{nil},
		Counters:            map[string]*allocationpb.CounterAction{"rooms": nil},
	}
	want, _ := proto.Marshal(req)
	if got, err := (Codec{}).Marshal(req); err != nil || !bytes.Equal(got.Materialize(), want) {
		t.Errorf("got %x, %v; want %x", got.Materialize(), err, want)
	}
}

func TestInvalidTextIsNotWritten(t *testing.T) {
	for _, req := range []*allocationpb.AllocationRequest{
		{Namespace: "\xff"},
		{Metadata: &allocationpb.MetaPatch{Labels: map[string]string{"a": "\xff"}}},
		{Priorities: []*allocationpb.Priority{{Key: "\xff"}}},
	} {
		if _, err := (Codec{}).Marshal(req); err == nil || !strings.Contains(err.Error(), "UTF-8") {
			t.Errorf("%v: got %v", req, err)
		}
	}
}

func FuzzAgreesWithTheLibrary(f *testing.F) {
	for _, seed := range []string{
		"\x3a\x08\x0a\x06\x0a\x01k\x12\x01v",
		"\x3a\x08\x0a\x06\x12\x01v\x0a\x01k", // the value before the key
		"\x3a\x08\x0a\x06\x0a\x01k\x12\x01\xff",
		"\x4a\x09\x0a\x01k\x12\x04\x0a\x02\x08\x01\x52\x00",
		"\x12\x06\x08\x01\x12\x02\x0a\x00\x42\x02\x0a\x00\x38\x01",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(agree)
}
