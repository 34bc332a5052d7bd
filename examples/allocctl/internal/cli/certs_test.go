package cli_test

import (
	"bytes"
	"encoding/base64"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/allocrouter/allocrouter/internal/pki"
)

func identity(t *testing.T, folder string) *pki.Identity {
	t.Helper()
	loaded, err := pki.Load(read(t, folder+"/tls.crt"), read(t, folder+"/tls.key"))
	if err != nil {
		t.Fatal(err)
	}
	return loaded
}

func TestCertificatesAndManifestsFit(t *testing.T) {
	enter(t)
	ctl(t, "certs init --host 127.0.0.1,eu.test", 0)
	ctl(t, "certs client mm", 0)
	ctl(t, "certs server --force", 0)
	server := identity(t, "certs/server")
	good := serveGRPC(t, server, identity(t, "certs/ca/client"))
	crossed := serveGRPC(t, server, identity(t, "certs/ca/server"))
	ctl(t, "certs policy eu --client mm --out eu.yaml --server-name eu.test --endpoint "+good, 0)
	ctl(t, "check --strict --policies eu.yaml", 0)
	ctl(t, "check --secrets-dir certs/clients/mm --endpoint "+crossed, 1, "our certificate rejected")

	ctl(t, "certs secrets --agones --out agones.yaml", 0)
	client := base64.StdEncoding.EncodeToString(read(t, "certs/clients/mm/tls.crt"))
	for _, want := range []string{"name: allocator-tls", "name: allocator-client-ca", client} {
		if !bytes.Contains(read(t, "agones.yaml"), []byte(want)) {
			t.Errorf("agones.yaml lacks %q", want)
		}
	}
	for _, path := range []string{
		"eu.yaml", "agones.yaml",
		"certs/ca/server/tls.key", "certs/ca/client/tls.key", "certs/server/tls.key", "certs/clients/mm/tls.key",
	} {
		if info, err := os.Stat(path); err != nil || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
			t.Errorf("%s is not private: %v, %v", path, info, err)
		}
	}
}

func TestCertsRefusalsChangeNothing(t *testing.T) {
	enter(t)
	ctl(t, "certs client mm", 2, `run "allocctl certs init"`)
	ctl(t, "certs init --host eu.test", 0)
	ctl(t, "certs client mm", 0)
	contents := func() (all string) {
		_ = filepath.WalkDir(".", func(path string, _ os.DirEntry, _ error) error {
			data, _ := os.ReadFile(path)
			all += path + string(data)
			return nil
		})
		return all
	}
	was := contents()
	const policy = "certs policy eu --client mm --endpoint eu.test --out eu.yaml "
	for line, want := range map[string]string{
		"certs init --host us.test":          "give another --dir",
		"certs init --dir new":               "give --host",
		"certs init --dir new --host a:8443": "no port",
		"certs server":                       "give --force",
		"certs client mm":                    "give --force",
		"certs client ../mm":                 "lower-case letters",
		"certs client new --days 0":          "--days",
		"certs revoke m":                     "nothing to revoke",
		"certs revoke mm --old":              "no older certificate",
		"certs secrets --out p.yaml":         "give --force",
		"certs secrets --out certs --force":  "not a regular file",
		policy + "--endpoint us.test":        "valid for eu.test, not for us.test",
		policy + "--client other":            `run "allocctl certs client other"`,
		policy + "--label a=!":               "--label",
		policy + "--weight -1":               "weight",
	} {
		ctl(t, line, 2, want)
		if contents() != was {
			t.Fatalf("allocctl %s changed a file", line)
		}
	}
}

func TestRenewAndRevoke(t *testing.T) {
	enter(t)
	expect := func(want ...[]byte) {
		t.Helper()
		if got, _ := os.ReadFile("certs/client-ca/mm.crt"); !bytes.Equal(got, slices.Concat(want...)) {
			t.Errorf("the entry is not the %d certificates expected:\n%s", len(want), got)
		}
	}
	ctl(t, "certs init --host eu.test", 0)
	ctl(t, "certs client mm", 0)
	ctl(t, "certs client other", 0)
	old := read(t, "certs/clients/mm/tls.crt")
	ctl(t, "certs client mm --force", 0)
	renewed := read(t, "certs/clients/mm/tls.crt")
	expect(renewed, old)
	ctl(t, "certs revoke mm --old", 0)
	expect(renewed)

	write(t, "certs/client-ca/all.crt", read(t, "certs/ca/client/tls.crt"))
	ctl(t, "certs revoke mm", 2, `all.crt trusts "mm" too`)
	expect(renewed)
	if err := os.Remove("certs/client-ca/all.crt"); err != nil {
		t.Fatal(err)
	}
	ctl(t, "certs revoke mm", 0)
	expect()
	ctl(t, "certs client mm --force", 0)
	expect(read(t, "certs/clients/mm/tls.crt"))
}

func TestRevokeSeesEveryCAThatTheServerTrusts(t *testing.T) {
	enter(t)
	ctl(t, "certs init --host eu.test", 0)
	ctl(t, "certs client mm", 0)
	authority := read(t, "certs/ca/client/tls.crt")
	inUTF16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(authority)
	if err != nil {
		t.Fatal(err)
	}
	for name, bundle := range map[string][]byte{
		"beside an unparsable root": slices.Concat(pki.Unparsable(), authority),
		"in UTF-16":                 inUTF16,
	} {
		t.Run(name, func(t *testing.T) {
			write(t, "certs/client-ca/all.crt", bundle)
			ctl(t, "certs revoke mm", 2, `all.crt trusts "mm" too`)
		})
	}
}

func TestDenialsAreNotLostOnTheWayToKubernetes(t *testing.T) {
	enter(t)
	ctl(t, "certs init --host eu.test", 0)
	write(t, "certs/client-ca/gone.deny", []byte("mm"))
	ctl(t, "certs secrets --agones --out s.yaml", 2, "Agones knows no deny files")
	ctl(t, "certs secrets --out s.yaml", 0)
	if !bytes.Contains(read(t, "s.yaml"), []byte("gone.deny: bW0=")) {
		t.Error("the Secret lacks the deny file")
	}
}
