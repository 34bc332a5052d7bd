// Package orphans finds the game servers that routers have marked as orphans,
// and deletes them safely, through the Kubernetes API.
package orphans

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

// inCluster is shown as the context's name when the pod's service account is used.
const inCluster = "in-cluster"

// Scope says where to look.
type Scope struct {
	// Kubeconfig is a file. Empty means the ones that kubectl reads.
	Kubeconfig string
	// Contexts are names in the kubeconfig. With none, it is the current one or the pod's own cluster.
	Contexts    []string
	AllContexts bool
	// Namespaces are looked at in each context. None means all.
	Namespaces []string
	// Timeout bounds each request.
	Timeout time.Duration
}

// Cluster is one context of a Scope.
type Cluster struct {
	Context string

	namespaces []string
	timeout    time.Duration
	client     dynamic.NamespaceableResourceInterface
	// unusable is why there is no client. It is kept for later, so that it stops no other context.
	unusable error
}

// Clusters returns the scope's clusters. It connects to none.
func (s Scope) Clusters() ([]*Cluster, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = s.Kubeconfig
	rules.MigrationRules = nil // write no file
	rules.WarnIfAllMissing = false
	kubeconfig, err := rules.Load()
	if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	namesNoCluster := s.Kubeconfig == "" && len(s.Contexts) == 0 && !s.AllContexts
	if namesNoCluster && len(kubeconfig.Contexts) == 0 {
		config, err := rest.InClusterConfig()
		if err != nil {
			return nil, fmt.Errorf("found no cluster: give --kubeconfig, or run in a pod that mounts its service account token: %w", err)
		}
		return []*Cluster{s.newCluster(inCluster, config)}, nil
	}

	names, err := s.contextNames(kubeconfig)
	if err != nil {
		return nil, err
	}
	clusters := make([]*Cluster, len(names))
	for i, name := range names {
		config, err := clientcmd.NewNonInteractiveClientConfig(*kubeconfig, name, &clientcmd.ConfigOverrides{}, rules).ClientConfig()
		if err != nil {
			clusters[i] = &Cluster{Context: name, unusable: err}
			continue
		}
		clusters[i] = s.newCluster(name, config)
	}
	return clusters, nil
}

func (s Scope) contextNames(kubeconfig *api.Config) ([]string, error) {
	switch {
	case len(kubeconfig.Contexts) == 0:
		return nil, errors.New("the kubeconfig has no contexts")
	case s.AllContexts:
		return slices.Sorted(maps.Keys(kubeconfig.Contexts)), nil
	case len(s.Contexts) > 0:
		return distinct(s.Contexts), nil
	case kubeconfig.CurrentContext == "":
		return nil, errors.New("the kubeconfig has no current context: give --context or --all-contexts")
	default:
		return []string{kubeconfig.CurrentContext}, nil
	}
}

func (s Scope) newCluster(name string, config *rest.Config) *Cluster {
	config.Timeout = s.Timeout
	config.QPS = -1 // requests go one at a time, and the default is five a second
	config.UserAgent = "allocctl"
	config.WarningHandler = rest.NoWarnings{}
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return &Cluster{Context: name, unusable: err}
	}
	namespaces := distinct(s.Namespaces)
	if len(namespaces) == 0 {
		namespaces = []string{""}
	}
	return &Cluster{Context: name, namespaces: namespaces, timeout: s.Timeout, client: client.Resource(gameServers)}
}

func distinct(names []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(names)))
}
