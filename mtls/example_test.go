package mtls_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/mtls"
)

// A Source is usually handed to a router, which calls Watch itself.
func ExampleDirs() {
	dir := issueCertificates()
	defer os.RemoveAll(dir)

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	err := mtls.Dirs(filepath.Join(dir, "clients")).Watch(ctx, func(update mtls.Update) {
		for _, secret := range update.Secrets {
			fmt.Println("for policies with the secretName", secret.Name)
		}
		stop() // else Watch goes on, and reports each renewal
	})
	if err != nil {
		log.Print(err)
	}
	// Output: for policies with the secretName matchmaker
}

func ExampleServer_Identify() {
	dir := issueCertificates()
	defer os.RemoveAll(dir)

	server, err := mtls.NewServer(mtls.ServerConfig{
		Dir:         filepath.Join(dir, "server"),
		ClientCADir: filepath.Join(dir, "client-ca"),
		Logger:      slog.New(slog.DiscardHandler),
	})
	if err != nil {
		log.Print(err)
		return
	}
	defer server.Close()

	// A listener takes server.TLS(). On its connections, the chain is ConnectionState().PeerCertificates.
	client, err := tls.LoadX509KeyPair(filepath.Join(dir, "clients/matchmaker/tls.crt"), filepath.Join(dir, "clients/matchmaker/tls.key"))
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(server.Identify([]*x509.Certificate{client.Leaf}))
	// Output: matchmaker.crt/matchmaker <nil>
}

// issueCertificates makes a temporary folder, laid out as by allocctl certs.
func issueCertificates() string {
	dir, err := os.MkdirTemp("", "certs")
	if err != nil {
		log.Fatal(err)
	}
	server := pki.MustIssue(nil, pki.Spec{Usage: pki.Server, Hosts: []string{"eu.example.com"}})
	client := pki.MustIssue(nil, pki.Spec{Usage: pki.Client, Name: "matchmaker"})
	err = writeFiles(dir, map[string]string{
		"server/tls.crt":             string(server.CertPEM),
		"server/tls.key":             string(server.KeyPEM),
		"client-ca/matchmaker.crt":   string(client.CertPEM),
		"clients/matchmaker/tls.crt": string(client.CertPEM),
		"clients/matchmaker/tls.key": string(client.KeyPEM),
		"clients/matchmaker/ca.crt":  string(server.CertPEM),
	})
	if err != nil {
		log.Fatal(err)
	}
	return dir
}
