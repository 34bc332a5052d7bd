package redisstore

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/allocrouter/allocrouter/allocator/store"
)

// probeExpiry outlasts most outages, so that a store which comes back empty is noticed.
const probeExpiry = time.Hour

// expiredLeases is how far a check looks past its limit, for the leases of records that have expired.
const expiredLeases = 100

// Check implements [store.Store].
func (s *Store) Check(ctx context.Context, limit int) (store.Health, error) {
	limit = max(limit, 0)
	byShard := make([][]store.ID, shards)
	var group errgroup.Group
	for shard := range shards {
		group.Go(func() (err error) {
			byShard[shard], err = s.checkShard(ctx, shard, limit)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return store.Health{}, err
	}
	// Shuffling starves no shard, and spreads the records over the routers.
	ids := slices.Concat(byShard...)
	mathrand.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	lostAt, loss := s.losses.latest()
	return store.Health{Lapsed: ids[:min(limit, len(ids))], LostAt: lostAt, Loss: loss}, nil
}

// checkShard notes any loss in a shard, and returns its lapsed records.
func (s *Store) checkShard(ctx context.Context, shard, limit int) ([]store.ID, error) {
	prefix := s.shardPrefix(shard)
	reply, err := s.client.run(ctx, checkScript, []string{prefix + "leases", prefix + "probe", prefix + "whole"},
		strconv.Itoa(limit+expiredLeases), rand.Text()[:tokenLength], milliseconds(probeExpiry))
	if err != nil {
		return nil, err
	}
	if len(reply) < 4 {
		return nil, fmt.Errorf("a script returned %d fields, not 4 or more", len(reply))
	}
	evictions, _ := strconv.ParseUint(reply[2], 10, 64) // 0 if INFO is forbidden
	s.losses.note(shard, sighting{at: time.Now(), probe: reply[0], epoch: reply[1], evictions: evictions, policy: reply[3]})

	if limit == 0 || len(reply) == 4 {
		return nil, nil
	}
	ids, err := s.stillThere(ctx, prefix, reply[4:])
	return ids[:min(limit, len(ids))], err
}

// stillThere returns those of a shard's IDs that have a record. That takes a script of its
// own, because a script may use only the keys that it is given.
func (s *Store) stillThere(ctx context.Context, prefix string, lapsed []string) ([]store.ID, error) {
	keys := []string{prefix + "leases"}
	for _, id := range lapsed {
		keys = append(keys, prefix+id)
	}
	kept, err := s.client.run(ctx, lapsedScript, keys, lapsed...)
	if err != nil {
		return nil, err
	}
	var ids []store.ID
	for _, text := range kept {
		id, err := hex.DecodeString(text)
		if err != nil || len(id) != len(store.ID{}) {
			return nil, fmt.Errorf("%sleases holds %q, which is not an ID", prefix, text)
		}
		ids = append(ids, store.ID(id))
	}
	return ids, nil
}
