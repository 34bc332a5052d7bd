package mtls_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allocrouter/allocrouter/mtls"
)

func TestATokenIsReadFromEachFormOfSecret(t *testing.T) {
	const head = "apiVersion: v1\nkind: Secret\nmetadata: {name: eu}\n"
	for name, text := range map[string]string{
		"token":        "\ufeffabcd\r\n",
		"data.yaml":    head + "data: {token: YWJjZAo=}\n",
		"strings.yaml": head + "stringData: {token: abcd}\n", // which is base64 too
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		source := mtls.Manifests(dir)
		if name == "token" {
			source = mtls.Dir(dir)
		}
		ctx, cancel := context.WithCancel(t.Context())
		var got []mtls.Secret
		err := source.Watch(ctx, func(update mtls.Update) {
			got = update.Secrets
			cancel()
		})
		if err != nil || len(got) != 1 || strings.TrimSpace(string(got[0].Token)) != "abcd" {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}
