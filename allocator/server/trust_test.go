package server_test

import (
	"crypto/tls"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"

	"github.com/allocrouter/allocrouter/allocator/server"
	"github.com/allocrouter/allocrouter/internal/pki"
)

func TestOneClientIsShutOut(t *testing.T) {
	for name, prepare := range map[string]func(*world) (id *pki.Identity, revoke func(), reason string){
		"its file is deleted": func(w *world) (*pki.Identity, func(), string) {
			id := pki.MustIssue(nil, pki.Spec{Name: "leaver"})
			w.write("ca/leaver.pem", id.CertPEM)
			return id, func() { w.must(os.Remove(filepath.Join(w.dir, "ca/leaver.pem"))) }, "unknown authority"
		},
		"it is denied under a shared CA": func(w *world) (*pki.Identity, func(), string) {
			id := pki.MustIssue(w.ca, pki.Spec{Usage: pki.Client, Name: "leaver"})
			return id, func() { w.write("ca/gone.deny", []byte("leaver\n")) }, "denied by gone.deny"
		},
		"it expires": func(w *world) (*pki.Identity, func(), string) {
			end := time.Now().Add(time.Minute)
			id := pki.MustIssue(w.ca, pki.Spec{Usage: pki.Client, Name: "leaver", NotAfter: end})
			return id, func() { time.Sleep(time.Until(end)) }, "expired"
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachLayout(t, func(w *world) {
				id, revoke, reason := prepare(w)
				time.Sleep(2 * time.Second)
				leaver, stayer := w.client(id), w.named("stayer")
				if leaver.served() != 3 || stayer.served() != 3 {
					w.Fatal("not served at first")
				}
				revoke()
				time.Sleep(5 * time.Second)
				if leaver.conn.GetState() == connectivity.Ready || leaver.served() != 0 {
					w.Error("it is still connected, or served")
				}
				if stayer.conn.GetState() != connectivity.Ready || stayer.served() != 3 {
					w.Error("another client noticed")
				}
				w.expect(w.log(), `msg="client shut out" subject="CN=leaver"`, reason)
			})
		})
	}
}

func TestAResumedSessionIsCheckedAgain(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		inWorld(t, func(w *world) {
			c := w.named("leaver")
			c.tls.MaxVersion = version
			ask := func() (answer string, resumed bool) {
				conn := c.dial()
				_, _ = io.WriteString(conn, "POST /gameserverallocation HTTP/1.0\r\n\r\n")
				text, _ := io.ReadAll(conn)
				return string(text), conn.ConnectionState().DidResume
			}
			ask()
			if answer, resumed := ask(); !resumed || !strings.Contains(answer, "200 OK") {
				w.Fatalf("resumed: %v, %s", resumed, answer)
			}
			w.write("ca/gone.deny", []byte("leaver"))
			time.Sleep(2 * time.Second)
			if answer, _ := ask(); answer != "" {
				w.Errorf("got %s", answer)
			}
		})
	}
}

func TestACallInFlightOutlivesItsClientsTrust(t *testing.T) {
	onEachLayout(t, func(w *world) {
		c := w.named("leaver")
		w.eu.SetDelay(8 * time.Second)
		w.write("ca/gone.deny", []byte("leaver"))
		first := make(chan error)
		go func() { _, err := c.allocate(""); first <- err }()
		time.Sleep(5 * time.Second)
		_, err := c.allocate("")
		w.expectCode(err, codes.Unauthenticated)
		w.must(<-first)
	})
}

func TestRejectionsAreLoggedAtALimitedRate(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.client(pki.MustIssue(nil, pki.Spec{Name: "unknown\nlevel=ERROR"}))
		for range 50 {
			c.post(c.h1, nil)
		}
		if log := w.log(); strings.Count(log, "client certificate rejected") != 10 || strings.Contains(log, "\nlevel=ERROR") {
			w.Error(log)
		}
	})
}

func TestGrants(t *testing.T) {
	inWorld(t, func(w *world) {
		partnerCA := pki.MustIssue(nil, pki.Spec{Name: "partner"})
		w.write("ca/partner.crt", partnerCA.CertPEM)
		time.Sleep(2 * time.Second)
		for c, want := range map[*client][2]codes.Code{
			w.named("arena"):  {codes.OK, codes.PermissionDenied},
			w.named("admin"):  {codes.OK, codes.OK},
			w.named("nobody"): {codes.PermissionDenied, codes.PermissionDenied},
			w.client(pki.MustIssue(partnerCA, pki.Spec{Usage: pki.Client, Name: "admin"})): {codes.PermissionDenied, codes.OK},
		} {
			for i, namespace := range []string{"", "other"} {
				_, err := c.allocate(namespace)
				w.expectCode(err, want[i])
			}
		}
	}, server.WithGrant("default", "studio.crt/arena"), server.WithGrant("*", "studio.crt/admin"), server.WithGrant("other", "partner.crt"))
}

func TestAPinnedNamespaceIsTheDefault(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.named("matchmaker")
		name, err := c.allocate("")
		w.must(err)
		w.expect(name, "us-")
		_, err = c.allocate("default")
		w.expectCode(err, codes.PermissionDenied)
	}, server.WithPinnedNamespace("other"))
}
