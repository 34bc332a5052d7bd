package mtls

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"

	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/manifest"
	"github.com/allocrouter/allocrouter/internal/poll"
)

// trust is one reading of the client CA folder.
type trust struct {
	roots    *x509.CertPool
	fileOf   map[string]string   // by a certificate's DER
	denials  map[string]denyList // by file name
	problems []error

	mu       sync.RWMutex
	verified map[string]verified // by a chain's DER
}

// readTrust errs towards shutting out: a damaged CA file counts for nothing, and
// a damaged deny file for what it last said. The error is what should stop a
// server from starting. It is among the result's problems too.
func readTrust(dir string, files []poll.File, last *trust) (t *trust, fatal error) {
	t = &trust{roots: x509.NewCertPool(), fileOf: map[string]string{}, denials: map[string]denyList{}, verified: map[string]verified{}}
	for _, file := range files {
		name, err := filepath.Base(file.Path), file.Err
		switch {
		case file.Path == filepath.Clean(dir) && errors.Is(err, fs.ErrNotExist):
			t.problems = []error{err}
			return t, err // the files that follow are only remembered
		case file.Path == filepath.Clean(dir) && err != nil:
			fatal = err
		case certs.IsDenyFile(name):
			if err == nil {
				t.denials[name], err = readDenyList(file)
			}
			if err != nil {
				t.denials[name], fatal = last.denials[name], err
			}
		case err == nil || file.Data != nil:
			err = errors.Join(err, t.addRoots(file))
		}
		if err != nil {
			t.problems = append(t.problems, err)
		}
	}
	if len(t.fileOf) == 0 {
		t.problems = append(t.problems, fmt.Errorf("%s: has no *.crt or *.pem with a certificate, so no client can call", dir))
	}
	return t, fatal
}

func (t *trust) addRoots(file poll.File) error {
	roots, err := certs.Parse(manifest.Text(file.Data))
	if err != nil {
		return fmt.Errorf("%s: %w", file.Path, err)
	}
	for _, root := range roots {
		if t.fileOf[string(root.Raw)] == "" {
			t.fileOf[string(root.Raw)] = filepath.Base(file.Path)
			t.roots.AddCert(root)
		}
	}
	return nil
}

func (t *trust) denied() (n int) {
	for _, list := range t.denials {
		n += len(list)
	}
	return n
}
