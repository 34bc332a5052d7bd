package mtls_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/mtls"
)

// writeFiles writes the files, by path, under dir.
func writeFiles(dir string, files map[string]string) (err error) {
	for name, text := range files {
		path := filepath.Join(dir, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600))
	}
	return err
}

func secretFiles(t *testing.T, dir string, files map[string]string) string {
	t.Helper()
	if err := writeFiles(dir, files); err != nil {
		t.Fatal(err)
	}
	return dir
}

func firstSecrets(source mtls.Source) (update mtls.Update, err error) {
	once, cancel := context.WithCancel(context.Background())
	cancel()
	err = source.Watch(once, func(u mtls.Update) { update = u })
	return update, err
}

func listSecrets(u mtls.Update) string {
	var parts []string
	for _, s := range u.Secrets {
		parts = append(parts, fmt.Sprintf("%s/%s=%s,%s,%s", s.Namespace, s.Name, s.Certificate, s.Key, s.CA))
	}
	return strings.Join(parts, " ")
}

const secretHeader = "apiVersion: v1\nkind: Secret\nmetadata: {name: client, namespace: mm}\n"

func TestManifestsReadDataAndStringData(t *testing.T) {
	id := pki.MustIssue(nil, pki.Spec{Usage: pki.Client, Name: "router"})
	encoded := base64.StdEncoding.EncodeToString
	text := secretHeader + fmt.Sprintf("stringData: {tls.key: %q}\n", id.KeyPEM) +
		fmt.Sprintf("data: {tls.crt: %s, tls.key: b2xk, tls.csr: b2xk, ca.crt: ''}\n", encoded(id.CertPEM)) +
		"---\n{apiVersion: vault.example.com/v1, kind: Secret, spec: {}}\n---\n{kind: GameServerAllocationPolicy}\n"
	got, err := firstSecrets(mtls.Manifests(secretFiles(t, t.TempDir(), map[string]string{"s.yaml": text})))
	want := mtls.Update{Secrets: []mtls.Secret{{Namespace: "mm", Name: "client", Certificate: id.CertPEM, Key: id.KeyPEM}}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestManifestsFaultsNeverShowTheKey(t *testing.T) {
	key := string(pki.MustIssue(nil, pki.Spec{Usage: pki.Client, Name: "router"}).KeyPEM)
	lines := strings.Split(key, "\n")
	kindless := strings.Replace(secretHeader, "Secret", "", 1)
	for want, text := range map[string]string{
		`s.yaml:4: Secret "client": data.tls.key: is not PEM, nor base64`:       secretHeader + "data: {tls.key: " + lines[1] + "!}",
		`s.yaml:4: Secret "client": data.ca.cert: unknown key: did you mean "c`: secretHeader + "data: {ca.cert: b2xk}",
		`s.yaml:4: Secret "client": stringdata: unknown field: did you mean`:    secretHeader + fmt.Sprintf("stringdata: {tls.key: %q}", key),
		`s.yaml:4: Secret "client": data: must be a mapping`:                    secretHeader + fmt.Sprintf("data: %q", key),
		`s.yaml:2: Secret "client": kind: is not known`:                         strings.Replace(secretHeader, "Secret", "secret", 1),
		`s.yaml:2: Secret "client": kind: is required`:                          kindless + "data: {tls.key: b2xk}",
		"(not shown): unknown field":                                            secretHeader + lines[1] + ": x",
		"not valid YAML":                                                        secretHeader + "stringData:\n  tls.key: |\n" + key,
		"s.yaml:1: not valid JSON":                                              `{"kind": "Secret", "stringData": {"tls.key": "` + key,
		"not a Kubernetes manifest":                                             key,
	} {
		got, err := firstSecrets(mtls.Manifests(secretFiles(t, t.TempDir(), map[string]string{"s.yaml": text})))
		said := fmt.Sprint(err, got.Problems)
		if !strings.Contains(said, want) || strings.Contains(said, lines[1][:12]) || got.Secrets != nil {
			t.Errorf("got %s\nwant %s", said, want)
		}
	}
}

func TestFolderLayouts(t *testing.T) {
	dir := secretFiles(t, t.TempDir(), map[string]string{
		"tls.crt": "\xff\xfec\x001\x00", "tls.key": "\uFEFFk1", "ca.crt": "a1", "..data/tls.crt": "hidden", "notes.txt": "",
		"eu/tls.crt": "c2", "eu/tls.key": "k2", "mm/us/ca.crt": "a3",
	})
	for source, want := range map[mtls.Source]string{
		mtls.Dir(dir):  "/=c1,k1,a1",
		mtls.Dirs(dir): "/=c1,k1,a1 /eu=c2,k2, mm/us=,,a3",
	} {
		if got, err := firstSecrets(source); err != nil || listSecrets(got) != want {
			t.Errorf("got %q, %v; want %q", listSecrets(got), err, want)
		}
	}
	for _, source := range []mtls.Source{
		mtls.Dir(dir + "/mm"), mtls.Dir(dir + "/tls.crt"), mtls.Dirs(dir + "/absent"), mtls.Dirs(t.TempDir()),
	} {
		if _, err := firstSecrets(source); err == nil {
			t.Errorf("%v started", source)
		}
	}
}

func TestDirsFollowChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := secretFiles(t, t.TempDir(), map[string]string{"eu/tls.crt": "c1", "eu/ca.crt": "a1", "us/tls.crt": "c2"})
		updates := make(chan mtls.Update, 10)
		go func() {
			if err := mtls.Dirs(dir).Watch(t.Context(), func(u mtls.Update) { updates <- u }); err != nil {
				t.Error(err)
			}
		}()
		<-updates
		expect := func(err error, want string, stale bool) {
			t.Helper()
			began, got := time.Now(), <-updates
			if err != nil || listSecrets(got) != want || (got.Stale != nil) != stale || time.Since(began) > time.Second {
				t.Errorf("after %v: %q, stale %v, %v; want %q", time.Since(began), listSecrets(got), got.Stale, err, want)
			}
		}
		expect(os.WriteFile(dir+"/eu/tls.crt", []byte("c3"), 0o600), "/eu=c3,,a1 /us=c2,,", false)
		expect(os.RemoveAll(dir+"/us"), "/eu=c3,,a1", false)
		expect(os.Truncate(dir+"/eu/ca.crt", 0), "/eu=c3,,a1", true)
		expect(os.Remove(dir+"/eu/ca.crt"), "/eu=c3,,", false)
		expect(os.RemoveAll(dir), "/eu=c3,,", true)
	})
}

