package acceptor

// A connection is unproven if it has no certificate, and no request on it has yet shown
// a good token. Anyone can open one, so they are few, and the first to go when room is short.

// markUnproven moves c on from its handshake.
func (a *Acceptor) markUnproven(c *Conn) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if place := a.open[c]; place != nil {
		a.handshaking.Remove(place)
		a.open[c] = a.unproven.PushBack(c)
		a.chargeLocked(c)
	}
}

// Prove says that a request has shown who is at the other end. From then on the connection keeps its place.
func (c *Conn) Prove() {
	if c.charges.Load() > 0 {
		c.acceptor.markEstablished(c)
	}
}

// Charge counts a refused request against an unproven connection, as if it were one more,
// and makes it the next to go. It returns how many there have been.
func (c *Conn) Charge() (refusals int) {
	a := c.acceptor
	a.mu.Lock()
	defer a.mu.Unlock()
	refusals = int(c.charges.Load())
	if refusals > 0 {
		a.unproven.MoveToFront(a.open[c])
		a.chargeLocked(c)
	}
	return refusals
}

func (a *Acceptor) chargeLocked(c *Conn) {
	c.charges.Add(1)
	a.charges++
	for a.charges > a.config.MaxUnproven {
		a.dropLocked(a.unproven.Front().Value.(*Conn))
	}
}
