package oidc

import (
	"context"
	"encoding/base64"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/allocrouter/allocrouter/allocator/server"
	"github.com/allocrouter/allocrouter/internal/devtools/issuertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t *testing.T, issuers ...*issuertest.Issuer) *Verifier {
	t.Helper()
	config := Config{Audiences: []string{"old-name", issuertest.Audience}, Logger: slog.New(slog.DiscardHandler)}
	for _, issuer := range issuers {
		config.Issuers = append(config.Issuers, Issuer{URL: issuer.URL, CAFile: issuer.CAFile})
	}
	v, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(v.Close)
	return v
}

func wantVerdict(t *testing.T, v *Verifier, token string, want error) {
	t.Helper()
	if _, _, err := v.Verify(t.Context(), token); !errors.Is(err, want) {
		t.Errorf("got %v, want %v", err, want)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for ", what)
		}
	}
}

func TestWhichTokensAreGood(t *testing.T) {
	t.Parallel()
	first, second, stranger := issuertest.Start(t), issuertest.Start(t), issuertest.Start(t)
	v := open(t, first, second)
	for _, from := range []*issuertest.Issuer{first, second} {
		issuer, subject, err := v.Verify(t.Context(), from.Token("lobby", issuertest.Claims{"aud": []string{"other", "old-name"}}))
		if issuer != from.URL || subject != "lobby" || err != nil {
			t.Errorf("got %q, %q, %v", issuer, subject, err)
		}
	}
	parts, admin := strings.Split(first.Token("lobby"), "."), strings.Split(first.Token("admin"), ".")
	withHeader := func(header string) string {
		return base64.RawURLEncoding.EncodeToString([]byte(header)) + "." + parts[1] + "."
	}
	for name, test := range map[string]struct {
		token string
		want  error
	}{
		"not a JWT":                 {"letters", errMalformed},
		"unsigned":                  {withHeader(`{"alg":"none"}`), errMalformed},
		"a shared secret":           {withHeader(`{"alg":"HS256"}`) + parts[2], errMalformed},
		"changed after its signing": {parts[0] + "." + admin[1] + "." + parts[2], errSignature},
		"another issuer":            {stranger.Token("lobby"), errIssuer},
		"another issuer's key":      {second.Token("lobby", issuertest.Claims{"iss": first.URL}), errSignature},
		"another audience":          {first.Token("lobby", issuertest.Claims{"aud": "other"}), errAudience},
		"no audience":               {first.Token("lobby", issuertest.Claims{"aud": nil}), errAudience},
		"expired":                   {first.Token("lobby", issuertest.Claims{"exp": time.Now().Unix() - 5}), errExpired},
		"no expiry":                 {first.Token("lobby", issuertest.Claims{"exp": nil}), errExpired},
		"not valid yet":             {first.Token("lobby", issuertest.Claims{"nbf": time.Now().Unix() + 1800}), errClaims},
	} {
		t.Run(name, func(t *testing.T) { wantVerdict(t, v, test.token, test.want) })
	}
	if stranger.Fetches() > 0 {
		t.Error("a token made the server call an issuer that it does not trust")
	}
}

func TestARememberedTokenExpires(t *testing.T) {
	t.Parallel()
	issuer := issuertest.Start(t)
	v := open(t, issuer)
	token := issuer.Token("lobby", issuertest.Claims{"exp": time.Now().Unix() + 4})
	wantVerdict(t, v, token, nil)
	eventually(t, "its expiry", func() bool {
		_, _, err := v.Verify(t.Context(), token)
		return errors.Is(err, errExpired)
	})
}

func TestRotation(t *testing.T) {
	t.Parallel()
	issuer := issuertest.Start(t)
	v := open(t, issuer)
	old := issuer.Token("lobby")
	wantVerdict(t, v, old, nil)

	issuer.Rotate()
	var calls sync.WaitGroup
	for range 50 {
		calls.Go(func() { wantVerdict(t, v, issuer.Token("lobby"), nil) })
	}
	calls.Wait()
	wantVerdict(t, v, old, nil)

	issuer.Rotate()
	issuer.Withdraw()
	eventually(t, "the third key", func() bool {
		_, _, err := v.Verify(t.Context(), issuer.Token("lobby"))
		return err == nil
	})
	wantVerdict(t, v, old, errSignature)
}

