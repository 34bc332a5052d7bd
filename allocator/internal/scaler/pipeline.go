package scaler

import (
	"slices"
	"time"
)

const (
	// firstPatience is how long a Fleet has to deliver until its lead time is known.
	firstPatience = time.Minute
	// leadDoublesIn is how fast the lead time may rise while servers queue behind each
	// other. A Fleet that falls behind must become overdue, and not just seem slow.
	leadDoublesIn = 5 * time.Minute
	maxBatches    = 64
)

// pipeline follows the servers that were asked for until they are Ready. Agones
// gives only counts, so it takes them to arrive in the order of asking.
type pipeline struct {
	// Batches are oldest first.
	Batches []batch `json:"batches,omitempty"`
	// Lead is the time from an answer to the question that shows its servers Ready. It is 0 until it has been measured.
	Lead time.Duration `json:"lead"`
	// Uncounted is the servers that the last status showed as newly Allocated, and that its count of allocations lacked.
	Uncounted int `json:"uncounted,omitempty"`
}

type batch struct {
	At      time.Time `json:"at"`
	Servers int       `json:"servers"`
	// Alone is set if no server was on its way before these, and Inherited if they were on their way at At already.
	Alone     bool `json:"alone,omitempty"`
	Inherited bool `json:"inherited,omitempty"`
}

func inherit(lead time.Duration, starting int, now time.Time) pipeline {
	p := pipeline{Lead: lead}
	if starting > 0 {
		p.Batches = []batch{{At: now, Servers: starting, Inherited: true}}
	}
	return p
}

func (p *pipeline) servers() (n int) {
	for _, b := range p.Batches {
		n += b.Servers
	}
	return n
}

func (p *pipeline) patience(interval time.Duration) time.Duration {
	if p.Lead == 0 {
		return firstPatience + interval
	}
	return 2*p.Lead + settleTime
}

func (p *pipeline) isOverdue(now time.Time, interval time.Duration) bool {
	return len(p.Batches) > 0 && now.Sub(p.Batches[0].At) > p.patience(interval)
}

// after returns the pipeline once a Fleet's status has gone from before to counts. replicas is what the Fleet was told to have.
func (p *pipeline) after(before, counts *Counts, replicas int, now time.Time, interval time.Duration) pipeline {
	next := pipeline{Batches: slices.Clone(p.Batches), Lead: p.Lead}
	missing := max(replicas-counts.booted(), 0)
	taken := int(min(max(counts.Allocations-before.Allocations, 0), int64(replicas)))
	next.Uncounted = max(counts.Allocated-before.Allocated-taken, 0)
	arrived := counts.Ready - before.Ready + max(taken-p.Uncounted, 0) // or they would pass for new servers, and shorten the lead time
	next.deliver(max(arrived, next.servers()-missing), now, interval)
	next.expect(missing, now.Add(-interval/2)) // Agones replaces the servers that have ended by itself
	return next
}

// deliver takes the oldest servers off, and learns from how long they took.
func (p *pipeline) deliver(servers int, now time.Time, interval time.Duration) {
	var mean time.Duration
	var measured int
	alone := true
	for servers > 0 && len(p.Batches) > 0 {
		b := &p.Batches[0]
		n := min(servers, b.Servers)
		if !b.Inherited {
			measured += n
			mean += (now.Sub(b.At) - mean) / time.Duration(measured) * time.Duration(n)
			alone = alone && b.Alone
		}
		servers -= n
		b.Servers -= n
		if b.Servers == 0 {
			p.Batches = p.Batches[1:]
		}
	}
	if measured > 0 {
		p.learn(mean, alone, interval)
	}
}

func (p *pipeline) learn(took time.Duration, alone bool, interval time.Duration) {
	const longest = 5 * time.Minute
	switch {
	case p.Lead == 0:
		p.Lead = min(took, longest)
	case alone:
		p.Lead += (min(took, p.patience(interval), longest) - p.Lead) / 2
	case took <= p.patience(interval):
		rise := time.Duration(p.Lead.Seconds() / leadDoublesIn.Seconds() * float64(interval))
		p.Lead = min(p.Lead+min((took-p.Lead)/8, rise), longest)
	}
}

// expect adds a batch, or cancels the newest ones, so that so many servers are on their way.
func (p *pipeline) expect(servers int, at time.Time) {
	more := max(servers, 0) - p.servers()
	for more < 0 {
		last := &p.Batches[len(p.Batches)-1]
		n := min(-more, last.Servers)
		more += n
		last.Servers -= n
		if last.Servers == 0 {
			p.Batches = p.Batches[:len(p.Batches)-1]
		}
	}
	switch {
	case more == 0:
	case len(p.Batches) < maxBatches:
		p.Batches = append(p.Batches, batch{At: at, Servers: more, Alone: len(p.Batches) == 0})
	default:
		p.mergeSmallest()
		p.Batches = append(p.Batches, batch{At: at, Servers: more})
	}
}

// mergeSmallest joins the two neighbouring batches that have the fewest servers.
func (p *pipeline) mergeSmallest() {
	pair := func(i int) int { return p.Batches[i].Servers + p.Batches[i+1].Servers }
	best := 0
	for i := range len(p.Batches) - 1 {
		if pair(i) < pair(best) {
			best = i
		}
	}
	p.Batches[best].Servers = pair(best)
	p.Batches = slices.Delete(p.Batches, best+1, best+2)
}
