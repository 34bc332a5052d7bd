package codec

import (
	"encoding/binary"
	"slices"
	"sync"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// The numbers here and in decode.go are those of allocation.proto. A test fails
// if it gains a field that is not written here.

func (e *encoder) request(m *allocationpb.AllocationRequest) {
	e.text(1, m.GetNamespace())
	if setting := m.GetMultiClusterSetting(); setting != nil {
		e.setting(2, setting)
	}
	if required := m.GetRequiredGameServerSelector(); required != nil {
		e.selectors(3, required)
	}
	e.selectors(4, m.GetPreferredGameServerSelectors()...)
	e.number(5, int64(m.GetScheduling()))
	if patch := m.GetMetaPatch(); patch != nil {
		e.metadata(6, patch)
	}
	if patch := m.GetMetadata(); patch != nil {
		e.metadata(7, patch)
	}
	e.selectors(8, m.GetGameServerSelectors()...)
	encodeList(e, 9, m.GetPriorities())
	encodeMap(e, 10, m.GetCounters())
	encodeMap(e, 11, m.GetLists())
	e.unknown(m)
}

func (e *encoder) setting(field protowire.Number, m *allocationpb.MultiClusterSetting) {
	start := e.open(field)
	if m.GetEnabled() {
		e.number(1, 1)
	}
	if selector := m.GetPolicySelector(); selector != nil {
		start := e.open(2)
		e.labels(1, selector.GetMatchLabels())
		e.close(start, selector)
	}
	e.close(start, m)
}

func (e *encoder) selectors(field protowire.Number, selectors ...*allocationpb.GameServerSelector) {
	for _, m := range selectors {
		start := e.open(field)
		e.labels(1, m.GetMatchLabels())
		e.number(2, int64(m.GetGameServerState()))
		encodeMap(e, 4, m.GetCounters())
		encodeMap(e, 5, m.GetLists())
		encodeList(e, 6, m.GetMatchExpressions())
		e.close(start, m)
	}
}

func (e *encoder) reply(m *allocationpb.AllocationResponse) {
	e.text(2, m.GetGameServerName())
	for _, port := range m.GetPorts() {
		start := e.open(3)
		e.text(1, port.GetName())
		e.number(2, int64(port.GetPort()))
		e.close(start, port)
	}
	e.text(4, m.GetAddress())
	e.text(5, m.GetNodeName())
	e.text(6, m.GetSource())
	if metadata := m.GetMetadata(); metadata != nil {
		e.metadata(7, metadata)
	}
	for _, address := range m.GetAddresses() {
		start := e.open(8)
		e.text(1, address.GetType())
		e.text(2, address.GetAddress())
		e.close(start, address)
	}
	encodeMap(e, 9, m.GetCounters())
	encodeMap(e, 10, m.GetLists())
	e.unknown(m)
}

type metadata interface {
	proto.Message
	GetLabels() map[string]string
	GetAnnotations() map[string]string
}

func (e *encoder) metadata(field protowire.Number, m metadata) {
	start := e.open(field)
	e.labels(1, m.GetLabels())
	e.labels(2, m.GetAnnotations())
	e.close(start, m)
}

type encoder struct {
	out    []byte
	failed bool
}

var encoders = sync.Pool{New: func() any { return new(encoder) }}

func newEncoder() *encoder { return encoders.Get().(*encoder) }

func (e *encoder) release() {
	if cap(e.out) <= 64<<10 { // one huge request must not pin its memory
		*e = encoder{out: e.out[:0]}
		encoders.Put(e)
	}
}

// open starts a field whose length is not known yet, and hopes that one byte will hold it.
func (e *encoder) open(field protowire.Number) (start int) {
	e.out = append(protowire.AppendTag(e.out, field, protowire.BytesType), 0)
	return len(e.out)
}

func (e *encoder) close(start int, m proto.Message) {
	e.unknown(m)
	e.setLength(start)
}

func (e *encoder) setLength(start int) {
	if length := len(e.out) - start; length < 0x80 {
		e.out[start-1] = byte(length)
		return
	}
	var length [binary.MaxVarintLen64]byte
	e.out = slices.Replace(e.out, start-1, start, protowire.AppendVarint(length[:0], uint64(len(e.out)-start))...)
}

func (e *encoder) text(field protowire.Number, value string) {
	if value != "" {
		e.textEvenIfEmpty(field, value)
	}
}

func (e *encoder) textEvenIfEmpty(field protowire.Number, value string) {
	e.failed = e.failed || !utf8.ValidString(value)
	e.out = protowire.AppendString(protowire.AppendTag(e.out, field, protowire.BytesType), value)
}

func (e *encoder) number(field protowire.Number, value int64) {
	if value != 0 {
		e.out = protowire.AppendVarint(protowire.AppendTag(e.out, field, protowire.VarintType), uint64(value))
	}
}

func (e *encoder) unknown(m proto.Message) { e.out = append(e.out, m.ProtoReflect().GetUnknown()...) }

// other leaves a message to the protobuf library.
func (e *encoder) other(field protowire.Number, m proto.Message) {
	start := e.open(field)
	if out, err := (proto.MarshalOptions{AllowPartial: true}).MarshalAppend(e.out, m); err == nil {
		e.out = out
	} else {
		e.failed = true
	}
	e.setLength(start)
}

func (e *encoder) labels(field protowire.Number, labels map[string]string) {
	for key, value := range labels {
		start := e.open(field)
		e.textEvenIfEmpty(1, key)
		e.textEvenIfEmpty(2, value)
		e.setLength(start)
	}
}

func encodeMap[M proto.Message](e *encoder, field protowire.Number, messages map[string]M) {
	for key, m := range messages {
		start := e.open(field)
		e.textEvenIfEmpty(1, key)
		e.other(2, m)
		e.setLength(start)
	}
}

func encodeList[M proto.Message](e *encoder, field protowire.Number, messages []M) {
	for _, m := range messages {
		e.other(field, m)
	}
}
