package redisstore

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/valkey-io/valkey-go"

	"github.com/allocrouter/allocrouter/internal/certs"
)

const defaultPrefix = "allocrouter"

var (
	sentinelParameters = []string{"sentinel_username", "sentinel_password"}
	tlsParameters      = []string{"ca_file", "cert_file", "key_file", "server_name"}
	parameters         = slices.Concat([]string{"prefix", "addr", "master_set"}, sentinelParameters, tlsParameters)

	validDatabase = regexp.MustCompile(`^(/\d{0,9})?$`)
	// Braces in a prefix would choose the keys' Cluster slot.
	validPrefix = regexp.MustCompile(`^[\w.:/-]{1,64}$`)
)

// config is what a URL says.
type config struct {
	client valkey.ClientOption
	prefix string
	name   string // the URL without its credentials
}

// parseURL quotes nothing from a malformed URL, any part of which may be a
// piece of the password. That rules out wrapping the errors of net/url.
func parseURL(raw string) (config, error) {
	raw = strings.TrimSpace(strings.TrimPrefix(raw, "\uFEFF"))
	if err := checkText(raw); err != nil {
		return config{}, err
	}
	u, err := url.Parse(raw)
	if err != nil {
		return config{}, errors.New("want " + urlForm)
	}
	u.RawQuery = strings.ReplaceAll(u.RawQuery, "+", "%2B") // as in the password before the @, a + is not a space
	if err := checkAddress(u); err != nil {
		return config{}, err
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return config{}, errors.New("the parameters are malformed; " + encodingHint)
	}
	if err := checkParameters(query); err != nil {
		return config{}, err
	}

	client, err := valkey.ParseURL(u.String())
	if err != nil {
		return config{}, errors.New("the client does not accept it")
	}
	client.Sentinel.Username = query.Get("sentinel_username")
	client.Sentinel.Password = query.Get("sentinel_password")
	if client.TLSConfig != nil {
		client.TLSConfig, err = tlsConfig(query)
		if err != nil {
			return config{}, err
		}
	} else if slices.ContainsFunc(tlsParameters, query.Has) {
		return config{}, errors.New("the TLS parameters need the scheme rediss://")
	}
	return config{client: client, prefix: cmp.Or(query.Get("prefix"), defaultPrefix), name: publicName(u)}, nil
}

func checkAddress(u *url.URL) error {
	switch {
	case !validDatabase.MatchString(u.Path):
		return errors.New("the path must be a database number")
	case u.User != nil && !hasPassword(u.User):
		// Some clients read redis://word@host as a password, and others as a user.
		return errors.New("write the credentials as user:password@, or :password@ for the default user")
	}
	return nil
}

func hasPassword(user *url.Userinfo) bool {
	_, set := user.Password()
	return set
}

func checkParameters(query url.Values) error {
	for name, values := range query {
		if !slices.Contains(parameters, name) {
			return unknownParameterError(name)
		}
		if len(values) > 1 && name != "addr" {
			return fmt.Errorf("%s is given twice", name)
		}
		if slices.Contains(values, "") {
			return fmt.Errorf("%s is empty", name)
		}
	}
	for _, address := range query["addr"] {
		if err := checkHost(address); err != nil && !strings.HasPrefix(address, ":") { // a port alone is on the URL's host
			return fmt.Errorf("addr: %w", err)
		}
	}
	switch {
	case query.Has("prefix") && !validPrefix.MatchString(query.Get("prefix")):
		return errors.New("prefix must be at most 64 letters, digits and _ . : / -")
	case slices.ContainsFunc(sentinelParameters, query.Has) && !query.Has("master_set"):
		return errors.New("the Sentinels' credentials need master_set")
	case query.Has("cert_file") != query.Has("key_file"):
		return errors.New("cert_file and key_file must be given together")
	}
	return nil
}

func tlsConfig(query url.Values) (*tls.Config, error) {
	// Without a ServerName, each server is checked against its own address.
	cfg := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: query.Get("server_name")}
	if query.Has("ca_file") {
		data, err := os.ReadFile(query.Get("ca_file"))
		if err != nil {
			return nil, fmt.Errorf("ca_file: %w", err)
		}
		bundle, err := certs.ParseBundle(data)
		if err != nil {
			return nil, fmt.Errorf("ca_file %s: %w", query.Get("ca_file"), err)
		}
		cfg.RootCAs = certs.Pool(bundle.Certificates)
	}
	if query.Has("cert_file") {
		cfg.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return readKeyPair(query.Get("cert_file"), query.Get("key_file"))
		}
		if _, err := cfg.GetClientCertificate(nil); err != nil {
			return nil, err
		}
	}
	return cfg, nil
}

func readKeyPair(certFile, keyFile string) (*tls.Certificate, error) {
	certPEM, err := os.ReadFile(certFile)
	if err != nil {
		return nil, fmt.Errorf("cert_file: %w", err)
	}
	keyPEM, err := os.ReadFile(keyFile)
	if err != nil {
		return nil, fmt.Errorf("key_file: %w", err)
	}
	pair, err := certs.KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, fmt.Errorf("cert_file %s and key_file %s: %w", certFile, keyFile, err)
	}
	return pair, nil
}

// publicName keeps the parts of u that tell one store from another.
func publicName(u *url.URL) string {
	query := url.Values{}
	for _, name := range []string{"master_set", "prefix"} {
		query[name] = u.Query()[name]
	}
	public := url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawQuery: query.Encode()}
	return public.String()
}
