package server

import (
	"fmt"
	"sync"
)

// watches counts the open streams of capacity.
type watches struct {
	mu       sync.Mutex
	byClient map[string]int
	total    int
}

func (w *watches) acquire(client string) (release func(), err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.byClient[client] >= maxClientWatches:
		return nil, fmt.Errorf("client %.200q is at its limit of %d watches", client, maxClientWatches)
	case w.total >= maxWatches:
		return nil, fmt.Errorf("it is at its limit of %d watches", maxWatches)
	}
	w.byClient[client]++
	w.total++
	return func() { w.release(client) }, nil
}

func (w *watches) release(client string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.byClient[client]--
	w.total--
	if w.byClient[client] == 0 {
		delete(w.byClient, client)
	}
}
