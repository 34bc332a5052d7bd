# From the repository's root:
#   docker build -f examples/allocator-server/deploy/Dockerfile -t allocator-server .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -ldflags=-s -o /allocator-server ./examples/allocator-server

FROM scratch
# For clusters and trace collectors that have a public certificate.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /allocator-server /allocator-server
USER 65532:65532
EXPOSE 8443 8080
ENTRYPOINT ["/allocator-server"]
