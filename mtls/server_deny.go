package mtls

import (
	"cmp"
	"crypto/x509"
	"errors"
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

// denyList is the clients in one deny file.
type denyList struct {
	names    map[string]bool // and public keys, in DER
	subjects []deniedSubject
}

type deniedSubject struct {
	file string // that vouches for it, or "" for any
	certs.Subject
}

var (
	comment  = regexp.MustCompile(`(?m)(^|[ \t])#.*`)
	pemBlock = regexp.MustCompile(`(?s)-----BEGIN [^-]+-----.*?-----END [^-]+-----`)
	// wholeComment is taken out first, so that a certificate can be commented out.
	wholeComment = regexp.MustCompile(`(?m)^[ \t]*#.*`)

	// The labels that openssl prints before a subject and before an alternative name.
	subjectLabel = regexp.MustCompile(`(?i)^subject\s*[=:]\s*`)
	nameLabel    = regexp.MustCompile(`^(URI|DNS):\s*`)
	// uri matches a certificate's URI and a token's ISSUER#SUBJECT, in which any punctuation may follow.
	uri = regexp.MustCompile(`^[^=,\s]+://\S*[^#\s,;]( |$)`)
	// notAName matches a list, a fingerprint, a pattern, and a name with a half missing.
	notAName = regexp.MustCompile(`[,;"]|^[-*] |^\[|^([[:xdigit:]]{2}:){7}|(^|[/#])\*$|[/#]$`)
)

// readDenyList takes names, subjects and PEM certificates, in any mix.
func readDenyList(file poll.File) (denyList, error) {
	if file.Err != nil {
		return denyList{}, file.Err
	}
	text := wholeComment.ReplaceAllString(string(manifest.Text(file.Data)), "")
	// A certificate leaves its line ends behind, so that errors have the right line.
	lines := pemBlock.ReplaceAllStringFunc(text, func(block string) string {
		return strings.Repeat("\n", strings.Count(block, "\n"))
	})
	list := denyList{names: map[string]bool{}}
	blocks := pemBlock.FindAllString(comment.ReplaceAllString(text, ""), -1)
	if err := cmp.Or(list.addKeys(blocks), list.addLines(lines)); err != nil {
		return denyList{}, fmt.Errorf("%s: %w", file.Path, err)
	}
	return list, nil
}

// addKeys skips no damaged certificate, since that would let its client in.
func (list *denyList) addKeys(blocks []string) error {
	if len(blocks) == 0 {
		return nil
	}
	denied, err := certs.Parse([]byte(strings.Join(blocks, "\n")))
	for i, cert := range denied {
		// A client's tls.crt goes on with its issuers, which other clients share.
		isIssuer := i > 0 && denied[i-1].CheckSignatureFrom(cert) == nil
		if !isIssuer {
			list.names[string(cert.RawSubjectPublicKeyInfo)] = true
		}
	}
	return err
}

func (list *denyList) addLines(text string) error {
	for i, line := range strings.Split(strings.ReplaceAll(text, "\t", " "), "\n") {
		if err := list.addLine(line); err != nil {
			return fmt.Errorf("line %d: %w", i+1, err)
		}
	}
	return nil
}

// addLine denies every reading of a line with a #, which may start a comment or be part of "O = Studio #1".
// One reading that can be understood is enough.
func (list *denyList) addLine(line string) error {
	beforeComment := comment.ReplaceAllString(line, "")
	if strings.TrimSpace(beforeComment) == "" {
		return nil
	}
	err := list.add(beforeComment)
	for end := len(beforeComment) + 1; end <= len(line); end++ {
		endsReading := end == len(line) || strings.HasPrefix(line[end:], " #")
		if endsReading && list.add(line[:end]) == nil && strings.Contains(beforeComment, "=") {
			err = nil
		}
	}
	return err
}

func (list *denyList) add(entry string) error {
	entry = unquote(strings.TrimSpace(entry))
	name := nameLabel.ReplaceAllString(entry, "")
	switch {
	case strings.Contains(entry, "-----"):
		return errors.New("not PEM: a certificate is cut short or damaged")
	case strings.ContainsFunc(entry, isUnreadable):
		return errors.New("it is not plain UTF-8 text; write one client to a line, or PEM certificates")
	case uri.MatchString(name) && !strings.HasSuffix(name, "*") && !strings.Contains(name, ", "):
	case strings.Contains(entry, "="), subjectLabel.MatchString(entry):
		return list.addSubject(entry)
	case notAName.MatchString(name):
		return errors.New(`it is not a client; write one name, subject or ISSUER#SUBJECT to a line, and a name with a comma as CN="a, b"`)
	}
	list.names[name] = true
	return nil
}

func unquote(text string) string {
	if len(text) > 2 && strings.ContainsAny(text[:1], `"'`) && text[0] == text[len(text)-1] {
		return text[1 : len(text)-1]
	}
	return text
}

func (list *denyList) addSubject(entry string) (err error) {
	var denied deniedSubject
	if file, rest, _ := strings.Cut(entry, "/"); certs.IsCAFile(file) && !strings.Contains(file, "=") {
		denied.file = file
		entry = rest
	}
	denied.Subject, err = certs.ParseSubject(subjectLabel.ReplaceAllString(entry, ""))
	if err == nil {
		list.subjects = append(list.subjects, denied)
	}
	return err
}

func isUnreadable(r rune) bool { return r == utf8.RuneError || !unicode.IsGraphic(r) }

// has knows a client by each of its names. path is its verified chain, and file the one that vouches for it.
func (list *denyList) has(file string, path []*x509.Certificate) bool {
	leaf := path[0]
	names := append([]string{certs.ClientName(leaf), leaf.Subject.CommonName}, leaf.DNSNames...)
	for _, uri := range leaf.URIs {
		names = append(names, uri.String())
	}
	hasName := func(name string) bool { return list.names[name] || list.names[file+"/"+name] }
	hasKey := func(cert *x509.Certificate) bool { return list.names[string(cert.RawSubjectPublicKeyInfo)] }
	isSubject := func(denied deniedSubject) bool { return cmp.Or(denied.file, file) == file && denied.Matches(leaf) }
	return list.names[file] || slices.ContainsFunc(names, hasName) ||
		slices.ContainsFunc(path, hasKey) || slices.ContainsFunc(list.subjects, isSubject)
}

// CheckDenied returns an error if a deny file shuts out the bearer of a token:
// by its issuer, its subject, or both as ISSUER#SUBJECT.
func (s *Server) CheckDenied(issuer, subject string) error {
	trust := s.trust.Load()
	if trust == nil {
		return nil
	}
	for file, list := range trust.denials {
		if list.names[issuer] || list.names[subject] || list.names[issuer+"#"+subject] {
			return fmt.Errorf("denied by %s", file)
		}
	}
	return nil
}
