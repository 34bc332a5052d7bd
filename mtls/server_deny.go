package mtls

import (
	"crypto/x509"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/manifest"
	"github.com/allocrouter/allocrouter/internal/poll"
)

// denyList is a set of client names and of public keys in DER.
type denyList map[string]bool

var (
	comment  = regexp.MustCompile(`(?m)(^|[ \t])#.*`)
	pemBlock = regexp.MustCompile(`(?s)-----BEGIN [^-]+-----.*?-----END [^-]+-----`)
)

// readDenyList takes names and PEM certificates, in any mix.
func readDenyList(file poll.File) (denyList, error) {
	text, list := comment.ReplaceAllString(string(manifest.Text(file.Data)), ""), denyList{}
	if blocks := pemBlock.FindAllString(text, -1); len(blocks) > 0 {
		denied, err := certs.Parse([]byte(strings.Join(blocks, "\n")))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file.Path, err)
		}
		for i, cert := range denied {
			// A client's tls.crt goes on with its issuers, which other clients share.
			if i == 0 || denied[i-1].CheckSignatureFrom(cert) != nil {
				list[string(cert.RawSubjectPublicKeyInfo)] = true
			}
		}
	}
	names := pemBlock.ReplaceAllStringFunc(text, func(block string) string { return strings.Repeat("\n", strings.Count(block, "\n")) })
	for i, line := range strings.Split(strings.ReplaceAll(names, "\t", " "), "\n") {
		switch line = strings.Trim(strings.TrimSpace(line), `"'`); {
		case strings.Contains(line, "-----"):
			return nil, fmt.Errorf("%s: line %d: not PEM: a certificate is cut short or damaged", file.Path, i+1)
		case strings.ContainsFunc(line, func(r rune) bool { return r == utf8.RuneError || !unicode.IsGraphic(r) }):
			return nil, fmt.Errorf("%s: line %d is not plain UTF-8 text; write one client name to a line, or PEM certificates", file.Path, i+1)
		case line != "":
			list[line] = true
		}
	}
	return list, nil
}

// has knows a client by any form in which grants and logs write it. path is its
// verified chain, and file the one that vouches for it.
func (list denyList) has(file string, path []*x509.Certificate) bool {
	name := certs.ClientName(path[0])
	return list[name] || list[file] || list[file+"/"+name] || list[path[0].Subject.String()] ||
		slices.ContainsFunc(path, func(c *x509.Certificate) bool { return list[string(c.RawSubjectPublicKeyInfo)] })
}
