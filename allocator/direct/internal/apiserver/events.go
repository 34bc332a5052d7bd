package apiserver

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
)

// component is that of Agones' allocator, so that what looks for its events finds ours.
const component = "GameServerAllocation-Allocator"

// Event is a Kubernetes event about a server.
type Event struct {
	Server          gameserver.Key
	UID             string
	Version         uint64
	Time            time.Time
	Type            string
	Reason, Message string
}

// CreateEvent records the event.
func (c *Client) CreateEvent(ctx context.Context, e Event) error {
	type fields = map[string]string
	at := e.Time.UTC().Format(time.RFC3339)
	body, err := json.Marshal(struct {
		Metadata           fields `json:"metadata"`
		InvolvedObject     fields `json:"involvedObject"`
		Source             fields `json:"source"`
		ReportingComponent string `json:"reportingComponent"`
		Type               string `json:"type"`
		Reason             string `json:"reason"`
		Message            string `json:"message"`
		FirstTimestamp     string `json:"firstTimestamp"`
		LastTimestamp      string `json:"lastTimestamp"`
		Count              int    `json:"count"`
	}{
		Metadata: fields{"generateName": e.Server.Name + "-"},
		InvolvedObject: fields{
			"apiVersion": "agones.dev/v1", "kind": "GameServer", "namespace": e.Server.Namespace, "name": e.Server.Name,
			"uid": e.UID, "resourceVersion": strconv.FormatUint(e.Version, 10),
		},
		Source: fields{"component": component}, ReportingComponent: component,
		Type: e.Type, Reason: e.Reason, Message: e.Message, FirstTimestamp: at, LastTimestamp: at, Count: 1,
	}, trusting)
	if err != nil {
		return err
	}
	// Not through call: events may have an etcd of their own, whose silence says nothing of the servers'.
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	_, err = fetch[struct{}](ctx, c, request{method: http.MethodPost, path: "api/v1/namespaces/" + e.Server.Namespace + "/events", body: body})
	return err
}
