package autoscale

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/allocrouter/allocrouter/allocator/internal/demand"
	"github.com/allocrouter/allocrouter/allocator/internal/scaler"
)

const (
	// maxBodyBytes is well above Kubernetes' limit on a Fleet's annotations, which the body carries.
	maxBodyBytes = 1 << 20
	// What is remembered of a Fleet has these bounds. No name or label in Kubernetes is longer.
	maxNameBytes  = 317
	maxLabels     = 128
	maxTallies    = 16
	defaultBuffer = 1
)

// review is Agones' FleetAutoscaleReview.
type review struct {
	Request  *request  `json:"request,omitempty"`
	Response *response `json:"response"`
}

type request struct {
	UID       string            `json:"uid"`
	Name      string            `json:"name"`
	Namespace string            `json:"namespace"`
	Labels    map[string]string `json:"labels"`
	Status    *fleetStatus      `json:"status"`
}

type fleetStatus struct {
	Replicas    int32                  `json:"replicas"`
	Ready       int32                  `json:"readyReplicas"`
	Reserved    int32                  `json:"reservedReplicas"`
	Allocated   int32                  `json:"allocatedReplicas"`
	Allocations int64                  `json:"allocations"`
	Counters    map[string]scaler.Sums `json:"counters"`
	Lists       map[string]scaler.Sums `json:"lists"`
}

type response struct {
	UID      string `json:"uid"`
	Scale    bool   `json:"scale"`
	Replicas int    `json:"replicas"`
}

// readQuestion's errors quote nothing of the query, since a mistyped one may have the token anywhere.
func readQuestion(w http.ResponseWriter, r *http.Request) (q scaler.Question, uid string, err error) {
	if q.Buffer, q.Max, err = readLimits(r.URL.RawQuery); err != nil {
		return q, "", err
	}
	req, err := readRequest(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	if err != nil {
		return q, "", err
	}
	q.ID = scaler.ID{Place: demand.Place{Cluster: r.PathValue("cluster"), Namespace: req.Namespace}, Name: req.Name}
	if !isName(q.Cluster) || !isName(q.Namespace) || !isName(q.Name) {
		return q, "", fmt.Errorf("the cluster, request.namespace and request.name must each have 1 to %d bytes of text", maxNameBytes)
	}
	q.Labels = map[string]string{}
	for _, key := range firstNames(req.Labels, maxLabels) {
		if value := req.Labels[key]; len(value) <= maxNameBytes {
			q.Labels[key] = value
		}
	}
	q.Counts, err = req.Status.counts()
	return q, req.UID, err
}

func readLimits(rawQuery string) (buffer, most int, err error) {
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return 0, 0, errors.New("the query is malformed")
	}
	for name, values := range query {
		if name != "token" && name != "buffer" && name != "max" || len(values) > 1 {
			return 0, 0, errors.New("the query may have only token, buffer and max, each once")
		}
	}
	if most, err = readNumber(query, "max"); err != nil {
		return 0, 0, err
	}
	if !query.Has("buffer") {
		return min(defaultBuffer, most), most, nil
	}
	if buffer, err = readNumber(query, "buffer"); err == nil && buffer > most {
		err = errors.New("the query's buffer is above its max")
	}
	return buffer, most, err
}

func readNumber(query url.Values, name string) (int, error) {
	n, err := strconv.ParseInt(query.Get(name), 10, 32)
	if err != nil || n < 0 {
		return 0, fmt.Errorf("the query's %s must be a number of servers, from 0 to %d", name, math.MaxInt32)
	}
	return int(n), nil
}

func readRequest(body io.Reader) (*request, error) {
	data, err := io.ReadAll(body)
	if err != nil {
		return nil, fmt.Errorf("reading the body: %w", err)
	}
	var asked review
	if err := json.Unmarshal(data, &asked); err != nil {
		return nil, fmt.Errorf("the body is no FleetAutoscaleReview: %.200w", err)
	}
	if asked.Request == nil || asked.Request.Status == nil {
		return nil, errors.New("the body has no request.status")
	}
	return asked.Request, nil
}

func (s *fleetStatus) counts() (scaler.Counts, error) {
	counts := scaler.Counts{
		Replicas: int(s.Replicas), Ready: int(s.Ready), Reserved: int(s.Reserved), Allocated: int(s.Allocated),
		Allocations: s.Allocations, Tallies: map[demand.Tally]scaler.Sums{},
	}
	for _, name := range firstNames(s.Counters, maxTallies) {
		counts.Tallies[demand.Counter(name)] = s.Counters[name]
	}
	for _, name := range firstNames(s.Lists, maxTallies) {
		counts.Tallies[demand.List(name)] = s.Lists[name]
	}
	least := min(int64(min(s.Replicas, s.Ready, s.Reserved, s.Allocated)), s.Allocations)
	for _, sums := range counts.Tallies {
		least = min(least, sums.Count, sums.Capacity, sums.AllocatedCount, sums.AllocatedCapacity)
	}
	if least < 0 {
		return counts, errors.New("request.status has a negative number")
	}
	return counts, nil
}

func isName(name string) bool {
	return name != "" && len(name) <= maxNameBytes && utf8.ValidString(name)
}

// firstNames returns up to limit of a map's keys, in order.
func firstNames[V any](byName map[string]V, limit int) []string {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(byName)), func(name string) bool { return !isName(name) })
	return names[:min(len(names), limit)]
}
