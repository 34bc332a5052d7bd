package server

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
)

// overview is the Router's status and the Server's own.
type overview struct {
	allocator.Status
	Ready             bool      `json:"ready"`
	NotReady          string    `json:"notReady,omitempty"` // why
	CallsInFlight     int       `json:"callsInFlight"`
	CertificateExpiry time.Time `json:"certificateExpiry,omitzero"`
}

// StatusHandler serves the status page at / and its data, as JSON, at /status.
// It asks for no credentials and shows the clusters' addresses, so keep it private.
func (s *Server) StatusHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		_ = encoder.Encode(s.overview())
	})
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'")
		if err := pageTemplate().Execute(w, newPage(s.overview(), time.Now())); err != nil {
			s.config.logger.Debug("the status page was cut short", "error", err)
		}
	})
	return mux
}

func (s *Server) overview() overview {
	o := overview{Status: s.routerStatus(), Ready: true, CallsInFlight: s.slots.inFlight()}
	if err := s.readiness.check(); err != nil {
		o.Ready = false
		o.NotReady = err.Error()
	}
	if s.config.tls != nil {
		o.CertificateExpiry = s.config.tls.Expiry()
		for _, problem := range s.config.tls.Problems() {
			o.Problems = append(o.Problems, problem.Error())
		}
	}
	return o
}
