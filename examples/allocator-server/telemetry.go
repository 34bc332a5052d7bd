package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"strings"
	"time"

	"go.opentelemetry.io/contrib/exporters/autoexport"
	"go.opentelemetry.io/contrib/propagators/autoprop"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/exemplar"
	"go.opentelemetry.io/otel/sdk/resource"
	"go.opentelemetry.io/otel/sdk/trace"

	"github.com/allocrouter/allocrouter/examples/internal/version"
)

const (
	tracesExporterVariable  = "OTEL_TRACES_EXPORTER"
	metricsExporterVariable = "OTEL_METRICS_EXPORTER"
	logsExporterVariable    = "OTEL_LOGS_EXPORTER"
	propagatorsVariable     = "OTEL_PROPAGATORS"
	protocolVariable        = "OTEL_EXPORTER_OTLP_PROTOCOL"
	tracesProtocolVariable  = "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"
	metricsProtocolVariable = "OTEL_EXPORTER_OTLP_METRICS_PROTOCOL"

	flushTimeout = 5 * time.Second
)

// startTelemetry follows the OTEL_* variables. With none set, trace context is
// only passed on. A value that cannot be honoured is a warning, since a platform
// often sets these for all its programs. flush sends what is left.
func startTelemetry(ctx context.Context, forAdminPort bool) (flush func(), err error) {
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { slog.Warn("telemetry failed", "error", err) }))
	normalizeEnvironment()
	otel.SetTextMapPropagator(newPropagator())
	if len(exporterNames(logsExporterVariable)) > 0 {
		warnIgnored(logsExporterVariable, errors.New("logs are written only to standard error"))
	}
	service, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", "allocator-server"), attribute.String("service.version", version.String())),
		resource.WithTelemetrySDK(),
		resource.WithFromEnv())
	if err != nil {
		slog.Warn("part of OTEL_RESOURCE_ATTRIBUTES is left out", "error", err)
	}
	stopMetrics, err := startMetrics(ctx, service, forAdminPort)
	if err != nil {
		return nil, fmt.Errorf("setting up metrics: %w", err)
	}
	stopTraces := startTraces(ctx, service)
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
		defer cancel()
		if err := errors.Join(stopTraces(ctx), stopMetrics(ctx)); err != nil {
			otel.Handle(err)
		}
	}, nil
}

// normalizeEnvironment allows any letter case, as the specification does and the libraries do not.
func normalizeEnvironment() {
	for _, name := range []string{
		tracesExporterVariable, metricsExporterVariable, logsExporterVariable, propagatorsVariable,
		protocolVariable, tracesProtocolVariable, metricsProtocolVariable,
	} {
		value := strings.ReplaceAll(os.Getenv(name), " ", "")
		_ = os.Setenv(name, strings.ToLower(value)) // it came from the environment, so it is valid there
	}
}

func warnIgnored(variable string, why error) {
	slog.Warn("a telemetry setting is ignored", "variable", variable, "value", os.Getenv(variable), "error", why)
}

func newPropagator() propagation.TextMapPropagator {
	propagator := autoprop.NewTextMapPropagator()
	if len(propagator.Fields()) == 0 {
		return noPropagator{propagator}
	}
	return propagator
}

// noPropagator is OTEL_PROPAGATORS=none. It names a field because the library
// takes a propagator with none for one that was never set, and uses its default.
type noPropagator struct{ propagation.TextMapPropagator }

func (noPropagator) Fields() []string { return []string{"traceparent"} }

// exporterNames returns the exporters that a variable lists.
func exporterNames(variable string) []string {
	if strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") {
		return nil
	}
	var names []string
	for name := range strings.SplitSeq(os.Getenv(variable), ",") {
		if name != "" && name != "none" {
			names = append(names, name)
		}
	}
	return names
}

// forEachExporter calls start with the variable set to each of its names in turn, since autoexport reads no list.
func forEachExporter(variable string, start func(name string) error) {
	for _, name := range exporterNames(variable) {
		_ = os.Setenv(variable, name)
		if err := start(name); err != nil {
			warnIgnored(variable, err)
		}
	}
}

func stopNothing(context.Context) error { return nil }

func startTraces(ctx context.Context, service *resource.Resource) (stop func(context.Context) error) {
	hasEndpoint := os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") != "" || os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT") != ""
	if hasEndpoint && os.Getenv(tracesExporterVariable) == "" {
		_ = os.Setenv(tracesExporterVariable, "otlp")
	}
	var options []trace.TracerProviderOption
	forEachExporter(tracesExporterVariable, func(name string) error {
		exporter, err := newSpanExporter(ctx, name)
		if err == nil {
			options = append(options, trace.WithBatcher(exporter))
		}
		return err
	})
	if len(options) == 0 {
		return stopNothing
	}
	provider := trace.NewTracerProvider(append(options, trace.WithResource(service))...)
	otel.SetTracerProvider(provider)
	return provider.Shutdown
}

func newSpanExporter(ctx context.Context, name string) (trace.SpanExporter, error) {
	protocol := cmp.Or(os.Getenv(tracesProtocolVariable), os.Getenv(protocolVariable))
	if name == "otlp" && protocol == "http/json" { // autoexport refuses it, though the exporter has it
		return otlptracehttp.New(ctx)
	}
	return autoexport.NewSpanExporter(ctx)
}

func startMetrics(ctx context.Context, service *resource.Resource, forAdminPort bool) (stop func(context.Context) error, err error) {
	var options []sdkmetric.Option
	if forAdminPort {
		// This fills Prometheus' default registry, which already has the metrics of Go and the process.
		reader, err := prometheus.New(prometheus.WithoutScopeInfo(), prometheus.WithoutTargetInfo())
		if err != nil {
			return nil, err
		}
		options = append(options, sdkmetric.WithReader(reader))
	}
	forEachExporter(metricsExporterVariable, func(string) error {
		reader, err := autoexport.NewMetricReader(ctx)
		if err == nil {
			options = append(options, sdkmetric.WithReader(reader))
		}
		return err
	})
	if len(options) == 0 {
		return stopNothing, nil
	}
	options = append(options,
		sdkmetric.WithResource(service),
		sdkmetric.WithExemplarFilter(exemplar.AlwaysOffFilter),
		// The policies bound the series. A limit here would merge some clusters' series into one.
		sdkmetric.WithCardinalityLimit(0))
	provider := sdkmetric.NewMeterProvider(options...)
	otel.SetMeterProvider(provider)
	return provider.Shutdown, publishVersion(provider)
}

func publishVersion(provider metric.MeterProvider) error {
	build := metric.WithAttributes(attribute.String("version", version.String()), attribute.String("goversion", runtime.Version()))
	meter := provider.Meter("github.com/allocrouter/allocrouter/examples/allocator-server")
	_, err := meter.Int64ObservableGauge("allocrouter.server.build_info",
		metric.WithDescription("Always 1. Its labels give the server's version."),
		metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			o.Observe(1, build)
			return nil
		}))
	return err
}
