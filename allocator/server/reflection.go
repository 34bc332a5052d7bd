package server

import (
	"fmt"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1alpha"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// registerReflection describes the services, the allocation service under Agones'
// names. Those stay out of the global registry, where they would clash with Agones' own.
func registerReflection(server *grpc.Server) error {
	agones, err := protodesc.NewFile(underAgonesNames(), protoregistry.GlobalFiles)
	if err != nil {
		return fmt.Errorf("describing the service: %w", err)
	}
	files := new(protoregistry.Files)
	for _, file := range []protoreflect.FileDescriptor{
		agones,
		allocationpb.File_allocator_allocationpb_allocation_proto,
		allocationpb.File_allocator_allocationpb_keys_proto,
		allocationpb.File_allocator_allocationpb_cluster_proto,
		wrapperspb.File_google_protobuf_wrappers_proto,
		errdetails.File_google_rpc_error_details_proto,
		grpc_health_v1.File_grpc_health_v1_health_proto,
		grpc_reflection_v1.File_grpc_reflection_v1_reflection_proto,
		grpc_reflection_v1alpha.File_grpc_reflection_v1alpha_reflection_proto,
	} {
		if err := files.RegisterFile(file); err != nil {
			return fmt.Errorf("describing the service: %w", err)
		}
	}
	options := reflection.ServerOptions{Services: server, DescriptorResolver: files}
	grpc_reflection_v1.RegisterServerReflectionServer(server, reflection.NewServerV1(options))
	grpc_reflection_v1alpha.RegisterServerReflectionServer(server, reflection.NewServer(options)) // all that many tools know
	return nil
}

func underAgonesNames() *descriptorpb.FileDescriptorProto {
	file := protodesc.ToFileDescriptorProto(new(allocationpb.AllocationRequest).ProtoReflect().Descriptor().ParentFile())
	var rename func([]*descriptorpb.DescriptorProto)
	rename = func(messages []*descriptorpb.DescriptorProto) {
		for _, message := range messages {
			for _, field := range message.GetField() {
				if name, ours := strings.CutPrefix(field.GetTypeName(), "."+file.GetPackage()+"."); ours {
					field.TypeName = new(".allocation." + name)
				}
			}
			rename(message.GetNestedType())
		}
	}
	rename(file.GetMessageType())
	file.Name = new("allocation.proto")
	file.Package = new("allocation")
	file.Options = nil
	file.Service = []*descriptorpb.ServiceDescriptorProto{{
		Name: new("AllocationService"),
		Method: []*descriptorpb.MethodDescriptorProto{{
			Name: new("Allocate"), InputType: new(".allocation.AllocationRequest"), OutputType: new(".allocation.AllocationResponse"),
		}},
	}}
	return file
}
