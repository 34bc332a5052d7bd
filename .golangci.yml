version: "2"
run:
  allow-parallel-runners: true
  build-tags: [soak]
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
    - lll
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
    gocritic:
      enabled-checks: [initClause] # a call or an increment gets its own line, not the header of an if
    lll:
      line-length: 140
    forbidigo:
      forbid:
        - pattern: ^fmt\.Print
          msg: write to an io.Writer, so that tests can read it
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      # Imports go one way: server -> allocator -> its parts -> policy, mtls, transport -> internal.
      # A name covers the packages under it too, unless it ends in $.
      rules:
        mtls:
          files: ["${config-path}/mtls/**", "!$test"]
          deny:
            - {pkg: google.golang.org/grpc, desc: mtls knows no gRPC}
            - {pkg: github.com/allocrouter/allocrouter/allocator, desc: imports go one way}
            - {pkg: github.com/allocrouter/allocrouter/policy, desc: imports go one way}
            - {pkg: github.com/allocrouter/allocrouter/transport, desc: imports go one way}
        policy:
          files: ["${config-path}/policy/**", "!${config-path}/policy/kube/**", "!$test"]
          deny:
            - {pkg: google.golang.org/grpc, desc: policy uses no network}
            - {pkg: net/http, desc: policy uses no network}
            - {pkg: github.com/allocrouter/allocrouter/mtls, desc: policy only names Secrets}
        below-allocator:
          files: ["${config-path}/policy/**", "!$test"]
          deny:
            - {pkg: github.com/allocrouter/allocrouter/allocator, desc: imports go one way}
            - {pkg: github.com/allocrouter/allocrouter/transport, desc: imports go one way}
        transport:
          files: ["${config-path}/transport/**", "!$test"]
          deny:
            - {pkg: github.com/allocrouter/allocrouter/allocator, desc: imports go one way}
            - {pkg: github.com/allocrouter/allocrouter/policy, desc: transport knows no policies}
            - {pkg: github.com/allocrouter/allocrouter/mtls, desc: transport is given a tls.Config}
        allocator:
          files:
            - ${config-path}/allocator/**
            - "!${config-path}/allocator/server/**"
            - "!${config-path}/allocator/allocatortest/**"
            - "!$test"
          deny:
            - {pkg: github.com/allocrouter/allocrouter/allocator/server, desc: imports go one way}
            - {pkg: github.com/allocrouter/allocrouter/allocator/allocatortest, desc: fakes are for tests}
        parts:
          files: ["${config-path}/allocator/internal/**", "!$test"]
          deny:
            - {pkg: github.com/allocrouter/allocrouter/allocator$, desc: a part does not know the Router}
        parts-tests:
          files: ["${config-path}/allocator/internal/**_test.go"]
          deny:
            - {pkg: github.com/allocrouter/allocrouter/allocator$, desc: a part is tested alone}
            - {pkg: github.com/allocrouter/allocrouter/allocator/server, desc: a part is tested alone}
        standalone-parts:
          files:
            - ${config-path}/allocator/internal/backend/**
            - ${config-path}/allocator/internal/health/**
            - ${config-path}/allocator/internal/queue/**
            - ${config-path}/allocator/internal/storelink/**
            - "!$test"
          deny:
            - {pkg: github.com/allocrouter/allocrouter/allocator/internal/agones, desc: this part stands alone}
            - {pkg: github.com/allocrouter/allocrouter/allocator/internal/keys, desc: this part stands alone}
            - {pkg: github.com/allocrouter/allocrouter/allocator/internal/routes, desc: this part stands alone}
            - {pkg: github.com/allocrouter/allocrouter/allocator/internal/telemetry, desc: this part stands alone}
        shared:
          files: ["${config-path}/internal/**", "!${config-path}/internal/devtools/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/allocrouter/allocrouter/allocator/allocationpb
            - github.com/allocrouter/allocrouter/internal
            - github.com/allocrouter/allocrouter/policy$
          deny:
            - {pkg: github.com/allocrouter/allocrouter/, desc: "of the top-level packages, internal imports only allocationpb and policy"}
        devtools:
          files: ["$all", "!${config-path}/internal/devtools/**", "!$test"]
          deny:
            - {pkg: github.com/allocrouter/allocrouter/internal/devtools, desc: nothing depends on the development tools}
        devtools-in-tests:
          files: ["$test", "!${config-path}/internal/devtools/**"]
          list-mode: lax
          allow:
            - github.com/allocrouter/allocrouter/internal/devtools/controlplane
            - github.com/allocrouter/allocrouter/internal/devtools/issuertest
            - github.com/allocrouter/allocrouter/internal/devtools/valkeytest
          deny:
            - {pkg: github.com/allocrouter/allocrouter/internal/devtools, desc: "of the development tools, other tests use only the test servers"}
        kubernetes:
          files:
            - $all
            - "!${config-path}/allocator/direct/**"
            - "!${config-path}/allocator/kube/**"
            - "!${config-path}/policy/kube/**"
            - "!${config-path}/internal/restconfig/**"
            - "!${config-path}/examples/**"
            - "!${config-path}/internal/devtools/**"
            - "!$test"
          deny:
            - {pkg: k8s.io, desc: users opt into Kubernetes}
            - {pkg: sigs.k8s.io, desc: users opt into Kubernetes}
            - {pkg: github.com/allocrouter/allocrouter/allocator/direct, desc: users opt into Kubernetes}
            - {pkg: github.com/allocrouter/allocrouter/allocator/kube, desc: users opt into Kubernetes}
            - {pkg: github.com/allocrouter/allocrouter/policy/kube, desc: users opt into Kubernetes}
            - {pkg: github.com/allocrouter/allocrouter/internal/restconfig, desc: users opt into Kubernetes}
        redis:
          files:
            - $all
            - "!${config-path}/allocator/redisstore/**"
            - "!${config-path}/examples/**"
            - "!${config-path}/internal/devtools/**"
          deny:
            - {pkg: github.com/go-redis/, desc: users opt into Redis}
            - {pkg: github.com/gomodule/redigo, desc: users opt into Redis}
            - {pkg: github.com/mediocregopher/radix, desc: users opt into Redis}
            - {pkg: github.com/redis/, desc: users opt into Redis}
            - {pkg: github.com/valkey-io/, desc: users opt into Redis}
        telemetry:
          files: ["$all", "!${config-path}/examples/**", "!$test"]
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
