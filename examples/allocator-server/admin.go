package main

import (
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// serveAdmin serves the metrics to anyone. The rest shows keys or costs CPU, and so is for localhost unless open is set.
func serveAdmin(listener net.Listener, status http.Handler, open bool) *http.Server {
	private := http.NewServeMux()
	private.Handle("/", status)
	private.HandleFunc("/debug/pprof/", pprof.Index)
	private.HandleFunc("/debug/pprof/profile", pprof.Profile)
	private.HandleFunc("/debug/pprof/trace", pprof.Trace)

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.Handler())
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if !open && !cameToLoopback(r) {
			http.Error(w, "only /metrics is served to other hosts: use kubectl port-forward, or give --admin-open", http.StatusForbidden)
			return
		}
		private.ServeHTTP(w, r)
	})
	admin := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute}
	go func() {
		if err := admin.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			slog.Error("the admin port has stopped", "error", err)
		}
	}()
	return admin
}

// cameToLoopback goes by the address that was dialled. A mesh's sidecar passes other pods' requests on from a loopback address.
func cameToLoopback(r *http.Request) bool {
	address, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return ok && address.IP.IsLoopback()
}
