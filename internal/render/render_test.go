package render_test

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/internal/render"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

func TestWhatIsWrittenReadsBack(t *testing.T) {
	ca := pki.MustIssue(nil, pki.Spec{Name: "ca"})
	client := pki.MustIssue(ca, pki.Spec{Usage: pki.Client, Name: "router"})
	policies := []policy.Policy{
		{
			Name: "eu", Namespace: "mm", Labels: map[string]string{"country": "no", "tier": "010", "empty": ""},
			Priority: 2, Weight: 1 << 40, ClusterName: "null", Endpoints: []string{"[::1]:8443", "eu.example.com"},
			TargetNamespace: "games", SecretName: "client", ServerCA: ca.CertPEM,
			TLS:      policy.TLS{ServerName: "allocator", ChainOnly: true, NoClientCertificate: true},
			Steering: policy.Steering{RampUp: 5 * time.Minute, MaxShare: 0.07, MaxLatency: 1500 * time.Millisecond},
		},
		{Name: "mesh", TargetNamespace: "games", TLS: policy.TLS{Plaintext: true}},
	}
	secrets := []mtls.Secret{
		{Namespace: "mm", Name: "client", Certificate: client.CertPEM, Key: client.KeyPEM, CA: ca.CertPEM},
		{Name: "trust", CA: ca.CertPEM},
	}
	text := bytes.Join([][]byte{
		render.Policy(policies[0]), render.Secret(secrets[0]), render.Secret(secrets[1]), render.Policy(policies[1]),
	}, nil)
	path := filepath.Join(t.TempDir(), "all.yaml")
	if err := os.WriteFile(path, text, 0o600); err != nil {
		t.Fatal(err)
	}

	once, cancel := context.WithCancel(t.Context())
	cancel()
	var gotPolicies policy.Update
	if err := policy.Files(path).Watch(once, func(u policy.Update) { gotPolicies = u }); err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(gotPolicies, policy.Update{Policies: policies}) {
		t.Errorf("read %+v, want %+v", gotPolicies, policies)
	}
	var gotSecrets mtls.Update
	if err := mtls.Manifests(path).Watch(once, func(u mtls.Update) { gotSecrets = u }); err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(gotSecrets, mtls.Update{Secrets: secrets}) {
		t.Errorf("read %v, want %v", gotSecrets, secrets)
	}
}
