package redisstore

import (
	"context"
	"crypto/rand"
	_ "embed" // for the scripts
	"encoding/hex"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"
	"golang.org/x/sync/errgroup"

	"github.com/allocrouter/allocrouter/allocator/internal/store"
)

// The names of the keys depend on these, so routers that differ in one share nothing.
const (
	formatVersion = "v1"
	shards        = 16
)

// tokenLength gives a write's token 60 random bits.
const tokenLength = 12

var (
	//go:embed lua/clock.lua
	clockLua string
	//go:embed lua/record.lua
	recordLua string
	//go:embed lua/load.lua
	loadLua string
	//go:embed lua/swap.lua
	swapLua string
	//go:embed lua/lapsed.lua
	lapsedLua string

	loadScript   = valkey.NewLuaScript(clockLua + recordLua + loadLua)
	swapScript   = valkey.NewLuaScript(clockLua + recordLua + swapLua)
	lapsedScript = valkey.NewLuaScript(clockLua + lapsedLua)
)

// backend implements store.Backend. A shard's keys share a Cluster slot, so
// that one script can change a record and its lease together.
type backend struct {
	client valkey.Client
	prefix string
	name   string
	// noEpoch is set while the server forbids INFO.
	noEpoch atomic.Bool
	probes
}

func (b *backend) Load(ctx context.Context, id store.ID) (store.Record, error) {
	reply, err := run(ctx, b.client, loadScript, b.keys(id))
	if err != nil {
		return store.Record{}, err
	}
	record, _, err := decodeReply(reply)
	return record, err
}

func (b *backend) Swap(ctx context.Context, id store.ID, version string, write store.Write) (store.Record, bool, error) {
	deletes := len(write.Value) == 0
	if !deletes && write.Expiry <= 0 {
		return store.Record{}, false, errors.New("a record needs an expiry")
	}
	token := rand.Text()[:tokenLength]
	reply, err := run(ctx, b.client, swapScript, b.keys(id),
		hex.EncodeToString(id[:]), version, token, string(write.Value), milliseconds(write.Lease), milliseconds(write.Expiry))
	if err != nil {
		return store.Record{}, false, err
	}
	record, swapped, err := decodeReply(reply)
	if swapped && !deletes {
		b.noEpoch.Store(!record.Intact)
	}
	return record, swapped, err
}

func (b *backend) Lapsed(ctx context.Context, limit int) ([]store.ID, error) {
	limit = max(limit, 0)
	byShard := make([][]store.ID, shards)
	var group errgroup.Group
	for shard := range shards {
		group.Go(func() (err error) {
			byShard[shard], err = b.lapsedIn(ctx, shard, limit)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	// Shuffling starves no shard, and spreads the records over the routers.
	ids := slices.Concat(byShard...)
	mathrand.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	return ids[:min(limit, len(ids))], nil
}

func (b *backend) lapsedIn(ctx context.Context, shard, limit int) ([]store.ID, error) {
	prefix := b.shardPrefix(shard)
	reply, err := run(ctx, b.client, lapsedScript, []string{prefix + "leases", prefix + "probe"},
		prefix, strconv.Itoa(limit), rand.Text()[:tokenLength], milliseconds(probeExpiry))
	if err != nil {
		return nil, err
	}
	if len(reply) == 0 {
		return nil, errors.New("a script returned no probe")
	}
	b.sawProbe(shard, reply[0])
	var ids []store.ID
	for _, text := range reply[1:] {
		id, err := hex.DecodeString(text)
		if err != nil || len(id) != len(store.ID{}) {
			return nil, fmt.Errorf("%sleases holds %q, which is not an ID", prefix, text)
		}
		ids = append(ids, store.ID(id))
	}
	return ids, nil
}

func (b *backend) String() string {
	if b.noEpoch.Load() {
		return b.name + " (INFO is forbidden, so a dead router's servers are reported and never marked)"
	}
	return b.name
}

// check reaches every shard and keeps a record, so that a missing permission
// shows at the start. It uses keys that no router reads.
func (b *backend) check(ctx context.Context) error {
	if _, err := b.Lapsed(ctx, 0); err != nil {
		return err
	}
	scratch := &backend{client: b.client, prefix: b.prefix + ":check"}
	var id store.ID
	rand.Read(id[:])
	record, _, err := scratch.Swap(ctx, id, "", store.Write{Value: []byte("check"), Lease: openTimeout, Expiry: 2 * openTimeout})
	if err != nil {
		return err
	}
	b.noEpoch.Store(!record.Intact)
	_, _, err = scratch.Swap(ctx, id, record.Version, store.Write{})
	return err
}

// keys names a record and its shard's leases.
func (b *backend) keys(id store.ID) []string {
	prefix := b.shardPrefix(int(id[0]) * shards / 256)
	return []string{prefix + hex.EncodeToString(id[:]), prefix + "leases"}
}

func (b *backend) shardPrefix(shard int) string {
	return b.prefix + ":{" + strconv.FormatInt(int64(shard), 16) + "}:"
}

// decodeReply reads what reply returns in record.lua.
func decodeReply(reply []string) (record store.Record, swapped bool, err error) {
	if len(reply) != 5 {
		return store.Record{}, false, fmt.Errorf("a script returned %d fields, not 5", len(reply))
	}
	record = store.Record{Version: reply[1], Lapsed: reply[2] == "true", Intact: reply[3] == "true"}
	if reply[0] != "" {
		record.Value = []byte(reply[0])
	}
	return record, reply[4] == "true", nil
}

// milliseconds rounds up, because 0 means none.
func milliseconds(d time.Duration) string {
	whole := d.Milliseconds()
	if d%time.Millisecond > 0 {
		whole++
	}
	return strconv.FormatInt(whole, 10)
}
