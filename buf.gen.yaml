version: v2
inputs:
  - directory: .
    paths: [allocator/allocationpb]
plugins:
  - local: [go, run, google.golang.org/protobuf/cmd/protoc-gen-go]
    out: .
    opt: paths=source_relative
