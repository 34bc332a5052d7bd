package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/net/netutil"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/autoscale"
	"github.com/allocrouter/allocrouter/internal/manifest"
	"github.com/allocrouter/allocrouter/internal/poll"
	"github.com/allocrouter/allocrouter/mtls"
)

const (
	// maxAutoscalerConnections is two for each Fleet, since each FleetAutoscaler keeps its own.
	maxAutoscalerConnections = 2048
	// autoscalerTimeout is that of Agones' webhook calls.
	autoscalerTimeout = 15 * time.Second
)

type autoscalerFlags struct {
	port              int
	tlsDir, tokenFile string
}

func (f *autoscalerFlags) register(set *pflag.FlagSet) {
	set.IntVar(&f.port, "autoscaler-port", -1, "`port` for the webhook of FleetAutoscalers, in TLS with no client certificate")
	set.StringVar(&f.tlsDir, "autoscaler-tls-dir", "", "`folder` with that port's tls.crt and tls.key")
	set.StringVar(&f.tokenFile, "autoscaler-token-file", "", "`file` with the token that FleetAutoscalers must send, or with one on each line")
}

func (f *autoscalerFlags) check() error {
	switch {
	case f.port < 0 && (f.tlsDir != "" || f.tokenFile != ""):
		return errors.New("--autoscaler-tls-dir and --autoscaler-token-file need --autoscaler-port")
	case f.port >= 0 && f.tokenFile == "":
		return errors.New("--autoscaler-port needs --autoscaler-token-file")
	case f.port >= 0 && f.tlsDir == "":
		return errors.New("--autoscaler-port needs --autoscaler-tls-dir")
	default:
		return nil
	}
}

// serve answers FleetAutoscalers until stop is called. It does nothing with a nil listener.
func (f *autoscalerFlags) serve(listener net.Listener, router *allocator.Router) (stop func(), err error) {
	if listener == nil {
		return func() {}, nil
	}
	tokenFile := poll.Watcher{Paths: []string{f.tokenFile}}
	tokens, err := tokensIn(tokenFile.Read())
	var handler *autoscale.Handler
	if err == nil {
		handler, err = autoscale.New(router, tokens...)
	}
	if err != nil {
		return nil, fmt.Errorf("--autoscaler-token-file: %w", err)
	}
	credentials, err := mtls.NewServer(mtls.ServerConfig{Dir: f.tlsDir, AnyClient: true})
	if err != nil {
		return nil, fmt.Errorf("--autoscaler-tls-dir: %w", err)
	}
	if router.Status().Store == nil {
		slog.Warn("there is no store, so the autoscaler sees only this replica's calls")
	}

	webhook := &http.Server{
		Handler:        handler,
		ReadTimeout:    autoscalerTimeout,
		WriteTimeout:   autoscalerTimeout,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 16 << 10,
		ErrorLog:       slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { tokenFile.Follow(ctx, func(files []poll.File) { reloadAutoscalerTokens(handler, files) }) })
	running.Go(func() {
		secured := tls.NewListener(netutil.LimitListener(listener, maxAutoscalerConnections), credentials.TLS())
		if err := webhook.Serve(secured); !errors.Is(err, http.ErrServerClosed) {
			slog.Error("the autoscaler's port has stopped", "error", err)
		}
	})
	return func() {
		// An answer that is cut off would make a Chain fall back, which can shrink its Fleet at once.
		finishing, giveUp := context.WithTimeout(ctx, 2*time.Second)
		defer giveUp()
		_ = webhook.Shutdown(finishing)
		webhook.Close()
		cancel()
		running.Wait()
		credentials.Close()
	}, nil
}

func tokensIn(files []poll.File) ([]string, error) {
	if len(files) != 1 {
		return nil, errors.New("it must be a file")
	}
	return strings.Fields(string(manifest.Text(files[0].Data))), files[0].Err
}

func reloadAutoscalerTokens(handler *autoscale.Handler, files []poll.File) {
	tokens, err := tokensIn(files)
	if err == nil {
		err = handler.SetTokens(tokens...)
	}
	if err != nil {
		slog.Warn("the autoscaler's last good tokens stay in use", "error", err)
		return
	}
	slog.Info("the autoscaler's tokens were loaded", "count", len(tokens))
}
