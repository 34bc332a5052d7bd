package main

import (
	"context"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/allocrouter/allocrouter/internal/devtools/rig"
)

// A server cannot be asked for its routes, so a new one is added here before it is released.
var (
	healthPaths = []string{"/live", "/ready"}
	adminPaths  = []string{
		"/", "/status", "/metrics",
		"/debug/pprof/", "/debug/pprof/heap", "/debug/pprof/profile?seconds=1", "/debug/pprof/trace?seconds=0.01",
	}

	healthCheck  = &grpc_health_v1.HealthCheckRequest{Service: "allocation.AllocationService"}
	listServices = &grpc_reflection_v1.ServerReflectionRequest{
		MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{},
	}
	grpcMethods = map[string]proto.Message{
		"/grpc.health.v1.Health/Check":                                   healthCheck,
		"/grpc.health.v1.Health/List":                                    &grpc_health_v1.HealthListRequest{},
		"/grpc.health.v1.Health/Watch":                                   healthCheck,
		"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo":      listServices,
		"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": listServices,
	}
)

func (p serverProbe) observeRoutes(ctx context.Context) {
	p.addIf(p.client.overREST(ctx).cameFrom(firstCluster), "route", "http-port", "POST", allocatePath)
	p.addIf(p.client.overGRPC(ctx).cameFrom(firstCluster), "route", "grpc-port", allocateMethod)
	for method, request := range grpcMethods {
		p.addIf(p.answers(ctx, method, request), "route", "grpc-port", method)
	}
	p.observePaths("health-port", p.server.HealthURL, healthPaths)
	p.observePaths("admin-port", p.server.AdminURL, adminPaths)
}

func (p serverProbe) observePaths(port, url string, paths []string) {
	for _, withQuery := range paths {
		_, err := rig.Get(url + withQuery)
		path, _, _ := strings.Cut(withQuery, "?")
		p.addIf(err == nil, "route", port, "GET", path)
	}
}

// answers reports whether a gRPC method, unary or streaming, sends a first reply.
func (p serverProbe) answers(ctx context.Context, method string, request proto.Message) bool {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	stream, err := p.client.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, method)
	if err != nil {
		return false
	}
	if err := stream.SendMsg(request); err != nil {
		return false
	}
	return stream.RecvMsg(&emptypb.Empty{}) == nil
}
