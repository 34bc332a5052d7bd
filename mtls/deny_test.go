package mtls_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"log/slog"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/mtls"
)

// denyWorld trusts one CA, and reads one deny file.
type denyWorld struct {
	testing.TB
	ca     *pki.Identity
	config mtls.ServerConfig
}

func newDenyWorld(t testing.TB) denyWorld {
	w := denyWorld{t, pki.MustIssue(nil, pki.Spec{Name: "ca"}), mtls.ServerConfig{Dir: t.TempDir(), Logger: slog.New(slog.DiscardHandler)}}
	w.config.ClientCADir = t.TempDir()
	w.must(os.WriteFile(filepath.Join(w.config.Dir, "tls.crt"), w.ca.CertPEM, 0o600))
	w.must(os.WriteFile(filepath.Join(w.config.Dir, "tls.key"), w.ca.KeyPEM, 0o600))
	w.must(os.WriteFile(filepath.Join(w.config.ClientCADir, "ca.crt"), w.ca.CertPEM, 0o600))
	return w
}

func (w denyWorld) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w denyWorld) issue(template x509.Certificate) *x509.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	w.must(err)
	template.NotBefore, template.NotAfter = w.ca.TLS.Leaf.NotBefore, w.ca.TLS.Leaf.NotAfter
	der, err := x509.CreateCertificate(rand.Reader, &template, w.ca.TLS.Leaf, key.Public(), w.ca.TLS.PrivateKey)
	w.must(err)
	cert, err := x509.ParseCertificate(der)
	w.must(err)
	return cert
}

func (w denyWorld) open(denyFile string) (*mtls.Server, error) {
	w.must(os.WriteFile(filepath.Join(w.config.ClientCADir, "left.deny"), []byte(denyFile), 0o600))
	s, err := mtls.NewServer(w.config)
	if err == nil {
		s.Close()
	}
	return s, err
}

func (w denyWorld) wantDenied(line string, denied, other *x509.Certificate) {
	w.Helper()
	s, err := w.open(line)
	if err != nil {
		w.Errorf("%q: %v", line, err)
		return
	}
	if _, err := s.Identify([]*x509.Certificate{denied}); err == nil {
		w.Errorf("%q lets %s in", line, denied.Subject)
	}
	if _, err := s.Identify([]*x509.Certificate{other}); err != nil {
		w.Errorf("%q shuts %s out", line, other.Subject)
	}
}

func TestASubjectIsDeniedHoweverOpenSSLPrintsIt(t *testing.T) {
	if _, err := exec.LookPath("openssl"); err != nil {
		t.Skip(err)
	}
	w := newDenyWorld(t)
	email := pkix.AttributeTypeAndValue{Type: asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 1}, Value: "ops@harbour.test"}
	custom := pkix.AttributeTypeAndValue{Type: asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 32473, 1}, Value: "seven"}
	for _, subject := range []pkix.Name{
		{Organization: []string{"Harbour Games"}, CommonName: "director"},
		{Organization: []string{`Harbour, "Inc" + Sons`}, Locality: []string{"Zürich"}, CommonName: "a/b=c"},
		{Organization: []string{"Studio #1"}, OrganizationalUnit: []string{"live", "ops"}, CommonName: "director"},
		{Country: []string{"SE"}, Province: []string{"Skåne"}, CommonName: "director", ExtraNames: []pkix.AttributeTypeAndValue{email, custom}},
		{Organization: []string{"No Common Name"}},
	} {
		cert := w.issue(x509.Certificate{Subject: subject})
		subject.CommonName += "2"
		other := w.issue(x509.Certificate{Subject: subject})
		w.wantDenied(cert.Subject.String(), cert, other)
		for _, options := range [][]string{nil, {"-nameopt", "oneline"}, {"-nameopt", "RFC2253"}, {"-nameopt", "compat"}, {"-nameopt", "utf8"}} {
			openssl := exec.Command("openssl", append([]string{"x509", "-noout", "-subject"}, options...)...)
			openssl.Stdin = strings.NewReader(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})))
			printed, err := openssl.Output()
			w.must(err)
			// This form escapes nothing, so one with a comma in a value is ambiguous.
			if _, err := w.open(string(printed)); err != nil && len(options) > 0 && options[1] == "utf8" {
				continue
			}
			w.wantDenied(string(printed), cert, other)
		}
	}
}

