package queue

import (
	"math/bits"
	"time"

	"golang.org/x/time/rate"
)

const (
	// These two allow a cluster at most 50 probes in any second.
	probesPerSecond = 40
	probeBurst      = 10
	// classes is enough for lines of any length.
	classes = 16
)

// pacer bounds the probes that all lines together send to one cluster. A probe is
// a turn in a line that is not handing out servers. The queue's lock guards it.
//
// Lines of about one length form a class. The classes take turns, and so do the
// lines within each. So thousands of short lines cannot starve a long one, nor it them.
type pacer struct {
	queue   *Queue
	lines   int
	limiter *rate.Limiter
	// credit is the probes that successes have earned. Many short lines would
	// otherwise take long to learn that the cluster has room again.
	credit int

	due       [classes][]*line
	backlog   int
	nextClass int
	alarm     alarm
}

func newPacer(q *Queue) *pacer {
	return &pacer{queue: q, limiter: rate.NewLimiter(probesPerSecond, probeBurst)}
}

func (p *pacer) allows() bool { return p.credit > 0 || p.limiter.Tokens() >= 1 }

func (p *pacer) charge() {
	if p.credit > 0 {
		p.credit--
		return
	}
	p.limiter.Allow()
}

// request has the line probe now, or when its turn comes. Every line starts short, so one that grows changes its class at once.
func (p *pacer) request(l *line, now moment) {
	class := min(bits.Len(uint(len(l.waiters))), classes-1)
	if class <= l.queuedIn {
		return
	}
	l.queuedIn = class
	p.due[class] = append(p.due[class], l)
	p.backlog++
	p.run(now)
}

func (p *pacer) run(now moment) {
	for p.backlog > 0 && p.allows() {
		l, class := p.pop()
		if class != l.queuedIn { // it has moved on
			continue
		}
		l.queuedIn = 0
		if l.isReady(now) && l.giveTurn(now) {
			p.charge()
		}
	}
	if p.backlog > 0 {
		p.alarm.set(p.queue, now+time.Second/probesPerSecond, p.run)
	}
}

func (p *pacer) pop() (l *line, class int) {
	for len(p.due[p.nextClass]) == 0 {
		p.nextClass = (p.nextClass + 1) % classes
	}
	class = p.nextClass
	due := &p.due[class]
	l = (*due)[0]
	(*due)[0] = nil
	*due = (*due)[1:]
	p.backlog--
	p.nextClass = (class + 1) % classes
	return l, class
}
