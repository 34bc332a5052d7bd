// Package advice names the TLS settings that an error can tell a user to change.
// A policy, the local allocator and a command line each spell them differently.
package advice

// Source is where an endpoint's TLS settings were given.
type Source int

// The sources.
const (
	// Policy is a policy's annotations, and its Secret.
	Policy Source = iota
	// Local is allocator.WithLocalEndpoint, which allocator-server calls with its --local flags.
	Local
	// CommandLine is the flags of allocctl that go with --endpoint.
	CommandLine
	// Dial is the arguments of allocator.Dial.
	Dial
)

// Phrases are the parts of a fix that depend on the Source.
type Phrases struct {
	// ServerName and CA name a setting.
	ServerName, CA string
	// The others are instructions.
	UseChainOnly, UsePlaintext, UseTLS, GiveCertificate string
}

var phrases = [...]Phrases{
	Policy: {
		ServerName:      "the policy annotation allocrouter/server-name",
		CA:              "serverCa or in the Secret's ca.crt",
		UseChainOnly:    `annotate the policy with allocrouter/chain-only: "true"`,
		UsePlaintext:    `annotate the policy with allocrouter/plaintext: "true"`,
		UseTLS:          "use a policy without allocrouter/plaintext",
		GiveCertificate: "name a Secret that has one",
	},
	Local: {
		ServerName:      "--local-server-name (in Go, TLS.ServerName)",
		CA:              "ca.crt under --local-tls-dir (in Go, the local credentials)",
		UseChainOnly:    "give --local-chain-only (in Go, TLS.ChainOnly)",
		UsePlaintext:    "give --local-plaintext (in Go, TLS.Plaintext)",
		UseTLS:          "leave out --local-plaintext (in Go, TLS.Plaintext)",
		GiveCertificate: "put one in --local-tls-dir, and leave out --local-no-client-certificate (in Go, TLS.NoClientCertificate)",
	},
	CommandLine: {
		ServerName:      "--server-name",
		CA:              "--cacert, or in ca.crt under --secrets-dir",
		UseChainOnly:    "give --chain-only",
		UsePlaintext:    "give --plaintext",
		UseTLS:          "call without --plaintext",
		GiveCertificate: "give --cert and --key, or --secrets-dir",
	},
	Dial: {
		ServerName:      "ServerName in WithServerTLS",
		CA:              "the credentials' ca.crt",
		UseChainOnly:    "set ChainOnly in WithServerTLS",
		UsePlaintext:    "set Plaintext in WithServerTLS",
		UseTLS:          "leave out Plaintext in WithServerTLS",
		GiveCertificate: "give credentials that have one",
	},
}

// Phrases returns the source's own.
func (s Source) Phrases() Phrases { return phrases[s] }

// Error is a cause with its remedy.
type Error struct {
	Err error
	Fix string
}

func (e *Error) Error() string { return e.Err.Error() + " (fix: " + e.Fix + ")" }
func (e *Error) Unwrap() error { return e.Err }
