package kube_test

import (
	"context"
	"fmt"
	"log"

	"k8s.io/client-go/rest"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/kube"
	"github.com/allocrouter/allocrouter/policy"
)

// A matchmaker in a pod allocates in its own cluster, with keys and recovery and without certificates.
func Example() {
	ctx := context.Background()
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Print(err)
		return
	}
	local, err := kube.NewClient(config)
	if err != nil {
		log.Print(err)
		return
	}
	defer local.Close()

	// A policy with no endpoints stands for the local cluster.
	here := policy.Policy{Namespace: "default", Name: "here", Weight: 100, TargetNamespace: "default"}
	router, err := allocator.New(ctx, policy.Static(here), nil, allocator.WithLocal(local))
	if err != nil {
		log.Print(err)
		return
	}
	defer router.Close()

	server, err := router.Allocate(ctx, &allocationpb.AllocationRequest{}, allocator.IdempotencyKey("match-42"))
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(server.GetAddress())
}
