package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"

	"go.yaml.in/yaml/v3"
)

// lineError is a fault of a whole file.
type lineError struct {
	line    int // 0 if it is not known
	problem string
}

func (e *lineError) Error() string { return fmt.Sprintf("line %d: %s", max(e.line, 1), e.problem) }

func (e *lineError) in(path string) error {
	if e.line == 0 {
		return fmt.Errorf("%s: %s", path, e.problem)
	}
	return fmt.Errorf("%s:%d: %s", path, e.line, e.problem)
}

// visitor is given a file's documents, one at a time.
type visitor func(document *yaml.Node) *lineError

// Most JSON is YAML too, and so is some broken JSON. This picks whose error to show.
var jsonStart = regexp.MustCompile(`^[\s\[]*\{\s*["/]`)

// parse reads JSON values in a row, or else YAML documents.
func parse(text []byte, visit visitor) *lineError {
	if bytes.IndexByte(text, 0) >= 0 {
		return &lineError{0, "has zero bytes, so it is not text: save it as UTF-8, or as UTF-16 with a byte-order mark"}
	}
	jsonFault := checkJSON(text)
	if jsonFault == nil {
		return parseJSON(text, visit)
	}
	for stream := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		err := stream.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && jsonStart.Match(text):
			return jsonFault
		case err != nil:
			return explainYAML(text, err)
		}
		if fault := visit(document.Content[0]); fault != nil {
			return fault
		}
	}
}

// Documents returns the documents of a small text. One that starts as JSON must be JSON.
func Documents(text []byte) (documents []*yaml.Node, err error) {
	if bytes.HasPrefix(text, []byte("//")) { // YAML could take the line and the next for one string
		return nil, &lineError{1, slashComment}
	}
	if fault := checkJSON(text); fault != nil && jsonStart.Match(text) {
		return nil, fault
	}
	fault := parse(text, func(document *yaml.Node) *lineError {
		documents = append(documents, document)
		return nil
	})
	if fault != nil {
		return nil, fault
	}
	return documents, nil
}

var yamlError = regexp.MustCompile(`^(?s)(?:yaml: )?(?:line (\d+): )?(.*)`)

const slashComment = "a comment starts with # in YAML, and JSON has none"

// pasteErrors are what pasting from a page or a chat leaves behind. The parser's
// own words for them do not say what is wrong.
var pasteErrors = []struct {
	pattern *regexp.Regexp
	problem string
}{
	{regexp.MustCompile(`^ *\t`), "indented with a tab, where YAML needs spaces"},
	{regexp.MustCompile(`^[ -]*([^\s:]+:)?\x{A0}`), "has a no-break space in place of a plain one"},
	{regexp.MustCompile("^```"), "a Markdown fence was left in"},
	{regexp.MustCompile(`^\s*// `), slashComment},
}

// explainYAML looks for a paste error next to the line at which the parser gave up.
func explainYAML(text []byte, err error) *lineError {
	parts := yamlError.FindStringSubmatch(err.Error())
	near, _ := strconv.Atoi(parts[1])
	lines := bytes.SplitN(text, []byte("\n"), near+2)
	for line := max(near-2, 1); line <= min(near+1, len(lines)); line++ {
		for _, known := range pasteErrors {
			if known.pattern.Match(lines[line-1]) {
				return &lineError{line, "not valid YAML: " + known.problem}
			}
		}
	}
	return &lineError{near, "not valid YAML: " + parts[2]}
}
