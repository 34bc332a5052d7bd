"""Allocates twice with one key and then once without, through gRPC's C core."""
import pathlib
import sys

import grpc

sys.path.insert(0, ".")  # where protoc wrote the messages
import allocation_pb2 as pb

pem = [pathlib.Path("client", name).read_bytes() for name in ("ca.crt", "tls.key", "tls.crt")]
with grpc.secure_channel(sys.argv[1], grpc.ssl_channel_credentials(*pem)) as channel:
    grpc.channel_ready_future(channel).result(timeout=30)  # before any request
    allocate = channel.unary_unary(
        "/allocation.AllocationService/Allocate",
        request_serializer=pb.AllocationRequest.SerializeToString,
        response_deserializer=pb.AllocationResponse.FromString,
    )
    for _ in range(2):
        reply, call = allocate.with_call(pb.AllocationRequest(), metadata=[("allocrouter-idempotency-key", "match-1")])
        print(reply.gameServerName, dict(call.initial_metadata())["allocrouter-cluster"])
    try:
        allocate(pb.AllocationRequest())
    except grpc.RpcError as error:
        print(error.code().name, error.details())
