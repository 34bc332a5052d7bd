package server

import (
	"cmp"
	"crypto/sha256"
	_ "embed" // for the page
	"encoding/base64"
	"fmt"
	"html/template"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/server/internal/calllog"
)

//go:embed page.html
var pageSource string

var pageTemplate = sync.OnceValue(func() *template.Template {
	functions := template.FuncMap{
		"duration": formatDuration, "millis": formatMillis, "percent": formatPercent, "countRepeats": countRepeats,
	}
	return template.Must(template.New("page").Funcs(functions).Parse(pageSource))
})

// pageSecurityPolicy allows the page's one script, which reloads it, and no other.
var pageSecurityPolicy = sync.OnceValue(func() string {
	_, rest, _ := strings.Cut(pageSource, "<script>")
	script, _, _ := strings.Cut(rest, "</script>")
	sum := sha256.Sum256([]byte(script))
	return "default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
})

const (
	// expiresSoon is when a certificate starts to stand out.
	expiresSoon = 14 * 24 * time.Hour
	// emptiedNotice is how long the page says that the store has lost its keys: their default lifetime.
	emptiedNotice = 2 * time.Hour
	// These keep the page short. Its JSON has the rest.
	maxFleetRows       = 20
	maxFullFor         = 5
	pageFailuresOfEach = 3
)

// page is an overview as the status page shows it.
type page struct {
	overview
	Now    time.Time
	Expiry expiry
	// ExpiringCAs has the files of client CAs that have run out, or soon will.
	ExpiringCAs map[string]expiry
	// StoreEmptied is how long ago that was, if it was lately.
	StoreEmptied string
	States       map[allocator.ClusterState]int
	Waiting      int
	Tiers        []*tier
	MoreFleets   int
	MoreCapacity int
	MoreScaling  int
	// Key is what was searched for, and Calls what has it. With no Key, Calls is the recent failures.
	Key   string
	Calls []*calllog.Line
}

type expiry struct{ Text, Date, Class string }

func newPage(o overview, now time.Time) page {
	p := page{
		overview:    o,
		Now:         now.UTC(),
		Expiry:      newExpiry(o.CertificateExpiry, now),
		ExpiringCAs: map[string]expiry{},
		States:      map[allocator.ClusterState]int{},
		Tiers:       newTiers(o.Clusters, now),
		MoreFleets:  max(len(o.Fleets)-maxFleetRows, 0),
	}
	p.Fleets = p.Fleets[:len(p.Fleets)-p.MoreFleets]
	slices.SortStableFunc(p.Capacity, func(a, b allocator.FleetCapacity) int { return cmp.Compare(a.Ready, b.Ready) })
	p.MoreCapacity = max(len(p.Capacity)-maxFleetRows, 0)
	p.Capacity = p.Capacity[:len(p.Capacity)-p.MoreCapacity]
	slices.SortStableFunc(p.Scaling, func(a, b allocator.ScalingDecision) int { return cmp.Compare(len(b.Reasons), len(a.Reasons)) })
	p.MoreScaling = max(len(p.Scaling)-maxFleetRows, 0)
	p.Scaling = p.Scaling[:len(p.Scaling)-p.MoreScaling]
	for file, at := range o.ClientCAExpiries {
		if at.Sub(now) < expiresSoon {
			p.ExpiringCAs[file] = newExpiry(at, now)
		}
	}
	if o.Store != nil && now.Sub(o.Store.EmptiedAt) < emptiedNotice {
		p.StoreEmptied = formatDuration(now.Sub(o.Store.EmptiedAt))
	}
	for _, cluster := range o.Clusters {
		p.States[cluster.State]++
	}
	for _, queue := range o.Queues {
		p.Waiting += queue.Depth
	}
	return p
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

// repeats is the first of a call's attempts with one cluster and outcome, and how many there were.
type repeats struct {
	calllog.Attempt
	Count int
}

// countRepeats shortens the attempts of a call that waited, which asks the same clusters again and again.
func countRepeats(attempts []calllog.Attempt) []repeats {
	var all []repeats
	for _, attempt := range attempts {
		i := slices.IndexFunc(all, func(r repeats) bool { return r.Cluster == attempt.Cluster && r.Outcome == attempt.Outcome })
		if i < 0 {
			all = append(all, repeats{attempt, 1})
		} else {
			all[i].Count++
		}
	}
	return all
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

func formatMillis(ms float64) string {
	switch {
	case ms >= 1000:
		return fmt.Sprintf("%.1f s", ms/1000)
	case ms >= 10:
		return fmt.Sprintf("%.0f ms", ms)
	default:
		return fmt.Sprintf("%.1f ms", ms)
	}
}

func formatPercent(fraction float64) string { return fmt.Sprintf("%.3g%%", 100*fraction) }
