package policy_test

import (
	"context"
	"fmt"
	"log"

	"github.com/allocrouter/allocrouter/policy"
)

// A Source is usually handed to a router, which calls Watch itself.
func ExampleFiles() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	err := policy.Files("testdata/clusters.yaml").Watch(ctx, func(update policy.Update) {
		for _, p := range update.Policies {
			fmt.Println(p.Cluster(), p.Endpoints, "weight", p.Weight, "max share", p.Steering.MaxShare)
		}
		for _, problem := range update.Problems {
			fmt.Println("problem:", problem)
		}
		stop() // else Watch goes on, and reports each edit
	})
	if err != nil {
		log.Print(err)
	}
	// Output:
	// eu-west [eu.example.com] weight 100 max share 0
	// eu-canary [canary.example.com:8443] weight 5 max share 0.05
}

func ExamplePolicy_Validate() {
	p := policy.Policy{Name: "eu-west", Weight: 100, Endpoints: []string{"eu.example.com"}, SecretName: "allocator-client"}
	fmt.Println(p.Validate())

	p.TargetNamespace = "games"
	fmt.Println(p.Validate())
	// Output:
	// spec.connectionInfo.namespace: is required
	// <nil>
}
