// Package manifest reads Kubernetes manifests, in YAML or JSON, and follows
// the files that hold them. Its errors give the file, line and field, and never
// quote a value, which may be a key.
package manifest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// lineError is a fault of a whole file.
type lineError struct {
	line    int
	problem string
}

func (e *lineError) in(path string) error {
	if e.line == 0 {
		return fmt.Errorf("%s: %s", path, e.problem)
	}
	return fmt.Errorf("%s:%d: %s", path, e.line, e.problem)
}

// decode calls visit with each object in text, one document at a time, and
// returns the lines on which documents and List items start.
func decode(path string, text []byte, visit func(*Object)) (starts []int, err error) {
	d := decoder{path: path, visit: visit, aliases: aliasMeter{sizes: map[*yaml.Node]int{}}}
	parse := parseYAML
	jsonFault := checkJSON(text)
	if jsonFault == nil {
		parse = parseJSON
	}
	if fault := parse(text, d.document); fault != nil {
		if jsonFault != nil && jsonStart.Match(text) && strings.HasPrefix(fault.problem, notYAML) {
			fault = jsonFault
		}
		return nil, fault.in(path)
	}
	return d.starts, nil
}

const notYAML = "not valid YAML: "

var (
	jsonStart = regexp.MustCompile(`^[\s\[]*\{\s*["/]`)
	yamlError = regexp.MustCompile(`^(?s)(?:yaml: )?(?:line (\d+): )?(.*)`)
)

// Documents returns the YAML documents of a small text.
func Documents(text []byte) (documents []*yaml.Node, err error) {
	if fault := parseYAML(text, func(node *yaml.Node) *lineError { documents = append(documents, node); return nil }); fault != nil {
		return nil, fmt.Errorf("line %d: %s", max(fault.line, 1), fault.problem)
	}
	return documents, nil
}

func parseYAML(text []byte, document func(*yaml.Node) *lineError) *lineError {
	for stream := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var node yaml.Node
		if err := stream.Decode(&node); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			parts := yamlError.FindStringSubmatch(err.Error())
			line, _ := strconv.Atoi(parts[1])
			return diagnose(text, line, parts[2])
		}
		if fault := document(node.Content[0]); fault != nil {
			return fault
		}
	}
}

// slips are what pasting from a page or a chat leaves behind. The parser's own
// words for them do not say what is wrong.
var slips = []struct {
	pattern *regexp.Regexp
	problem string
}{
	{regexp.MustCompile(`^ *\t`), "indented with a tab, where YAML needs spaces"},
	{regexp.MustCompile(`^[^#]*\x{A0}`), "has a no-break space in place of a plain one"},
	{regexp.MustCompile("^```"), "a Markdown fence was left in"},
	{regexp.MustCompile(`^\s*// `), "a comment starts with # in YAML, and JSON has none"},
}

// diagnose looks for a slip next to the line at which the parser gave up.
func diagnose(text []byte, near int, problem string) *lineError {
	line := 0
	for content := range bytes.Lines(text) {
		if line++; line > near+1 {
			break
		}
		for _, slip := range slips {
			if line >= near-2 && slip.pattern.Match(content) {
				return &lineError{line, notYAML + slip.problem}
			}
		}
	}
	return &lineError{near, notYAML + problem}
}

type decoder struct {
	path    string
	visit   func(*Object)
	aliases aliasMeter
	starts  []int
}

func (d *decoder) document(node *yaml.Node) *lineError {
	if fault := d.aliases.add(node); fault != nil {
		return fault
	}
	return d.unwrap(node, "", "")
}

// unwrap visits an object, or those in a list. The API server leaves the kind
// and apiVersion off a typed list's items, so they are handed down.
func (d *decoder) unwrap(node *yaml.Node, kind, apiVersion string) *lineError {
	object := newObject(d.path, node)
	if !object.Present() {
		return nil
	}
	d.starts = append(d.starts, node.Line)
	object.Kind = cmp.Or(object.Get("kind").scalar(), kind)
	object.APIVersion = cmp.Or(object.Get("apiVersion").scalar(), apiVersion)
	items := object.Get("items")
	described := object.Get("spec").Present() || object.Get("metadata").Present()

	switch line := repeatedHeader(object.node); {
	case object.node.Kind == yaml.SequenceNode:
		items = object.Value
	case line != 0:
		return &lineError{line, `duplicate key: a manifest has one apiVersion and one kind; is a "---" line missing above?`}
	case object.Kind == "" && (!described || items.Present()):
		return &lineError{node.Line, "not a Kubernetes manifest, or one cut short: it has no kind"}
	case object.Kind == "List" && items.node == nil:
		return &lineError{node.Line, "the List has no items field"}
	case !items.Present():
		d.visit(object)
		return nil
	case items.node.Kind != yaml.SequenceNode:
		return &lineError{items.line, "items: must be a list"}
	}
	if kind, apiVersion = strings.TrimSuffix(object.Kind, "List"), object.APIVersion; kind == "" || kind == object.Kind {
		kind, apiVersion = "", ""
	}
	for _, item := range items.node.Content {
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
	for i := 0; node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
		if key := node.Content[i]; key.Value == "apiVersion" || key.Value == "kind" {
			if seen[key.Value] {
				return key.Line
			}
			seen[key.Value] = true
		}
	}
	return 0
}
