package mtls

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/manifest"
	"github.com/allocrouter/allocrouter/internal/poll"
)

// trust is one reading of the client CA folder.
type trust struct {
	roots    *x509.CertPool
	fileOf   map[string]string    // by a certificate's DER
	denials  map[string]denyList  // by file name
	expiries map[string]time.Time // by file name
	problems []error

	mu       sync.RWMutex
	verified map[string]verified // by a chain's DER
}

// readTrust errs towards shutting out: a damaged CA counts for nothing, and a
// damaged deny file for what it last said. The error is what should stop a
// server from starting. It is among the result's problems too.
func readTrust(config ServerConfig, files []poll.File, last *trust) (t *trust, fatal error) {
	dir := config.ClientCADir
	t = &trust{
		roots:    x509.NewCertPool(),
		fileOf:   map[string]string{},
		denials:  map[string]denyList{},
		expiries: map[string]time.Time{},
		verified: map[string]verified{},
	}
	for _, file := range files {
		name := filepath.Base(file.Path)
		isFolder := file.Path == filepath.Clean(dir)
		err := file.Err
		switch {
		case isFolder && errors.Is(err, fs.ErrNotExist):
			t.problems = []error{err}
			return t, err // the files that follow are only remembered
		case isFolder && err != nil:
			fatal = err
		case certs.IsDenyFile(name):
			t.denials[name], err = readDenyList(file)
			if err != nil {
				t.denials[name] = last.denials[name]
				fatal = err
			}
		case err == nil || file.Data != nil:
			err = errors.Join(err, t.addRoots(file))
		}
		if err != nil {
			t.problems = append(t.problems, err)
		}
	}
	if len(t.fileOf) == 0 && !config.OptionalCertificate {
		t.problems = append(t.problems, fmt.Errorf("%s: has no *.crt or *.pem with a certificate, so no client can call", dir))
	}
	return t, fatal
}

// addRoots trusts the usable certificates in file, and reports the others.
func (t *trust) addRoots(file poll.File) error {
	bundle, err := certs.ParseBundle(manifest.Text(file.Data))
	for _, root := range bundle.Certificates {
		if t.fileOf[string(root.Raw)] == "" {
			t.fileOf[string(root.Raw)] = filepath.Base(file.Path)
			t.roots.AddCert(root)
		}
	}
	if len(bundle.Certificates) > 0 {
		t.expiries[filepath.Base(file.Path)] = firstExpiry(bundle.Certificates)
	}
	if problem := cmp.Or(err, bundle.Skipped); problem != nil {
		return fmt.Errorf("%s: %w", file.Path, problem)
	}
	return nil
}

func (t *trust) denied() (n int) {
	for _, list := range t.denials {
		n += len(list.names) + len(list.subjects)
	}
	return n
}
