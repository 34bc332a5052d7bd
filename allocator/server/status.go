package server

import (
	"encoding/json"
	"net/http"
	"os"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/server/internal/calllog"
)

// jsonFailuresOfEach is how many recent failures of each result /calls lists.
const jsonFailuresOfEach = 100

// WithVersion names the program's version on the status page.
func WithVersion(version string) Option { return option(func(c *config) { c.version = version }) }

// overview is the Router's status and the Server's own.
type overview struct {
	// Replica is the host's name, which in Kubernetes is the pod's.
	Replica string `json:"replica"`
	Version string `json:"version,omitempty"`
	allocator.Status
	Ready             bool                 `json:"ready"`
	NotReady          string               `json:"notReady,omitempty"` // why
	CallsInFlight     int                  `json:"callsInFlight"`
	CertificateExpiry time.Time            `json:"certificateExpiry,omitzero"`
	ClientCAExpiries  map[string]time.Time `json:"clientCAExpiries,omitempty"` // by file
}

// StatusHandler serves the status page at / and its data, as JSON, at /status.
// /calls has the recent failures as JSON, and /calls?key=… the recent calls with that key.
// It asks for no credentials and shows the clusters' addresses and the clients' keys, so keep it private.
func (s *Server) StatusHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", s.servePage)
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) {
		_ = jsonEncoder(w).Encode(s.overview())
	})
	mux.HandleFunc("GET /calls", func(w http.ResponseWriter, r *http.Request) {
		_ = jsonEncoder(w).Encode(s.recentCalls(r.URL.Query().Get("key"), jsonFailuresOfEach))
	})
	return mux
}

func jsonEncoder(w http.ResponseWriter) *json.Encoder {
	w.Header().Set("Content-Type", "application/json")
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder
}

func (s *Server) servePage(w http.ResponseWriter, r *http.Request) {
	p := newPage(s.overview(), time.Now())
	p.Key = r.URL.Query().Get("key")
	p.Calls = s.recentCalls(p.Key, pageFailuresOfEach)
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", pageSecurityPolicy())
	if err := pageTemplate().Execute(w, p); err != nil {
		s.config.logger.Debug("the status page was cut short", "error", err)
	}
}

// recentCalls returns the calls that had the key or, for an empty key, the calls that failed.
func (s *Server) recentCalls(key string, failuresOfEach int) []*calllog.Line {
	if key == "" {
		return s.calls.Failures(failuresOfEach)
	}
	return s.calls.WithKey(key)
}

func (s *Server) overview() overview {
	o := overview{Version: s.config.version, Status: s.router.Status(), Ready: true, CallsInFlight: s.slots.inFlight()}
	o.Replica, _ = os.Hostname() // the page can do without it
	if err := s.readiness.check(); err != nil {
		o.Ready = false
		o.NotReady = err.Error()
	}
	if s.config.access.Trust != nil {
		o.CertificateExpiry = s.config.access.Trust.Expiry()
		o.ClientCAExpiries = s.config.access.Trust.ClientCAExpiries()
		for _, problem := range s.config.access.Trust.Problems() {
			o.Problems = append(o.Problems, problem.Error())
		}
	}
	return o
}
