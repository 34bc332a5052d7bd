package server_test

import (
	"io"
	"slices"
	"testing"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// net/http declares its trailers among the headers, and gRPC's own transport does not.
func TestAGRPCLibraryHasItsOwnTransportOnTheSharedPort(t *testing.T) {
	for ports, want := range map[layout]bool{onePort: false, onePortNative: true} {
		runWorld(t, ports, func(w *world) {
			c := w.named("matchmaker")
			var header metadata.MD
			_, err := allocationpb.NewAllocationServiceClient(c.conn).Allocate(w.Context(), &allocationpb.AllocationRequest{}, grpc.Header(&header))
			w.must(err)
			if native := !slices.Contains(header.Get("trailer"), "Grpc-Status"); native != want || c.served() != 3 {
				w.Errorf("layout %d: the headers are %v", ports, header)
			}
		}, nil)
	}
}

// Node's client offers only h2 and sends empty SETTINGS, just as grpc-go does.
func TestRESTFromAClientThatOpensLikeAGRPCLibrary(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.named("matchmaker")
		c.tls.NextProtos = []string{"h2"}
		conn := c.dial()
		_, err := io.WriteString(conn, http2.ClientPreface)
		w.must(err)
		frames := http2.NewFramer(conn, conn)
		w.must(frames.WriteSettings())
		const post = "\x83\x87\x04\x15/gameserverallocation\x01\x0brouter.test" // HPACK: POST, https, the path, the host
		for stream := uint32(1); stream <= 3; stream += 2 {
			w.must(frames.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: []byte(post), EndHeaders: true, EndStream: true}))
			w.expect(readBody(w, frames), `"gameServerName":"eu-`)
		}
	})
}

// readBody acknowledges each SETTINGS frame on the way to the next body.
func readBody(w *world, frames *http2.Framer) string {
	for {
		frame, err := frames.ReadFrame()
		w.must(err)
		switch frame := frame.(type) {
		case *http2.SettingsFrame:
			if !frame.IsAck() {
				w.must(frames.WriteSettingsAck())
			}
		case *http2.GoAwayFrame:
			w.Fatal(frame.ErrCode)
		case *http2.DataFrame:
			if len(frame.Data()) > 0 {
				return string(frame.Data())
			}
		}
	}
}
