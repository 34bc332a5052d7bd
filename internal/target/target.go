// Package target joins a policy with its Secret into the way to dial its
// endpoints. The router and allocctl share it, so they cannot disagree.
package target

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"

	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/hostport"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
	"github.com/allocrouter/allocrouter/transport"
)

// ErrNoSecret means that the Secret that a policy names is not among those given.
var ErrNoSecret = errors.New("was not found")

type secretID struct{ namespace, name string }

// secret is the last version of a Secret that parsed, and why the latest did not.
type secret struct {
	mtls.Secret
	pair    *tls.Certificate
	usable  bool
	err     error
	configs map[settings]*tls.Config
}

type settings struct {
	policy.TLS
	serverCA string
}

// Keyring holds parsed Secrets. While a Secret is unchanged it returns the same
// *tls.Config for it, which is how the pool knows not to reconnect. It is not
// safe for concurrent use.
type Keyring struct {
	secrets map[secretID]*secret
	none    secret // for policies that need no Secret
}

// Set replaces the Secrets. One that no longer parses, as in the middle of a
// renewal, stays at its last good version and is returned as a problem.
func (k *Keyring) Set(secrets []mtls.Secret) (problems []error) {
	next := make(map[secretID]*secret, len(secrets))
	for _, given := range secrets {
		id := secretID{given.Namespace, given.Name}
		old := k.secrets[id]
		if old != nil && bytes.Equal(old.Certificate, given.Certificate) && bytes.Equal(old.Key, given.Key) && bytes.Equal(old.CA, given.CA) {
			next[id] = old
			continue
		}
		parsed := parse(given)
		if next[id] = parsed; old != nil && old.usable && (!parsed.usable || old.pair != nil && parsed.pair == nil) {
			next[id] = old
			problems = append(problems, fmt.Errorf("%s: %w; its last good version stays in use", describe(id), parsed.err))
		}
	}
	k.secrets = next
	return problems
}

func parse(given mtls.Secret) *secret {
	parsed := &secret{Secret: given}
	if len(given.CA) > 0 {
		if _, err := certs.Parse(given.CA); err != nil {
			parsed.err = fmt.Errorf("ca.crt: %w", err)
			return parsed
		}
	}
	parsed.pair, parsed.err = certs.KeyPair(given.Certificate, given.Key)
	// A Secret with only a CA serves policies that present no certificate.
	parsed.usable = parsed.err == nil || len(given.Certificate)+len(given.Key) == 0
	return parsed
}

func describe(id secretID) string {
	switch {
	case id.name == "":
		return "the certificate folder"
	case id.namespace == "":
		return fmt.Sprintf("Secret %q", id.name)
	default:
		return fmt.Sprintf("Secret %q", id.namespace+"/"+id.name)
	}
}

// Targets returns one target for each endpoint of p, whose Namespace must be set.
func (k *Keyring) Targets(p policy.Policy) ([]transport.Target, error) {
	var config *tls.Config
	if len(p.Endpoints) > 0 && !p.TLS.Plaintext {
		var err error
		if config, err = k.config(p); err != nil {
			return nil, err
		}
	}
	var targets []transport.Target
	for _, endpoint := range p.Endpoints {
		address, err := hostport.Normalize(endpoint)
		if err != nil {
			return nil, err
		}
		if target := (transport.Target{Address: address, TLS: config, Plaintext: p.TLS.Plaintext}); !slices.Contains(targets, target) {
			targets = append(targets, target)
		}
	}
	return targets, nil
}

func (k *Keyring) config(p policy.Policy) (*tls.Config, error) {
	found, err := k.find(p)
	if err != nil {
		return nil, err
	}
	key := settings{p.TLS, string(p.ServerCA)}
	if config := found.configs[key]; config != nil {
		return config, nil
	}
	client := mtls.ClientConfig{ServerName: p.TLS.ServerName, ChainOnly: p.TLS.ChainOnly}
	if !p.TLS.NoClientCertificate {
		client.Certificate = found.pair
	}
	if len(p.ServerCA)+len(found.CA) > 0 {
		client.CA = slices.Concat(p.ServerCA, []byte("\n"), found.CA)
	}
	config, err := client.TLS()
	if err != nil {
		return nil, err
	}
	if found.configs == nil {
		found.configs = map[settings]*tls.Config{}
	}
	found.configs[key] = config
	return config, nil
}

func (k *Keyring) find(p policy.Policy) (*secret, error) {
	named := secretID{p.Namespace, p.SecretName}
	for _, id := range []secretID{named, {"", p.SecretName}, {p.Namespace, ""}, {}} {
		if found := k.secrets[id]; found != nil {
			if !found.usable || found.pair == nil && !p.TLS.NoClientCertificate {
				return nil, fmt.Errorf("%s: %w", describe(id), found.err)
			}
			return found, nil
		}
	}
	switch {
	case p.SecretName != "":
		return nil, fmt.Errorf("%s %w (fix: create it in the policy's namespace, or add it to the manifests)", describe(named), ErrNoSecret)
	case p.TLS.NoClientCertificate:
		return &k.none, nil
	default:
		return nil, errors.New(`spec.connectionInfo.secretName is empty (fix: name the Secret with the client certificate, or annotate the policy with allocrouter/no-client-certificate: "true")`)
	}
}
