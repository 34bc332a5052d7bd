package server

import (
	"errors"
	"sync"
)

// The limits that a quota can be at.
var (
	errKeyAtLimit   = errors.New("the key is at its limit")
	errTotalAtLimit = errors.New("the total is at its limit")
	errTooManyKeys  = errors.New("there are too many keys")
)

// quota counts the cost of the calls under way, for each key and in all. Past a limit it
// refuses at once: a queue would hold memory, and allocate for callers who have given up.
type quota[Key comparable] struct {
	keyLimit, totalLimit, maxKeys int

	mu           sync.Mutex
	byKey        map[Key]int // only those with calls, since callers choose the keys
	total, calls int
}

func newQuota[Key comparable](keyLimit, totalLimit, maxKeys int) *quota[Key] {
	return &quota[Key]{keyLimit: keyLimit, totalLimit: totalLimit, maxKeys: maxKeys, byKey: map[Key]int{}}
}

// acquire counts a request of size bytes until release is called.
func (q *quota[Key]) acquire(key Key, size int) (release func(), err error) {
	cost := min(1+size/bytesPerSlot, q.keyLimit) // so that any request can be served alone
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.byKey[key]+cost > q.keyLimit:
		return nil, errKeyAtLimit
	case q.total+cost > q.totalLimit:
		return nil, errTotalAtLimit
	case q.byKey[key] == 0 && len(q.byKey) >= q.maxKeys:
		return nil, errTooManyKeys
	}
	q.byKey[key] += cost
	q.total += cost
	q.calls++
	return func() { q.release(key, cost) }, nil
}

func (q *quota[Key]) release(key Key, cost int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.byKey[key] -= cost
	q.total -= cost
	q.calls--
	if q.byKey[key] == 0 {
		delete(q.byKey, key)
	}
}

func (q *quota[Key]) inFlight() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.calls
}
