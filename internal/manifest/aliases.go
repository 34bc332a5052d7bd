package manifest

import (
	"fmt"

	"go.yaml.in/yaml/v3"

	"github.com/allocrouter/allocrouter/internal/poll"
)

// nodeSize is what a node counts for besides its text, so that empty ones count too.
const nodeSize = 32

// aliasMeter works out what a file's aliases expand to, without expanding them.
type aliasMeter struct {
	sizes    map[*yaml.Node]int // of the anchors that are complete
	expanded int
}

// measure returns the expanded size of node.
func (m *aliasMeter) measure(node *yaml.Node) (int, *lineError) {
	if node.Kind == yaml.AliasNode {
		size, complete := m.sizes[node.Alias]
		m.expanded += size
		if !complete || m.expanded > poll.MaxSize { // an incomplete anchor contains itself
			return 0, &lineError{node.Line, fmt.Sprintf("aliases expand to more than %d MiB", poll.MaxSize>>20)}
		}
		return size, nil
	}
	total := nodeSize + len(node.Value)
	for _, child := range node.Content {
		size, fault := m.measure(child)
		if fault != nil {
			return 0, fault
		}
		total += size
	}
	if node.Anchor != "" {
		m.sizes[node] = total
	}
	return total, nil
}
