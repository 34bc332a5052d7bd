package requestfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"

	"go.yaml.in/yaml/v3"

	"github.com/allocrouter/allocrouter/internal/manifest"
)

var jsonStart = regexp.MustCompile(`^\s*\{\s*["/]`)

// toJSON returns each document in text as JSON.
func toJSON(text []byte) (documents [][]byte, err error) {
	var whole json.RawMessage
	switch syntax, broken := errors.AsType[*json.SyntaxError](json.Unmarshal(text, &whole)); {
	case !broken:
		return [][]byte{whole}, readable(whole)
	case jsonStart.Match(text): // YAML would take a stray comment for a key
		return nil, fmt.Errorf("line %d: not valid JSON: %w", lineAt(text, int(syntax.Offset)-1), syntax)
	}
	nodes, err := manifest.Documents(text)
	if err != nil {
		return nil, err
	}
	for _, node := range nodes {
		keepAsWritten(node)
		var value any
		if err := node.Decode(&value); err != nil {
			return nil, err
		}
		if value == nil {
			continue
		}
		document, err := json.Marshal(value)
		if err != nil {
			return nil, fmt.Errorf("line %d: a key in this document is not text", node.Line)
		}
		if err := readable(document); err != nil {
			return nil, err
		}
		documents = append(documents, document)
	}
	return documents, nil
}

func lineAt(text []byte, offset int) int { return 1 + bytes.Count(text[:offset], []byte("\n")) }

// readable refuses what would otherwise match nothing, or anything, without a word.
func readable(document []byte) error {
	switch {
	case bytes.ContainsRune(document, '\uFFFD'):
		return errors.New("is not UTF-8 or UTF-16 text")
	case bytes.ContainsRune(document, '\u00A0'):
		return errors.New("has a no-break space in place of a plain one")
	}
	return nil
}

// keepAsWritten makes text of the scalars, so that the label 1.10 does not turn
// into 1.1. Protobuf JSON takes numbers as text, which leaves one boolean field.
func keepAsWritten(node *yaml.Node) {
	for i, child := range node.Content {
		keepAsWritten(child)
		if child.Kind == yaml.ScalarNode && child.ShortTag() != "!!null" && child.ShortTag() != "!!merge" {
			child.Tag = "!!str"
		}
		if i%2 == 1 && node.Content[i-1].Value == "multiClusterSetting" {
			for _, field := range child.Content {
				if field.Kind == yaml.ScalarNode && field.Style == 0 {
					field.Tag = ""
				}
			}
		}
	}
}
