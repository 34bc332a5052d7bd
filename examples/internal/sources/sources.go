// Package sources gives the binaries their common flags for where policies and
// Secrets come from.
package sources

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
	"github.com/allocrouter/allocrouter/policy/kube"
)

// Flags says where policies and Secrets come from.
type Flags struct {
	Policies   []string
	SecretsDir string
	Kubernetes bool
	Kubeconfig string
	Namespaces []string
}

// Register adds the flags to set.
func (f *Flags) Register(set *pflag.FlagSet) {
	set.StringSliceVar(&f.Policies, "policies", nil,
		"`files` or folders of policy manifests, which may hold their Secrets too (repeat, or separate with commas)")
	set.StringVar(&f.SecretsDir, "secrets-dir", "",
		"`folder` with tls.crt, tls.key and ca.crt for all clusters, or with one such folder for each Secret")
	set.BoolVar(&f.Kubernetes, "kubernetes", false, "watch policies and their Secrets in Kubernetes")
	set.StringVar(&f.Kubeconfig, "kubeconfig", "",
		"kubeconfig `file` for --kubernetes (default: $KUBECONFIG, ~/.kube/config, or the pod's service account)")
	set.StringSliceVar(&f.Namespaces, "kubernetes-namespaces", nil, "`namespaces` that --kubernetes watches (default: all)")
}

// Given reports whether the flags name a source of policies.
func (f *Flags) Given() bool { return len(f.Policies) > 0 || f.Kubernetes }

// Empty reports whether none of the flags was set.
func (f *Flags) Empty() bool {
	return !f.Given() && f.SecretsDir+f.Kubeconfig == "" && len(f.Namespaces) == 0
}

// Open returns the sources that the flags name.
func (f *Flags) Open() (policies policy.Source, secrets mtls.Source, err error) {
	switch {
	case !f.Given():
		err = errors.New("no policies: give --policies with a file or folder of manifests, or --kubernetes")
	case f.Kubernetes && len(f.Policies) > 0:
		err = errors.New("give --policies or --kubernetes, not both")
	case f.Kubernetes:
		policies, secrets, err = f.openKubernetes()
	case len(f.Namespaces) > 0:
		err = errors.New("--kubernetes-namespaces needs --kubernetes")
	case f.Kubeconfig != "":
		err = errors.New("--kubeconfig needs --kubernetes")
	default:
		paths := trimmed(f.Policies)
		policies = policy.Files(paths...)
		secrets = mtls.Manifests(paths...)
	}
	if err == nil && f.SecretsDir != "" {
		secrets = joined{secrets, mtls.Dirs(f.SecretsDir)}
	}
	return policies, secrets, err
}

func (f *Flags) openKubernetes() (policy.Source, mtls.Source, error) {
	config, err := f.RESTConfig("--kubernetes")
	if err != nil {
		return nil, nil, err
	}
	return kube.Sources(config, trimmed(f.Namespaces)...)
}

// RESTConfig finds the cluster as kubectl does, in a pod too. Its error names
// the flag that needs the cluster.
func (f *Flags) RESTConfig(flag string) (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.Kubeconfig
	rules.MigrationRules = nil     // write no file
	rules.WarnIfAllMissing = false // and no klog line
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("%s found no cluster: give --kubeconfig, or run in a pod that mounts its service account token", flag)
	}
	if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	return config, nil
}

// trimmed lets a list be written with a space after each comma.
func trimmed(items []string) (clean []string) {
	for _, item := range items {
		clean = append(clean, strings.TrimSpace(item))
	}
	return clean
}
