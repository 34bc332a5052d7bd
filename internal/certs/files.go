package certs

import (
	"path/filepath"
	"strings"
)

// IsCAFile reports whether a file of this name in a client CA folder may hold trusted certificates.
func IsCAFile(name string) bool {
	extension := strings.ToLower(filepath.Ext(name))
	return extension == ".crt" || extension == ".pem"
}

// IsDenyFile reports whether it lists clients to shut out. That takes in
// alice.deny.crt too, which must not be read as trust.
func IsDenyFile(name string) bool { return strings.Contains(strings.ToLower(name)+".", ".deny.") }
