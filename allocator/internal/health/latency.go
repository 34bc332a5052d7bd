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

// AnswerTime is how long an endpoint takes to answer.
type AnswerTime struct {
	// Mean is the average, and Peak a time that few answers exceed.
	Mean, Peak time.Duration
}

// AnswerTime returns what the endpoint's latest answers took, if it has answered lately.
func (e *Endpoint) AnswerTime() (measured AnswerTime, known bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return AnswerTime{Mean: e.latency.mean, Peak: e.latency.peak()}, time.Since(e.latency.lastAt) <= latencyMemory
}
