// Package oidc verifies the bearer tokens of OpenID Connect issuers, such as a
// cloud's or a Kubernetes cluster's, for server.WithTokens.
//
//	verifier, err := oidc.New(oidc.Config{
//		Issuers:   []oidc.Issuer{{URL: "https://accounts.google.com"}},
//		Audiences: []string{"allocrouter"},
//	})
//	if err != nil {
//		return err
//	}
//	defer verifier.Close()
package oidc

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	gooidc "github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/allocrouter/allocrouter/allocator/server"
)

// maxRemembered bounds the tokens whose signatures need no second check.
const maxRemembered = 4096

// algorithms are the asymmetric ones. With any other, whoever has read an issuer's keys could sign.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// These errors go to the caller and to the log, so they quote nothing from a token.
var (
	errMalformed = errors.New("it is not a JWT with an asymmetric signature")
	errIssuer    = errors.New("its issuer is not one that this server trusts")
	errSignature = errors.New("none of its issuer's keys signed it")
	errExpired   = errors.New("it has expired, or has no expiry")
	errClaims    = errors.New("it is not valid yet, or its claims are malformed")
	errAudience  = errors.New("it was issued for another audience")
)

// Config says whose tokens to accept.
type Config struct {
	Issuers []Issuer
	// Audiences are the names of this server. A token must have been issued for one of them.
	Audiences []string
	// Logger is told when an issuer's keys change or cannot be fetched. The default is slog's.
	Logger *slog.Logger
}

// Verifier checks tokens. It is safe for concurrent use.
type Verifier struct {
	audiences  []string
	issuers    map[string]*keyring // by URL
	remembered *lru.Cache[[sha256.Size]byte, proof]
	stop       context.CancelFunc
	running    sync.WaitGroup
}

var _ server.TokenVerifier = (*Verifier)(nil)

// proof is a token that was found good. It holds until the token expires, or its issuer's keys change.
type proof struct {
	issuer  *keyring
	keys    *keySet
	subject string
	expiry  time.Time
}

// New returns a Verifier, which follows the issuers' keys until Close. It does
// not wait for them, so that an issuer which is down stops no start.
func New(config Config) (*Verifier, error) {
	if len(config.Issuers) == 0 || len(config.Audiences) == 0 || slices.Contains(config.Audiences, "") {
		return nil, errors.New("oidc: give an issuer and an audience, or a token that was meant for any other service would do")
	}
	v := &Verifier{audiences: slices.Clone(config.Audiences), issuers: map[string]*keyring{}}
	v.remembered, _ = lru.New[[sha256.Size]byte, proof](maxRemembered) // fails only for a size below 1
	for _, issuer := range config.Issuers {
		if err := issuer.check(); err != nil {
			return nil, fmt.Errorf("oidc: %w", err)
		}
		v.issuers[issuer.URL] = newKeyring(issuer, cmp.Or(config.Logger, slog.Default()))
	}
	ctx, stop := context.WithCancel(context.Background())
	v.stop = stop
	for _, keyring := range v.issuers {
		v.running.Go(func() { keyring.follow(ctx) })
	}
	return v, nil
}

// Close stops fetching keys. Those that are known stay in force.
func (v *Verifier) Close() {
	v.stop()
	v.running.Wait()
}

// Verify implements [server.TokenVerifier].
func (v *Verifier) Verify(ctx context.Context, token string) (issuer, subject string, err error) {
	digest := sha256.Sum256([]byte(token))
	known, ok := v.remembered.Get(digest)
	if !ok || known.keys != known.issuer.keys.Load() || time.Now().After(known.expiry) {
		known, err = v.prove(ctx, token)
		if err != nil {
			return "", "", err
		}
		v.remembered.Add(digest, known)
	}
	return known.issuer.URL, known.subject, nil
}

func (v *Verifier) prove(ctx context.Context, token string) (proof, error) {
	signed, err := jose.ParseSignedCompact(token, algorithms)
	if err != nil {
		return proof{}, errMalformed
	}
	issuer, err := v.claimedIssuer(signed)
	if err != nil {
		return proof{}, err
	}
	keys, err := issuer.keysThatSigned(ctx, signed)
	if err != nil {
		return proof{}, err
	}
	// The algorithm and the signature were checked above. The library takes only one audience.
	config := &gooidc.Config{SkipClientIDCheck: true, SupportedSigningAlgs: []string{signed.Signatures[0].Header.Algorithm}}
	claims, err := gooidc.NewVerifier(issuer.URL, checkedSignature{signed}, config).Verify(ctx, token)
	_, expired := errors.AsType[*gooidc.TokenExpiredError](err)
	switch {
	case expired:
		return proof{}, errExpired
	case err != nil:
		return proof{}, errClaims
	case !slices.ContainsFunc(claims.Audience, func(name string) bool { return slices.Contains(v.audiences, name) }):
		return proof{}, errAudience
	default:
		return proof{issuer: issuer, keys: keys, subject: claims.Subject, expiry: claims.Expiry}, nil
	}
}

// claimedIssuer says whose keys to check a token against.
func (v *Verifier) claimedIssuer(signed *jose.JSONWebSignature) (*keyring, error) {
	var claims struct {
		Issuer string `json:"iss"`
	}
	if err := json.Unmarshal(signed.UnsafePayloadWithoutVerification(), &claims); err != nil {
		return nil, errMalformed
	}
	if claims.Issuer == "accounts.google.com" { // Google writes it both ways
		claims.Issuer = "https://accounts.google.com"
	}
	if issuer := v.issuers[claims.Issuer]; issuer != nil {
		return issuer, nil
	}
	return nil, errIssuer
}

// checkedSignature is the library's KeySet for a token that keysThatSigned has passed. Its own
// fetches at every unknown key, never drops a key, and turns our errors into text.
type checkedSignature struct{ signed *jose.JSONWebSignature }

func (c checkedSignature) VerifySignature(context.Context, string) ([]byte, error) {
	return c.signed.UnsafePayloadWithoutVerification(), nil
}
