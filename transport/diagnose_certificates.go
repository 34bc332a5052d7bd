package transport

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allocrouter/allocrouter/internal/advice"
	"github.com/allocrouter/allocrouter/internal/certs"
)

// explainServerCertificate is for a server's certificate that our verifier refused.
func explainServerCertificate(target Target, invalid *tls.CertificateVerificationError) *Error {
	say := target.GivenIn.Phrases()
	leaf := invalid.UnverifiedCertificates[0]
	failure := &Error{Stage: StageServerCertificate, Err: invalid.Err}
	if wrongName, ok := errors.AsType[x509.HostnameError](invalid.Err); ok {
		return explainWrongName(leaf, wrongName.Host, say)
	}
	if unusable, ok := errors.AsType[x509.CertificateInvalidError](invalid.Err); ok {
		return explainUnusable(invalid.UnverifiedCertificates, unusable)
	}
	_, unknownCA := errors.AsType[x509.UnknownAuthorityError](invalid.Err)
	_, noSystemRoots := errors.AsType[x509.SystemRootsError](invalid.Err)
	addCA := fmt.Sprintf("put the CA %q in %s", leaf.Issuer, say.CA)
	switch {
	case !unknownCA && !noSystemRoots:
		// The verifier's reason is all that is known.
	case strings.Contains(invalid.Err.Error(), "insecure algorithm"): // x509 keeps this cause only as text
		failure.Fix = "have the server's certificates signed with SHA-256 or stronger"
	case target.TLS.RootCAs == nil:
		failure.Fix = "no CA was given, so the system's roots were used; " + addCA
	default:
		failure.Fix = addCA
	}
	return failure
}

func explainWrongName(leaf *x509.Certificate, host string, say advice.Phrases) *Error {
	names := certs.Names(leaf)
	if len(names) == 0 {
		return &Error{
			Stage: StageServerCertificate,
			Err:   errors.New("it has no names at all (no subject alternative name)"),
			Fix:   "reissue it with the endpoint's name, or check the chain alone: " + say.UseChainOnly,
		}
	}
	return &Error{
		Stage: StageServerCertificate,
		Err:   fmt.Errorf("it is valid for %s, not for %s", strings.Join(names, ", "), host),
		Fix:   "use one of those as the endpoint, or set the expected name with " + say.ServerName,
	}
}

func explainUnusable(chain []*x509.Certificate, unusable x509.CertificateInvalidError) *Error {
	failure := &Error{Stage: StageServerCertificate, Err: unusable}
	cert := unusable.Cert
	outOfDate := unusable.Reason == x509.Expired
	switch {
	case outOfDate && time.Now().Before(cert.NotBefore):
		failure.Fix = fmt.Sprintf("%q is not valid yet: correct this host's clock, or that of its issuer", cert.Subject)
	case outOfDate && cert.Equal(chain[0]):
		failure.Fix = "renew the server's certificate, or correct this host's clock"
	case outOfDate:
		failure.Fix = fmt.Sprintf("renew the CA %q, or correct this host's clock", cert.Subject)
	case unusable.Reason == x509.IncompatibleUsage && !allowsUsage(chain[0], x509.ExtKeyUsageServerAuth):
		failure.Err = fmt.Errorf("%w: %s", unusable, describeUsage(chain[0], x509.ExtKeyUsageServerAuth))
		failure.Fix = "reissue the server's certificate for server use"
	}
	return failure
}

// explainClientCertificate is for a connection that ended with err after the server
// had asked for our certificate. A server seldom says why, so ours is examined first.
func explainClientCertificate(presented *tls.Certificate, err error, say advice.Phrases) *Error {
	failure := &Error{Stage: StageClientCertificate, Err: err}
	if len(presented.Certificate) == 0 {
		failure.Fix = "the server wants a client certificate and we sent none; " + say.GiveCertificate
		return failure
	}
	chain, parseErr := x509.ParseCertificates(slices.Concat(presented.Certificate...))
	if parseErr != nil {
		failure.Fix = "our certificate is damaged; replace it"
		return failure
	}
	failure.Fix = clientChainFix(chain)
	if failure.Fix == "" {
		failure.Fix = clientAlertFix(chain[0], peerAlert(err))
	}
	return failure
}

// clientChainFix names a fault for which any server would refuse chain, or returns "".
func clientChainFix(chain []*x509.Certificate) string {
	now := time.Now()
	for i, cert := range chain {
		name := fmt.Sprintf("our certificate %q", cert.Subject)
		if i > 0 {
			name = fmt.Sprintf("the CA %q in our chain", cert.Subject)
		}
		switch {
		case now.After(cert.NotAfter):
			return fmt.Sprintf("%s expired on %s; renew it", name, cert.NotAfter.Format(time.RFC3339))
		case now.Before(cert.NotBefore):
			return fmt.Sprintf("%s is not valid before %s; wait, or correct its issuer's clock", name, cert.NotBefore.Format(time.RFC3339))
		case !allowsUsage(cert, x509.ExtKeyUsageClientAuth):
			return fmt.Sprintf("reissue %s for client use: %s", name, describeUsage(cert, x509.ExtKeyUsageClientAuth))
		}
	}
	return ""
}

func clientAlertFix(ours *x509.Certificate, alert string) string {
	switch alert {
	case "unknown certificate authority":
		return fmt.Sprintf("add our certificate %q or its issuer %q to the allocator's client CAs", ours.Subject, ours.Issuer)
	case "expired certificate":
		return "by this host's clock ours is valid: check the server's clock, and the dates of the CA that it trusts"
	case "revoked certificate":
		return fmt.Sprintf("get a new certificate in place of %q", ours.Subject)
	case "bad certificate": // all that Agones ever says
		return fmt.Sprintf("the server's log has the reason; check that our certificate %q or its issuer %q is in its client CAs",
			ours.Subject, ours.Issuer)
	case "":
		return fmt.Sprintf("the server hung up after seeing %q and gave no reason; look at its log", ours.Subject)
	default:
		return fixCall
	}
}

func allowsUsage(cert *x509.Certificate, usage x509.ExtKeyUsage) bool {
	unrestricted := len(cert.ExtKeyUsage) == 0 && len(cert.UnknownExtKeyUsage) == 0
	return unrestricted || slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageAny) || slices.Contains(cert.ExtKeyUsage, usage)
}

func describeUsage(cert *x509.Certificate, missing x509.ExtKeyUsage) string {
	var usages []string
	for _, usage := range cert.ExtKeyUsage {
		usages = append(usages, usage.String())
	}
	for _, oid := range cert.UnknownExtKeyUsage {
		usages = append(usages, oid.String())
	}
	return fmt.Sprintf("its extended key usage is %s, and lacks %s", strings.Join(usages, ", "), missing)
}
