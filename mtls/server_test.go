package mtls_test

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/mtls"
)

// serverFiles is a server's two folders.
type serverFiles struct {
	*testing.T
	mtls.ServerConfig
}

func newServerFiles(t *testing.T) serverFiles {
	f := serverFiles{t, mtls.ServerConfig{Dir: t.TempDir(), ClientCADir: t.TempDir(), Logger: slog.New(slog.DiscardHandler)}}
	own := pki.MustIssue(nil, pki.Spec{Usage: pki.Server})
	f.put(f.Dir, "tls.crt", own.CertPEM)
	f.put(f.Dir, "tls.key", own.KeyPEM)
	return f
}

// put writes a file, and lets a running server see it.
func (f serverFiles) put(dir, name string, data []byte) {
	if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
		f.Fatal(err)
	}
	time.Sleep(2 * time.Second)
}

func (f serverFiles) open() *mtls.Server {
	s, err := mtls.NewServer(f.ServerConfig)
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(s.Close)
	return s
}

func (f serverFiles) identifies(s *mtls.Server, id *pki.Identity, want string) {
	f.Helper()
	chain, _ := certs.Parse(id.CertPEM)
	if got, err := s.Identify(chain); got != want || (err == nil) != (want != "") {
		f.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestServerCertificateRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newServerFiles(t)
		s := f.open()
		presented := func() *x509.Certificate { pair, _ := s.TLS().GetCertificate(nil); return pair.Leaf }
		old, renewed := presented(), pki.MustIssue(nil, pki.Spec{Usage: pki.Server})
		f.put(f.Dir, "tls.crt", renewed.CertPEM)
		if !presented().Equal(old) || !errors.Is(errors.Join(s.Problems()...), certs.ErrKeyMismatch) {
			t.Errorf("half a renewal: problems %v", s.Problems())
		}
		f.put(f.Dir, "tls.key", renewed.KeyPEM)
		if !presented().Equal(renewed.TLS.Leaf) || errors.Is(errors.Join(s.Problems()...), certs.ErrKeyMismatch) {
			t.Errorf("a whole renewal: problems %v", s.Problems())
		}
	})
}

func TestServerTrustFollowsItsFolder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ca := newServerFiles(t), pki.MustIssue(nil, pki.Spec{Name: "ca"})
		s := f.open()
		alice := pki.MustIssue(ca, pki.Spec{Usage: pki.Client, Name: "alice"})
		bob := pki.MustIssue(ca, pki.Spec{Usage: pki.Client, Hosts: []string{"bob.test"}})
		f.identifies(s, alice, "")
		f.put(f.ClientCADir, "alice.pem", alice.CertPEM)
		f.identifies(s, alice, "alice.pem/alice")
		f.identifies(s, bob, "")
		f.put(f.ClientCADir, "ca.crt", ca.CertPEM)
		f.put(f.ClientCADir, "alice.pem", []byte("damaged"))
		f.identifies(s, alice, "ca.crt/alice")
		f.identifies(s, bob, "ca.crt/bob.test")
		f.identifies(s, pki.MustIssue(ca, pki.Spec{Usage: pki.Server, Name: "a server"}), "")
		if problems := fmt.Sprint(s.Problems()); !strings.Contains(problems, "alice.pem: not PEM") {
			t.Error(problems)
		}
		if err := os.RemoveAll(f.ClientCADir); err != nil {
			t.Fatal(err)
		}
		time.Sleep(2 * time.Second)
		f.identifies(s, bob, "")
	})
}

func TestServerDenyFiles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca := pki.MustIssue(nil, pki.Spec{Name: "ca"})
		team := pki.MustIssue(ca, pki.Spec{Name: "team"})
		alice := pki.MustIssue(team, pki.Spec{Usage: pki.Client, Name: "alice"})
		bob := pki.MustIssue(team, pki.Spec{Usage: pki.Client, Name: "bob"})
		for name, data := range map[string][]byte{
			"names.deny":       []byte("\ufeff# left\r\n\r\n  alice\t# in May\r\n"),
			"dashes.deny":      []byte("# ----- gone -----\nalice"),
			"subject.deny":     []byte("CN=alice"),
			"mixed.deny":       slices.Concat(bytes.TrimSpace(pki.MustIssue(nil, pki.Spec{Name: "carol"}).CertPEM), []byte("alice\n")),
			"whole.DENY.txt":   []byte(`"ca.crt/alice"`),
			"alice.crt.deny":   alice.CertPEM, // with the intermediate that bob shares
			"alice.deny.crt":   slices.Concat(alice.CertPEM, ca.CertPEM),
			"from-office.deny": []byte("\xff\xfea\x00l\x00i\x00c\x00e\x00"),
		} {
			f := newServerFiles(t)
			f.put(f.ClientCADir, "ca.crt", ca.CertPEM)
			f.put(f.ClientCADir, name, data)
			s := f.open()
			f.identifies(s, alice, "")
			f.identifies(s, bob, "ca.crt/bob")

			f.put(f.ClientCADir, name, alice.CertPEM[:100])
			f.identifies(s, alice, "")
			if _, err := mtls.NewServer(f.ServerConfig); err == nil || !strings.Contains(err.Error(), name) {
				t.Errorf("a start with a damaged %s: %v", name, err)
			}
			f.put(f.ClientCADir, name, nil)
			f.identifies(s, alice, "ca.crt/alice")
		}
	})
}

func TestServerTrustsTheUsableMembersOfABundle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newServerFiles(t)
		ca := pki.MustIssue(nil, pki.Spec{Name: "ca"})
		f.put(f.ClientCADir, "all.pem", slices.Concat(pki.Unparsable(), ca.CertPEM))
		s := f.open()
		f.identifies(s, pki.MustIssue(ca, pki.Spec{Usage: pki.Client, Name: "alice"}), "all.pem/alice")
		if problems := fmt.Sprint(s.Problems()); !strings.Contains(problems, "all.pem: only 1 of its 2 certificates can be trusted") {
			t.Error(problems)
		}
	})
}

func TestServerWarnsOfAClientCAsExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const day = 24 * time.Hour
		ca := func(name string, days time.Duration) []byte {
			return pki.MustIssue(nil, pki.Spec{Name: name, NotAfter: time.Now().Add(days * day)}).CertPEM
		}
		var logged bytes.Buffer
		f := newServerFiles(t)
		f.Logger = slog.New(slog.NewTextHandler(&logged, nil))
		f.put(f.ClientCADir, "renewed.crt", slices.Concat(ca("studio", 1), ca("studio", 300)))
		f.put(f.ClientCADir, "bundle.crt", slices.Concat(ca("studio", 300), ca("partner", 14)))
		f.put(f.ClientCADir, "old.crt", ca("old", -1))
		s := f.open()
		if left := time.Until(s.ClientCAExpiries()["bundle.crt"]).Round(day); left != 14*day {
			t.Errorf("the bundle has %v left", left)
		}
		time.Sleep(time.Hour + time.Minute)
		s.Close()
		for text, want := range map[string]int{`expires soon" file=bundle.crt`: 2, `cannot call" file=old.crt`: 2, "renewed.crt": 0} {
			if got := strings.Count(logged.String(), text); got != want {
				t.Errorf("%s is logged %d times, want %d:\n%s", text, got, want, &logged)
			}
		}
	})
}
