package kube

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

const handoverTimeout = 500 * time.Millisecond

// handover holds a policy back until its Secret has been delivered. Otherwise a
// change of secretName would take the cluster out for a moment.
type handover struct {
	mu        sync.Mutex
	delivered sets.Set[name] // nil unless Secrets are being watched
	changed   chan struct{}
}

func (h *handover) publish(delivered sets.Set[name]) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.changed != nil {
		close(h.changed)
	}
	h.delivered, h.changed = delivered, make(chan struct{})
}

func (h *handover) await(ctx context.Context, secrets sets.Set[name]) {
	ctx, cancel := context.WithTimeout(ctx, handoverTimeout)
	defer cancel()
	for ctx.Err() == nil {
		h.mu.Lock()
		delivered, changed := h.delivered, h.changed
		h.mu.Unlock()
		if delivered == nil || delivered.IsSuperset(secrets) {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}
