# For "make image". The base has the public CAs and no shell. KO_DEFAULTBASEIMAGE and KO_DEFAULTPLATFORMS override these.
defaultBaseImage: gcr.io/distroless/static-debian12:nonroot
defaultPlatforms: [linux/amd64, linux/arm64]
defaultLdflags:
  - -s
  - -X github.com/allocrouter/allocrouter/examples/internal/version.stamped={{.Env.VERSION}}
