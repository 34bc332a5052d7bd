package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/allocator/redisstore"
	"github.com/allocrouter/allocrouter/internal/devtools/valkeytest"
	"github.com/allocrouter/allocrouter/internal/pki"
)

func TestMalformedURLs(t *testing.T) {
	// With an ended context, a URL that is wrongly accepted still dials nothing.
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	tests := map[string]string{
		"":                                                "must start with",
		"host:6379":                                       "must start with",
		"s3cret@host":                                     "must start with",
		"redis:s3cret@host":                               "must start with",
		"https://:s3cret@host":                            "must start with",
		"redis://user:s3cret":                             "want redis://",
		"redis://:s3cret%zz@host":                         "percent-encode",
		"redis://:s3cret word@host":                       "percent-encode",
		"redis://user:s3cret/x@host":                      "percent-encode",
		"redis://user:12/s3cret@host":                     "percent-encode",
		"redis://user:12?s3cret@host":                     "percent-encode",
		"redis://:x@s3cret#x@host":                        "percent-encode",
		"redis://s3cret@host":                             ":password@",
		"redis://:s3cret@":                                "no host",
		"redis://:s3cret@a,b":                             "addr parameters",
		"redis://host/s3cret":                             "database number",
		"redis://host?password=s3cret":                    "is not one of prefix",
		"redis://host?sentinel_password=x&s3cret":         "is not one of prefix",
		"redis://host?sentinel_password=s3cret%":          "malformed",
		"redis://host?sentinel_password=s3cret":           "need master_set",
		"redis://host?prefix=a&prefix=b":                  "prefix is given twice",
		"redis://host?prefix=":                            "prefix is empty",
		"redis://host?prefix={a}":                         "prefix must be",
		"redis://host?ca_file=ca.crt":                     "rediss://",
		"rediss://:s3cret@host?ca_file=missing.crt":       "ca_file: open missing.crt",
		"rediss://host?ca_file=url.go":                    "ca_file url.go",
		"rediss://host?cert_file=tls.crt":                 "together",
		"rediss://host?cert_file=url.go&key_file=url.go":  "cert_file url.go",
		"rediss://host?cert_file=url.go&key_file=missing": "key_file: open missing",
	}
	for raw, want := range tests {
		t.Run(raw, func(t *testing.T) {
			_, err := redisstore.Open(ctx, raw)
			wantError(t, err, "invalid URL")
			wantError(t, err, want)
		})
	}
}

// wantOpenError waits for Open to give up by itself.
func wantOpenError(t *testing.T, url, want string) error {
	t.Helper()
	_, err := redisstore.Open(t.Context(), url)
	wantError(t, err, want)
	return err
}

func withParameter(t *testing.T, raw, name, value string) string {
	t.Helper()
	u, err := url.Parse(raw)
	if err != nil {
		t.Fatal(err)
	}
	query := u.Query()
	query.Set(name, value)
	u.RawQuery = query.Encode()
	return u.String()
}

func TestRefusalsFailOpenAtOnce(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, valkeytest.Options{Password: password})
	secure := valkeytest.Start(t, valkeytest.Options{TLS: true})
	otherCA := filepath.Join(t.TempDir(), "other.crt")
	if err := os.WriteFile(otherCA, pki.MustIssue(nil, pki.Spec{Name: "other"}).CertPEM, 0o600); err != nil {
		t.Fatal(err)
	}
	tests := map[string]string{
		"redis://:s3cret-but-wrong@" + server.Addr():                "WRONGPASS",
		"redis://" + server.Addr():                                  "NOAUTH",
		addUser(server, permissions) + "?prefix=other":              "NOPERM",
		withParameter(t, secure.URL(), "ca_file", otherCA):          "unknown authority",
		withParameter(t, secure.URL(), "server_name", "wrong.test"): "not wrong.test",
	}
	for url, want := range tests {
		if err := wantOpenError(t, url, want); errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Open kept trying: %v", err)
		}
	}
	open(t, withParameter(t, secure.URL(), "server_name", "valkey.test"))
}

func TestOpenGivesUpWithTheCause(t *testing.T) {
	t.Parallel()
	dead := valkeytest.Start(t, valkeytest.Options{Password: password})
	dead.Kill()
	limited := valkeytest.Start(t, valkeytest.Options{})
	noAuth := valkeytest.Start(t, valkeytest.Options{Config: []string{`rename-command AUTH ""`, `rename-command HELLO ""`}})
	web := httptest.NewServer(http.NotFoundHandler())
	defer web.Close()
	tests := map[string]string{
		dead.URL():                                "connection refused",
		addUser(limited, permissions+" -zadd"):    "run",
		limited.URL() + "/99":                     "DB index is out of range",
		"redis://:s3cret@" + noAuth.Addr():        "unknown command",
		"redis://" + web.Listener.Addr().String(): "cannot use",
	}
	// Each takes 5 s, so they run together.
	errs := map[string]chan error{}
	for url := range tests {
		done := make(chan error, 1)
		errs[url] = done
		go func() {
			_, err := redisstore.Open(t.Context(), url)
			done <- err
		}()
	}
	for url, want := range tests {
		err := <-errs[url]
		t.Log(err)
		wantError(t, err, want)
	}
}

func TestOpenWaitsForAServerThatIsStarting(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, valkeytest.Options{})
	server.Do("CONFIG", "SET", "maxmemory", "1")
	done := make(chan error, 1)
	go func() {
		opened, err := redisstore.Open(t.Context(), server.URL())
		if err == nil {
			err = opened.Close()
		}
		done <- err
	}()
	eventually(t, "a first attempt", func() bool { return server.Info("cmdstat_eval") != "" })
	server.Restart()
	if err := <-done; err != nil {
		t.Error(err)
	}
}

func TestOpenEndsWithItsContext(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, valkeytest.Options{})
	server.Pause()
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(50*time.Millisecond, cancel)
	_, err := redisstore.Open(ctx, server.URL())
	if !errors.Is(err, context.Canceled) {
		t.Errorf("error = %v", err)
	}
	wantError(t, err, "no answer")
}

func TestPrintingShowsNoPassword(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, valkeytest.Options{Password: password})
	opened := open(t, server.URL()+"/1?prefix=eu")
	if got, want := opened.String(), "redis://"+server.Addr()+"/1?prefix=eu"; got != want {
		t.Errorf("String() = %q, want %q", got, want)
	}
	if printed := fmt.Sprintf("%v %+v %#v", opened, opened, opened); strings.Contains(printed, "s3cret") {
		t.Error(printed)
	}
}

func TestClosedStoreFails(t *testing.T) {
	t.Parallel()
	opened := open(t, valkeytest.Start(t, valkeytest.Options{}).URL())
	opened.Close()
	_, err := opened.Check(t.Context(), 1)
	wantError(t, err, "closing")
}
