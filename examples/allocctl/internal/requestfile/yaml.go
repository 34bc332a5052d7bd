package requestfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"

	"go.yaml.in/yaml/v3"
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
	for stream := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var node yaml.Node
		if err := stream.Decode(&node); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, nameSlip(text, err)
		}
		keepAsWritten(&node)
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
}

// slips are what pasting leaves behind. The parser's words for them do not say what is wrong.
var slips = []struct {
	pattern *regexp.Regexp
	problem string
}{
	{regexp.MustCompile("(?m)^```"), "a Markdown fence was left in"},
	{regexp.MustCompile(`(?m)^ *\t`), "is indented with a tab, where YAML needs spaces"},
	{regexp.MustCompile(`\x{A0}`), "has a no-break space in place of a plain one"},
	{regexp.MustCompile(`(?m)^ *// `), "a comment starts with # in YAML, and JSON has none"},
}

func nameSlip(text []byte, err error) error {
	for _, slip := range slips {
		if at := slip.pattern.FindIndex(text); at != nil {
			return fmt.Errorf("line %d: %s (%w)", lineAt(text, at[0]), slip.problem, err)
		}
	}
	return err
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