func TestDamagedSecretIsUnreadableAndNotAbsent(t *testing.T) {
	dir := secretFiles(t, t.TempDir(), map[string]string{"s.yaml": secretHeader + "data: {tls.key: <paste here>}"})
	got, err := firstSecrets(mtls.Manifests(dir))
	unreadable, ok := errors.AsType[*certs.SecretError](errors.Join(got.Problems...))
	if err != nil || !ok || unreadable.Namespace != "mm" || unreadable.Name != "client" {
		t.Errorf("got %v, %v", got.Problems, err)
	}
}

func TestExtraKeysAreLegal(t *testing.T) {
	const pair = "tls.crt: Yw==, tls.key: aw==, "
	for keys, want := range map[string]string{
		"ssl.crt: eA==, aws.key: eA==":        "mm/client=,,",
		"ca.crl: eA==":                        "mm/client=,,",
		"ca-cert: eA==, tls-key: eA==":        "mm/client=,,",
		"ca.cert: eA==, password: eA==":       "mm/client=,,",
		"tls.crt: Yw==, aws.key: eA==":        "mm/client=c,,",
		"ca.crt: YQ==, tls.csr: eA==":         "mm/client=,,a",
		pair + "ca.crl: eA==, db.crt: eA==":   "mm/client=c,k,",
		pair + "ca.cert: eA==, tls.csr: eA==": "mm/client=c,k,",
	} {
		dir := secretFiles(t, t.TempDir(), map[string]string{"s.yaml": secretHeader + "data: {" + keys + "}"})
		if got, err := firstSecrets(mtls.Manifests(dir)); err != nil || got.Problems != nil || listSecrets(got) != want {
			t.Errorf("%s: got %q, %v, %v", keys, listSecrets(got), got.Problems, err)
		}
	}
}

func TestTypoIsHintedAtWhenHalfOfThePairIsMissing(t *testing.T) {
	for keys, want := range map[string]string{
		"tls.cert: Yw==, tls.key: aw==": `data.tls.cert: unknown key: did you mean "tls.crt"?`,
		"tls.crt: Yw==, TLS_KEY: aw==":  `data.TLS_KEY: unknown key: did you mean "tls.key"?`,
	} {
		dir := secretFiles(t, t.TempDir(), map[string]string{"s.yaml": secretHeader + "data: {" + keys + "}"})
		if got, err := firstSecrets(mtls.Manifests(dir)); err != nil || !strings.Contains(fmt.Sprint(got.Problems), want) {
			t.Errorf("%s: got %v, %v", keys, got.Problems, err)
		}
	}
}
