package mtls

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/allocrouter/allocrouter/internal/manifest"
	"github.com/allocrouter/allocrouter/internal/spelling"
)

// Manifests returns a Source of the Secrets in YAML or JSON files, written with
// data or stringData. It reads and follows files and folders as policy.Files
// does, and may be given the same ones.
func Manifests(paths ...string) Source { return manifests(slices.Clone(paths)) }

type manifests []string

func (paths manifests) Watch(ctx context.Context, update func(Update)) error {
	return manifest.Watch(ctx, paths, readSecret, func(state manifest.State[Secret]) {
		update(Update{Secrets: state.Values, Problems: state.Problems, Stale: state.Stale})
	})
}

// secretKeys are a Secret's keys, which are also its files when it is mounted.
var secretKeys = []string{"tls.crt", "tls.key", "ca.crt"}

// part returns the field that holds one of secretKeys.
func (s *Secret) part(key string) *[]byte {
	return []*[]byte{&s.Certificate, &s.Key, &s.CA}[slices.Index(secretKeys, key)]
}

func readSecret(object *manifest.Object) (secret Secret, claimed bool) {
	if !meantAsSecret(object) {
		return secret, false
	}
	secret.Namespace, secret.Name = object.Claim("Secret", "v1", "Secret", "type", "data", "stringData", "immutable")
	typos := map[string]manifest.Value{}
	for _, section := range []string{"data", "stringData"} { // the second wins, as in Kubernetes
		for key, value := range object.Get(section).Fields() {
			if meant := spelling.Nearest(key, secretKeys...); meant != key {
				typos[meant] = value
			} else if key != "" {
				*secret.part(key) = value.PEM()
			}
		}
	}
	// A misspelt ca.crt would quietly mean the system's roots.
	for _, key := range secretKeys {
		if typo, found := typos[key]; found && *secret.part(key) == nil {
			typo.Fail(fmt.Errorf("unknown key: did you mean %q?", key))
		}
	}
	return secret, true
}

func meantAsSecret(object *manifest.Object) bool {
	holdsKey := object.Get("data").Get("tls.key").Present() || object.Get("stringData").Get("tls.key").Present()
	// Some operators have a kind named Secret in a group of their own.
	return !strings.Contains(object.APIVersion, ".") &&
		(spelling.Nearest(object.Kind, "Secret") != "" || holdsKey && object.Kind != "ConfigMap")
}
