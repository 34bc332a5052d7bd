package allocatortest_test

import (
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

func TestOlderReleases(t *testing.T) {
	type features struct{ lookups, metadata, health, expressions bool }
	for version, want := range map[string]features{
		"1.25":    {},
		"1.26":    {lookups: true},
		"1.32":    {lookups: true},
		"1.33":    {lookups: true, metadata: true},
		"v1.41.0": {lookups: true, metadata: true},
		"1.42":    {lookups: true, metadata: true, health: true},
		"1.58":    {lookups: true, metadata: true, health: true},
		"1.59":    {lookups: true, metadata: true, health: true, expressions: true},
	} {
		c := inMemory(t, allocatortest.WithServers(2), allocatortest.WithVersion(version)).dial(t)
		reply, err := c.send(t.Context(), labelling("match", "a"))
		wantCode(t, err, codes.OK)
		_, err = c.send(t.Context(), &allocationpb.AllocationRequest{GameServerSelectors: []*allocationpb.GameServerSelector{{
			MatchExpressions: []*allocationpb.LabelMatchExpressions{{Key: "absent", Operator: allocationpb.LabelMatchExpressions_Exists}},
		}}})
		got := features{
			lookups:     c.lookUp(t.Context(), "a") == nil,
			metadata:    reply.GetMetadata() != nil,
			health:      c.checkHealth(t.Context()) == nil,
			expressions: err != nil,
		}
		if got != want {
			t.Errorf("%s has %+v, want %+v", version, got, want)
		}
	}
}

func TestNoServerAsAnEmptySuccess(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		reply, err := f.dial(t).send(t.Context(), lookup("a"))
		if err != nil || proto.Size(reply) != 0 {
			t.Errorf("got %v and %v, want an empty success", reply, err)
		}
	}, allocatortest.WithNoServerCode(codes.OK))
}
