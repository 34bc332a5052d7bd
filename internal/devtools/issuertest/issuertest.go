// Package issuertest runs an OpenID Connect issuer on loopback, for tests.
package issuertest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// Audience is that of the tokens, unless their claims say otherwise.
const Audience = "allocrouter"

// Issuer signs tokens, and serves its keys over TLS.
type Issuer struct {
	// URL is its name, and CAFile holds its certificate.
	URL, CAFile string

	t       Owner
	mu      sync.Mutex
	keys    []jose.JSONWebKey // the last one signs
	fetches int
	broken  http.HandlerFunc
}

// Owner is the part of a test that an Issuer needs.
type Owner interface {
	Cleanup(func())
	TempDir() string
	Fatal(args ...any)
}

// Start runs an issuer until t ends.
func Start(t Owner) *Issuer {
	i := &Issuer{t: t, CAFile: filepath.Join(t.TempDir(), "issuer.crt")}
	i.Rotate()
	server := httptest.NewTLSServer(http.HandlerFunc(i.serve))
	t.Cleanup(server.Close)
	i.URL = server.URL
	i.must(os.WriteFile(i.CAFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	return i
}

func (i *Issuer) serve(w http.ResponseWriter, r *http.Request) {
	i.mu.Lock()
	broken := i.broken
	var public jose.JSONWebKeySet
	for _, key := range i.keys {
		public.Keys = append(public.Keys, key.Public())
	}
	if r.URL.Path != "/keys" {
		i.fetches++
	}
	i.mu.Unlock()
	switch {
	case broken != nil:
		broken(w, r)
	case r.URL.Path == "/keys":
		_ = json.NewEncoder(w).Encode(public)
	default:
		_ = json.NewEncoder(w).Encode(map[string]string{"issuer": "https://" + r.Host, "jwks_uri": "https://" + r.Host + "/keys"})
	}
}

// Rotate has a new key sign from now on. The old ones are still published.
func (i *Issuer) Rotate() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.keys = append(i.keys, i.newKey())
}

// Withdraw stops publishing all keys but the newest.
func (i *Issuer) Withdraw() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.keys = i.keys[len(i.keys)-1:]
}

// Break has handler answer every request, or mends the issuer if it is nil.
func (i *Issuer) Break(handler http.HandlerFunc) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.broken = handler
}

// Fetches counts the requests for its discovery document.
func (i *Issuer) Fetches() int {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.fetches
}

// Claims replace a token's usual ones. A nil value leaves one out.
type Claims = map[string]any

// Token returns one that lasts an hour.
func (i *Issuer) Token(subject string, claims ...Claims) string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.sign(i.keys[len(i.keys)-1], subject, claims)
}

// UnknownKeyToken returns a token that is signed by a key which was never published.
func (i *Issuer) UnknownKeyToken(subject string) string { return i.sign(i.newKey(), subject, nil) }

func (i *Issuer) newKey() jose.JSONWebKey {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	i.must(err)
	return jose.JSONWebKey{Key: key, KeyID: rand.Text(), Use: "sig"}
}

func (i *Issuer) sign(key jose.JSONWebKey, subject string, changes []Claims) string {
	claims := Claims{"iss": i.URL, "sub": subject, "aud": Audience, "exp": time.Now().Add(time.Hour).Unix()}
	for _, change := range changes {
		maps.Copy(claims, change)
	}
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil)
	i.must(err)
	token, err := jwt.Signed(signer).Claims(claims).Serialize()
	i.must(err)
	return token
}

func (i *Issuer) must(err error) {
	if err != nil {
		i.t.Fatal(err)
	}
}
