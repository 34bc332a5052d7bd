package orphans

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	// estimateError is how late the date of a lost reply's allocation may be.
	estimateError = time.Second
	// dateMargin adds that managedFields cut their times to whole seconds.
	dateMargin = estimateError + time.Second
)

// history is what a game server's object shows of its past. A server keeps its
// labels when it returns to Ready, so a mark alone may be left from an earlier match.
type history struct {
	// allocatedAt is the date of the marked allocation. It is zero for a mark that has none.
	allocatedAt time.Time
	// tooNewForReuse reports that the server has had too few writes to have been allocated from Ready twice.
	tooNewForReuse bool
	// The writers of the node's name (Agones' controller), of the state and of the mark.
	// They are known by their fields, because their names are those of their binaries.
	controller, stateWriter, markWriter writer
}

// writer is an entry of managedFields. It is zero if nobody owns the field.
type writer struct {
	name      string
	lastWrite time.Time
}

func newHistory(object *unstructured.Unstructured) history {
	allocatedAt, _ := time.Parse(time.RFC3339, object.GetAnnotations()[wire.AllocatedAtAnnotation])
	h := history{allocatedAt: allocatedAt, tooNewForReuse: object.GetGeneration() < firstGenerationOfReuse(object)}
	for _, entry := range object.GetManagedFields() {
		if entry.Time == nil || entry.FieldsV1 == nil {
			continue
		}
		var owned fieldSet
		if json.Unmarshal(entry.FieldsV1.Raw, &owned) != nil {
			continue
		}
		w := writer{name: entry.Manager, lastWrite: entry.Time.Time}
		if owned["f:status"]["f:nodeName"] != nil {
			h.controller = w
		}
		if owned["f:status"]["f:state"] != nil {
			h.stateWriter = w
		}
		if owned["f:metadata"]["f:labels"]["f:"+orphanLabel] != nil {
			h.markWriter = w
		}
	}
	return h
}

// fieldSet is the tree of the fields that a writer owns.
type fieldSet map[string]fieldSet

// firstGenerationOfReuse returns the lowest generation at which the server can
// hold a second match, or 0 if that is not known. Each change of state adds one.
func firstGenerationOfReuse(object *unstructured.Unstructured) int64 {
	isSet := func(owner metav1.OwnerReference) bool { return owner.Kind == "GameServerSet" }
	if !slices.ContainsFunc(object.GetOwnerReferences(), isSet) { // it may have been created in any state
		return 0
	}
	// Creating, and then twice RequestReady, Ready and Allocated. Starting and Scheduled can be skipped.
	const fewestStates = 7
	ports, _, _ := unstructured.NestedSlice(object.Object, "spec", "ports")
	for _, port := range ports {
		fields, _ := port.(map[string]any)
		if policy := fields["portPolicy"]; policy == "Dynamic" || policy == "Passthrough" {
			return fewestStates + 1 // it began in PortAllocation
		}
	}
	return fewestStates
}

// doubt returns why an Allocated server may no longer hold the allocation that
// was marked, or "" if it is proved to hold it.
func (h history) doubt() string {
	switch {
	case h.controller.name == "":
		return "it has no managedFields of Agones' controller, which would show whether it has been reused"
	case h.stateWriter.name != h.markWriter.name && h.stateWriter.lastWrite.After(h.allocatedAt):
		// A game can start a match by itself, with no write by the controller.
		return fmt.Sprintf("it may hold another match: %s set its state, and wrote to it at %s",
			h.stateWriter.name, formatTime(h.stateWriter.lastWrite))
	case h.tooNewForReuse:
		return ""
	case h.allocatedAt.IsZero():
		return "its mark does not say which allocation it means, and it has changed often enough to have been reused"
	case h.controller.lastWrite.Add(dateMargin).After(h.allocatedAt):
		// Only the controller makes a server Ready.
		return fmt.Sprintf("it may hold another match: Agones' controller wrote to it at %s, and the marked allocation is from %s",
			formatTime(h.controller.lastWrite), formatTime(h.allocatedAt))
	default:
		return ""
	}
}

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }
