package sniff

import (
	"bufio"
	"bytes"
	"net"

	"golang.org/x/net/http2"
)

const frameHeaderBytes = 9

// conn gives its reader all that the client sent, but for the acknowledgement
// of our SETTINGS. net/http hangs up on one that it does not expect.
type conn struct {
	net.Conn
	ahead *bufio.Reader // nil once it has no more use
	// ackDue is set until that acknowledgement has been dropped. Meanwhile
	// untilFrame is the number of bytes that come before the next frame.
	ackDue     bool
	untilFrame int
}

func (c *conn) Read(p []byte) (int, error) {
	if c.ackDue && c.untilFrame == 0 {
		if err := c.beginFrame(); err != nil {
			return 0, err
		}
	}
	if c.ackDue {
		n, err := c.ahead.Read(p[:min(len(p), c.untilFrame)])
		c.untilFrame -= n
		return n, err
	}
	if c.ahead != nil && c.ahead.Buffered() > 0 {
		return c.ahead.Read(p)
	}
	c.ahead = nil
	return c.Conn.Read(p)
}

// beginFrame drops the next frame if it is the acknowledgement, and else notes its length.
func (c *conn) beginFrame() error {
	data, err := c.ahead.Peek(frameHeaderBytes)
	if err != nil {
		return err
	}
	frame, _ := http2.ReadFrameHeader(bytes.NewReader(data)) // any nine bytes are one
	if frame.Type == http2.FrameSettings && frame.Flags.Has(http2.FlagSettingsAck) && frame.Length == 0 {
		c.ackDue = false
		_, err = c.ahead.Discard(frameHeaderBytes)
		return err
	}
	c.untilFrame = frameHeaderBytes + int(frame.Length)
	return nil
}
