package wire

import (
	"fmt"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// An empty selector is two bytes on the wire and a hundred in memory, so the
// size of a request does not bound what it costs. These do.
const (
	// MaxSelectors bounds each of a request's lists of selectors.
	MaxSelectors = 1024
	// MaxEntries bounds the list elements and map entries of a request, at any depth.
	MaxEntries = 16384
	// MaxAnnotationBytes leaves 1 KiB of Kubernetes' 256 KiB to the server's own
	// annotations. Past that a request passes Agones' validation and then fails
	// every update, which looks like a broken cluster.
	MaxAnnotationBytes = 255 << 10
)

// The errors of a request that is past one of the limits.
var (
	ErrTooManySelectors = fmt.Errorf("it has more than %d selectors", MaxSelectors)
	ErrTooManyEntries   = fmt.Errorf("it has more than %d labels, annotations, list values and other entries", MaxEntries)
)

// CheckCounts returns an error if req is past MaxSelectors or MaxEntries.
func CheckCounts(req *allocationpb.AllocationRequest) error {
	return CheckCounted(req, CountEntries(req))
}

// CheckCounted is CheckCounts for a request whose entries have been counted.
func CheckCounted(req *allocationpb.AllocationRequest, entries int) error {
	switch {
	case len(req.GetGameServerSelectors()) > MaxSelectors, len(req.GetPreferredGameServerSelectors()) > MaxSelectors:
		return ErrTooManySelectors
	case entries > MaxEntries:
		return ErrTooManyEntries
	default:
		return nil
	}
}

// CheckAnnotations returns an error if req is past MaxAnnotationBytes.
func CheckAnnotations(req *allocationpb.AllocationRequest) error {
	size := 0
	for name, value := range Patch(req).GetAnnotations() {
		size += len(name) + len(value)
	}
	if size > MaxAnnotationBytes {
		return fmt.Errorf("metadata.annotations has %d bytes, and a game server has room for %d", size, MaxAnnotationBytes)
	}
	return nil
}

// CountEntries returns the number that MaxEntries bounds.
func CountEntries(req *allocationpb.AllocationRequest) int {
	n := len(req.GetPriorities()) + len(req.GetCounters()) + len(req.GetLists())
	n += len(req.GetMultiClusterSetting().GetPolicySelector().GetMatchLabels())
	n += patchEntries(req.GetMetadata()) + patchEntries(req.GetMetaPatch())
	n += selectorEntries(req.GetRequiredGameServerSelector())
	for _, selector := range req.GetGameServerSelectors() {
		n += 1 + selectorEntries(selector)
	}
	for _, selector := range req.GetPreferredGameServerSelectors() {
		n += 1 + selectorEntries(selector)
	}
	for _, action := range req.GetLists() {
		n += len(action.GetAddValues()) + len(action.GetDeleteValues())
	}
	return n
}

func patchEntries(patch *allocationpb.MetaPatch) int {
	return len(patch.GetLabels()) + len(patch.GetAnnotations())
}

func selectorEntries(selector *allocationpb.GameServerSelector) int {
	n := len(selector.GetMatchLabels()) + len(selector.GetCounters()) + len(selector.GetLists())
	for _, expression := range selector.GetMatchExpressions() {
		n += 1 + len(expression.GetValues())
	}
	return n
}
