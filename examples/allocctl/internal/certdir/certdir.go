// Package certdir keeps the certificates of one allocator in a folder:
//
//	ca/server/, ca/client/  the two authorities
//	server/                 the allocator's certificate
//	client-ca/              the client certificates that it accepts
//	clients/NAME/           what one client needs
//
// client-ca lists clients and not their CA, because deleting a file is the one
// way to revoke that Agones' allocator knows too.
package certdir

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/mtls"
)

const (
	serverCA = "ca/server"
	clientCA = "ca/client"
	server   = "server"
	allowed  = "client-ca"
	clients  = "clients"

	authorityYears = 10
)

// Dir is the folder's path. Its methods return files for [Write].
type Dir string

func (d Dir) path(parts ...string) string {
	return filepath.Join(append([]string{string(d)}, parts...)...)
}

// Init returns two new authorities and a server certificate for hosts.
func (d Dir) Init(hosts []string, notAfter time.Time) ([]File, error) {
	// Distinct names tell one allocator's CA from another's in an error.
	suffix := " CA " + strings.ToLower(rand.Text()[:6])
	until := time.Now().AddDate(authorityYears, 0, 0)
	servers, err := pki.Issue(nil, pki.Spec{Usage: pki.Authority, Name: "allocator server" + suffix, NotAfter: until})
	if err != nil {
		return nil, err
	}
	callers, err := pki.Issue(nil, pki.Spec{Usage: pki.Authority, Name: "allocator client" + suffix, NotAfter: until})
	if err != nil {
		return nil, err
	}
	leaf, err := d.server(servers, hosts, notAfter)
	return slices.Concat(d.pair(serverCA, servers), d.pair(clientCA, callers), leaf), err
}

// IssueServer returns a server certificate for hosts, or else for those of the present one.
func (d Dir) IssueServer(hosts []string, notAfter time.Time) ([]File, error) {
	authority, err := d.load(serverCA)
	if err != nil {
		return nil, err
	}
	if len(hosts) == 0 {
		present, err := d.Server()
		if err != nil {
			return nil, err
		}
		hosts = certs.Names(present.TLS.Leaf)
	}
	return d.server(authority, hosts, notAfter)
}

func (d Dir) server(authority *pki.Identity, hosts []string, notAfter time.Time) ([]File, error) {
	for _, host := range hosts {
		if !isHost(host) {
			return nil, fmt.Errorf("host %q is not a DNS name or an IP address: give it with no scheme and no port", host)
		}
	}
	leaf, err := issue(authority, pki.Spec{Usage: pki.Server, Name: "allocator", Hosts: hosts, NotAfter: notAfter})
	if err != nil {
		return nil, err
	}
	return d.pair(server, leaf), nil
}

// isHost accepts an IP address with no zone, or a DNS name that may start with a wildcard.
func isHost(host string) bool {
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.Zone() == ""
	}
	name := strings.ToLower(strings.TrimPrefix(host, "*."))
	return validation.IsDNS1123Subdomain(name) == nil
}

// IssueClient returns a client's certificate, and its entry in client-ca. The
// entry keeps the older ones, so they work until they are revoked.
func (d Dir) IssueClient(name string, notAfter time.Time) ([]File, error) {
	if err := CheckName("client", name); err != nil {
		return nil, err
	}
	authority, err := d.load(clientCA)
	if err != nil {
		return nil, err
	}
	trust, err := d.read(serverCA, "tls.crt")
	if err != nil {
		return nil, err
	}
	leaf, err := issue(authority, pki.Spec{Usage: pki.Client, Name: name, NotAfter: notAfter})
	if err != nil {
		return nil, err
	}
	older, err := os.ReadFile(d.entry(name))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return slices.Concat(
		[]File{{Path: d.entry(name), Data: slices.Concat(leaf.CertPEM, older)}},
		d.pair(filepath.Join(clients, name), leaf),
		[]File{{Path: d.path(clients, name, "ca.crt"), Data: trust}},
	), nil
}

// Server returns the allocator's certificate.
func (d Dir) Server() (*pki.Identity, error) { return d.load(server) }

// Client returns a client's credentials.
func (d Dir) Client(name string) (mtls.Secret, error) {
	if err := CheckName("client", name); err != nil {
		return mtls.Secret{}, err
	}
	leaf, err := d.load(filepath.Join(clients, name))
	if err != nil {
		return mtls.Secret{}, err
	}
	trust, err := d.read(filepath.Join(clients, name), "ca.crt")
	return mtls.Secret{Certificate: leaf.CertPEM, Key: leaf.KeyPEM, CA: trust}, err
}

// CheckName accepts what can name both a file and a Kubernetes object.
func CheckName(what, name string) error {
	if validation.IsDNS1123Label(name) != nil {
		return fmt.Errorf("%s %q: must be 1 to 63 lower-case letters and digits, with - only between them", what, name)
	}
	return nil
}

func issue(authority *pki.Identity, spec pki.Spec) (*pki.Identity, error) {
	if ca := authority.TLS.Leaf; spec.NotAfter.After(ca.NotAfter) {
		return nil, fmt.Errorf("the certificate would outlive %q, which ends on %s: ask for fewer --days",
			ca.Subject, ca.NotAfter.Format(time.DateOnly))
	}
	return pki.Issue(authority, spec)
}

func (d Dir) pair(folder string, identity *pki.Identity) []File {
	return []File{
		{Path: d.path(folder, "tls.crt"), Data: identity.CertPEM},
		{Path: d.path(folder, "tls.key"), Data: identity.KeyPEM, Private: true},
	}
}

func (d Dir) load(folder string) (*pki.Identity, error) {
	cert, err := d.read(folder, "tls.crt")
	if err != nil {
		return nil, err
	}
	key, err := d.read(folder, "tls.key")
	if err != nil {
		return nil, err
	}
	identity, err := pki.Load(cert, key)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", d.path(folder), err)
	}
	return identity, nil
}

func (d Dir) read(folder, name string) ([]byte, error) {
	data, err := os.ReadFile(d.path(folder, name))
	if errors.Is(err, fs.ErrNotExist) {
		command := "init"
		if filepath.Dir(folder) == clients {
			command = "client " + filepath.Base(folder)
		}
		return nil, fmt.Errorf(`%s does not exist: check --dir, or run "allocctl certs %s"`, d.path(folder, name), command)
	}
	return data, err
}
