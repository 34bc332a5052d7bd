package allocatortest

import (
	"bytes"
	"net"
	"sync/atomic"
	"time"
)

const (
	// lateGap separates the packets that a silence held up. In one burst, a request
	// would arrive together with its cancellation, and gRPC would drop it.
	lateGap = 100 * time.Microsecond
	// maxHeld is how many packets a silence holds before the sender must wait.
	maxHeld = 1024
)

// conn is the server's end of a connection, which can be cut or fall silent.
type conn struct {
	net.Conn
	set     *connSet
	replica *replica
	closed  chan struct{}
	// oneMoreWrite lets a GOAWAY through a silence.
	oneMoreWrite atomic.Bool

	// From the connection's first silence on, reads come through held.
	held    chan packet
	current packet
}

type packet struct {
	data []byte
	err  error
	late bool
}

// connAddr leads a handler from its call's peer to the connection.
type connAddr struct {
	net.Addr
	conn *conn
}

func (c *conn) LocalAddr() net.Addr { return connAddr{c.Conn.LocalAddr(), c} }

func (c *conn) Close() error {
	wasOpen := c.set.remove(c)
	if wasOpen {
		close(c.closed)
	}
	return c.Conn.Close()
}

// Write leaves it to Read to report a broken connection. A server whose write
// failed would hang up with late requests still unread.
func (c *conn) Write(p []byte) (int, error) {
	exempt := c.oneMoreWrite.Swap(false)
	if !exempt {
		if err := c.waitOutSilence(); err != nil {
			return 0, err
		}
	}
	_, _ = c.Conn.Write(p)
	return len(p), nil
}

func (c *conn) Read(p []byte) (int, error) {
	if c.held == nil {
		n, err := c.Conn.Read(p)
		if !c.set.silence.isShut() {
			return n, err
		}
		c.current = packet{data: bytes.Clone(p[:n]), err: err}
		c.held = make(chan packet, maxHeld)
		go c.holdLoop()
	}
	if len(c.current.data) == 0 && c.current.err == nil {
		c.current = c.nextHeld()
	}
	if err := c.waitOutSilence(); err != nil {
		return 0, err
	}
	if len(c.current.data) == 0 {
		return 0, c.current.err
	}
	n := copy(p, c.current.data)
	c.current.data = c.current.data[n:]
	return n, nil
}

// holdLoop goes on reading during a silence, to keep the packets apart.
func (c *conn) holdLoop() {
	buffer := make([]byte, 16<<10)
	for {
		n, err := c.Conn.Read(buffer)
		next := packet{data: bytes.Clone(buffer[:n]), err: err, late: c.set.silence.isShut()}
		select {
		case c.held <- next:
		case <-c.closed:
			return
		}
		if err != nil {
			return
		}
	}
}

func (c *conn) nextHeld() packet {
	select {
	case next := <-c.held:
		if next.late {
			select {
			case <-time.After(lateGap):
			case <-c.closed:
			}
		}
		return next
	case <-c.closed:
		return packet{err: net.ErrClosed}
	}
}

func (c *conn) waitOutSilence() error {
	if !c.set.silence.wait(c.closed) {
		return net.ErrClosed
	}
	return nil
}
