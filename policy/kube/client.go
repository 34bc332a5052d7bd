package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
	"k8s.io/klog/v2"
)

// A quiet watch looks just like a dead connection, which client-go takes 45 s
// to notice. So the API server is asked for a sign of life.
const (
	probeInterval = 2 * time.Second
	probeTimeout  = 4 * time.Second
)

// link is one Watch's way to the API server, and owns its goroutines.
type link struct {
	client dynamic.Interface
	// changed holds a signal once any feed has news.
	changed chan struct{}

	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup
	dialer *connrotation.Dialer

	mu      sync.Mutex
	contact context.Context // ends, with the reason, when the API server stops answering
}

func connect(ctx context.Context, config *rest.Config) (*link, error) {
	config = rest.CopyConfig(config)
	if config.Dial == nil {
		config.Dial = new(net.Dialer).DialContext
	}
	if config.Proxy == nil { // the default, but named: else client-go caches the transport for ever
		config.Proxy = http.ProxyFromEnvironment
	}
	dialer := connrotation.NewDialer(config.Dial)
	config.Dial = dialer.DialContext
	config.Timeout = 0                  // it would cut watches
	config.QPS = cmp.Or(config.QPS, -1) // the default of 5 a second would hold up the Secrets
	config.UserAgent = cmp.Or(config.UserAgent, "allocrouter")

	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, fmt.Errorf("kube: %w", err)
	}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("kube: %w", err)
	}
	client, err := dynamic.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, fmt.Errorf("kube: %w", err)
	}
	l := &link{client: client, changed: make(chan struct{}, 1), dialer: dialer}
	// Trouble is reported in updates. The zero logger keeps it, and Secrets' bodies, out of klog.
	l.ctx, l.cancel = context.WithCancel(klog.NewContext(ctx, klog.Logger{}))
	lose := l.renewContact()
	l.tasks.Go(func() {
		for l.pause(time.After(probeInterval)) {
			if err := probe(l.ctx, httpClient, server.JoinPath("livez").String()); err != nil {
				lost := lose
				lose = l.renewContact()
				lost(err)
				dialer.CloseAll()
			}
		}
	})
	return l, nil
}

func (l *link) close() {
	l.cancel()
	l.tasks.Wait()
	l.dialer.CloseAll()
}

func (l *link) renewContact() (lose context.CancelCauseFunc) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.contact, lose = context.WithCancelCause(l.ctx)
	return lose
}

func (l *link) currentContact() context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.contact
}

func (l *link) notify() {
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

// next waits for news, and reports whether the link is still open.
func (l *link) next() bool {
	select {
	case <-l.changed:
	case <-l.ctx.Done():
	}
	return l.ctx.Err() == nil
}

func (l *link) pause(until <-chan time.Time) bool {
	select {
	case <-until:
	case <-l.ctx.Done():
	}
	return l.ctx.Err() == nil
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
	} else if err != nil {
		return err
	}
	return response.Body.Close()
}
