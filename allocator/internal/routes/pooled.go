package routes

import (
	"crypto/sha256"
	"sync/atomic"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/internal/telemetry"
	"github.com/allocrouter/allocrouter/policy"
)

// poolID is what policies must have in common to share connections.
type poolID struct {
	address, namespace, secret string
	serverCA                   [sha256.Size]byte
	tls                        policy.TLS
}

// pooledBackend is the pooled gRPC connections to one address.
type pooledBackend struct {
	*backend.Pooled
	address string
	// owner is the first policy that uses it, and speaks for it in logs and metrics.
	owner atomic.Pointer[policy.Policy]

	wasDown     atomic.Bool
	recoveredAt atomic.Pointer[time.Time]
}

func (b *pooledBackend) RecoveredAt() time.Time {
	if at := b.recoveredAt.Load(); at != nil {
		return *at
	}
	return time.Time{}
}

// connectionChanged reports what the pool's probes find.
func (f *Follower) connectionChanged(b *pooledBackend, cause error) {
	wasDown := b.wasDown.Swap(b.Down())
	if wasDown && !b.Down() {
		b.recoveredAt.Store(new(time.Now()))
	}
	owner := b.owner.Load()
	log := f.config.Logger.With("cluster", owner.Cluster(), "policy", owner.Name, "endpoint", b.address)
	switch {
	case cause == nil:
		log.Info("endpoint is back")
	case b.Down():
		f.config.Telemetry.CountEjection(telemetry.ClusterOf(owner))
		log.Warn("endpoint ejected: it cannot be reached", "error", cause)
	default:
		log.Warn("endpoint takes no new connections; the open ones still serve", "error", cause)
	}
}
