package certs_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/pki"
)

func mint(hosts ...string) (cert, key string) {
	id := pki.MustIssue(nil, pki.Spec{Usage: pki.Server, Name: "test", Hosts: hosts})
	return string(id.CertPEM), string(id.KeyPEM)
}

func TestParseReadsABundle(t *testing.T) {
	first, key := mint("eu.example.com", "192.0.2.1")
	second, _ := mint()
	parsed, err := certs.Parse([]byte("\uFEFF" + first + key + "a comment\n\uFEFF" + second))
	if err != nil || len(parsed) != 2 || !slices.Equal(certs.Names(parsed[0]), []string{"eu.example.com", "192.0.2.1"}) {
		t.Errorf("got %d certificates, %v", len(parsed), err)
	}
}

func TestKeyPair(t *testing.T) {
	cert, key := mint()
	_, otherKey := mint()
	for want, pair := range map[string][2]string{
		"<nil>":                      {"\uFEFF" + cert, "\uFEFF" + key},
		"tls.crt is missing":         {"", key},
		"tls.key is missing":         {cert, ""},
		"tls.crt: not PEM":           {key, cert},
		"cut short":                  {cert + cert[:100], key},
		"certificate 1 is damaged":   {strings.ReplaceAll(key, "PRIVATE KEY", "CERTIFICATE"), key},
		"passphrase":                 {cert, strings.ReplaceAll(key, "PRIVATE", "ENCRYPTED PRIVATE")},
		"not a PEM private key":      {cert, key[:100]},
		certs.ErrKeyMismatch.Error(): {cert, otherKey},
	} {
		_, err := certs.KeyPair([]byte(pair[0]), []byte(pair[1]))
		if said := fmt.Sprint(err); !strings.Contains(said, want) || strings.Contains(said, key[30:50]) {
			t.Errorf("got %s, want %s", said, want)
		}
	}
}

func TestBundleKeepsItsUsableMembers(t *testing.T) {
	good, key := mint()
	other, _ := mint()
	for want, bad := range map[string]string{
		"certificate 2 is damaged: x509: negative serial number": string(pki.Unparsable()),
		"certificate 2 is damaged: x509: malformed":              strings.ReplaceAll(key, "PRIVATE KEY", "CERTIFICATE"),
		"cut short or damaged (number 2)":                        other[:100] + "\n",
		"damaged (number 2)":                                     strings.Replace(other, "MI", "!!", 1),
		"(number 2)":                                             "# " + other,
	} {
		data := []byte(good + bad + good)
		bundle, err := certs.ParseBundle(data)
		if err != nil || len(bundle.Certificates) != 2 || !strings.Contains(fmt.Sprint(bundle.Skipped), want) {
			t.Errorf("%s: got %d certificates, the warning %v and %v", want, len(bundle.Certificates), bundle.Skipped, err)
		}
		if _, err := certs.Parse(data); err == nil {
			t.Errorf("%s: Parse took it", want)
		}
	}
}

func TestBundleThatIsUselessOrUnfinishedIsRefused(t *testing.T) {
	good, _ := mint()
	for want, data := range map[string]string{"negative serial": string(pki.Unparsable()), "cut short": good + good[:100], "not PEM": ""} {
		if _, err := certs.ParseBundle([]byte(data)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
