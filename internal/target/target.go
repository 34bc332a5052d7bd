// Package target decides which policies are usable, and joins each with its
// Secret into the way to dial its endpoints. The Router and allocctl share
// it, so they cannot disagree.
package target

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"

	"github.com/allocrouter/allocrouter/internal/advice"
	"github.com/allocrouter/allocrouter/internal/bearer"
	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/hostport"
	"github.com/allocrouter/allocrouter/policy"
)

// ErrNoSecret means that the Secret that a policy names is not among those given.
var ErrNoSecret = errors.New("was not found")

// Target converts to transport.Target.
type Target struct {
	Address   string
	TLS       *tls.Config
	Plaintext bool
	Token     string
	GivenIn   advice.Source
}

// pemSecret is the underlying type of mtls.Secret, which this package may not import.
type pemSecret = struct {
	Namespace, Name string
	Certificate     []byte
	Key             []byte `json:"-"`
	CA              []byte
	Token           []byte `json:"-"`
}

type secretID struct{ namespace, name string }

// secret is a parsed Secret.
type secret struct {
	pem     pemSecret
	pair    *tls.Certificate
	token   string
	usable  bool
	err     error // why it has no pair, or is not usable
	warning error // what was left out of its CA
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
	// GivenIn is where the user gave the policies' TLS settings, for errors to name.
	GivenIn advice.Source

	secrets    map[secretID]*secret
	unreadable map[secretID]error
	none       secret // for policies that need no Secret
}

// SetSecrets replaces the Secrets of k with those of an mtls.Update. One that no
// longer parses, as in the middle of a renewal, stays at its last good version
// and is returned as a problem.
func SetSecrets[S ~pemSecret](k *Keyring, secrets []S, sourceProblems []error) (problems []error) {
	next := make(map[secretID]*secret, len(secrets))
	for _, each := range secrets {
		given := pemSecret(each)
		id := secretID{given.Namespace, given.Name}
		old := k.secrets[id]
		if old != nil && old.is(given) {
			next[id] = old
			continue
		}
		parsed := k.parse(given)
		if old != nil && old.isBetterThan(parsed) {
			problems = append(problems, fmt.Errorf("%s: %w; its last good version stays in use", k.describe(id), parsed.err))
			parsed = old
		}
		next[id] = parsed
	}
	k.secrets = next

	k.unreadable = map[secretID]error{}
	for _, problem := range sourceProblems {
		if cause, ok := errors.AsType[*certs.SecretError](problem); ok {
			k.unreadable[secretID{cause.Namespace, cause.Name}] = cause
		}
	}
	return problems
}

func (s *secret) is(given pemSecret) bool {
	return bytes.Equal(s.pem.Certificate, given.Certificate) && bytes.Equal(s.pem.Key, given.Key) &&
		bytes.Equal(s.pem.CA, given.CA) && bytes.Equal(s.pem.Token, given.Token)
}

func (s *secret) isBetterThan(next *secret) bool {
	return s.usable && (!next.usable || s.hasProof() && !next.hasProof())
}

// hasProof reports whether the Secret can say who we are.
func (s *secret) hasProof() bool { return s.pair != nil || s.token != "" }

func (k *Keyring) parse(given pemSecret) *secret {
	parsed := &secret{pem: given}
	if len(given.CA) > 0 {
		bundle, err := certs.ParseBundle(given.CA)
		if err != nil {
			parsed.err = fmt.Errorf("ca.crt: %w", err)
			return parsed
		}
		if bundle.Skipped != nil {
			parsed.warning = fmt.Errorf("%s: ca.crt: %w", k.describe(secretID{given.Namespace, given.Name}), bundle.Skipped)
		}
	}
	if len(given.Token) > 0 {
		parsed.token, parsed.err = bearer.Parse(given.Token)
		if parsed.err != nil {
			return parsed
		}
	}
	parsed.pair, parsed.err = certs.KeyPair(given.Certificate, given.Key)
	// A Secret with only a CA serves policies that present no certificate.
	parsed.usable = parsed.err == nil || len(given.Certificate)+len(given.Key) == 0
	return parsed
}

