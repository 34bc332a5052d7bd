package transport

import (
	"bytes"

	"golang.org/x/net/http2"
)

const (
	// assumedStreams is the least that HTTP/2 asks a peer to allow.
	assumedStreams = 100
	// maxStreams is what Agones allows on its shared port. It stands in for any
	// higher limit, which would not make a replica faster.
	maxStreams = 250
)

// streamLimit returns how many calls a peer takes at once, from the first bytes that
// it sent. Those are its SETTINGS frame, which gRPC obeys but does not show.
func streamLimit(first []byte) int32 {
	framer := http2.NewFramer(nil, bytes.NewReader(first))
	framer.SetMaxReadFrameSize(readBufferSize)
	frame, _ := framer.ReadFrame()
	settings, ok := frame.(*http2.SettingsFrame)
	if !ok {
		return assumedStreams
	}
	limit, stated := settings.Value(http2.SettingMaxConcurrentStreams)
	if !stated {
		return maxStreams
	}
	return int32(min(max(limit, 1), maxStreams))
}
