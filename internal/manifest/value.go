package manifest

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/allocrouter/allocrouter/internal/spelling"
)

var errRequired = errors.New("is required")

// Value is a place in an Object. It may be absent, and then reads as zero.
type Value struct {
	object *Object
	node   *yaml.Node
	path   string
	line   int // its own, or that of the nearest thing around it
}

// Fail records a fault here, unless the object has one already.
func (v Value) Fail(err error) {
	if v.object.fault == nil {
		v.object.fault = fmt.Errorf("%s: %s: %w", v.object.describe(v.line), v.path, err)
	}
}

// Present reports whether the value is there and not null.
func (v Value) Present() bool { return v.node != nil && v.node.ShortTag() != "!!null" }

// Required fails if the value is absent.
func (v Value) Required() Value {
	if !v.Present() {
		v.Fail(errRequired)
	}
	return v
}

// Get returns a field of a mapping.
func (v Value) Get(name string) Value {
	for key, node := range pairs(v.node) {
		if key.Value == name {
			return v.field(name, key.Line, node)
		}
	}
	return v.field(name, v.line, nil)
}

// At returns the value at a path such as spec.list[2].
func (v Value) At(path string) Value {
	path, index, indexed := strings.Cut(strings.TrimSuffix(path, "]"), "[")
	for name := range strings.SplitSeq(path, ".") {
		v = v.Get(name)
	}
	i, _ := strconv.Atoi(index)
	if indexed && i < len(v.List()) {
		return v.List()[i]
	}
	return v
}

// Fields yields a mapping's fields, and fails on a duplicate.
func (v Value) Fields() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		if !v.is(yaml.MappingNode, "must be a mapping of names to values") {
			return
		}
		lines := map[string]int{}
		for i := 0; i < len(v.node.Content); i += 2 {
			key := resolve(v.node.Content[i])
			if first, repeated := lines[key.Value]; repeated {
				v.field(key.Value, key.Line, nil).Fail(fmt.Errorf("duplicate key, first on line %d", first))
			}
			lines[key.Value] = key.Line
		}
		yielded := map[string]bool{} // a mapping's own key overrides a merged one
		for key, node := range pairs(v.node) {
			if yielded[key.Value] {
				continue
			}
			yielded[key.Value] = true
			if !yield(key.Value, v.field(key.Value, key.Line, node)) {
				return
			}
		}
	}
}

// Only fails if the mapping has a field other than the known ones.
func (v Value) Only(known ...string) Value {
	for name, field := range v.Fields() {
		if !slices.Contains(known, name) {
			field.Fail(fmt.Errorf("unknown field: %s", spelling.Hint(name, known...)))
			break
		}
	}
	return v
}

// List returns a list's items.
func (v Value) List() []Value {
	if !v.is(yaml.SequenceNode, "must be a list") {
		return nil
	}
	items := make([]Value, len(v.node.Content))
	for i, node := range v.node.Content {
		items[i] = Value{v.object, resolve(node), v.path + "[" + strconv.Itoa(i) + "]", node.Line}
	}
	return items
}

// Text returns a scalar as it was written, so that a name may look like a number.
func (v Value) Text() string {
	if v.is(yaml.ScalarNode, "must be a single value") && strings.ContainsRune(v.node.Value, '\uFFFD') {
		v.Fail(errors.New("is not UTF-8 or UTF-16 text"))
	}
	return v.scalar()
}

var word = regexp.MustCompile(`^([[:alnum:]]([[:alnum:]._-]*[[:alnum:]])?)?$`)

// Word returns text that Kubernetes would take as a label's value. With a stray
// space or full stop, a name, label or namespace would quietly match nothing.
func (v Value) Word() string {
	if !word.MatchString(v.Text()) {
		v.Fail(errors.New("must be ASCII letters and digits, with - _ or . only between them"))
	}
	return v.scalar()
}

// Only plain digits: 010 is 8 to kubectl and 10 to people, and 1.000 is 1 or 1000.
var wholeNumber = regexp.MustCompile(`^([-+]?(?:0|[1-9][0-9]*))(?:\.00?)?$`)

// Int returns a whole number that fits in the given number of bits.
func (v Value) Int(bits int) int64 {
	digits := wholeNumber.FindStringSubmatch(v.Text())
	if digits == nil {
		if v.Present() {
			v.Fail(errors.New("must be a whole number, in digits with no leading zero"))
		}
		return 0
	}
	number, err := strconv.ParseInt(digits[1], 10, bits)
	if err != nil {
		v.Fail(fmt.Errorf("does not fit in %d bits", bits))
	}
	return number
}

// PEM returns PEM text that was written as it is, or in base64.
func (v Value) PEM() []byte {
	text := v.Text()
	if text == "" {
		return nil
	}
	if strings.Contains(text, "-----BEGIN") {
		return Text([]byte(text))
	}
	unwrapped := strings.Join(strings.Fields(text), "")
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(unwrapped, "="))
	if err != nil {
		v.Fail(errors.New("is not PEM, nor base64 of it"))
	}
	return Text(data)
}

func (v Value) scalar() string {
	if !v.Present() {
		return ""
	}
	return v.node.Value
}

// is reports whether the value is present and of the kind. Another kind is a fault.
func (v Value) is(kind yaml.Kind, problem string) bool {
	if v.Present() && v.node.Kind != kind {
		v.Fail(errors.New(problem))
	}
	return v.Present() && v.node.Kind == kind
}

var base64Line = regexp.MustCompile(`[A-Za-z0-9+/]{32}|.{3}=$|\n`)

func (v Value) field(name string, line int, node *yaml.Node) Value {
	// A line of a private key that lost its indentation can end up as a field's name.
	mayBeKey := len(name) >= 32 || strings.ContainsAny(name, "=\n") // the pattern is slow
	if node != nil && mayBeKey && base64Line.MatchString(name) {
		name = "(not shown)"
	}
	if v.path != "" {
		name = v.path + "." + name
	}
	return Value{v.object, resolve(node), name, line}
}

// pairs yields a mapping's own keys and values, then those merged in with <<.
func pairs(mapping *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) { yieldPairs(mapping, yield) }
}

func yieldPairs(node *yaml.Node, yield func(key, value *yaml.Node) bool) (more bool) {
	if node == nil || node.Kind != yaml.MappingNode {
		return true
	}
	var merged []*yaml.Node
	for pair := range slices.Chunk(node.Content, 2) {
		key := resolve(pair[0])
		value := resolve(pair[1])
		switch {
		case key.Tag == "!!merge" && value.Kind == yaml.MappingNode:
			merged = append(merged, value)
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		default:
			if !yield(key, value) {
				return false
			}
		}
	}
	for _, mapping := range merged {
		if !yieldPairs(resolve(mapping), yield) {
			return false
		}
	}
	return true
}

func resolve(node *yaml.Node) *yaml.Node {
	if node == nil {
		return nil
	}
	return cmp.Or(node.Alias, node)
}
