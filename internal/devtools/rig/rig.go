// Package rig runs the allocator-server binary on loopback, for the other development tools.
package rig

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/internal/render"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// Rig is a temporary folder with the server's binary, certificates and manifests.
type Rig struct {
	dir                string
	source             string
	serverCA, clientCA *pki.Identity
}

// New builds the server from the module that the working directory is in.
func New() (*Rig, error) { return NewFrom(".") }

// NewFrom builds the server from the module that the folder source is in.
func NewFrom(source string) (*Rig, error) {
	dir, err := os.MkdirTemp("", "allocrouter")
	if err != nil {
		return nil, err
	}
	r := &Rig{
		dir:      dir,
		source:   source,
		serverCA: pki.MustIssue(nil, pki.Spec{Usage: pki.Authority, Name: "servers"}),
		clientCA: pki.MustIssue(nil, pki.Spec{Usage: pki.Authority, Name: "clients"}),
	}
	err = errors.Join(r.Build(ServerProgram), r.Write("client-ca/ca.crt", r.clientCA.CertPEM), r.RenewServerCertificate())
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Build compiles one of the programs in examples to [Rig.Path] of its name.
func (r *Rig) Build(program string) error {
	command := exec.Command("go", "build", "-o", r.Path(program), "github.com/allocrouter/allocrouter/examples/"+program)
	command.Dir = r.source
	output, err := command.CombinedOutput()
	if err != nil {
		return fmt.Errorf("building %s: %w: %s", program, err, output)
	}
	return nil
}

// Close removes the folder.
func (r *Rig) Close() { os.RemoveAll(r.dir) }

// Path returns where a file of the rig is.
func (r *Rig) Path(name string) string { return filepath.Join(r.dir, name) }

// Write replaces a file in one step.
func (r *Rig) Write(name string, parts ...[]byte) error {
	if err := os.MkdirAll(filepath.Dir(r.Path(name)), 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(r.Path(".next"), slices.Concat(parts...), 0o600); err != nil {
		return err
	}
	return os.Rename(r.Path(".next"), r.Path(name))
}

// Manifests is the name of the file that the server reads its policies and Secrets from.
const Manifests = "manifests.yaml"

// WriteManifests replaces the server's policies and Secrets.
func (r *Rig) WriteManifests(policies []policy.Policy, secrets []mtls.Secret) error {
	var documents [][]byte
	for _, s := range secrets {
		documents = append(documents, render.Secret(s))
	}
	for _, p := range policies {
		documents = append(documents, render.Policy(p))
	}
	return r.Write(Manifests, documents...)
}

// RenewServerCertificate writes tls/tls.crt and then tls/tls.key, so that for a moment they do not match.
func (r *Rig) RenewServerCertificate() error {
	server := pki.MustIssue(r.serverCA, pki.Spec{Usage: pki.Server, Name: "router", Hosts: []string{"127.0.0.1"}})
	return errors.Join(r.Write("tls/tls.crt", server.CertPEM), r.Write("tls/tls.key", server.KeyPEM))
}

// Client returns credentials that the server accepts.
func (r *Rig) Client() mtls.Secret {
	client := pki.MustIssue(r.clientCA, pki.Spec{Usage: pki.Client, Name: "load"})
	return mtls.Secret{Certificate: client.CertPEM, Key: client.KeyPEM, CA: r.serverCA.CertPEM}
}

// ClientTLS returns the settings of a client with those credentials. The server's name is not checked.
func ClientTLS(as mtls.Secret) (*tls.Config, error) {
	if len(as.Certificate) == 0 {
		return mtls.ClientConfig{CA: as.CA, ChainOnly: true}.TLS()
	}
	identity, err := pki.Load(as.Certificate, as.Key)
	if err != nil {
		return nil, err
	}
	return mtls.ClientConfig{Certificate: identity.TLS, CA: as.CA, ChainOnly: true}.TLS()
}

// Dial returns a connection with [ClientTLS] and grpc-go's default settings. It offers any protocols in ALPN, beside h2.
func Dial(address string, as mtls.Secret, protocols ...string) (*grpc.ClientConn, error) {
	config, err := ClientTLS(as)
	if err != nil {
		return nil, err
	}
	config.NextProtos = protocols
	return grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(credentials.NewTLS(config)))
}
