package target

import (
	"strings"
	"testing"

	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

func TestATokenFollowsItsSecret(t *testing.T) {
	id := pki.MustIssue(nil, pki.Spec{Usage: pki.Client})
	p := policy.Policy{Namespace: "default", Name: "eu", Endpoints: []string{"eu.test:443"}, SecretName: "eu"}
	var keyring Keyring
	for _, step := range []struct {
		name        string
		secret      mtls.Secret
		want        string
		wantProblem bool
	}{
		{"a certificate", mtls.Secret{Certificate: id.CertPEM, Key: id.KeyPEM}, "", false},
		{"a move to a token", mtls.Secret{Token: []byte("first\n")}, "first", false},
		{"a renewal", mtls.Secret{Token: []byte("Bearer second")}, "second", false},
		{"a damaged one", mtls.Secret{Token: []byte(`{"token": "s3cret"}`)}, "second", true},
		{"an emptied one", mtls.Secret{CA: id.CertPEM}, "second", true},
		{"a move back", mtls.Secret{Certificate: id.CertPEM, Key: id.KeyPEM}, "", false},
		{"both", mtls.Secret{Certificate: id.CertPEM, Key: id.KeyPEM, Token: []byte("third")}, "third", false},
	} {
		problems := SetSecrets(&keyring, []mtls.Secret{step.secret}, nil)
		targets, err := keyring.Targets(p)
		if err != nil || targets[0].Token != step.want || (len(problems) > 0) != step.wantProblem {
			t.Fatalf("%s: got %v, %v, %v", step.name, targets, err, problems)
		}
		if step.wantProblem && strings.Contains(problems[0].Error(), "s3cret") {
			t.Errorf("%s: %v", step.name, problems)
		}
	}
	p.TLS.Plaintext = true
	if targets, err := keyring.Targets(p); err != nil || targets[0].Token != "" {
		t.Errorf("without TLS: %v, %v", targets, err)
	}
}
