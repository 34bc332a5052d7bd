// Package annotation spells a policy's TLS settings as annotations, alike in
// files and in Kubernetes.
package annotation

import (
	"errors"
	"fmt"
	"strings"

	"github.com/allocrouter/allocrouter/internal/spelling"
)

const (
	prefix              = "allocrouter"
	serverName          = prefix + "/server-name"
	chainOnly           = prefix + "/chain-only"
	noClientCertificate = prefix + "/no-client-certificate"
	plaintext           = prefix + "/plaintext"
)

// TLS converts to and from policy.TLS, whose package imports this one.
type TLS struct {
	ServerName                                string
	ChainOnly, NoClientCertificate, Plaintext bool
}

func (t *TLS) switches() map[string]*bool {
	return map[string]*bool{chainOnly: &t.ChainOnly, noClientCertificate: &t.NoClientCertificate, plaintext: &t.Plaintext}
}

// Ours reports whether key is meant for this library, even if misspelt.
func Ours(key string) bool {
	domain, _, found := strings.Cut(key, "/")
	owner, _, _ := strings.Cut(domain, ".")
	return found && spelling.Nearest(owner, prefix) != "" ||
		spelling.Nearest(key, serverName, chainOnly, noClientCertificate, plaintext) != ""
}

// Set applies an annotation that is Ours.
func (t *TLS) Set(key, value string) error {
	switch setting := t.switches()[key]; {
	case key == serverName:
		t.ServerName = value
	case setting == nil:
		return fmt.Errorf("unknown annotation: %s", spelling.Hint(key, serverName, chainOnly, noClientCertificate, plaintext))
	case !strings.EqualFold(value, "true") && !strings.EqualFold(value, "false"):
		return errors.New(`must be "true" or "false"`)
	default:
		*setting = strings.EqualFold(value, "true")
	}
	return nil
}

// Map returns the annotations that ask for t.
func (t TLS) Map() map[string]string {
	annotations := map[string]string{}
	if t.ServerName != "" {
		annotations[serverName] = t.ServerName
	}
	for key, on := range t.switches() {
		if *on {
			annotations[key] = "true"
		}
	}
	return annotations
}
