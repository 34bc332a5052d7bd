package main

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

func TestTheVersionIsShown(t *testing.T) {
	s := newSite(t, allocatortest.New(t, "eu"))
	s.expect(s.run(binary, "--version"), "allocator-server "+testVersion+"\n")
	s.env = append(s.env, "VERSION=1.2.3") // an image's own variable
	first, _, _ := strings.Cut(s.start().log(), "\n")
	s.expect(first, `"version":"`+testVersion+`"`)
	s.expect(s.get("admin-port", "/metrics"), "\nallocrouter_server_build_info{goversion=", `version="`+testVersion+`"} 1`)
}

func TestExportersAreHonouredOrWarnedOf(t *testing.T) {
	s := newSite(t, allocatortest.New(t, "eu", allocatortest.WithServers(1)))
	s.env = append(s.env, "OTEL_TRACES_EXPORTER=zipkin, CONSOLE", "OTEL_METRICS_EXPORTER=console", "OTEL_LOGS_EXPORTER=otlp")
	s.expect(s.start().post(""), " 200")
	s.stop()
	s.exitCode()
	s.expect(s.log(), `"Name":"allocrouter.Allocate"`, `"Name":"allocrouter.allocation.duration"`,
		`"variable":"OTEL_TRACES_EXPORTER","value":"zipkin"`, `"variable":"OTEL_LOGS_EXPORTER"`)
}

func TestPropagators(t *testing.T) {
	const traceID, spanID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
	for setting, want := range map[string]string{"": "traceparent", "B3": "b3", "none": ""} {
		headers := make(chan metadata.MD, 1)
		record := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			header, _ := metadata.FromIncomingContext(ctx)
			headers <- header
			return next(ctx, req)
		}
		s := newSite(t, allocatortest.New(t, "eu", allocatortest.WithServers(1), allocatortest.WithInterceptor(record)))
		s.env = append(s.env, "OTEL_PROPAGATORS="+setting)
		answer := s.start().post("", "-H", "traceparent: 00-"+traceID+"-"+spanID+"-01", "-H", "b3: "+traceID+"-"+spanID+"-1")
		if !strings.Contains(answer, " 200") {
			t.Fatal(answer)
		}
		header := <-headers
		for _, name := range []string{"traceparent", "b3"} {
			passedOn := strings.Contains(strings.Join(header[name], ""), traceID)
			if passedOn != (name == want) {
				t.Errorf("with %q the cluster got %v", setting, header)
			}
		}
	}
}

func TestEachOfManyClustersHasItsOwnSeries(t *testing.T) {
	const clusters = 2500
	s := newSite(t, allocatortest.New(t, "eu"))
	s.start(s.localArgs(allocatortest.New(t, "home"))...)
	var manifests []byte
	for i := range clusters - 2 {
		manifests = fmt.Appendf(manifests, "---\n{apiVersion: multicluster.agones.dev/v1, kind: GameServerAllocationPolicy, "+
			"metadata: {name: c%d}, spec: {priority: 1, weight: 1, connectionInfo: {namespace: default}}}\n", i)
	}
	s.write("many.yaml", manifests)
	s.run("mv", "many.yaml", "policies")
	s.until("the policies", func() bool { return strings.Contains(s.get("admin-port", "/status"), `"c0"`) })
	metrics := s.get("admin-port", "/metrics")
	series := strings.Count(metrics, "\nallocrouter_cluster_up{")
	if series != clusters || strings.Contains(metrics, "overflow") {
		t.Errorf("there are %d series", series)
	}
}
