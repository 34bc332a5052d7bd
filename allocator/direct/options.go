package direct

import (
	"cmp"
	"fmt"
	"log/slog"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"golang.org/x/time/rate"
)

// Option configures an [Allocator].
type Option interface{ apply(*settings) }

type option func(*settings)

func (o option) apply(s *settings) { o(s) }

type settings struct {
	logger     *slog.Logger
	meters     metric.MeterProvider
	writeRate  rate.Limit
	writeBurst int
	noEvents   bool
}

func newSettings(opts []Option) (settings, error) {
	s := settings{writeRate: 400, writeBurst: 500}
	for _, opt := range opts {
		opt.apply(&s)
	}
	s.logger = cmp.Or(s.logger, slog.Default())
	if s.meters == nil {
		s.meters = otel.GetMeterProvider()
	}
	if s.writeRate > 0 && s.writeBurst > 0 {
		return s, nil
	}
	return s, fmt.Errorf("the write rate is %v with a burst of %d, and both must be above 0", s.writeRate, s.writeBurst)
}

// WithLogger sets the logger. The default is [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	return option(func(s *settings) { s.logger = logger })
}

// WithMeterProvider sets where metrics go. The default is OpenTelemetry's global provider.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return option(func(s *settings) { s.meters = provider })
}

// WithWriteRate bounds the writes to game servers. The default is what Agones'
// chart gives its allocator: 400 a second, with a burst of 500.
func WithWriteRate(perSecond float64, burst int) Option {
	return option(func(s *settings) { s.writeRate, s.writeBurst = rate.Limit(perSecond), burst })
}

// WithoutEvents records no Kubernetes events, and so needs no permission to.
func WithoutEvents() Option {
	return option(func(s *settings) { s.noEvents = true })
}
