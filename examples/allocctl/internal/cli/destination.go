package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/allocrouter/allocrouter/examples/internal/sources"
	"github.com/allocrouter/allocrouter/internal/advice"
	"github.com/allocrouter/allocrouter/internal/bearer"
	"github.com/allocrouter/allocrouter/internal/hostport"
	"github.com/allocrouter/allocrouter/internal/manifest"
	"github.com/allocrouter/allocrouter/internal/target"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// flagSecret is what errors call the credentials that those flags give.
const flagSecret = "--cert, --key, --cacert"

// tokenVariable keeps a token out of the arguments.
const tokenVariable = "ALLOCCTL_TOKEN"

// destination is the flags that say whom to ask: the clusters of some policies, or one endpoint.
type destination struct {
	sources       sources.Flags
	endpoint      string
	cert, key, ca string
	tokenFile     string
	tls           policy.TLS
}

func (d *destination) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	d.sources.Register(flags)
	flags.StringVar(&d.endpoint, "endpoint", "", "one allocator's `host:port`, in place of policies")
	flags.StringVar(&d.cert, "cert", "", "with --endpoint: `file` with our certificate")
	flags.StringVar(&d.key, "key", "", "with --endpoint: `file` with its key")
	flags.StringVar(&d.ca, "cacert", "", "with --endpoint: `file` with the server's CA (default: the system's roots)")
	flags.StringVar(&d.tokenFile, "token-file", "", "with --endpoint: `file` with our bearer token (default: the token in $"+tokenVariable+")")
	flags.StringVar(&d.tls.ServerName, "server-name", "", "with --endpoint: the `name` to expect in the server's certificate")
	flags.BoolVar(&d.tls.ChainOnly, "chain-only", false, "with --endpoint: accept any name that the CA signed")
	flags.BoolVar(&d.tls.Plaintext, "plaintext", false, "with --endpoint: use no TLS")
}

func (d *destination) hasFiles() bool {
	return d.cert != "" || d.key != "" || d.ca != "" || d.tokenFile != ""
}
func (d *destination) hasCredentials() bool { return d.hasFiles() || d.sources.SecretsDir != "" }

func (d *destination) open() (policy.Source, mtls.Source, error) {
	if d.endpoint == "" {
		return d.openPolicies()
	}
	if err := d.validateEndpointFlags(); err != nil {
		return nil, nil, err
	}
	return d.openEndpoint()
}

// loaded is a destination as a router would read it now.
type loaded struct {
	policies []policy.Policy
	keyring  target.Keyring
	// problems are the policies and Secrets that could not be read.
	problems []error
}

func (d *destination) load(ctx context.Context) (*loaded, error) {
	policySource, secretSource, err := d.open()
	if err != nil {
		return nil, err
	}
	policies, problems, err := loadPolicies(ctx, policySource)
	if err != nil {
		return nil, err
	}
	secrets, err := first(ctx, secretSource.Watch)
	if err != nil {
		return nil, err
	}
	l := &loaded{policies: policies, problems: append(problems, secrets.Problems...)}
	if d.endpoint != "" {
		l.keyring.GivenIn = advice.CommandLine // so that its errors name the flags
	}
	target.SetSecrets(&l.keyring, secrets.Secrets, secrets.Problems)
	return l, nil
}

func (d *destination) openPolicies() (policy.Source, mtls.Source, error) {
	if !d.sources.Given() {
		return nil, nil, errors.New("give --policies with a file or folder of manifests, --kubernetes, or --endpoint")
	}
	if d.hasFiles() || d.tls != (policy.TLS{}) {
		return nil, nil, errors.New("--cert, --key, --cacert, --token-file, --server-name, --chain-only and --plaintext need --endpoint; " +
			"a policy has its Secret and annotations")
	}
	return d.sources.Open()
}

func (d *destination) validateEndpointFlags() error {
	hasTLSSetting := d.tls.ServerName != "" || d.tls.ChainOnly
	switch {
	case d.sources.Given():
		return errors.New("give --endpoint or policies, not both")
	case d.hasFiles() && d.sources.SecretsDir != "":
		return errors.New("give --secrets-dir or --cert, --key, --cacert and --token-file, not both")
	case (d.cert == "") != (d.key == ""):
		return errors.New("--cert and --key go together")
	case d.tls.Plaintext && (d.hasCredentials() || hasTLSSetting):
		return errors.New("--plaintext cannot be combined with a certificate, a token or a TLS setting")
	}
	if _, err := hostport.Normalize(d.endpoint); err != nil {
		return fmt.Errorf("--endpoint: %w", err)
	}
	return nil
}

// openEndpoint presents one endpoint as a policy, so that it is dialled as a router would dial it.
func (d *destination) openEndpoint() (policy.Source, mtls.Source, error) {
	p := policy.Policy{
		Name:            "endpoint",
		Namespace:       defaultNamespace,
		TargetNamespace: defaultNamespace,
		Weight:          1,
		Endpoints:       []string{d.endpoint},
		TLS:             d.tls,
	}
	if d.sources.SecretsDir != "" {
		return policy.Static(p), mtls.Dir(d.sources.SecretsDir), nil
	}
	if d.tls.Plaintext {
		return policy.Static(p), mtls.Static(), nil
	}
	p.TLS.NoClientCertificate = d.cert == ""
	p.SecretName = flagSecret
	secret := mtls.Secret{Name: p.SecretName, Token: []byte(os.Getenv(tokenVariable))}
	err := errors.Join(
		readText("--cert", d.cert, &secret.Certificate),
		readText("--key", d.key, &secret.Key),
		readText("--cacert", d.ca, &secret.CA),
		readText("--token-file", d.tokenFile, &secret.Token),
	)
	if _, bad := bearer.Parse(secret.Token); bad != nil && len(secret.Token) > 0 {
		err = errors.Join(err, fmt.Errorf("--token-file or $%s: %w", tokenVariable, bad))
	}
	return policy.Static(p), mtls.Static(secret), err
}

func readText(flag, path string, into *[]byte) error {
	if path == "" {
		return nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	*into = manifest.Text(data)
	if len(*into) == 0 {
		return fmt.Errorf("%s: %s is empty", flag, path)
	}
	return nil
}
