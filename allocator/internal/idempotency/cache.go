package idempotency

import (
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/labels"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
)

const (
	maxCachedKeys = 10_000
	// maxCachedBytes leaves a reply 3 KiB on average, which is several times the usual.
	maxCachedBytes = 32 << 20
)

// Allocation is the server that a key was given.
type Allocation struct {
	routes.Place
	// KeyLabel tells the key's request from a different one.
	KeyLabel string
	// Choice is as in allocator.Report.
	Choice int
	// Inherited is set if the call found the server by its key, and so took
	// over the count of one earlier attempt.
	Inherited bool
	Server    string
	// EncodedReply is a fraction of the size of the message.
	EncodedReply []byte
}

// SetReply keeps a copy of reply.
func (a *Allocation) SetReply(reply *allocationpb.AllocationResponse) {
	a.Server = reply.GetGameServerName()
	a.EncodedReply, _ = proto.Marshal(reply) // it has just been decoded
}

// Reply returns a copy of the reply that the caller may change.
func (a *Allocation) Reply() (*allocationpb.AllocationResponse, error) {
	reply := new(allocationpb.AllocationResponse)
	return reply, proto.Unmarshal(a.EncodedReply, reply)
}

type cachedReply struct {
	Allocation
	expires time.Time
}

// cache remembers the latest allocations, within a number and a size. Its owner locks it.
type cache struct {
	lifetime time.Duration
	// A short index, because a map whose entries keep changing settles at four times its size.
	replies *simplelru.LRU[uint64, *cachedReply]
	bytes   int
}

func newCache(lifetime time.Duration) *cache {
	c := &cache{lifetime: lifetime}
	evicted := func(_ uint64, old *cachedReply) { c.bytes -= len(old.EncodedReply) }
	c.replies, _ = simplelru.NewLRU(maxCachedKeys, evicted) // fails only for a size below 1
	return c
}

func (c *cache) get(key labels.KeyID) *Allocation {
	cached, ok := c.replies.Get(key.Seed())
	if !ok || !time.Now().Before(cached.expires) {
		return nil
	}
	return &cached.Allocation
}

// has keeps a replay from extending an allocation's life.
func (c *cache) has(key labels.KeyID, allocation *Allocation) bool {
	given := c.get(key)
	return given != nil && given.Cluster == allocation.Cluster && given.Server == allocation.Server
}

func (c *cache) add(key labels.KeyID, allocation Allocation) {
	c.remove(key) // Add would replace it without the eviction callback
	c.replies.Add(key.Seed(), &cachedReply{Allocation: allocation, expires: time.Now().Add(c.lifetime)})
	c.bytes += len(allocation.EncodedReply)
	for c.bytes > maxCachedBytes {
		c.replies.RemoveOldest()
	}
}

func (c *cache) remove(key labels.KeyID) { c.replies.Remove(key.Seed()) }
