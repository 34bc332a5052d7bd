package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/kube"
	"github.com/allocrouter/allocrouter/allocator/server"
)

// kubernetesAttemptTimeout is the default where there is no other cluster to go on to. Without our FlowSchema,
// a burst through several replicas stalls until the API server next shares out its seats, which it does every 10 s.
const kubernetesAttemptTimeout = 20 * time.Second

func openLocalKubernetes(f *flags) (localAllocator, error) {
	config, err := f.sources.RESTConfig("--local-kubernetes")
	if err != nil {
		return localAllocator{}, err
	}
	client, err := kube.NewClient(config)
	if err != nil {
		return localAllocator{}, fmt.Errorf("--local-kubernetes: %w", err)
	}
	check := func(ctx context.Context) error { return checkKubernetes(ctx, client, f.knownNamespaces()) }
	return localAllocator{
		routerOptions: []allocator.Option{allocator.WithLocal(client)},
		serverOptions: []server.Option{server.WithLocalReadinessCheck(check)},
		close:         func() { client.Close() },
	}, nil
}

// knownNamespaces returns those that the flags lead us to expect requests for.
func (f *flags) knownNamespaces() []string {
	if f.pinned != "" {
		return []string{f.pinned}
	}
	namespaces := []string{f.namespace}
	add := func(namespace string) {
		if namespace != "*" && !slices.Contains(namespaces, namespace) {
			namespaces = append(namespaces, namespace)
		}
	}
	for _, p := range f.permissions {
		add(p.namespace)
	}
	for _, namespace := range f.sources.Namespaces {
		add(strings.TrimSpace(namespace))
	}
	return namespaces
}

// checkKubernetes fails if the client can allocate in none of the namespaces, for a reason that will not pass.
func checkKubernetes(ctx context.Context, client *kube.Client, namespaces []string) error {
	var first *status.Status
	for _, namespace := range namespaces {
		answer := status.Convert(client.Check(ctx, namespace))
		if !isMisconfiguration(answer.Code()) {
			return nil
		}
		if first == nil {
			first = answer
		}
	}
	if first.Code() == codes.PermissionDenied && len(namespaces) == 1 {
		return fmt.Errorf("--local-kubernetes: %s; if game servers are in another namespace, name it in --default-namespace", first.Message())
	}
	return fmt.Errorf("--local-kubernetes: %s", first.Message())
}

func isMisconfiguration(code codes.Code) bool {
	return code == codes.PermissionDenied || code == codes.Unauthenticated || code == codes.Unimplemented
}
