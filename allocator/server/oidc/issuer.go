package oidc

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	gooidc "github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"

	"github.com/allocrouter/allocrouter/internal/bearer"
	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/manifest"
)

const (
	fetchTimeout  = 5 * time.Second
	maxKeySetSize = 1 << 20
)

// Issuer is a party whose tokens are accepted. Its files are read again at each fetch of its keys.
type Issuer struct {
	// URL is exactly the "iss" of its tokens. It has https, unless it is on this machine.
	URL string
	// CAFile holds PEM roots to trust for it, beside the system's. It is optional.
	CAFile string
	// TokenFile holds a bearer token to present to it, as a Kubernetes API server
	// demands before it shows its keys. It is optional.
	TokenFile string
}

func (i Issuer) check() error {
	u, err := url.Parse(i.URL)
	if err != nil || !isSecure(u) || u.User != nil || strings.ContainsAny(i.URL, "?#") {
		return fmt.Errorf("the issuer %q is not an https URL without credentials, ? or #", i.URL)
	}
	_, err = i.newTransport()
	return err
}

func isSecure(u *url.URL) bool {
	isLocal := u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback()
	return u.Scheme == "https" && u.Host != "" || u.Scheme == "http" && isLocal
}

// fetch asks the issuer where its keys are, and reads them.
func (i Issuer) fetch(ctx context.Context) (*keySet, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	transport, err := i.newTransport()
	if err != nil {
		return nil, err
	}
	client := &http.Client{Transport: transport}
	provider, err := gooidc.NewProvider(gooidc.ClientContext(ctx, client), i.URL)
	if err != nil {
		return nil, fmt.Errorf("discovery: %.500s", err.Error()) // it quotes the whole answer
	}
	var document struct {
		KeysURL string `json:"jwks_uri"`
	}
	if err := provider.Claims(&document); err != nil {
		return nil, fmt.Errorf("discovery: %w", err)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, document.KeysURL, nil)
	if err != nil {
		return nil, fmt.Errorf("jwks_uri: %w", err)
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, fmt.Errorf("jwks_uri: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", document.KeysURL, response.Status)
	}
	return readKeys(io.LimitReader(response.Body, maxKeySetSize))
}

// readKeys passes over a key that it cannot use, so that a new kind of key shuts nobody out.
func readKeys(body io.Reader) (*keySet, error) {
	var document struct{ Keys []json.RawMessage }
	if err := json.NewDecoder(body).Decode(&document); err != nil {
		return nil, fmt.Errorf("its keys are not JSON: %w", err)
	}
	set := new(keySet)
	for _, raw := range document.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) == nil && key.IsPublic() && key.Use != "enc" {
			set.keys = append(set.keys, key)
		}
	}
	if len(set.keys) == 0 {
		return nil, errors.New("it lists no public key for signatures")
	}
	return set, nil
}

// transport makes the requests of one fetch.
type transport struct {
	inner *http.Transport
	token string
}

func (i Issuer) newTransport() (*transport, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	t := &transport{inner: &http.Transport{TLSClientConfig: config, Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}}
	var err error
	if i.CAFile != "" {
		config.RootCAs, err = rootsWith(i.CAFile)
		if err != nil {
			return nil, fmt.Errorf("the CA file %s: %w", i.CAFile, err)
		}
	}
	if i.TokenFile != "" {
		t.token, err = readToken(i.TokenFile)
		if err != nil {
			return nil, fmt.Errorf("the token file %s: %w", i.TokenFile, err)
		}
	}
	return t, nil
}

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if !isSecure(request.URL) {
		return nil, errors.New("keys are fetched only over https")
	}
	isRedirected := request.Response != nil
	if t.token != "" && !isRedirected {
		request = request.Clone(request.Context())
		request.Header.Set(bearer.Header, bearer.Value(t.token))
	}
	return t.inner.RoundTrip(request)
}

func rootsWith(caFile string) (*x509.CertPool, error) {
	data, err := os.ReadFile(caFile)
	if err != nil {
		return nil, err
	}
	bundle, err := certs.ParseBundle(manifest.Text(data))
	if err != nil {
		return nil, err
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	for _, root := range bundle.Certificates {
		roots.AddCert(root)
	}
	return roots, nil
}

func readToken(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	return bearer.Parse(manifest.Text(data))
}
