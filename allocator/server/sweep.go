package server

import (
	"context"
	"crypto/tls"
	"errors"
	"time"
)

const sweepInterval = 500 * time.Millisecond

// sweep checks every open connection's certificate again and again, so that no request has to.
func (d *door) sweep(ctx context.Context) {
	for tick := time.Tick(sweepInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			for _, c := range d.recognized() {
				d.recheck(c)
			}
		}
	}
}

func (d *door) recognized() (conns []*conn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for c, stranger := range d.open {
		if stranger == nil {
			conns = append(conns, c)
		}
	}
	return conns
}

// recheck refuses an untrusted client's new calls at once. It closes the
// connection only once the earlier ones have their replies, or their servers would leak.
func (d *door) recheck(c *conn) {
	if known := c.client.Load(); known != nil {
		client, err := d.config.tls.Identify(c.chain)
		if refusal, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
			c.client.Store(nil)
			d.logRejection("client shut out", c, refusal)
		} else if client != *known { // another file vouches for it now
			c.client.Store(new(client))
		}
		return
	}
	if c.calls.Load() > 0 {
		c.quiet = 0
	} else if c.quiet++; c.quiet >= 2 {
		c.socket.Close()
	}
}
