package direct

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"golang.org/x/time/rate"

	"github.com/allocrouter/allocrouter/allocator/direct/internal/apiserver"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/plan"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/request"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	maxQueuedEvents = 4096
	maxEventBytes   = 1024
	// An event costs the API server nearly as much as an allocation, and no player
	// waits for it. So it leaves once a burst is over, or after maxEventDelay.
	maxEventDelay = 5 * time.Second
	burstPause    = 100 * time.Millisecond
)

// reporter tells operators what the allocator did, in metrics, logs and Kubernetes events.
type reporter struct {
	api    *apiserver.Client
	plan   *plan.Plan
	logger *slog.Logger

	writes, shortfalls, droppedEvents metric.Int64Counter
	shortfallLog, eventLog            rate.Sometimes

	noEvents  bool
	eventRate *rate.Limiter
	events    chan apiserver.Event
	flushing  atomic.Bool
	// flushed is closed when sendEvents has returned.
	flushed chan struct{}
}

func newReporter(s settings, api *apiserver.Client, p *plan.Plan) (*reporter, error) {
	r := &reporter{
		api: api, plan: p, logger: s.logger,
		shortfallLog: rate.Sometimes{First: 10, Interval: time.Second},
		eventLog:     rate.Sometimes{Interval: time.Minute},
		noEvents:     s.noEvents,
		eventRate:    rate.NewLimiter(s.writeRate, s.writeBurst),
		events:       make(chan apiserver.Event, maxQueuedEvents),
		flushed:      make(chan struct{}),
	}
	meter := s.meters.Meter("github.com/allocrouter/allocrouter/allocator/direct")
	var errs [3]error
	r.writes, errs[0] = meter.Int64Counter("allocrouter.direct.writes",
		metric.WithUnit("{write}"), metric.WithDescription("Writes to game servers, by result."))
	r.shortfalls, errs[1] = meter.Int64Counter("allocrouter.direct.actions.cut",
		metric.WithUnit("{action}"), metric.WithDescription("Steps of counter and list actions that were skipped or cut, by reason."))
	r.droppedEvents, errs[2] = meter.Int64Counter("allocrouter.direct.events.dropped",
		metric.WithUnit("{event}"), metric.WithDescription("Kubernetes events that could not be recorded."))
	return r, errors.Join(errs[:]...)
}

func (r *reporter) write(ended result) {
	r.writes.Add(context.Background(), 1, metric.WithAttributes(attribute.String("result", string(ended))))
}

// allocation records the events that Agones would, and what fell short.
func (r *reporter) allocation(s *gameserver.Server, shortfalls []request.Shortfall) {
	messages := map[request.Reason][]string{}
	for _, short := range shortfalls {
		messages[short.Reason] = append(messages[short.Reason], short.Message)
		r.shortfalls.Add(context.Background(), 1, metric.WithAttributes(attribute.String("reason", string(short.Reason))))
		r.shortfallLog.Do(func() {
			r.logger.Warn("an action was skipped or cut", "namespace", s.Namespace, "server", s.Name, "detail", short.Message)
		})
	}
	for _, reason := range []request.Reason{request.CounterError, request.ListError} {
		if len(messages[reason]) > 0 {
			r.event(s, "Warning", string(reason), strings.Join(messages[reason], "; "))
		}
	}
	r.event(s, "Normal", "Allocated", "Allocated")
}

func (r *reporter) undo(s *gameserver.Server, err error) {
	if err != nil {
		r.logger.Warn("cannot give back what was allocated for a caller who left", "namespace", s.Namespace, "server", s.Name, "error", err)
	}
}

func (r *reporter) event(s *gameserver.Server, kind, reason, message string) {
	if r.noEvents {
		return
	}
	event := apiserver.Event{
		Server: s.Key, UID: s.UID, Version: s.Version, Time: time.Now(),
		Type: kind, Reason: reason, Message: wire.Shorten(message, maxEventBytes),
	}
	select {
	case r.events <- event:
	default:
		r.dropEvent(errors.New("too many are waiting"))
	}
}

func (r *reporter) dropEvent(err error) {
	r.droppedEvents.Add(context.Background(), 1)
	r.eventLog.Do(func() {
		if apiserver.Code(err) == http.StatusForbidden {
			r.logger.Warn("cannot record events; grant create on events in the game servers' namespaces", "error", err)
		} else {
			r.logger.Warn("cannot record an event", "error", err)
		}
	})
}

// sendEvents runs until flushEvents.
func (r *reporter) sendEvents(ctx context.Context) {
	defer close(r.flushed)
	for event := range r.events {
		for !r.plan.IdleFor(burstPause) && time.Since(event.Time) < maxEventDelay && !r.flushing.Load() {
			time.Sleep(min(burstPause, maxEventDelay-time.Since(event.Time)))
		}
		err := r.eventRate.Wait(ctx)
		if err == nil {
			err = r.api.CreateEvent(ctx, event)
		}
		if err != nil {
			r.dropEvent(err)
		}
	}
}

// flushEvents returns when every event has been sent or dropped. No other may be recorded afterwards.
func (r *reporter) flushEvents() {
	r.flushing.Store(true)
	close(r.events)
	<-r.flushed
}
