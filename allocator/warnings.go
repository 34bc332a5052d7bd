package allocator

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/routes"
)

const (
	// maxUnknownLabels bounds the warnings about labels, whose names callers choose.
	maxUnknownLabels = 16
	// unknownLabelMemory is how long the status lists one after its last use.
	unknownLabelMemory = 10 * time.Minute
)

// unknownLabels is the labels that calls have chosen regions by, and that no policy had.
type unknownLabels struct {
	mu sync.Mutex
	// lastUsed has when each was last asked for.
	lastUsed map[namespacedLabel]time.Time
}

type namespacedLabel struct{ namespace, label string }

func (l namespacedLabel) problem() string {
	return fmt.Sprintf("calls in namespace %q prefer regions by the label %q, which no policy there has", l.namespace, l.label)
}

// checkLabel reports a preference that can have no effect, in the log and in the status.
func (r *Router) checkLabel(req *request) {
	label := req.options.Label
	if req.options.Latency != nil {
		label = req.options.Latency.Label
	}
	if label == "" {
		return
	}
	table := r.routes.Snapshot().Table
	if !table.Has(req.Namespace) || table.HasLabel(req.Namespace, label) {
		return
	}
	unknown := namespacedLabel{req.Namespace, fmt.Sprintf("%.80s", label)}
	if r.unknownLabels.add(unknown) {
		r.config.logger.Warn("configuration problem", "error", unknown.problem())
	}
}

// add reports whether the label is new.
func (u *unknownLabels) add(label namespacedLabel) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.lastUsed == nil {
		u.lastUsed = map[namespacedLabel]time.Time{}
	}
	u.expireLocked()
	_, known := u.lastUsed[label]
	if !known && len(u.lastUsed) == maxUnknownLabels {
		return false
	}
	u.lastUsed[label] = time.Now()
	return !known
}

func (u *unknownLabels) expireLocked() {
	maps.DeleteFunc(u.lastUsed, func(_ namespacedLabel, at time.Time) bool { return time.Since(at) > unknownLabelMemory })
}

// problems returns those that the policies still lack.
func (u *unknownLabels) problems(snapshot *routes.Snapshot) (problems []string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.expireLocked()
	for l := range u.lastUsed {
		if !snapshot.Table.HasLabel(l.namespace, l.label) {
			problems = append(problems, l.problem())
		}
	}
	slices.Sort(problems)
	return problems
}
