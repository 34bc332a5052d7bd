package auth

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// Verifier is server.TokenVerifier, which is documented there.
type Verifier interface {
	Verify(ctx context.Context, token string) (issuer, subject string, err error)
}

// IdentifyBearer names the bearer of a token, as ISSUER#SUBJECT. It fails if the token is bad or its bearer denied.
func (r *Rules) IdentifyBearer(ctx context.Context, token string) (client string, err error) {
	issuer, subject, err := r.Tokens.Verify(ctx, token)
	if err != nil {
		return "", err
	}
	client = issuer + "#" + subject
	if !IsBearer(client) || strings.Contains(issuer, "#") {
		return "", errors.New("it has no subject, or its issuer is not a URL")
	}
	return client, r.CheckDenied(client)
}

// IsBearer reports whether a client is written as ISSUER#SUBJECT. No file that vouches for a certificate ends in a colon.
func IsBearer(client string) bool {
	scheme, _, _ := strings.Cut(client, "/")
	_, subject, _ := strings.Cut(client, "#")
	return strings.HasSuffix(scheme, ":") && subject != ""
}

// CheckDenied returns an error if a deny file shuts out the bearer of a token.
func (r *Rules) CheckDenied(client string) error {
	if r.Trust == nil {
		return nil
	}
	issuer, subject, _ := strings.Cut(client, "#")
	return r.Trust.CheckDenied(issuer, subject)
}

// CheckGranted returns an error if the client may use no namespace at all. The bearer
// of a token needs a grant even if there are none, since a public issuer signs for anyone.
func (r *Rules) CheckGranted(client string) error {
	if !r.HasGrants() && (r.Tokens == nil || !IsBearer(client)) {
		return nil
	}
	for _, clients := range r.grants {
		if r.isAmong(client, clients) {
			return nil
		}
	}
	return fmt.Errorf("client %.300q has no grant (fix: name it in the server's --grant)", client)
}
