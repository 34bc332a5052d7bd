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
	fault    *lineError
}

func (m *aliasMeter) add(document *yaml.Node) *lineError {
	m.size(document)
	return m.fault
}

func (m *aliasMeter) size(node *yaml.Node) int {
	if m.fault != nil {
		return 0
	}
	if node.Kind == yaml.AliasNode {
		size, complete := m.sizes[node.Alias]
		if m.expanded += size; !complete || m.expanded > poll.MaxSize { // an incomplete anchor contains itself
			m.fault = &lineError{node.Line, fmt.Sprintf("aliases expand to more than %d MiB", poll.MaxSize>>20)}
		}
		return size
	}
	size := nodeSize + len(node.Value)
	for _, child := range node.Content {
		size += m.size(child)
	}
	if node.Anchor != "" {
		m.sizes[node] = size
	}
	return size
}
