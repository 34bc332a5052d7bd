package redisstore

import (
	"context"
	"crypto/rand"
	_ "embed" // for the scripts
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/allocrouter/allocrouter/allocator/store"
)

// The names of the keys depend on these, so routers that differ in one share nothing.
const (
	formatVersion = "v1"
	shards        = 16
)

// tokenLength gives a write's token 60 random bits.
const tokenLength = 12

var (
	//go:embed lua/server.lua
	serverLua string
	//go:embed lua/record.lua
	recordLua string
	//go:embed lua/load.lua
	loadLua string
	//go:embed lua/swap.lua
	swapLua string
	//go:embed lua/check.lua
	checkLua string
	//go:embed lua/lapsed.lua
	lapsedLua string

	loadScript   = valkey.NewLuaScript(serverLua + recordLua + loadLua)
	swapScript   = valkey.NewLuaScript(serverLua + recordLua + swapLua)
	checkScript  = valkey.NewLuaScript(serverLua + checkLua)
	lapsedScript = valkey.NewLuaScript(lapsedLua)
)

// Load implements [store.Store].
func (s *Store) Load(ctx context.Context, id store.ID) (store.Record, error) {
	reply, err := s.client.run(ctx, loadScript, s.keys(id))
	if err != nil {
		return store.Record{}, err
	}
	record, _, err := decodeReply(reply)
	return record, err
}

// Swap implements [store.Store].
func (s *Store) Swap(ctx context.Context, id store.ID, version string, write store.Write) (store.Record, bool, error) {
	deletes := len(write.Value) == 0
	if !deletes && write.Expiry <= 0 {
		return store.Record{}, false, errors.New("a record needs an expiry")
	}
	token := rand.Text()[:tokenLength]
	reply, err := s.client.run(ctx, swapScript, s.keys(id),
		hex.EncodeToString(id[:]), version, token, string(write.Value), milliseconds(write.Lease), milliseconds(write.Expiry))
	if err != nil {
		return store.Record{}, false, err
	}
	record, swapped, err := decodeReply(reply)
	if swapped && !deletes {
		s.noEpoch.Store(!record.Intact)
	}
	return record, swapped, err
}

// String implements [store.Store].
func (s *Store) String() string {
	if s.noEpoch.Load() {
		return s.name + " (INFO is forbidden, so new keys are looked up, and a dead router's servers are reported and never marked)"
	}
	return s.name
}

// tryOut reaches every shard and keeps a record, so that a missing permission
// shows at the start. It uses keys that no router reads.
func (s *Store) tryOut(ctx context.Context) error {
	if _, err := s.Check(ctx, 0); err != nil {
		return err
	}
	scratch := &Store{client: s.client, prefix: s.prefix + ":check"}
	var id store.ID
	rand.Read(id[:])
	record, _, err := scratch.Swap(ctx, id, "", store.Write{Value: []byte("check"), Lease: openTimeout, Expiry: 2 * openTimeout})
	if err != nil {
		return err
	}
	s.noEpoch.Store(!record.Intact)
	_, _, err = scratch.Swap(ctx, id, record.Version, store.Write{})
	return err
}

// keys names a record, and its shard's leases and witness. They share a Cluster
// slot, so that one script can use them together.
func (s *Store) keys(id store.ID) []string {
	prefix := s.shardPrefix(int(id[0]) * shards / 256)
	return []string{prefix + hex.EncodeToString(id[:]), prefix + "leases", prefix + "whole"}
}

func (s *Store) shardPrefix(shard int) string {
	return s.prefix + ":{" + strconv.FormatInt(int64(shard), 16) + "}:"
}

// decodeReply reads what reply returns in record.lua.
func decodeReply(reply []string) (record store.Record, swapped bool, err error) {
	if len(reply) != 6 {
		return store.Record{}, false, fmt.Errorf("a script returned %d fields, not 6", len(reply))
	}
	wholeFor, err := time.ParseDuration(reply[5])
	if err != nil {
		return store.Record{}, false, fmt.Errorf("a script returned a bad time: %w", err)
	}
	record = store.Record{Version: reply[1], Lapsed: reply[2] == "true", Intact: reply[3] == "true", WholeFor: wholeFor}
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
