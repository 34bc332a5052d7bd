// Package codec is gRPC's protobuf codec with a faster way through the usual
// fields of a request and a reply. The protobuf library, which walks maps by
// reflection, would take a fifth of the server's time. It still gets the rest.
package codec

import (
	"bytes"

	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// Codec is an encoding.CodecV2 for any protobuf message.
type Codec struct{}

// standard takes other messages, and words the errors of ours.
var standard = encoding.GetCodecV2(grpcproto.Name)

// Name is empty so that the content type stays plain application/grpc.
func (Codec) Name() string { return "" }

// Marshal encodes message.
func (Codec) Marshal(message any) (mem.BufferSlice, error) {
	e := newEncoder()
	defer e.release()
	switch m := message.(type) {
	case *allocationpb.AllocationRequest:
		e.request(m)
	case *allocationpb.AllocationResponse:
		e.reply(m)
	default:
		e.failed = true
	}
	if e.failed {
		return standard.Marshal(message)
	}
	return mem.BufferSlice{mem.SliceBuffer(bytes.Clone(e.out))}, nil
}

// Unmarshal decodes data into message, which keeps no reference to it.
func (Codec) Unmarshal(data mem.BufferSlice, message any) error {
	whole := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer whole.Free()
	d := decoder{rest: string(whole.ReadOnlyData()), failed: new(bool)}
	switch m := message.(type) {
	case *allocationpb.AllocationRequest:
		m.Reset()
		d.request(m)
	case *allocationpb.AllocationResponse:
		m.Reset()
		d.reply(m)
	default:
		*d.failed = true
	}
	if *d.failed {
		return standard.Unmarshal(data, message)
	}
	return nil
}

// Size returns the encoded length of req.
func Size(req *allocationpb.AllocationRequest) int {
	e := newEncoder()
	defer e.release()
	e.request(req)
	return len(e.out)
}
