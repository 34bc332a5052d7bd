package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
	"k8s.io/klog/v2"

	"github.com/allocrouter/allocrouter/internal/restconfig"
)

// A quiet watch looks just like a dead connection, which client-go takes 45 s
// to notice. So the API server is asked for a sign of life.
const (
	probeInterval = 2 * time.Second
	probeTimeout  = 4 * time.Second
)

// client is one Watch's connection to the API server, and owns its goroutines.
type client struct {
	api dynamic.Interface
	// changed holds a signal once any feed has news.
	changed chan struct{}

	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup
	dialer *connrotation.Dialer
	period atomic.Pointer[period]
}

// period is a time during which the API server answers, or does not.
type period struct {
	ctx    context.Context
	end    context.CancelFunc
	outage error // nil while it answers
}

func connect(ctx context.Context, config *rest.Config) (*client, error) {
	config, dialer := restconfig.WithOwnConnections(config)
	config.Timeout = 0                  // it would cut watches
	config.QPS = cmp.Or(config.QPS, -1) // the default of 5 a second would hold up the Secrets

	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, fmt.Errorf("kube: %w", err)
	}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("kube: %w", err)
	}
	api, err := dynamic.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, fmt.Errorf("kube: %w", err)
	}
	c := &client{api: api, changed: make(chan struct{}, 1), dialer: dialer}
	// Trouble is reported in updates. The zero logger keeps it, and Secrets' bodies, out of klog.
	c.ctx, c.cancel = context.WithCancel(klog.NewContext(ctx, klog.Logger{}))
	c.beginPeriod(nil)
	c.tasks.Go(func() { c.probeLoop(httpClient, server.JoinPath("livez").String()) })
	return c, nil
}

func (c *client) close() {
	c.cancel()
	c.tasks.Wait()
	c.dialer.CloseAll()
}

func (c *client) probeLoop(httpClient *http.Client, url string) {
	_ = wait.PollUntilContextCancel(c.ctx, probeInterval, false, func(ctx context.Context) (done bool, _ error) {
		err := probe(ctx, httpClient, url)
		wasAnswering := c.period.Load().outage == nil
		if wasAnswering != (err == nil) {
			c.beginPeriod(err)
		}
		if err != nil {
			c.dialer.CloseAll()
		}
		return false, nil
	})
}

func (c *client) beginPeriod(outage error) {
	ctx, end := context.WithCancel(c.ctx)
	previous := c.period.Swap(&period{ctx: ctx, end: end, outage: outage})
	if previous != nil {
		previous.end()
	}
}

func (c *client) notify() {
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

// next waits for news, and reports whether the client is still open.
func (c *client) next() bool {
	select {
	case <-c.changed:
	case <-c.ctx.Done():
	}
	return c.ctx.Err() == nil
}

var errSilent = fmt.Errorf("no answer for %v", probeTimeout)

// probe takes any answer for a sign of life, a refusal too.
func probe(ctx context.Context, client *http.Client, url string) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if errors.Is(err, context.DeadlineExceeded) {
		return errSilent
	}
	if err != nil {
		return err
	}
	return response.Body.Close()
}
