package restjson

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
)

// path is a place in the request, such as .selectors[0].matchLabels.
type path string

func (p path) errorf(format string, args ...any) error {
	where := cmp.Or(strings.TrimPrefix(string(p), "."), "the request")
	return fmt.Errorf("%s: %s", where, fmt.Sprintf(format, args...))
}

// reader goes through JSON once, holding one value at a time. The JSON is
// valid, so its decoder cannot fail.
type reader struct {
	data    []byte
	tokens  *json.Decoder
	entries int // list elements and map entries so far
}

// raw reads the next value.
func (r *reader) raw() (value json.RawMessage) {
	_ = r.tokens.Decode(&value)
	return value
}

// skip reads the next value if it is the given one.
func (r *reader) skip(value string) bool {
	rest := bytes.TrimLeft(r.data[r.tokens.InputOffset():], ": \t\r\n")
	if !bytes.HasPrefix(rest, []byte(value)) {
		return false
	}
	r.raw()
	return true
}

func (r *reader) token() json.Token {
	token, _ := r.tokens.Token()
	return token
}

// members calls read for each member of an object, those with a repeated name too.
func (r *reader) members(at path, read func(at path, name string) error) error {
	if r.token() != json.Delim('{') {
		return at.errorf("must be an object")
	}
	for r.tokens.More() {
		name, _ := r.token().(string)
		if err := read(path(fmt.Sprintf("%s.%.80s", at, name)), name); err != nil {
			return err
		}
	}
	r.token()
	return nil
}

// elements calls read for each element of a list.
func (r *reader) elements(at path, read func(at path) error) error {
	if r.token() != json.Delim('[') {
		return at.errorf("must be a list")
	}
	for i := 0; r.tokens.More(); i++ {
		if err := read(path(fmt.Sprintf("%s[%d]", at, i))); err != nil {
			return err
		}
	}
	r.token()
	return nil
}
