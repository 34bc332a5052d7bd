// Package rig runs the allocator-server binary on loopback, for the benchmark and the soak.
package rig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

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
	serverCA, clientCA *pki.Identity
}

// New builds the server from the module that the working directory is in.
func New() (*Rig, error) {
	dir, err := os.MkdirTemp("", "allocrouter")
	if err != nil {
		return nil, err
	}
	r := &Rig{
		dir:      dir,
		serverCA: pki.MustIssue(nil, pki.Spec{Usage: pki.Authority, Name: "servers"}),
		clientCA: pki.MustIssue(nil, pki.Spec{Usage: pki.Authority, Name: "clients"}),
	}
	output, err := exec.Command("go", "build", "-o", r.Path("allocator-server"), "github.com/allocrouter/allocrouter/examples/allocator-server").CombinedOutput()
	if err != nil {
		err = fmt.Errorf("building the server: %w: %s", err, output)
	}
	if err = errors.Join(err, r.Write("client-ca/ca.crt", r.clientCA.CertPEM), r.RenewServerCertificate()); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Close removes the folder.
func (r *Rig) Close() { os.RemoveAll(r.dir) }

// Path returns where a file of the rig is.
func (r *Rig) Path(name string) string { return filepath.Join(r.dir, name) }

// Write replaces a file in one step.
func (r *Rig) Write(name string, parts ...[]byte) error {
	var content []byte
	for _, part := range parts {
		content = append(content, part...)
	}
	return errors.Join(os.MkdirAll(filepath.Dir(r.Path(name)), 0o700), os.WriteFile(r.Path(".next"), content, 0o600), os.Rename(r.Path(".next"), r.Path(name)))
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

// Dial returns a connection with grpc-go's default settings. The server's name is not checked.
func Dial(address string, as mtls.Secret) (*grpc.ClientConn, error) {
	identity, err := pki.Load(as.Certificate, as.Key)
	if err != nil {
		return nil, err
	}
	config, err := mtls.ClientConfig{Certificate: identity.TLS, CA: as.CA, ChainOnly: true}.TLS()
	if err != nil {
		return nil, err
	}
	return grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(credentials.NewTLS(config)))
}
