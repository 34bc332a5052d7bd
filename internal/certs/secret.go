package certs

import "fmt"

// SecretError is among a source's problems when a Secret exists, or may exist,
// but cannot be read. A policy that names it must report Err, and not that the
// Secret was not found.
type SecretError struct {
	Namespace, Name string
	// Err says why, and what to do about it.
	Err error
}

func (e *SecretError) Error() string {
	name := e.Name
	if e.Namespace != "" {
		name = e.Namespace + "/" + name
	}
	return fmt.Sprintf("Secret %q cannot be read: %v", name, e.Err)
}

func (e *SecretError) Unwrap() error { return e.Err }
