package certdir

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/allocrouter/allocrouter/internal/certs"
)

// Allowed returns the files in client-ca that an allocator reads, by name.
func (d Dir) Allowed() ([]File, error) {
	entries, err := os.ReadDir(d.path(allowed))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var files []File
	for _, entry := range entries {
		if extension := filepath.Ext(entry.Name()); extension != ".crt" && extension != ".pem" || entry.Name()[0] == '.' {
			continue
		}
		file := File{Path: d.path(allowed, entry.Name())}
		if file.Data, err = os.ReadFile(file.Path); err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	return files, nil
}

// Revoke deletes a client's entries from client-ca, or with onlyOld all but that
// of its present certificate. It deletes nothing if another file there would
// still let the client in.
func (d Dir) Revoke(name string, onlyOld bool) (deleted []string, err error) {
	if err := CheckName("client", name); err != nil {
		return nil, err
	}
	var keep []byte
	if onlyOld {
		if keep, err = d.read(filepath.Join(clients, name), "tls.crt"); err != nil {
			return nil, err
		}
	}
	files, err := d.Allowed()
	if err != nil {
		return nil, err
	}
	var doomed, others []File
	for _, file := range files {
		if strings.HasPrefix(filepath.Base(file.Path), name+".") && !bytes.Equal(file.Data, keep) {
			doomed = append(doomed, file)
		} else {
			others = append(others, file)
		}
	}
	if len(doomed) == 0 {
		return nil, fmt.Errorf("%s has no certificate of %q to revoke", d.path(allowed), name)
	}
	for _, other := range others {
		if slices.ContainsFunc(doomed, other.admits) {
			return nil, fmt.Errorf("%s would still let %q in: delete that file first, or deny the client at the server", other.Path, name)
		}
	}
	for _, file := range doomed {
		if err := os.Remove(file.Path); err != nil {
			return deleted, err
		}
		deleted = append(deleted, file.Path)
	}
	return deleted, nil
}

// admits reports whether f holds the client's certificate or its issuer.
func (f File) admits(client File) bool {
	chain, _ := certs.Parse(client.Data) // a damaged file admits nobody
	trusted, _ := certs.Parse(f.Data)
	for _, anchor := range trusted {
		if len(chain) > 0 && (chain[0].Equal(anchor) || chain[0].CheckSignatureFrom(anchor) == nil) {
			return true
		}
	}
	return false
}
