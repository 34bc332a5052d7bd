package codec

import (
	"testing"

	"google.golang.org/grpc/encoding"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

func BenchmarkReply(b *testing.B) {
	reply := new(allocationpb.AllocationResponse)
	if err := protojson.Unmarshal([]byte(`{"gameServerName": "gs-1", "ports": [{"name": "default", "port": 7001}],
		"address": "127.0.0.1", "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "nodeName": "node-1", "source": "local",
		"metadata": {"labels": {"agones.dev/fleet": "arena", "allocrouter/attempt": "0123456789"}, "annotations": {"map": "dunes"}},
		"counters": {"rooms": {"count": 0, "capacity": 10}}, "lists": {"players": {"capacity": 10}}}`), reply); err != nil {
		b.Fatal(err)
	}
	for name, codec := range map[string]encoding.CodecV2{"ours": Codec{}, "standard": standard} {
		data, err := codec.Marshal(reply)
		b.Run("encode/"+name, func(b *testing.B) {
			for b.Loop() {
				_, err = codec.Marshal(reply)
			}
		})
		b.Run("decode/"+name, func(b *testing.B) {
			for b.Loop() {
				err = codec.Unmarshal(data, new(allocationpb.AllocationResponse))
			}
		})
		if err != nil {
			b.Fatal(err)
		}
	}
}
