package server

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// respondAsync is the preference, from RFC 7240, by which a REST client asks for a ticket.
const respondAsync = "respond-async"

func (h headers) prefersAsync() bool {
	if !h.isHTTP {
		return false
	}
	for preference := range strings.SplitSeq(strings.Join(h.Values("Prefer"), ","), ",") {
		name, _, _ := strings.Cut(preference, ";")
		if strings.EqualFold(strings.TrimSpace(name), respondAsync) {
			return true
		}
	}
	return false
}

// locateTicket sets the Location at which to ask for a key's ticket, if err says that the key is pending.
func locateTicket(w http.ResponseWriter, err error, namespace, key string) {
	if !errors.Is(err, allocator.ErrPending) {
		return
	}
	location := keysPath + url.PathEscape(key)
	if namespace != "" {
		location += "?namespace=" + url.QueryEscape(namespace)
	}
	w.Header().Set("Location", location)
}

func writePending(w http.ResponseWriter, r *http.Request, answer *status.Status) {
	if r.Method == http.MethodPost && restHeaders(r.Header).prefersAsync() {
		w.Header().Set("Preference-Applied", respondAsync)
	}
	w.Header().Set("Retry-After", "1")
	w.WriteHeader(http.StatusAccepted)
	message, _ := json.Marshal(answer.Message()) // a string always encodes
	_, _ = fmt.Fprintf(w, `{"place":%d,"message":%s}`, wire.PlaceOf(answer), message)
}
