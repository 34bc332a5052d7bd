// Package sniff tells a gRPC connection from any other HTTP connection, and
// then hands it on as if nobody had looked.
//
// ALPN cannot tell: some proxies offer http/1.1 and then speak gRPC, and some
// REST clients offer only h2. The first request's content type can, but a gRPC
// client sends no request until the server has spoken, and may then sit idle.
// So until that request this package is the HTTP/2 server.
package sniff

import (
	"bytes"
	"errors"
	"io"
	"net"
	"strings"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// maxOpening bounds what a client may send up to the end of its first headers.
const maxOpening = 128 << 10

// Config has the limits of the servers that take the connection over.
type Config struct {
	// Patience is the wait for the first bytes. Idle is the wait for an HTTP/2 client's first request.
	Patience, Idle time.Duration
	MaxStreams     uint32
}

// Conn waits for the first request on conn, and returns the connection to serve it from.
func (c Config) Conn(conn net.Conn) (_ net.Conn, isGRPC bool, err error) {
	defer conn.SetDeadline(time.Time{}) //nolint:errcheck // a dead connection fails its next read
	_ = conn.SetDeadline(time.Now().Add(c.Patience))
	var seen bytes.Buffer
	recorded := io.TeeReader(conn, &seen)
	for chunk := make([]byte, len(http2.ClientPreface)); seen.Len() < len(chunk); {
		if _, err := recorded.Read(chunk[seen.Len():]); err != nil {
			return nil, false, err
		}
		if seen.String() != http2.ClientPreface[:seen.Len()] {
			return &replay{Conn: conn, seen: seen.Bytes()}, false, nil
		}
	}
	_ = conn.SetDeadline(time.Now().Add(c.Idle))
	framer := http2.NewFramer(conn, recorded)
	framer.SetMaxReadFrameSize(16 << 10)
	framer.ReadMetaHeaders, framer.MaxHeaderListSize = hpack.NewDecoder(4096, nil), maxOpening
	if err := framer.WriteSettings(http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: c.MaxStreams}); err != nil {
		return nil, false, err
	}
	result := &replay{Conn: conn, in: ackFilter{active: true}}
	headers, err := result.awaitRequest(framer, &seen)
	if err != nil {
		return nil, false, err
	}
	result.seen = seen.Bytes()
	for _, field := range headers.RegularFields() {
		if rest, ok := strings.CutPrefix(field.Value, "application/grpc"); ok && field.Name == "content-type" {
			return result, rest == "" || rest[0] == '+' || rest[0] == ';', nil
		}
	}
	return result, false, nil
}

// awaitRequest keeps an idle client content. Frames that the real server must not see are cut from seen.
func (r *replay) awaitRequest(framer *http2.Framer, seen *bytes.Buffer) (*http2.MetaHeadersFrame, error) {
	for seen.Len() < maxOpening {
		start := seen.Len()
		frame, err := framer.ReadFrame()
		switch frame := frame.(type) {
		case *http2.MetaHeadersFrame:
			return frame, err
		case *http2.PingFrame:
			if seen.Truncate(start); !frame.IsAck() {
				err = framer.WritePing(true, frame.Data)
			}
		case *http2.SettingsFrame:
			if frame.IsAck() {
				seen.Truncate(start)
				r.in.active = false
			} else if !r.out.active {
				r.out.active, err = true, framer.WriteSettingsAck()
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, errors.New("too much data before the first request")
}
