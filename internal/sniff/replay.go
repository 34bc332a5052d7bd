package sniff

import (
	"net"

	"golang.org/x/net/http2"
)

// replay is a connection from its first byte, less the two SETTINGS
// acknowledgements that sniffing adds. Either side may take one too many for a
// protocol error. It relies on one reader and one writer at a time.
type replay struct {
	net.Conn
	seen    []byte
	in, out ackFilter
}

func (r *replay) Read(p []byte) (int, error) {
	for len(r.seen) == 0 {
		if !r.in.active {
			return r.Conn.Read(p)
		}
		n, err := r.Conn.Read(p)
		if r.seen = r.in.pass(p[:n]); err != nil && len(r.seen) == 0 {
			return 0, err
		}
	}
	n := copy(p, r.seen)
	if r.seen = r.seen[n:]; len(r.seen) == 0 {
		r.seen = nil
	}
	return n, nil
}

func (r *replay) Write(p []byte) (int, error) {
	if !r.out.active {
		return r.Conn.Write(p)
	}
	if kept := r.out.pass(p); len(kept) > 0 {
		if _, err := r.Conn.Write(kept); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

const frameHeaderLen = 9

// ackFilter takes the first SETTINGS acknowledgement out of a stream of frames, and then stands aside.
type ackFilter struct {
	active  bool
	header  []byte // of the next frame, so far
	payload int    // what is left of the present frame
}

func (f *ackFilter) pass(data []byte) (kept []byte) {
	for f.active && len(data) > 0 {
		if f.payload > 0 {
			n := min(f.payload, len(data))
			kept, data, f.payload = append(kept, data[:n]...), data[n:], f.payload-n
			continue
		}
		if f.header, data = append(f.header, data[0]), data[1:]; len(f.header) < frameHeaderLen {
			continue
		}
		h := f.header
		f.header, f.payload = h[:0], int(h[0])<<16|int(h[1])<<8|int(h[2])
		if f.payload == 0 && http2.FrameType(h[3]) == http2.FrameSettings && http2.Flags(h[4]).Has(http2.FlagSettingsAck) {
			f.active = false
		} else {
			kept = append(kept, h...)
		}
	}
	return append(kept, data...)
}
