package transport_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/transport"
)

func Example() {
	cluster, err := allocatortest.Start("eu", allocatortest.WithServers(1))
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()
	secret := cluster.Secret()
	pair, _ := tls.X509KeyPair(secret.Certificate, secret.Key)
	config, _ := mtls.ClientConfig{Certificate: &pair, CA: secret.CA}.TLS()

	pool := transport.NewPool(transport.Config{})
	defer pool.Close()
	endpoint := pool.Endpoint(transport.Target{Address: cluster.Endpoints()[0], TLS: config}, nil)

	request := &allocationpb.AllocationRequest{Namespace: "default"}
	for range 2 {
		var reply allocationpb.AllocationResponse
		err := endpoint.Call(context.Background(), 3*time.Second, allocationpb.AllocateMethod, request, &reply)
		if failure, ok := errors.AsType[*transport.Error](err); ok {
			fmt.Println("failed at stage:", failure.Stage, "sent:", failure.Sent)
			continue
		}
		fmt.Println("allocated", reply.GetGameServerName())
	}
	// Output:
	// allocated eu-1
	// failed at stage: call sent: true
}

func ExampleCheck() {
	cluster, err := allocatortest.Start("eu")
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()

	// This client trusts the server, and has no certificate of its own.
	config, _ := mtls.ClientConfig{CA: cluster.Secret().CA}.TLS()
	_, err = transport.Check(context.Background(), transport.Target{Address: cluster.Endpoints()[0], TLS: config})
	if failure, ok := errors.AsType[*transport.Error](err); ok {
		fmt.Println(failure.Stage)
		fmt.Println(failure.Fix)
	}
	// Output:
	// our certificate rejected
	// the server wants a client certificate and we sent none; name a Secret that has one
}
