package target

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

var eu = policy.Policy{Name: "eu", Namespace: "mm", SecretName: "client", Endpoints: []string{"eu.test"}}

func mint(namespace, name string) mtls.Secret {
	id := pki.MustIssue(nil, pki.Spec{Usage: pki.Client, Name: namespace + "/" + name})
	return mtls.Secret{Namespace: namespace, Name: name, Certificate: id.CertPEM, Key: id.KeyPEM}
}

func targets(p policy.Policy, secrets ...mtls.Secret) ([]Target, error) {
	var keyring Keyring
	SetSecrets(&keyring, secrets, nil)
	return keyring.Targets(p)
}

func config(t *testing.T, p policy.Policy, secrets ...mtls.Secret) *tls.Config {
	t.Helper()
	got, err := targets(p, secrets...)
	if err != nil {
		t.Fatal(err)
	}
	return got[0].TLS
}

func TestClosestSecretWins(t *testing.T) {
	secrets := []mtls.Secret{
		mint("mm", "client"), mint("", "client"), mint("mm", ""), mint("", ""), mint("other", "client"), mint("mm", "other"),
	}
	for i, want := range []string{"mm/client", "/client", "mm/", "/"} {
		if got := config(t, eu, secrets[i:]...).Certificates[0].Leaf.Subject.CommonName; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	if _, err := targets(eu, secrets[4:]...); !errors.Is(err, ErrNoSecret) || !strings.Contains(err.Error(), `Secret "mm/client"`) {
		t.Errorf("with only others' Secrets: %v", err)
	}
}

func TestServerCAAndCACrtAreBothTrusted(t *testing.T) {
	old, fresh := pki.MustIssue(nil, pki.Spec{Name: "old"}), pki.MustIssue(nil, pki.Spec{Name: "new"})
	unterminated := old.CertPEM[:len(old.CertPEM)-1]
	for _, given := range [][2][]byte{{nil, nil}, {old.CertPEM, nil}, {nil, fresh.CertPEM}, {unterminated, fresh.CertPEM}} {
		p, secret := eu, mint("mm", "client")
		p.ServerCA, secret.CA = given[0], given[1]
		roots := config(t, p, secret).RootCAs
		if (roots == nil) != (given[0] == nil && given[1] == nil) {
			t.Errorf("the system's roots are used: %t", roots == nil)
		}
		for i, ca := range []*pki.Identity{old, fresh} {
			if _, err := ca.TLS.Leaf.Verify(x509.VerifyOptions{Roots: roots}); (err == nil) != (given[i] != nil) {
				t.Errorf("CA %d, given %t: %v", i, given[i] != nil, err)
			}
		}
	}
}

func TestSettings(t *testing.T) {
	good := mint("mm", "client")
	onlyCA, badCA := mtls.Secret{CA: good.Certificate}, good
	badCA.CA = []byte("serverCA")
	for _, test := range []struct {
		tls        policy.TLS
		secretName string
		secret     mtls.Secret
		want       string
	}{
		{policy.TLS{ServerName: "a.test"}, "client", good, `certificates=1 name="a.test"`},
		{policy.TLS{NoClientCertificate: true}, "client", good, "certificates=0"},
		{policy.TLS{NoClientCertificate: true}, "", good, "certificates=0"},
		{policy.TLS{NoClientCertificate: true, ChainOnly: true}, "client", onlyCA, "chainOnly=true"},
		{policy.TLS{Plaintext: true}, "absent", good, "plaintext"},
		{policy.TLS{NoClientCertificate: true}, "absent", good, `Secret "mm/absent" was not found`},
		{policy.TLS{ChainOnly: true}, "client", good, "needs a CA"},
		{policy.TLS{}, "", good, "secretName is empty"},
		{policy.TLS{}, "client", onlyCA, "the certificate folder: tls.crt is missing"},
		{policy.TLS{}, "client", badCA, `Secret "mm/client": ca.crt: not PEM`},
	} {
		p := eu
		p.TLS, p.SecretName = test.tls, test.secretName
		got, err := targets(p, test.secret)
		said := fmt.Sprint(err)
		if err == nil && got[0].Plaintext {
			said = "plaintext"
		} else if err == nil {
			said = fmt.Sprintf("certificates=%d name=%q chainOnly=%t",
				len(got[0].TLS.Certificates), got[0].TLS.ServerName, got[0].TLS.InsecureSkipVerify)
		}
		if !strings.Contains(said, test.want) {
			t.Errorf("%+v with %q: got %s, want %s", test.tls, test.secretName, said, test.want)
		}
	}
}

func TestEndpointsAreListedOnce(t *testing.T) {
	p := eu
	p.Endpoints = []string{"eu.test", "::1", "eu.test:443"}
	if got, err := targets(p, mint("", "")); err != nil || len(got) != 2 || got[0].Address != "eu.test:443" || got[1].Address != "[::1]:443" {
		t.Errorf("got %v, %v", got, err)
	}
}

// The pool reconnects when the config is another one.
func TestOnlyAGoodRenewalChangesTheConfig(t *testing.T) {
	first, second := mint("mm", "client"), mint("mm", "client")
	halfway, emptied := first, mtls.Secret{Namespace: "mm", Name: "client"}
	halfway.Certificate = second.Certificate
	var keyring Keyring
	var last *tls.Config
	for i, step := range []struct {
		secret  mtls.Secret
		changes bool
		problem string
	}{
		{first, true, ""}, {first, false, ""}, {halfway, false, "does not match"}, {halfway, false, "last good version"},
		{emptied, false, "tls.crt is missing"}, {second, true, ""},
	} {
		problems := SetSecrets(&keyring, []mtls.Secret{step.secret}, nil)
		got, err := keyring.Targets(eu)
		if err != nil {
			t.Fatal(err)
		}
		saysWhy := (problems == nil) == (step.problem == "") && strings.Contains(fmt.Sprint(problems), step.problem)
		if (got[0].TLS != last) != step.changes || !saysWhy {
			t.Errorf("step %d: changed %t, problems %v", i, got[0].TLS != last, problems)
		}
		last = got[0].TLS
	}
}

func TestAForbiddenSecretIsNotCalledMissing(t *testing.T) {
	var keyring Keyring
	forbidden := &certs.SecretError{Namespace: "mm", Name: "client", Err: errors.New("forbidden")}
	SetSecrets(&keyring, []mtls.Secret{}, []error{forbidden})
	if _, err := keyring.Targets(eu); !errors.Is(err, forbidden) {
		t.Errorf("got %v, want %v", err, forbidden)
	}
}

func TestAnUnparsableMemberOfABundleIsAWarning(t *testing.T) {
	bundle := slices.Concat(pki.Unparsable(), pki.MustIssue(nil, pki.Spec{Name: "CA"}).CertPEM)
	p, secret := eu, mint("mm", "client")
	p.ServerCA = bundle
	secret.CA = bundle
	var keyring Keyring
	SetSecrets(&keyring, []mtls.Secret{secret}, nil)
	if _, err := keyring.Targets(p); err != nil {
		t.Fatal(err)
	}
	warnings := fmt.Sprint(keyring.Warnings(p))
	if !strings.Contains(warnings, "serverCa: only 1 of its 2") || !strings.Contains(warnings, `"mm/client": ca.crt: only 1 of its 2`) {
		t.Errorf("warnings: %s", warnings)
	}
}
