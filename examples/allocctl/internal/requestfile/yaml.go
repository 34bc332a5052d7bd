package requestfile

import (
	"encoding/json"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// toJSON returns a YAML document as JSON.
func toJSON(document *yaml.Node) ([]byte, error) {
	keepAsWritten(document)
	var value any
	if err := document.Decode(&value); err != nil {
		return nil, err
	}
	converted, err := json.Marshal(value)
	if err != nil {
		return nil, fmt.Errorf("line %d: a key in this document is not text", document.Line)
	}
	return converted, nil
}

// keepAsWritten makes text of the scalars, so that the label 1.10 does not turn
// into 1.1. Protobuf JSON takes numbers as text, which leaves one boolean field.
func keepAsWritten(node *yaml.Node) {
	for i, child := range node.Content {
		keepAsWritten(child)
		if child.Kind == yaml.ScalarNode && child.ShortTag() != "!!null" && child.ShortTag() != "!!merge" {
			child.Tag = "!!str"
		}
		if keyOf(node, i) == "multiClusterSetting" {
			for _, field := range child.Content {
				if field.Kind == yaml.ScalarNode && field.Style == 0 {
					field.Tag = ""
				}
			}
		}
	}
}

// checkSpaces refuses a no-break space in a key, a label or a namespace, where
// it looks right and matches nothing. Free text may have one.
func checkSpaces(node *yaml.Node, isFreeText bool) error {
	if !isFreeText && strings.ContainsRune(node.Value, '\u00A0') {
		return fmt.Errorf("line %d: has a no-break space in place of a plain one", node.Line)
	}
	for i, child := range node.Content {
		isKey := node.Kind == yaml.MappingNode && i%2 == 0
		key := keyOf(node, i)
		holdsFreeText := isFreeText || key == "annotations" || key == "lists"
		if err := checkSpaces(child, holdsFreeText && !isKey); err != nil {
			return err
		}
	}
	return nil
}

// keyOf returns the key of a mapping's ith child, or "" if that is no value.
func keyOf(node *yaml.Node, i int) string {
	if node.Kind != yaml.MappingNode || i%2 == 0 {
		return ""
	}
	return node.Content[i-1].Value
}
