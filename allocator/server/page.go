package server

import (
	"cmp"
	_ "embed" // for the page
	"fmt"
	"html/template"
	"slices"
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
)

//go:embed page.html
var pageSource string

var pageTemplate = sync.OnceValue(func() *template.Template { return template.Must(template.New("page").Parse(pageSource)) })

// expiresSoon is when a certificate starts to stand out.
const expiresSoon = 14 * 24 * time.Hour

// page is an overview as the status page shows it.
type page struct {
	overview
	Now    string
	Expiry expiry
	States map[allocator.ClusterState]int
	Tiers  []*tier
}

// tier is the clusters that share traffic by weight: those of one namespace and priority.
type tier struct {
	Namespace string
	Priority  int32
	Rows      []row

	weight, allocated float64
}

type row struct {
	allocator.ClusterStatus
	// Share and Target are percentages within the tier.
	Share, Target  float64
	Took, ErrorAge string
	Client, Server expiry
}

type expiry struct{ Text, Date, Class string }

func newPage(o overview, now time.Time) page {
	p := page{
		overview: o,
		Now:      now.UTC().Format("15:04:05 MST"),
		Expiry:   newExpiry(o.CertificateExpiry, now),
		States:   map[allocator.ClusterState]int{},
	}
	slices.SortStableFunc(o.Clusters, func(a, b allocator.ClusterStatus) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Priority, b.Priority))
	})
	var t *tier
	for _, cluster := range o.Clusters {
		if t == nil || t.Namespace != cluster.Namespace || t.Priority != cluster.Priority {
			t = &tier{Namespace: cluster.Namespace, Priority: cluster.Priority}
			p.Tiers = append(p.Tiers, t)
		}
		t.Rows = append(t.Rows, newRow(cluster, now))
		t.weight += float64(cluster.Weight)
		t.allocated += float64(cluster.Allocated)
		p.States[cluster.State]++
	}
	for _, t := range p.Tiers {
		for i, r := range t.Rows {
			t.Rows[i].Share = 100 * float64(r.Allocated) / max(t.allocated, 1)
			t.Rows[i].Target = 100 * float64(r.Weight) / max(t.weight, 1)
		}
	}
	return p
}

func newRow(cluster allocator.ClusterStatus, now time.Time) row {
	r := row{
		ClusterStatus: cluster,
		Client:        newExpiry(cluster.ClientCertificateExpiry, now),
		ErrorAge:      formatDuration(now.Sub(cluster.LastErrorAt)),
	}
	if ms := cluster.Latency.Seconds() * 1000; ms >= 10 {
		r.Took = fmt.Sprintf("%.0f ms", ms)
	} else if ms > 0 {
		r.Took = fmt.Sprintf("%.1f ms", ms)
	}
	var first time.Time
	for _, endpoint := range cluster.Endpoints {
		at := endpoint.ServerCertificateExpiry
		isSooner := first.IsZero() || at.Before(first)
		if !at.IsZero() && isSooner {
			first = at
		}
	}
	r.Server = newExpiry(first, now)
	return r
}

func newExpiry(at, now time.Time) expiry {
	left := at.Sub(now)
	date := at.UTC().Format(time.RFC3339)
	switch {
	case at.IsZero():
		return expiry{Text: "–"}
	case left <= 0:
		return expiry{"expired", date, "bad"}
	case left < expiresSoon:
		return expiry{formatDuration(left), date, "warn"}
	default:
		return expiry{formatDuration(left), date, ""}
	}
}

func formatDuration(d time.Duration) string {
	switch {
	case d >= 48*time.Hour:
		return fmt.Sprintf("%.0f days", d.Hours()/24)
	case d >= 2*time.Hour:
		return fmt.Sprintf("%.0f h", d.Hours())
	case d >= 2*time.Minute:
		return fmt.Sprintf("%.0f min", d.Minutes())
	default:
		return fmt.Sprintf("%.0f s", max(d, 0).Seconds())
	}
}
