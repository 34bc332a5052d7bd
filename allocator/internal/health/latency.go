package health

import "time"

// latencyMemory is how long an endpoint's answers say how long the next will take.
const latencyMemory = 10 * time.Second

// latency estimates an endpoint's answers as TCP does its round trips.
type latency struct {
	mean, deviation time.Duration
	lastAt          time.Time
}

func (l *latency) add(took time.Duration, now time.Time) {
	if now.Sub(l.lastAt) > latencyMemory {
		*l = latency{mean: took}
	}
	l.deviation += ((took - l.mean).Abs() - l.deviation) / 4
	l.mean += (took - l.mean) / 8
	l.lastAt = now
}

// peak is a time that few answers exceed.
func (l *latency) peak() time.Duration { return l.mean + l.mean/10 + 2*l.deviation }

// TimeNeeded returns how much time req must have left to be worth sending, if
// the endpoint has answered lately. An even chance of an answer is enough,
// unless that answer would most likely be "no server", or others wait to ask instead.
func (e *Endpoint) TimeNeeded(req Request, othersWait bool) (needed time.Duration, known bool) {
	now := time.Now()
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case now.Sub(e.latency.lastAt) > latencyMemory:
		return 0, false
	case othersWait, e.cluster.wasFull(req, now):
		return e.latency.peak(), true
	default:
		return e.latency.mean, true
	}
}
