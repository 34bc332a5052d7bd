package certdir

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/manifest"
)

// entry is the file in client-ca with a client's certificates. It keeps its name
// through renewals, because allocator-server knows the client by it.
func (d Dir) entry(client string) string { return d.path(allowed, client+".crt") }

// Denies reports whether allocator-server reads f as a list of clients to shut out.
func (f File) Denies() bool { return certs.IsDenyFile(filepath.Base(f.Path)) }

// ClientCA returns the files in client-ca that an allocator reads, by name.
func (d Dir) ClientCA() ([]File, error) {
	entries, err := os.ReadDir(d.path(allowed))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var files []File
	for _, entry := range entries {
		if !isReadByAllocator(entry.Name()) {
			continue
		}
		file := File{Path: d.path(allowed, entry.Name())}
		file.Data, err = os.ReadFile(file.Path)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	return files, nil
}

func isReadByAllocator(name string) bool {
	hidden := name[0] == '.'
	return !hidden && (certs.IsCAFile(name) || certs.IsDenyFile(name))
}

// Revoke deletes a client's entry from client-ca, and returns its path.
func (d Dir) Revoke(name string) (string, error) {
	listed, err := d.listed(name)
	if err != nil {
		return "", err
	}
	if err := d.checkNotTrustedElsewhere(name, listed); err != nil {
		return "", err
	}
	return d.entry(name), os.Remove(d.entry(name))
}

// RevokeOld returns a client's entry with its present certificate alone.
func (d Dir) RevokeOld(name string) (File, error) {
	listed, err := d.listed(name)
	if err != nil {
		return File{}, err
	}
	present, err := d.load(filepath.Join(clients, name))
	if err != nil {
		return File{}, err
	}
	older := slices.DeleteFunc(listed, present.TLS.Leaf.Equal)
	if len(older) == 0 {
		return File{}, fmt.Errorf("%s has no older certificate", d.entry(name))
	}
	return File{Path: d.entry(name), Data: present.CertPEM}, d.checkNotTrustedElsewhere(name, older)
}

func (d Dir) listed(name string) ([]*x509.Certificate, error) {
	if err := CheckName("client", name); err != nil {
		return nil, err
	}
	data, err := os.ReadFile(d.entry(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s does not exist, so there is nothing to revoke", d.entry(name))
	}
	listed, _ := certs.ParseBundle(manifest.Text(data)) // a damaged entry can still be deleted
	return listed.Certificates, err
}

// checkNotTrustedElsewhere fails if another file would still let in one of the client's certificates.
func (d Dir) checkNotTrustedElsewhere(name string, revoked []*x509.Certificate) error {
	files, err := d.ClientCA()
	if err != nil {
		return err
	}
	for _, file := range files {
		if file.Path == d.entry(name) || file.Denies() {
			continue
		}
		anchors, _ := certs.ParseBundle(manifest.Text(file.Data))
		if trustsAny(anchors.Certificates, revoked) {
			return fmt.Errorf("%s trusts %q too, so deleting the client's own file would not shut it out: "+
				"delete that one first or, in place of revoking, write the name in a *.deny file there", file.Path, name)
		}
	}
	return nil
}

func trustsAny(anchors, leaves []*x509.Certificate) bool {
	for _, anchor := range anchors {
		for _, leaf := range leaves {
			if leaf.Equal(anchor) || leaf.CheckSignatureFrom(anchor) == nil {
				return true
			}
		}
	}
	return false
}
