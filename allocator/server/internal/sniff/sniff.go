// Package sniff tells a gRPC library's connection from any other, by how it opens.
//
// Only such a connection may go to gRPC's own transport, which refuses REST. ALPN
// is not enough: a REST client may offer only h2, and so may a proxy that sends
// both protocols over one connection. Any doubt counts as "no", which costs only CPU.
package sniff

import (
	"bufio"
	"io"
	"net"
	"strings"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

const (
	// patience is how long a client's own SETTINGS and pings may go unanswered.
	patience = time.Second
	// maxOpening is the room for all that comes up to the end of the first request's headers.
	maxOpening      = 8 << 10
	headerTableSize = 4096 // HTTP/2's default
)

// settingOfGRPCCore is sent only by the library under gRPC for C++, Python, Ruby and PHP.
const settingOfGRPCCore http2.SettingID = 0xfe03

// IsGRPCLibrary reads the opening of raw, and returns a connection to use in its place,
// from which nothing is missing. maxStreams is the limit that the server will announce.
func IsGRPCLibrary(raw net.Conn, maxStreams uint32) (net.Conn, bool) {
	c := &conn{Conn: raw, ahead: bufio.NewReaderSize(raw, maxOpening), untilFrame: len(http2.ClientPreface)}
	_ = raw.SetDeadline(time.Now().Add(patience)) // fails only if it has closed, as the reads then do
	defer func() { _ = raw.SetDeadline(time.Time{}) }()

	opening := &peeker{from: c.ahead}
	frames := http2.NewFramer(raw, opening)
	frames.SetMaxReadFrameSize(maxOpening)
	frames.MaxHeaderListSize = maxOpening
	frames.ReadMetaHeaders = hpack.NewDecoder(headerTableSize, nil)
	if !readPreface(opening) || mayBeProxy(frames) {
		return c, false
	}
	// A gRPC library sends no request until it has the server's SETTINGS.
	if frames.WriteSettings(http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: maxStreams}) != nil {
		return c, false
	}
	c.ackDue = true
	return c, firstRequestIsGRPC(frames)
}

// readPreface reads byte by byte, since a whole HTTP/1 request may be shorter than the preface.
func readPreface(opening io.Reader) bool {
	var next [1]byte
	for _, want := range []byte(http2.ClientPreface) {
		if _, err := opening.Read(next[:]); err != nil || next[0] != want {
			return false
		}
	}
	return true
}

// mayBeProxy reads the client's SETTINGS. A proxy turns server push off, since it
// could not pass a push on. grpc-go does not trouble to.
func mayBeProxy(frames *http2.Framer) bool {
	frame, _ := frames.ReadFrame()
	settings, ok := frame.(*http2.SettingsFrame)
	if !ok {
		return true
	}
	_, setsPush := settings.Value(http2.SettingEnablePush)
	_, isCore := settings.Value(settingOfGRPCCore)
	return setsPush && !isCore
}

func firstRequestIsGRPC(frames *http2.Framer) bool {
	for {
		frame, err := frames.ReadFrame()
		if err != nil {
			return false
		}
		if request, ok := frame.(*http2.MetaHeadersFrame); ok {
			contentType := header(request, "content-type")
			isGRPC := contentType == "application/grpc" || strings.HasPrefix(contentType, "application/grpc+")
			return isGRPC && strings.Contains(header(request, "user-agent"), "grpc-")
		}
	}
}

func header(request *http2.MetaHeadersFrame, name string) string {
	for _, field := range request.RegularFields() {
		if field.Name == name {
			return field.Value
		}
	}
	return ""
}

// peeker reads from a buffer, and leaves it all there.
type peeker struct {
	from   *bufio.Reader
	offset int
}

func (p *peeker) Read(into []byte) (int, error) {
	all, err := p.from.Peek(p.offset + len(into))
	n := copy(into, all[p.offset:])
	p.offset += n
	return n, err
}
