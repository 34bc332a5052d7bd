package keys

import (
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/telemetry"
)

// Orphan has the fields of allocator.Orphan, which describes them.
type Orphan struct {
	State              OrphanState
	Reason             string
	Cluster, Namespace string
	Attempt            string
	Key                string
	Server             *allocationpb.AllocationResponse
}

// OrphanState is allocator.OrphanState.
type OrphanState string

// The states of an orphan.
const (
	Marked     OrphanState = "marked"
	Released   OrphanState = "released"
	Unmarked   OrphanState = "unmarked"
	Unresolved OrphanState = "unresolved"
	// noOrphan means that a caller or another attempt answers for the server.
	noOrphan OrphanState = ""
)

// finding is how a search ended.
type finding struct {
	state  OrphanState
	reason string
	server *allocationpb.AllocationResponse
}

// leftAlone is the finding for an attempt whose server is not given back. server is nil if it was never seen.
func leftAlone(server *allocationpb.AllocationResponse, reason string) finding {
	if server == nil {
		return finding{state: Unresolved, reason: reason}
	}
	return finding{state: Unmarked, reason: reason, server: server}
}

// report tells the user what has become of an attempt.
func (k *Keys) report(attempt Attempt, found finding) {
	place := attempt.Place
	k.config.Telemetry.CountOrphan(telemetry.Cluster{Name: place.Cluster, Namespace: place.PolicyNamespace}, string(found.state))
	k.config.Logger.Warn("orphaned allocation", "state", found.state, "reason", found.reason, "cluster", place.Cluster,
		"namespace", place.PolicyNamespace, "targetNamespace", place.Namespace,
		"attempt", attempt.Tag.ID, "server", found.server.GetGameServerName())
	if k.config.OnOrphan != nil {
		k.config.OnOrphan(Orphan{
			State: found.state, Reason: found.reason, Cluster: place.Cluster, Namespace: place.Namespace,
			Attempt: attempt.Tag.ID, Key: attempt.keyText, Server: found.server,
		})
	}
}

// report waits until the entry is unlocked, since the user's handler may ask about the key.
func (e *entry) report(attempt Attempt, found finding) {
	e.onUnlock(func() { e.keys.report(attempt, found) })
}
