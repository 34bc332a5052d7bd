package allocatortest

import "sync/atomic"

// gate holds goroutines back while it is shut. The zero gate is open.
type gate struct {
	opened atomic.Pointer[chan struct{}] // nil while open
}

func (g *gate) setShut(shut bool) {
	if shut {
		g.opened.CompareAndSwap(nil, new(make(chan struct{})))
		return
	}
	opened := g.opened.Swap(nil)
	if opened != nil {
		close(*opened)
	}
}

func (g *gate) isShut() bool { return g.opened.Load() != nil }

// wait reports whether the gate opened before cancel was closed.
func (g *gate) wait(cancel <-chan struct{}) bool {
	opened := g.opened.Load()
	if opened == nil {
		return true
	}
	select {
	case <-*opened:
		return true
	case <-cancel:
		return false
	}
}