func (k *Keyring) describe(id secretID) string {
	switch {
	case id.name != "" && k.GivenIn == advice.CommandLine: // its name is the flags that gave it
		return id.name
	case id.name == "":
		return "the certificate folder"
	case id.namespace == "":
		return fmt.Sprintf("Secret %q", id.name)
	default:
		return fmt.Sprintf("Secret %q", id.namespace+"/"+id.name)
	}
}

// sourceOf knows the policy that stands for the local allocator as the only one with no namespace.
func (k *Keyring) sourceOf(p policy.Policy) advice.Source {
	if p.Namespace == "" {
		return advice.Local
	}
	return k.GivenIn
}

// Targets returns one target for each endpoint of p.
func (k *Keyring) Targets(p policy.Policy) ([]Target, error) {
	var config *tls.Config
	var token string
	if len(p.Endpoints) > 0 && !p.TLS.Plaintext {
		found, err := k.find(p)
		if err != nil {
			return nil, err
		}
		token = found.token
		config, err = k.config(p, found)
		if err != nil {
			return nil, err
		}
	}
	var targets []Target
	for _, endpoint := range p.Endpoints {
		address, err := hostport.Normalize(endpoint)
		if err != nil {
			return nil, err
		}
		target := Target{Address: address, TLS: config, Plaintext: p.TLS.Plaintext, Token: token, GivenIn: k.sourceOf(p)}
		if !slices.Contains(targets, target) {
			targets = append(targets, target)
		}
	}
	return targets, nil
}

// Warnings returns what is wrong with the CAs of p, and does not stop it from working.
func (k *Keyring) Warnings(p policy.Policy) (warnings []error) {
	if len(p.Endpoints) == 0 || p.TLS.Plaintext {
		return nil
	}
	if bundle, err := certs.ParseBundle(p.ServerCA); err == nil && bundle.Skipped != nil {
		warnings = append(warnings, fmt.Errorf("spec.connectionInfo.serverCa: %w", bundle.Skipped))
	}
	if found, err := k.find(p); err == nil && found.warning != nil {
		warnings = append(warnings, found.warning)
	}
	return warnings
}

func (k *Keyring) config(p policy.Policy, found *secret) (*tls.Config, error) {
	key := settings{p.TLS, string(p.ServerCA)}
	if config := found.configs[key]; config != nil {
		return config, nil
	}
	client := certs.ClientConfig{ServerName: p.TLS.ServerName, ChainOnly: p.TLS.ChainOnly}
	if !p.TLS.NoClientCertificate {
		client.Certificate = found.pair
	}
	if len(p.ServerCA)+len(found.pem.CA) > 0 {
		client.CA = slices.Concat(p.ServerCA, []byte("\n"), found.pem.CA)
	}
	config, err := client.TLS()
	if errors.Is(err, certs.ErrChainOnlyWithoutCA) {
		return nil, &advice.Error{Err: err, Fix: "put one in " + k.sourceOf(p).Phrases().CA}
	}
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
			if !found.usable || !found.hasProof() && !p.TLS.NoClientCertificate {
				return nil, fmt.Errorf("%s: %w", k.describe(id), found.err)
			}
			return found, nil
		}
	}
	switch unreadable := cmp.Or(k.unreadable[named], k.unreadable[secretID{"", p.SecretName}]); {
	case unreadable != nil:
		return nil, unreadable
	case p.SecretName != "":
		const fix = "create it in the policy's namespace, or add it to the manifests"
		return nil, &advice.Error{Err: fmt.Errorf("%s %w", k.describe(named), ErrNoSecret), Fix: fix}
	case p.TLS.NoClientCertificate:
		return &k.none, nil
	default:
		const fix = `name the Secret with the client certificate, or annotate the policy with allocrouter/no-client-certificate: "true"`
		return nil, &advice.Error{Err: errors.New("spec.connectionInfo.secretName is empty"), Fix: fix}
	}
}
