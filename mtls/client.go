package mtls

import (
	"crypto/tls"
	"log/slog"

	"github.com/allocrouter/allocrouter/internal/certs"
)

// ClientConfig says who a client is and which servers it trusts.
type ClientConfig struct {
	// Certificate is presented when the server asks. Nil presents none.
	Certificate *tls.Certificate
	// CA is the PEM that servers are checked against. Empty means the system's roots.
	CA []byte
	// ServerName is expected in the server's certificate. Empty means the dialled host.
	ServerName string
	// ChainOnly accepts any name in a certificate that CA signed.
	ChainOnly bool
}

// TLS returns the configuration for dialling. It keeps no session cache,
// because a resumed session would carry an old identity past a renewal.
// A member of CA that Go cannot parse is left out, with a warning to slog's
// default logger.
func (c ClientConfig) TLS() (*tls.Config, error) {
	bundle, _ := certs.ParseBundle(c.CA) // an error is returned below
	if bundle.Skipped != nil {
		slog.Warn("problem with the server CA", "error", bundle.Skipped)
	}
	return certs.ClientConfig(c).TLS()
}
