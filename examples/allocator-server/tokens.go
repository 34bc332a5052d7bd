package main

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/allocrouter/allocrouter/allocator/server"
	"github.com/allocrouter/allocrouter/allocator/server/oidc"
)

// serviceAccount is where Kubernetes mounts a pod's own token, and the cluster's CA.
const serviceAccount = "/var/run/secrets/kubernetes.io/serviceaccount"

// tokenFlags say whose bearer tokens are accepted, and which clients share their keys.
type tokenFlags struct {
	issuers, audiences []string
	caFile             string
	tokenFiles         map[string]string // by issuer
	keyScopes          []string
}

func (f *tokenFlags) register(set *pflag.FlagSet) {
	set.StringSliceVar(&f.issuers, "oidc-issuer", nil,
		"`URL` of an issuer whose bearer tokens are accepted; its client ISSUER#SUBJECT needs a --grant (repeat)")
	set.StringSliceVar(&f.audiences, "oidc-audience", nil, "`name` that a token must have been issued for (repeat)")
	set.StringVar(&f.caFile, "oidc-ca-file", "", "`file` of CAs to trust for the issuers, beside the system's")
	set.StringToStringVar(&f.tokenFiles, "oidc-token-file", nil,
		"`issuer=file` with a token that the issuer wants before it shows its keys, as a Kubernetes API server does (repeat)")
	set.StringSliceVar(&f.keyScopes, "key-scope", nil, "`scope=client`: the clients of a scope share their idempotency keys (repeat)")
}

func (f *tokenFlags) given() bool { return len(f.issuers) > 0 }

func (f *tokenFlags) check() error {
	for _, list := range [][]string{f.issuers, f.audiences} {
		for i, item := range list {
			list[i] = strings.TrimSpace(item)
		}
	}
	switch {
	case f.given() && len(f.audiences) == 0:
		return errors.New("--oidc-issuer needs --oidc-audience, or a token that was meant for any other service would do")
	case !f.given() && len(f.audiences)+len(f.caFile) > 0:
		return errors.New("--oidc-audience and --oidc-ca-file need --oidc-issuer")
	}
	for issuer := range f.tokenFiles {
		if !slices.Contains(f.issuers, issuer) {
			return fmt.Errorf("--oidc-token-file is for %q, which is not an --oidc-issuer", issuer)
		}
	}
	return nil
}

// checkBearer is for a client that is written as a URL.
func (f *tokenFlags) checkBearer(client string) error {
	issuer, subject, _ := strings.Cut(client, "#")
	switch {
	case subject == "" || subject == "*":
		return errors.New("name one subject, as ISSUER#SUBJECT, since an issuer may sign for anyone")
	case !slices.Contains(f.issuers, issuer):
		return fmt.Errorf("%s is not an --oidc-issuer", issuer)
	default:
		return nil
	}
}

func (f *tokenFlags) config() oidc.Config {
	config := oidc.Config{Audiences: f.audiences}
	for _, address := range f.issuers {
		issuer := oidc.Issuer{URL: address, CAFile: f.caFile, TokenFile: f.tokenFiles[address]}
		if isOwnCluster(address) && issuer.TokenFile == "" {
			issuer.CAFile = serviceAccount + "/ca.crt"
			issuer.TokenFile = serviceAccount + "/token"
		}
		config.Issuers = append(config.Issuers, issuer)
	}
	return config
}

// isOwnCluster reports whether an issuer is the API server of the cluster that the pod is in. No other gets the pod's token unasked.
func isOwnCluster(issuer string) bool {
	u, err := url.Parse(issuer)
	return err == nil && slices.Contains([]string{"kubernetes.default.svc", "kubernetes.default.svc.cluster.local"}, u.Hostname())
}

// open starts following the issuers' keys, if there are issuers.
func (f *tokenFlags) open() (options []server.Option, stop func(), err error) {
	if !f.given() {
		return nil, func() {}, nil
	}
	verifier, err := oidc.New(f.config())
	if err != nil {
		return nil, nil, fmt.Errorf("--oidc-issuer: %w", err)
	}
	return []server.Option{server.WithTokens(verifier)}, verifier.Close, nil
}

// checkKeyScopes takes an empty scope, which is that of callers who had no certificate.
func (f *flags) checkKeyScopes() error {
	scopeOf := map[string]string{}
	for _, text := range f.tokens.keyScopes {
		scope, client := splitKeyScope(text)
		if client == "" {
			return fmt.Errorf("--key-scope %q is not scope=client", text)
		}
		if err := f.checkClient(client); err != nil {
			return fmt.Errorf("--key-scope %q: %w", text, err)
		}
		if other, taken := scopeOf[client]; taken && other != scope {
			return fmt.Errorf("--key-scope %q: that client is also in the scope %q", text, other)
		}
		scopeOf[client] = scope
	}
	return nil
}

func splitKeyScope(text string) (scope, client string) {
	scope, client, _ = strings.Cut(text, "=")
	return strings.TrimSpace(scope), strings.TrimSpace(client)
}
