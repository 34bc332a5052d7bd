package transport

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/http2"
)

func TestAPingNeverBreaksIntoAFrameOrAHeaderBlock(t *testing.T) {
	stream := bytes.NewBufferString(http2.ClientPreface)
	framer := http2.NewFramer(stream, nil)
	err := errors.Join(
		framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte("first")}),
		framer.WriteContinuation(1, false, []byte("second")),
		framer.WriteContinuation(1, true, []byte("third")),
		framer.WriteData(1, false, make([]byte, 300)),
		framer.WriteData(1, true, nil),
	)
	if err != nil {
		t.Fatal(err)
	}
	wanted := []http2.FrameType{http2.FrameHeaders, http2.FrameContinuation, http2.FrameContinuation, http2.FrameData, http2.FrameData}

	for size := 1; size <= stream.Len(); size++ {
		var sent bytes.Buffer
		writer := newPingWriter(&sent)
		for piece := range slices.Chunk(stream.Bytes(), size) {
			writer.ping()
			_, _ = writer.Write(piece)
		}
		frames := readFrames(t, sent.String())
		others := slices.DeleteFunc(slices.Clone(frames), func(kind http2.FrameType) bool { return kind == http2.FrameSettings })
		if !slices.Equal(others, wanted) || len(others) == len(frames) {
			t.Fatalf("in writes of %d bytes: got %v, want %v and a ping", size, frames, wanted)
		}
	}
}

func readFrames(t *testing.T, stream string) (kinds []http2.FrameType) {
	framer := http2.NewFramer(nil, strings.NewReader(strings.TrimPrefix(stream, http2.ClientPreface)))
	for {
		frame, err := framer.ReadFrame()
		if errors.Is(err, io.EOF) {
			return kinds
		}
		if err != nil {
			t.Fatalf("after %v: %v", kinds, err)
		}
		kinds = append(kinds, frame.Header().Type)
	}
}
