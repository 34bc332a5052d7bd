# "make image" builds the same programs without Docker. With Docker, run this from the repository's root:
#   docker build -f examples/allocator-server/deploy/Dockerfile --build-arg VERSION=$(git describe --always) -t allocator-server .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath \
    -ldflags="-s -X github.com/allocrouter/allocrouter/examples/internal/version.stamped=$VERSION" \
    -o /out/ ./examples/allocator-server ./examples/allocctl

FROM scratch
# For clusters and trace collectors that have a public certificate.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
# allocctl is there for the reaper's CronJob.
COPY --from=build /out/allocator-server /out/allocctl /
ENV PATH=/
USER 65532:65532
EXPOSE 8443 8080
ENTRYPOINT ["/allocator-server"]
