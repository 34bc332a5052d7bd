package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"

	"go.yaml.in/yaml/v3"
)

// JSON has a parser of its own because the YAML one refuses values that follow
// each other, as jq prints them, and some escapes.

var quotedCharacter = regexp.MustCompile(` '.+?'`)

// checkJSON returns nil if text is JSON values, nested no deeper than
// encoding/json allows.
func checkJSON(text []byte) *lineError {
	for stream := json.NewDecoder(bytes.NewReader(text)); ; {
		var skipped json.RawMessage
		err := stream.Decode(&skipped)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			continue
		}
		read := bytes.TrimRight(text, " \t\n")
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			read = text[:min(max(syntax.Offset-1, 0), int64(len(text)))]
		}
		return &lineError{1 + countLines(read), "not valid JSON: " + quotedCharacter.ReplaceAllString(err.Error(), "")}
	}
}

// parseJSON turns text, which checkJSON has passed, into YAML's nodes.
func parseJSON(text []byte, visit visitor) *lineError {
	p := jsonParser{text: text, tokens: json.NewDecoder(bytes.NewReader(text)), line: 1}
	p.tokens.UseNumber()
	for p.tokens.More() {
		if fault := visit(p.value()); fault != nil {
			return fault
		}
	}
	return nil
}

type jsonParser struct {
	text   []byte
	tokens *json.Decoder
	offset int64
	line   int
}

func (p *jsonParser) value() *yaml.Node {
	token, _ := p.tokens.Token()
	p.line += countLines(p.text[p.offset:p.tokens.InputOffset()])
	p.offset = p.tokens.InputOffset()
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: p.line}
	switch token := token.(type) {
	case json.Delim:
		node.Kind = yaml.SequenceNode
		if token == '{' {
			node.Kind = yaml.MappingNode
		}
		for p.tokens.More() {
			node.Content = append(node.Content, p.value())
		}
		_, _ = p.tokens.Token() // the closing bracket
	case string:
		node.Tag = "!!str"
		node.Value = token
	case nil:
		node.Tag = "!!null"
	default:
		node.Value = fmt.Sprint(token)
	}
	return node
}

func countLines(text []byte) int { return bytes.Count(text, []byte("\n")) }
