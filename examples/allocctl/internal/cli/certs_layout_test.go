//go:build unix

package cli_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	_ "embed"
	"encoding/pem"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/allocrouter/allocrouter/mtls"
)

// releasedLayout describes the folder that the first release wrote for layoutCommands.
// Users have such folders, so the file never changes.
//
//go:embed testdata/certs-layout.txt
var releasedLayout string

var layoutCommands = []string{
	"certs init --host eu.test,127.0.0.1",
	"certs client lobby",
	"certs client matchmaker",
	"certs client matchmaker --force",
}

func TestCertsWritesTheReleasedLayout(t *testing.T) {
	enter(t)
	for _, command := range layoutCommands {
		ctl(t, command, 0)
	}
	expectReleasedLayout(t)
}

func TestAReleasedFolderStillWorks(t *testing.T) {
	enter(t)
	writeReleasedFolder(t)
	expectReleasedLayout(t)

	endpoint := serveFolder(t)
	ctl(t, "check --strict --secrets-dir certs/clients/lobby --endpoint "+endpoint, 0)
	ctl(t, "certs policy eu --client matchmaker --out eu.yaml --endpoint "+endpoint, 0)
	ctl(t, "check --strict --policies eu.yaml", 0)
	ctl(t, "certs secrets --out secrets.yaml", 0)
	expectReleasedLayout(t) // reading it changes nothing

	ctl(t, "certs server --force", 0)
	ctl(t, "certs client new", 0)
	ctl(t, "certs revoke matchmaker --old", 0)
	ctl(t, "certs revoke lobby", 0)
	endpoint = serveFolder(t)
	ctl(t, "check --strict --secrets-dir certs/clients/matchmaker --endpoint "+endpoint, 0)
	ctl(t, "check --strict --secrets-dir certs/clients/new --endpoint "+endpoint, 0)
	ctl(t, "check --secrets-dir certs/clients/lobby --endpoint "+endpoint, 1, "our certificate rejected")
}

// serveFolder reads the folder as allocator-server does, and returns the address that it serves on.
func serveFolder(t *testing.T) string {
	t.Helper()
	folder, err := mtls.NewServer(mtls.ServerConfig{Dir: "certs/server", ClientCADir: "certs/client-ca"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(folder.Close)
	if problems := folder.Problems(); len(problems) > 0 {
		t.Errorf("the folder has problems: %v", problems)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(folder.TLS())))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

// writeReleasedFolder uses the standard library alone, so that it does not change along with our code.
func writeReleasedFolder(t *testing.T) {
	t.Helper()
	serverCA := mint(t, nil, authorityTemplate("allocator server CA abc234"))
	clientCA := mint(t, nil, authorityTemplate("allocator client CA abc234"))
	writePair(t, "certs/ca/server", serverCA)
	writePair(t, "certs/ca/client", clientCA)

	server := leafTemplate("allocator", x509.ExtKeyUsageServerAuth)
	server.DNSNames = []string{"eu.test"}
	server.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1)}
	writePair(t, "certs/server", mint(t, serverCA, server))

	for _, name := range []string{"lobby", "matchmaker", "matchmaker"} {
		client := mint(t, clientCA, leafTemplate(name, x509.ExtKeyUsageClientAuth))
		writePair(t, "certs/clients/"+name, client)
		writePublic(t, "certs/clients/"+name+"/ca.crt", certificatePEM(serverCA))
		entry := "certs/client-ca/" + name + ".crt"
		older, _ := os.ReadFile(entry) // there is none the first time
		writePublic(t, entry, certificatePEM(client), older)
	}
}

func authorityTemplate(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject:  pkix.Name{CommonName: name},
		NotAfter: time.Now().AddDate(10, 0, 0),
		KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		IsCA:     true,
	}
}

func leafTemplate(name string, usage x509.ExtKeyUsage) *x509.Certificate {
	return &x509.Certificate{
		Subject:     pkix.Name{CommonName: name},
		NotAfter:    time.Now().AddDate(1, 0, 0),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{usage},
	}
}

// mint returns a self-signed certificate if issuer is nil.
func mint(t *testing.T, issuer *tls.Certificate, template *x509.Certificate) *tls.Certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template.NotBefore = time.Now().Add(-time.Hour)
	template.BasicConstraintsValid = true
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		t.Fatal(err)
	}
	return &tls.Certificate{Leaf: leaf, PrivateKey: key}
}

func certificatePEM(pair *tls.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Leaf.Raw})
}

func writePair(t *testing.T, folder string, pair *tls.Certificate) {
	t.Helper()
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	write(t, folder+"/tls.key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
	writePublic(t, folder+"/tls.crt", certificatePEM(pair))
}

func writePublic(t *testing.T, path string, parts ...[]byte) {
	t.Helper()
	write(t, path, parts...)
	if err := os.Chmod(path, 0o644); err != nil {
		t.Fatal(err)
	}
}

func expectReleasedLayout(t *testing.T) {
	t.Helper()
	if got := describeFolder(t); got != releasedLayout {
		t.Errorf("the folder is:\n%s\nThe release's is:\n%s", got, releasedLayout)
	}
}

// randomSuffix ends the name of an authority.
var randomSuffix = regexp.MustCompile(` CA [a-z2-7]{6}`)

// describeFolder lists each file and its PEM blocks. Keys are numbered as they appear, which shows what belongs together.
func describeFolder(t *testing.T) string {
	t.Helper()
	var text strings.Builder
	keys := keyNumbers{}
	err := filepath.WalkDir("certs", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		fmt.Fprintln(&text, info.Mode(), path)
		block, rest := pem.Decode(read(t, path))
		for block != nil {
			fmt.Fprintf(&text, "    %s %s\n", block.Type, describeBlock(t, block, keys))
			block, rest = pem.Decode(rest)
		}
		text.Write(rest)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return randomSuffix.ReplaceAllString(text.String(), " CA")
}

func describeBlock(t *testing.T, block *pem.Block, keys keyNumbers) string {
	t.Helper()
	if block.Type != "CERTIFICATE" {
		parsed, err := x509.ParsePKCS8PrivateKey(block.Bytes)
		key, ok := parsed.(*ecdsa.PrivateKey)
		if !ok {
			t.Fatalf("%s is not an ECDSA key in PKCS #8: %v", block.Type, err)
		}
		public, err := x509.MarshalPKIXPublicKey(key.Public())
		if err != nil {
			t.Fatal(err)
		}
		return fmt.Sprintf("%d, %s", keys.numberOf(public), key.Params().Name)
	}
	c, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("of key %d, %q from %q, CA %t, usage %v, hosts %v %v",
		keys.numberOf(c.RawSubjectPublicKeyInfo), c.Subject, c.Issuer, c.IsCA, c.ExtKeyUsage, c.DNSNames, c.IPAddresses)
}

type keyNumbers map[string]int

func (k keyNumbers) numberOf(publicKey []byte) int {
	if k[string(publicKey)] == 0 {
		k[string(publicKey)] = len(k) + 1
	}
	return k[string(publicKey)]
}