func TestUnknownKeysDoNotFloodTheIssuer(t *testing.T) {
	t.Parallel()
	issuer := issuertest.Start(t)
	v := open(t, issuer)
	began := time.Now()
	for range 300 {
		wantVerdict(t, v, issuer.UnknownKeyToken("lobby"), errSignature)
	}
	if most := 3 + int(time.Since(began)/retryInterval); issuer.Fetches() > most {
		t.Errorf("%d fetches, want at most %d", issuer.Fetches(), most)
	}
}

func TestAnIssuerThatIsDownFailsNoKnownKey(t *testing.T) {
	t.Parallel()
	for name, broken := range map[string]http.HandlerFunc{
		"an error": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) },
		"silence":  func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"no keys": func(w http.ResponseWriter, r *http.Request) {
			_, _ = w.Write([]byte(`{"issuer":"https://` + r.Host + `","jwks_uri":"https://` + r.Host + `/keys","keys":[]}`))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			issuer := issuertest.Start(t)
			v := open(t, issuer)
			wantVerdict(t, v, issuer.Token("before"), nil)
			issuer.Break(broken)

			ended, cancel := context.WithCancel(t.Context())
			cancel()
			_, _, _ = v.Verify(ended, issuer.UnknownKeyToken("lobby"))
			if _, _, err := v.Verify(ended, issuer.Token("during")); err != nil {
				t.Errorf("a known key waited for the fetch: %v", err)
			}
			damaged := issuer.Token("damaged")
			if _, _, err := v.Verify(ended, damaged[:len(damaged)-8]+"AAAAAAAA"); !errors.Is(err, errSignature) {
				t.Errorf("a bad signature with a known key: got %v, want %v", err, errSignature)
			}
			wantVerdict(t, v, issuer.UnknownKeyToken("lobby"), errSignature)
			wantVerdict(t, v, issuer.Token("after"), nil)
		})
	}
}

func TestAnIssuerThatIsDownAtTheStart(t *testing.T) {
	t.Parallel()
	issuer := issuertest.Start(t)
	issuer.Break(http.NotFound)
	v := open(t, issuer)
	wantVerdict(t, v, issuer.Token("lobby"), server.ErrCannotVerify)
	issuer.Break(nil)
	eventually(t, "a fetch that no token asked for", func() bool { return v.issuers[issuer.URL].keys.Load() != nil })
	wantVerdict(t, v, issuer.Token("lobby"), nil)
}

func TestOurOwnTokenFollowsNoRedirect(t *testing.T) {
	t.Parallel()
	var presented, passedOn atomic.Value
	elsewhere := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		passedOn.Store(r.Header.Get("Authorization"))
	}))
	defer elsewhere.Close()
	issuer := issuertest.Start(t)
	issuer.Break(func(w http.ResponseWriter, r *http.Request) {
		presented.Store(r.Header.Get("Authorization"))
		http.Redirect(w, r, elsewhere.URL, http.StatusFound)
	})
	tokenFile := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(tokenFile, []byte("ours\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := Issuer{URL: issuer.URL, CAFile: issuer.CAFile, TokenFile: tokenFile}.fetch(t.Context())
	if err == nil || presented.Load() != "Bearer ours" || passedOn.Load() != "" {
		t.Errorf("the issuer got %q and the other host %q: %v", presented.Load(), passedOn.Load(), err)
	}
}

// These are checked without New, which would call an issuer that is wrongly accepted.
func TestBadIssuers(t *testing.T) {
	for want, issuer := range map[string]Issuer{
		"not an https URL": {URL: "http://issuer.invalid"},
		"is not an https":  {URL: "issuer.invalid"},
		"? or #":           {URL: "https://issuer.invalid#me"},
		"the CA file":      {URL: "https://issuer.invalid", CAFile: "oidc.go"},
		"the token file":   {URL: "https://issuer.invalid", TokenFile: "missing"},
	} {
		if err := issuer.check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: %v", issuer, err)
		}
	}
	if _, err := New(Config{Issuers: []Issuer{{URL: issuertest.Start(t).URL}}}); err == nil {
		t.Error("no audience is needed")
	}
}
