package acceptor

import (
	"crypto/tls"
	"errors"
	"time"
)

const (
	recheckInterval = 500 * time.Millisecond
	// idleChecksToClose gives the last reply a whole interval to be written.
	idleChecksToClose = 2
)

// recheckLoop checks every open connection's certificate again and again, so that no request has to.
func (a *Acceptor) recheckLoop() {
	ticker := time.NewTicker(recheckInterval)
	defer ticker.Stop()
	for {
		select {
		case <-a.lifetime.Done():
			return
		case <-ticker.C:
			for _, c := range a.established() {
				a.recheck(c)
			}
		}
	}
}

// recheck has an untrusted client's new calls refused at once.
func (a *Acceptor) recheck(c *Conn) {
	known := c.client.Load()
	if known == nil {
		c.closeIfIdle()
		return
	}
	client, err := a.config.Trust.Identify(c.chain)
	rejection, isRejection := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case isRejection:
		c.client.Store(nil)
		c.shutOut()
		a.logRejection("client shut out", c, rejection)
	case client != *known: // another file vouches for it now
		c.client.Store(new(client))
	}
}

// closeIfIdle lets the calls in flight have their replies first, or their game servers would leak.
func (c *Conn) closeIfIdle() {
	if c.calls.Load() > 0 {
		c.idleChecks = 0
		return
	}
	c.idleChecks++
	if c.idleChecks >= idleChecksToClose {
		c.socket.Close()
	}
}
