package mtls

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/allocrouter/allocrouter/internal/certs"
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
		for i, problem := range state.Problems {
			if leftOut, ok := errors.AsType[*manifest.LeftOutError](problem); ok && leftOut.Name != "" {
				state.Problems[i] = &certs.SecretError{Namespace: leftOut.Namespace, Name: leftOut.Name, Err: problem}
			}
		}
		update(Update{Secrets: state.Values, Problems: state.Problems, Stale: state.Stale})
	})
}

// secretKeys are a Secret's keys, which are also its files when it is mounted.
var secretKeys = []string{"tls.crt", "tls.key", "ca.crt", "token"}

// part returns the field that holds one of secretKeys.
func (s *Secret) part(key string) *[]byte {
	switch key {
	case "tls.crt":
		return &s.Certificate
	case "tls.key":
		return &s.Key
	case "token":
		return &s.Token
	default:
		return &s.CA
	}
}

func readSecret(object *manifest.Object) (secret Secret, claimed bool) {
	if !meantAsSecret(object) {
		return secret, false
	}
	secret.Namespace, secret.Name = object.Claim("Secret", "v1", "Secret", "type", "data", "stringData", "immutable")
	extra := map[string]manifest.Value{}
	for _, section := range []string{"data", "stringData"} { // the second wins, as in Kubernetes
		for key, value := range object.Get(section).Fields() {
			switch {
			case key == "token":
				secret.Token = readToken(section, value)
			case slices.Contains(secretKeys, key):
				*secret.part(key) = value.PEM()
			default:
				extra[key] = value
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(extra)) {
		if meant := secret.misspeltKey(key, len(extra)); meant != "" {
			extra[key].Fail(fmt.Errorf("unknown key: did you mean %q?", meant))
		}
	}
	return secret, true
}

// readToken finds no fault, since the Secret may be another program's. A bad token is reported when a policy uses it.
func readToken(section string, value manifest.Value) []byte {
	text := value.Text()
	decoded, err := base64.StdEncoding.DecodeString(strings.TrimSpace(text))
	if section == "stringData" || err != nil {
		return []byte(text)
	}
	return manifest.Text(decoded)
}

// misspeltKey returns the needed key that an extra one stands for, or "". Extra
// keys are legal, and the Secret may be another program's, so resemblance alone
// proves nothing.
func (s *Secret) misspeltKey(key string, extraKeys int) string {
	key = strings.ToLower(key)
	hasHalfAPair := (s.Certificate == nil) != (s.Key == nil)
	if hasHalfAPair && strings.HasPrefix(key, "t") { // not ssl.crt or aws.key
		meant := spelling.Nearest(key, "tls.crt", "tls.key")
		if meant != "" && *s.part(meant) == nil {
			return meant
		}
	}
	// With nothing else in it, this Secret would quietly mean the system's roots.
	isOnlyKey := extraKeys == 1 && len(s.Certificate)+len(s.Key)+len(s.CA) == 0
	if isOnlyKey && (key == "ca.cert" || key == "ca.crt") {
		return "ca.crt"
	}
	return ""
}

func meantAsSecret(object *manifest.Object) bool {
	if strings.Contains(object.APIVersion, ".") {
		return false // some operators have a kind named Secret in a group of their own
	}
	if spelling.Nearest(object.Kind, "Secret") != "" {
		return true
	}
	holdsKey := object.Get("data").Get("tls.key").Present() || object.Get("stringData").Get("tls.key").Present()
	return holdsKey && object.Kind != "ConfigMap"
}
