// Package bearer reads and writes bearer tokens. Its errors never quote one.
package bearer

import (
	"errors"
	"strings"
)

// Header is the header, or the gRPC metadata, that carries a token.
const Header = "authorization"

const scheme = "Bearer "

// Value returns the Header that carries token.
func Value(token string) string { return scheme + token }

// Cut returns the token in a value of the Header, and whether it has one.
func Cut(value string) (token string, ok bool) {
	if len(value) < len(scheme) || !strings.EqualFold(value[:len(scheme)], scheme) {
		return value, false
	}
	return strings.TrimSpace(value[len(scheme):]), true
}

// Parse returns the token in a file, where "Bearer " may come before it.
func Parse(data []byte) (string, error) {
	token, _ := Cut(strings.TrimSpace(string(data)))
	switch {
	case token == "":
		return "", errors.New("the token is empty")
	case strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' }):
		return "", errors.New("a token is one word of printable ASCII, without quotes")
	default:
		return token, nil
	}
}