func TestAClientIsDeniedByAnyOfItsNames(t *testing.T) {
	w := newDenyWorld(t)
	director := w.issue(x509.Certificate{
		Subject:  pkix.Name{Organization: []string{"Harbour Games"}, CommonName: "director"},
		URIs:     []*url.URL{{Scheme: "spiffe", Host: "harbour.test", Path: "/director", RawQuery: "a=b"}},
		DNSNames: []string{"first.test", "second.test"},
	})
	namesake := w.issue(x509.Certificate{Subject: pkix.Name{Organization: []string{"Harbour Games"}, CommonName: "lobby"}})
	for _, line := range []string{
		"director", "ca.crt/director", "second.test", "DNS:second.test", "URI:spiffe://harbour.test/director?a=b",
		"CN=director", "cn = Director # left", "  Subject: O = Harbour Games, CN = director", `"CN=director, O=Harbour Games"`,
		"subject= /O=Harbour Games/CN=director", "ca.crt/CN=director,O=Harbour Games", "commonName=director; organizationName=Harbour Games",
	} {
		w.wantDenied(line, director, namesake)
	}
	w.wantDenied("lobby\nCN=director,O=Other\nother.crt/CN=director\nO=Harbour Games", namesake, director)
}

func TestADenyLineThatCanMatchNobodyIsRefusedByItsNumber(t *testing.T) {
	w := newDenyWorld(t)
	for _, line := range []string{
		"serial=0A1B", "issuer=O = Harbour Games, CN = ca", "sha256 Fingerprint=AB:CD:EF:01:23:45:67:89", "AB:CD:EF:01:23:45:67:89",
		"subject=", "subject=director", "CN=", "CN=director, Inc", `CN="director`, "NAME2=director", "alice, bob", "alice;", "- alice",
		"ca.crt/*", "ca.crt/", "https://issuer.test#", `["alice"]`, `"alice`,
	} {
		if _, err := w.open("# left\nbob\n" + line); err == nil || !strings.Contains(err.Error(), "left.deny: line 3") {
			t.Errorf("%q: %v", line, err)
		}
	}
}

// Whatever a client's subject is, the form in which the log prints it shuts the client out, or is refused.
func FuzzDenyFile(f *testing.F) {
	f.Add("subject=O = Harbour Games, CN = director", "Harbour, Inc", "a+b")
	f.Add("/O=a\\x41/CN=\"b\"\n-----BEGIN X-----", "Studio #1", " é ")
	f.Add("", "Studio #1 ", "director") // its last character is an escaped space
	w := newDenyWorld(f)
	f.Fuzz(func(t *testing.T, file, organization, name string) {
		w := denyWorld{t, w.ca, w.config}
		if _, err := w.open(file); err != nil && !strings.Contains(err.Error(), "left.deny") {
			t.Errorf("the error does not name the file: %v", err)
		}
		if strings.ContainsFunc(organization+name, func(r rune) bool { return r < ' ' || r == '\uFFFD' || r == '\uFEFF' }) ||
			strings.ToValidUTF8(organization, "")+strings.ToValidUTF8(name, "") != organization+name {
			return
		}
		cert := w.issue(x509.Certificate{Subject: pkix.Name{Organization: []string{organization}, CommonName: name}})
		if s, err := w.open(cert.Subject.String()); err == nil {
			if _, err := s.Identify([]*x509.Certificate{cert}); err == nil {
				t.Errorf("%q lets its client in", cert.Subject)
			}
		}
	})
}
