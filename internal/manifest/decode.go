// Package manifest reads Kubernetes manifests, in YAML or JSON, and follows
// the files that hold them. Its errors give the file, line and field, and never
// quote a value, which may be a key.
package manifest

import (
	"cmp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// decode calls visit with each object in text, one document at a time, and
// returns the lines on which documents and List items start.
func decode(path string, text []byte, visit func(*Object)) (starts []int, err error) {
	d := decoder{path: path, visit: visit}
	aliases := aliasMeter{sizes: map[*yaml.Node]int{}}
	fault := parse(text, func(document *yaml.Node) *lineError {
		if _, fault := aliases.measure(document); fault != nil {
			return fault
		}
		return d.unwrap(document, "", "")
	})
	if fault != nil {
		return nil, fault.in(path)
	}
	return d.starts, nil
}

type decoder struct {
	path   string
	visit  func(*Object)
	starts []int
}

// unwrap visits an object, or those in a list. The API server leaves the kind
// and apiVersion off a typed list's items, so they are handed down.
func (d *decoder) unwrap(node *yaml.Node, kind, apiVersion string) *lineError {
	object := newObject(d.path, node)
	if !object.Present() {
		return nil
	}
	d.starts = append(d.starts, node.Line)
	if object.node.Kind == yaml.SequenceNode {
		return d.unwrapAll(object.node, "", "")
	}
	if line := repeatedHeader(object.node); line != 0 {
		return &lineError{line, `duplicate key: a manifest has one apiVersion and one kind; is a "---" line missing above?`}
	}
	object.Kind = cmp.Or(object.Get("kind").scalar(), kind)
	object.APIVersion = cmp.Or(object.Get("apiVersion").scalar(), apiVersion)
	items := object.Get("items")
	hasBody := object.Get("spec").Present() || object.Get("metadata").Present()
	switch {
	case object.Kind == "" && (!hasBody || items.Present()):
		return &lineError{node.Line, "not a Kubernetes manifest, or one cut short: it has no kind"}
	case object.Kind == "List" && items.node == nil:
		return &lineError{node.Line, "the List has no items field"}
	case !items.Present():
		d.visit(object)
		return nil
	case items.node.Kind != yaml.SequenceNode:
		return &lineError{items.line, "items: must be a list"}
	}
	itemKind, isList := strings.CutSuffix(object.Kind, "List")
	if !isList || itemKind == "" {
		return d.unwrapAll(items.node, "", "")
	}
	return d.unwrapAll(items.node, itemKind, object.APIVersion)
}

func (d *decoder) unwrapAll(list *yaml.Node, kind, apiVersion string) *lineError {
	for _, item := range list.Content {
		if fault := d.unwrap(item, kind, apiVersion); fault != nil {
			return fault
		}
	}
	return nil
}

// repeatedHeader returns the line on which a second manifest has run into the
// first, or 0. Whichever kind came first would hide the other.
func repeatedHeader(node *yaml.Node) int {
	seen := map[string]bool{}
	for i := 0; i < len(node.Content); i += 2 {
		key := node.Content[i]
		if seen[key.Value] {
			return key.Line
		}
		seen[key.Value] = key.Value == "apiVersion" || key.Value == "kind"
	}
	return 0
}
