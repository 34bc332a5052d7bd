version: "2"
run:
  allow-parallel-runners: true
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errname
    - errorlint
    - forbidigo
    - gocognit
    - gocritic
    - intrange
    - misspell
    - modernize
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    gocognit:
      min-complexity: 25
    forbidigo:
      forbid:
        - pattern: ^fmt\.Print
          msg: write to an io.Writer, so that tests can read it
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      # Imports go one way: server -> allocator -> policy, transport -> mtls.
      rules:
        mtls:
          files: ["**/mtls/*.go", "!$test"]
          deny:
            - {pkg: google.golang.org/grpc, desc: mtls knows no gRPC}
            - {pkg: github.com/allocrouter/allocrouter/allocator, desc: imports go one way}
            - {pkg: github.com/allocrouter/allocrouter/policy, desc: imports go one way}
            - {pkg: github.com/allocrouter/allocrouter/transport, desc: imports go one way}
        policy:
          files: ["**/policy/*.go", "!$test"]
          deny:
            - {pkg: google.golang.org/grpc, desc: policy uses no network}
            - {pkg: net/http, desc: policy uses no network}
            - {pkg: github.com/allocrouter/allocrouter/allocator, desc: imports go one way}
            - {pkg: github.com/allocrouter/allocrouter/transport, desc: imports go one way}
        transport:
          files: ["**/transport/*.go", "!$test"]
          deny:
            - {pkg: github.com/allocrouter/allocrouter/allocator, desc: imports go one way}
            - {pkg: github.com/allocrouter/allocrouter/policy, desc: transport knows no policies}
        allocator:
          files: ["**/allocator/*.go", "**/policy/kube/*.go", "!$test"]
          deny:
            - {pkg: github.com/allocrouter/allocrouter/allocator/server, desc: imports go one way}
            - {pkg: github.com/allocrouter/allocrouter/allocator/allocatortest, desc: fakes are for tests}
        kubernetes:
          files: ["$all", "!**/policy/kube/*.go", "!**/examples/**", "!$test"]
          deny:
            - {pkg: k8s.io, desc: only policy/kube and the binaries import Kubernetes}
        telemetry:
          files: ["$all", "!**/examples/**", "!$test"]
          deny:
            - {pkg: go.opentelemetry.io/otel/sdk, desc: only the binaries choose an SDK}
  exclusions:
    presets:
      - std-error-handling # Close and writes to the terminal have no one to tell
    rules:
      - linters: [staticcheck]
        text: "SA1019: .*(GameServerSelector|MetaPatch)" # old callers and old clusters still use these fields
      - linters: [forbidigo]
        path: example.*_test\.go # Example functions print by design
      - linters: [revive]
        path: allocationpb/service\.go # gRPC fixes the order of a handler's parameters
        text: context-as-argument
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/allocrouter/allocrouter]
