package calllog

import (
	"context"
	"sync"
)

// maxQueuedBytes is a few thousand calls.
const maxQueuedBytes = 4 << 20

// queue hands entries to a writer that may be slow. Its goroutine runs only while there are some.
type queue struct {
	write func([]entry)

	mu      sync.Mutex
	waiting []entry
	bytes   int
	// idle is closed when the goroutine ends. It is nil while none runs.
	idle chan struct{}
}

// offer never waits. It reports false if there is no room.
func (q *queue) offer(e entry) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.bytes+e.bytes > maxQueuedBytes {
		return false
	}
	q.waiting = append(q.waiting, e)
	q.bytes += e.bytes
	if q.idle == nil {
		q.idle = make(chan struct{})
		go q.drain()
	}
	return true
}

func (q *queue) drain() {
	for batch := q.take(); len(batch) > 0; batch = q.take() {
		q.write(batch)
	}
}

// take returns what is waiting. With nothing, the goroutine must end.
func (q *queue) take() []entry {
	q.mu.Lock()
	defer q.mu.Unlock()
	batch := q.waiting
	q.waiting = nil
	q.bytes = 0
	if len(batch) == 0 {
		close(q.idle)
		q.idle = nil
	}
	return batch
}

func (q *queue) flush(ctx context.Context) {
	q.mu.Lock()
	idle := q.idle
	q.mu.Unlock()
	if idle == nil {
		return
	}
	select {
	case <-idle:
	case <-ctx.Done():
	}
}
