package transport

import (
	"io"

	"golang.org/x/net/http2"
)

const frameHeaderSize = 9

// emptySettings is an HTTP/2 frame that changes nothing, and that every peer must
// acknowledge. A PING frame would not do: Agones hangs up after the third in a minute.
var emptySettings = []byte{0, 0, 0, byte(http2.FrameSettings), 0, 0, 0, 0, 0}

// pingWriter passes on what gRPC writes, and can put a ping between two frames.
// That is the only way to ask for a sign of life when no call can be started:
// after a GOAWAY, or while calls hold every stream. gRPC has no API for it.
type pingWriter struct {
	to io.Writer

	// lock is a channel because it is held during a write, and testing/synctest
	// does not count a wait for a mutex as blocked.
	lock     chan struct{}
	position framePosition
	pingDue  bool
}

func newPingWriter(to io.Writer) *pingWriter {
	return &pingWriter{to: to, lock: make(chan struct{}, 1), position: framePosition{skip: len(http2.ClientPreface)}}
}

func (w *pingWriter) Write(data []byte) (int, error) {
	w.lock <- struct{}{}
	defer func() { <-w.lock }()
	n, err := w.to.Write(data)
	w.position.advance(data[:n])
	w.sendDuePing()
	return n, err
}

// ping asks the peer to send something. It blocks for as long as a write does.
func (w *pingWriter) ping() {
	w.lock <- struct{}{}
	defer func() { <-w.lock }()
	w.pingDue = true
	w.sendDuePing()
}

func (w *pingWriter) sendDuePing() {
	if w.pingDue && w.position.betweenFrames() {
		w.pingDue = false
		_, _ = w.to.Write(emptySettings) // gRPC's next read fails too
	}
}

// framePosition follows a stream of HTTP/2 frames, however it is cut into writes.
type framePosition struct {
	skip       int // bytes until the next frame's header
	header     [frameHeaderSize]byte
	headerSize int // how much of that header has passed
	// inHeaders is set inside a block of request headers, which no other frame may interrupt.
	inHeaders bool
}

func (p *framePosition) betweenFrames() bool {
	return p.skip == 0 && p.headerSize == 0 && !p.inHeaders
}

func (p *framePosition) advance(data []byte) {
	for len(data) > p.skip {
		data = data[p.skip:]
		p.skip = 0
		n := copy(p.header[p.headerSize:], data)
		data = data[n:]
		p.headerSize += n
		if p.headerSize == frameHeaderSize {
			p.startPayload()
		}
	}
	p.skip -= len(data)
}

func (p *framePosition) startPayload() {
	p.headerSize = 0
	p.skip = int(p.header[0])<<16 | int(p.header[1])<<8 | int(p.header[2])
	kind := http2.FrameType(p.header[3])
	flags := http2.Flags(p.header[4])
	carriesHeaders := kind == http2.FrameHeaders || kind == http2.FrameContinuation
	p.inHeaders = carriesHeaders && !flags.Has(http2.FlagHeadersEndHeaders)
}
