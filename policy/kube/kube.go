// Package kube watches GameServerAllocationPolicy resources in Kubernetes, and
// the Secrets that they name. It is a package of its own so that only programs
// which import it compile client-go.
package kube

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// Sources returns the policies in the given namespaces, or in all if none is
// given, and the Secrets that they name. Either source may be used alone.
// Nothing is read until one is watched.
//
// It needs list and watch on the policies and on those Secrets. Each Secret is
// asked for by name, so the grant can be limited with resourceNames.
//
// While the API server is away, both keep their last state and say that it is Stale.
func Sources(config *rest.Config, namespaces ...string) (policy.Source, mtls.Source, error) {
	if config == nil {
		return nil, nil, errors.New("kube: the config is nil")
	}
	for _, namespace := range namespaces {
		if faults := validation.IsDNS1123Label(namespace); len(faults) > 0 {
			return nil, nil, fmt.Errorf("kube: %q is not a namespace: %s", namespace, strings.Join(faults, "; "))
		}
	}
	if len(namespaces) == 0 {
		namespaces = []string{""}
	}
	sorted := slices.Sorted(slices.Values(namespaces))
	c := cluster{config: rest.CopyConfig(config), namespaces: slices.Compact(sorted)}
	return policySource{c}, secretSource{c}, nil
}

// cluster is what the two sources share. Each Watch has its own connection and
// its own copy of the policies, so that neither depends on the other running.
type cluster struct {
	config     *rest.Config
	namespaces []string
}
