package mtls

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/allocrouter/allocrouter/internal/manifest"
	"github.com/allocrouter/allocrouter/internal/poll"
)

// Dir returns a Source of one Secret for all clusters: the files tls.crt, tls.key,
// ca.crt and token in a folder, as Kubernetes mounts them. A renewal arrives within
// about a second.
func Dir(path string) Source { return folders{path, 0} }

// Dirs returns a Source of the Secrets in the folders under path, each laid out
// as for Dir. <name>/ serves the policies that name it, in any namespace, and
// <namespace>/<name>/ those of one namespace. Files in path itself serve the rest.
func Dirs(path string) Source { return folders{path, 2} }

type folders struct {
	root  string
	depth int
}

func (f folders) Watch(ctx context.Context, update func(Update)) error {
	watcher := poll.Watcher{
		Paths: []string{f.root},
		Depth: f.depth,
		Match: func(name string) bool { return slices.Contains(secretKeys, name) },
	}
	secrets, problems := f.collect(watcher.Read(), nil)
	if len(problems) > 0 {
		return errors.Join(problems...)
	}
	deliver := func() {
		sorted := slices.SortedFunc(maps.Values(secrets), compareNames)
		update(Update{Secrets: sorted, Problems: problems, Stale: errors.Join(problems...)})
	}
	deliver()
	watcher.Follow(ctx, func(files []poll.File) {
		secrets, problems = f.collect(files, secrets)
		deliver()
	})
	return nil
}

func compareNames(a, b Secret) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// collect makes a Secret of each folder's files. last has the previous ones, by folder.
func (f folders) collect(files []poll.File, last map[string]Secret) (secrets map[string]Secret, problems []error) {
	secrets = map[string]Secret{}
	for _, file := range files {
		if file.Err != nil {
			problems = append(problems, file.Err)
		}
		relative, _ := filepath.Rel(f.root, file.Path)
		folder, key := filepath.Split(relative)
		if !slices.Contains(secretKeys, key) {
			continue
		}
		secret := secrets[folder]
		was := last[folder]
		namespace, name := filepath.Split(strings.TrimSuffix(folder, string(filepath.Separator)))
		secret.Namespace = strings.TrimSuffix(namespace, string(filepath.Separator))
		secret.Name = name
		*secret.part(key) = manifest.Text(file.Data)
		// An emptied ca.crt would quietly mean the system's roots.
		if len(file.Data) == 0 && len(*was.part(key)) > 0 {
			*secret.part(key) = *was.part(key)
			problems = append(problems, fmt.Errorf("%s: has been emptied (its last contents stay in force)", file.Path))
		}
		secrets[folder] = secret
	}
	mayBeEmpty := f.depth > 0 && last != nil // the last of its subfolders was deleted
	if len(secrets) == 0 && len(problems) == 0 && !mayBeEmpty {
		return last, []error{fmt.Errorf("%s: is not a folder with a Secret's files (%s)", f.root, strings.Join(secretKeys, ", "))}
	}
	return secrets, problems
}
