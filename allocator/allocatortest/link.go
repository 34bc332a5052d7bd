package allocatortest

import (
	"bytes"
	"net"
	"time"
)

const (
	// lateGap parts the packets that a silence held up. In one burst, a request
	// would arrive together with its cancellation, and gRPC would drop it.
	lateGap = 100 * time.Microsecond
	// maxHeld is how many packets a silence holds before the sender must wait.
	maxHeld = 1024
)

// link is the server's end of a connection, which can be cut or fall silent.
type link struct {
	net.Conn
	links  *links
	closed chan struct{}

	// From the link's first silence on, reads come through held.
	held    chan packet
	current packet
}

type packet struct {
	data []byte
	err  error
	late bool
}

// linkAddr leads a handler from its call's peer to the link.
type linkAddr struct {
	net.Addr
	link *link
}

func (l *link) LocalAddr() net.Addr { return linkAddr{l.Conn.LocalAddr(), l} }

func (l *link) Close() error {
	if l.links.remove(l) {
		close(l.closed)
	}
	return l.Conn.Close()
}

// Write leaves it to Read to report a broken connection. A server whose write
// failed would hang up with late requests still unread.
func (l *link) Write(p []byte) (int, error) {
	if err := l.waitOutSilence(); err != nil {
		return 0, err
	}
	_, _ = l.Conn.Write(p)
	return len(p), nil
}

func (l *link) Read(p []byte) (int, error) {
	if l.held == nil {
		n, err := l.Conn.Read(p)
		if l.links.silence.Load() == nil {
			return n, err
		}
		l.current = packet{data: bytes.Clone(p[:n]), err: err}
		l.held = make(chan packet, maxHeld)
		go l.hold()
	}
	if len(l.current.data) == 0 && l.current.err == nil {
		l.current = l.nextHeld()
	}
	if err := l.waitOutSilence(); err != nil {
		return 0, err
	}
	if len(l.current.data) == 0 {
		return 0, l.current.err
	}
	n := copy(p, l.current.data)
	l.current.data = l.current.data[n:]
	return n, nil
}

// hold goes on reading during a silence, to keep the packets apart.
func (l *link) hold() {
	buffer := make([]byte, 16<<10)
	for {
		n, err := l.Conn.Read(buffer)
		select {
		case l.held <- packet{data: bytes.Clone(buffer[:n]), err: err, late: l.links.silence.Load() != nil}:
		case <-l.closed:
			return
		}
		if err != nil {
			return
		}
	}
}

func (l *link) nextHeld() packet {
	select {
	case next := <-l.held:
		if next.late {
			select {
			case <-time.After(lateGap):
			case <-l.closed:
			}
		}
		return next
	case <-l.closed:
		return packet{err: net.ErrClosed}
	}
}

func (l *link) waitOutSilence() error {
	silence := l.links.silence.Load()
	if silence == nil {
		return nil
	}
	select {
	case <-*silence:
		return nil
	case <-l.closed:
		return net.ErrClosed
	}
}
