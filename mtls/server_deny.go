package mtls

import (
	"cmp"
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
	if file.Err != nil {
		return nil, file.Err
	}
	text := comment.ReplaceAllString(string(manifest.Text(file.Data)), "")
	// A certificate leaves its line ends behind, so that errors have the right line.
	names := pemBlock.ReplaceAllStringFunc(text, func(block string) string {
		return strings.Repeat("\n", strings.Count(block, "\n"))
	})
	list := denyList{}
	if err := cmp.Or(list.addKeys(pemBlock.FindAllString(text, -1)), list.addNames(names)); err != nil {
		return nil, fmt.Errorf("%s: %w", file.Path, err)
	}
	return list, nil
}

// addKeys skips no damaged certificate, since that would let its client in.
func (list denyList) addKeys(blocks []string) error {
	if len(blocks) == 0 {
		return nil
	}
	denied, err := certs.Parse([]byte(strings.Join(blocks, "\n")))
	for i, cert := range denied {
		// A client's tls.crt goes on with its issuers, which other clients share.
		isIssuer := i > 0 && denied[i-1].CheckSignatureFrom(cert) == nil
		if !isIssuer {
			list[string(cert.RawSubjectPublicKeyInfo)] = true
		}
	}
	return err
}

func (list denyList) addNames(text string) error {
	for i, line := range strings.Split(strings.ReplaceAll(text, "\t", " "), "\n") {
		name := strings.Trim(strings.TrimSpace(line), `"'`)
		switch {
		case strings.Contains(name, "-----"):
			return fmt.Errorf("line %d: not PEM: a certificate is cut short or damaged", i+1)
		case strings.ContainsFunc(name, isUnreadable):
			return fmt.Errorf("line %d is not plain UTF-8 text; write one client name to a line, or PEM certificates", i+1)
		case name != "":
			list[name] = true
		}
	}
	return nil
}

func isUnreadable(r rune) bool { return r == utf8.RuneError || !unicode.IsGraphic(r) }

// has knows a client by any form in which grants and logs write it. path is its
// verified chain, and file the one that vouches for it.
func (list denyList) has(file string, path []*x509.Certificate) bool {
	name := certs.ClientName(path[0])
	forms := []string{name, file, file + "/" + name, path[0].Subject.String()}
	for _, cert := range path {
		forms = append(forms, string(cert.RawSubjectPublicKeyInfo))
	}
	return slices.ContainsFunc(forms, func(form string) bool { return list[form] })
}
