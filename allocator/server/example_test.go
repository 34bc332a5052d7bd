package server_test

import (
	"context"
	"log"
	"net"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/server"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

func ExampleServer_Serve() {
	serve := func(ctx context.Context) error {
		router, err := allocator.New(ctx, policy.Files("policies"), mtls.Manifests("policies"))
		if err != nil {
			return err
		}
		defer router.Close()
		credentials, err := mtls.NewServer(mtls.ServerConfig{Dir: "tls", ClientCADir: "client-ca"})
		if err != nil {
			return err
		}
		defer credentials.Close()
		api, err := server.New(router, server.WithTLS(credentials))
		if err != nil {
			return err
		}
		port, err := net.Listen("tcp", ":8443")
		if err != nil {
			return err
		}
		return api.Serve(ctx, server.Listeners{GRPC: port, REST: port})
	}
	log.Print(serve(context.Background()))
}
