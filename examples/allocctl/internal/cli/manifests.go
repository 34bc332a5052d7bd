package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/allocrouter/allocrouter/examples/allocctl/internal/certdir"
	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/hostport"
	"github.com/allocrouter/allocrouter/internal/render"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

func (f *certsFlags) policyCommand() *cobra.Command {
	var p policy.Policy
	var client string
	cmd := f.withRenderStep(&cobra.Command{
		Use:     "policy NAME --client NAME --endpoint HOST:PORT --out FILE",
		Short:   "Write the policy and the Secret with which a client reaches this allocator",
		Example: "  allocctl certs policy eu --client matchmaker --endpoint eu.example.com --label region=eu --out policies/eu.yaml",
		Args:    oneName,
	}, func(args []string) ([]byte, error) {
		p.Name = args[0]
		p.ClusterName = p.Name
		p.SecretName = p.Name + "-client"
		p.TargetNamespace = cmp.Or(p.TargetNamespace, p.Namespace)
		if err := f.validatePolicy(p); err != nil {
			return nil, err
		}
		secret, err := f.dir.Client(client)
		if err != nil {
			return nil, err
		}
		secret.Namespace = p.Namespace
		secret.Name = p.SecretName
		return slices.Concat(render.Policy(p), render.Secret(secret)), nil
	})
	flags := cmd.Flags()
	flags.StringVar(&client, "client", "", "the `name` of the client whose certificate goes in the Secret")
	flags.StringSliceVar(&p.Endpoints, "endpoint", nil, "the allocator's `host:port` (repeat, or separate with commas)")
	flags.StringVarP(&p.Namespace, "namespace", "n", defaultNamespace, "the `namespace` of the policy, the Secret and the requests")
	flags.StringVar(&p.TargetNamespace, "target-namespace", "", "the `namespace` of the game servers (default: --namespace)")
	flags.Int32Var(&p.Priority, "priority", 1, "the lowest goes first")
	flags.Int64Var(&p.Weight, "weight", 100, "the share within the priority")
	flags.StringToStringVar(&p.Labels, "label", nil, "the policy's labels, as `key=value`,...")
	flags.StringVar(&p.TLS.ServerName, "server-name", "", "the `name` to expect in the server's certificate, if it is not the endpoint's")
	_ = cmd.MarkFlagRequired("client")
	_ = cmd.MarkFlagRequired("endpoint")
	return cmd
}

// validatePolicy finds now what Kubernetes or the first handshake would refuse later.
func (f *certsFlags) validatePolicy(p policy.Policy) error {
	err := cmp.Or(
		certdir.CheckName("policy", p.Name),
		certdir.CheckName("--namespace", p.Namespace),
		certdir.CheckName("--target-namespace", p.TargetNamespace),
		error(metavalidation.ValidateLabels(p.Labels, field.NewPath("--label")).ToAggregate()),
		p.Validate(),
	)
	if err != nil {
		return err
	}
	if len(p.Endpoints) == 0 {
		return errors.New("--endpoint is empty")
	}
	server, err := f.dir.Server()
	if err != nil {
		return err
	}
	for _, endpoint := range p.Endpoints {
		address, _ := hostport.Normalize(endpoint) // Validate has passed it
		host, _, _ := net.SplitHostPort(address)
		host = cmp.Or(p.TLS.ServerName, host)
		if server.TLS.Leaf.VerifyHostname(host) != nil {
			return fmt.Errorf(`the server's certificate is valid for %s, not for %s: give one of those as --server-name, `+
				`or reissue it with "allocctl certs server --force --host"`,
				strings.Join(certs.Names(server.TLS.Leaf), ", "), host)
		}
	}
	return nil
}

func (f *certsFlags) secretsCommand() *cobra.Command {
	var agones bool
	var namespace string
	cmd := f.withRenderStep(&cobra.Command{
		Use:     "secrets --out FILE",
		Short:   "Write the two Secrets that the allocator mounts: its certificate, and client-ca",
		Example: "  allocctl certs secrets --out server.yaml\n  allocctl certs secrets --agones --out agones.yaml",
		Args:    cobra.NoArgs,
	}, func([]string) ([]byte, error) {
		prefix := "allocrouter"
		usualNamespace := "allocrouter"
		if agones {
			prefix = "allocator"
			usualNamespace = "agones-system"
		}
		namespace = cmp.Or(namespace, usualNamespace)
		if err := certdir.CheckName("--namespace", namespace); err != nil {
			return nil, err
		}
		server, err := f.dir.Server()
		if err != nil {
			return nil, err
		}
		files, err := f.dir.ClientCA()
		if err != nil {
			return nil, err
		}
		allowed := map[string][]byte{}
		for _, file := range files {
			if agones && file.Denies() {
				return nil, fmt.Errorf("%s: Agones knows no deny files, and would let those clients in", file.Path)
			}
			allowed[filepath.Base(file.Path)] = file.Data
		}
		return slices.Concat(
			render.Secret(mtls.Secret{Namespace: namespace, Name: prefix + "-tls", Certificate: server.CertPEM, Key: server.KeyPEM}),
			render.Files(namespace, prefix+"-client-ca", allowed),
		), nil
	})
	cmd.Flags().BoolVar(&agones, "agones", false, "name them for Agones' own allocator, not for allocator-server")
	cmd.Flags().StringVarP(&namespace, "namespace", "n", "",
		"the allocator's `namespace` (default: allocrouter, or agones-system with --agones)")
	return cmd
}

// withRenderStep makes cmd write the manifests to --out. The file is private, because they hold a key.
func (f *certsFlags) withRenderStep(cmd *cobra.Command, manifests func(args []string) ([]byte, error)) *cobra.Command {
	path := cmd.Flags().String("out", "", "the `file` to write")
	cmd.Flags().BoolVar(&f.force, "force", false, "replace the file")
	_ = cmd.MarkFlagRequired("out")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *path == "" || *path == "-" {
			return errors.New("--out must name a file, because the manifests hold a private key")
		}
		data, err := manifests(args)
		if err != nil {
			return err
		}
		return f.write(cmd, certdir.File{Path: *path, Data: data, Private: true})
	}
	return cmd
}
