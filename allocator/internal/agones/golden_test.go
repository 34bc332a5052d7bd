package agones

import (
	"encoding/hex"
	"encoding/json"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
)

// The values in this file and in testdata come from the first release. Game
// servers keep them across an upgrade, so they may never change.

func TestGoldenKeys(t *testing.T) {
	text, err := os.ReadFile("testdata/keys.json")
	if err != nil {
		t.Fatal(err)
	}
	var rows []struct {
		Name, Key, Request, ID, Label string
		Seed                          uint64
		KeySlots                      []string
	}
	if err := json.Unmarshal(text, &rows); err != nil || len(rows) == 0 {
		t.Fatalf("%d rows: %v", len(rows), err)
	}
	for _, row := range rows {
		t.Run(row.Name, func(t *testing.T) {
			encoded, _ := hex.DecodeString(row.Request)
			message := new(allocationpb.AllocationRequest)
			if err := proto.Unmarshal(encoded, message); err != nil {
				t.Fatal(err)
			}
			req := backend.NewRequest(message, "default")
			key := NewKey(row.Key, &req)
			if hex.EncodeToString(key.ID[:]) != row.ID[:32] || key.Label != row.Label || key.ID.Seed() != row.Seed {
				t.Errorf("got id %x, label %s, seed %d; want %+v", key.ID, key.Label, key.ID.Seed(), row)
			}
			if NewKeyID(req.Namespace, row.Key) != key.ID {
				t.Error("the id depends on the request")
			}
			if slots := key.ID.slots(); req.MayShareServer() && !slices.Equal(slots[:], row.KeySlots) {
				t.Errorf("got the slots %v, want %v", slots, row.KeySlots)
			}
		})
	}
}

func TestGoldenAttemptLabels(t *testing.T) {
	random := [10]byte{0xe5, 0xfb, 0xac, 0xd2, 0x3a, 0xce, 0x5e, 0xae, 0x29, 0x78}
	key := Key{ID: KeyID{8: 5, 9: 34, 10: 9, 11: 225}, Label: "2340ff68d5f429e14e75fc69c274711d"}
	const plainID, keyedID = "e5fbacd23ace5eae2978", "2340ff68d5f4-e5fbacd23ace5eae2978"
	withTrail := func(id string, more map[string]string) map[string]string {
		for _, name := range []string{"attempt", "trail.a09", "trail.b27", "trail.c12", "trail.d18"} {
			more["allocrouter/"+name] = id
		}
		return more
	}
	for name, row := range map[string]struct {
		key    Key
		shared bool
		want   map[string]string
	}{
		"plain":  {Key{}, false, map[string]string{"allocrouter/attempt": plainID}},
		"shared": {Key{}, true, withTrail(plainID, map[string]string{"allocrouter/orphan": ""})},
		"keyed": {key, false, withTrail(keyedID, map[string]string{
			"allocrouter/key":    key.Label,
			"allocrouter/key-id": "0000000000000000052209e100000000", // an addition since the first release
		})},
		"keyed and shared": {key, true, withTrail(keyedID, map[string]string{
			"allocrouter/orphan": "", "allocrouter/key": key.Label, "allocrouter/key-id": "0000000000000000052209e100000000",
			"allocrouter/key.a05": key.Label, "allocrouter/key.b02": key.Label,
			"allocrouter/key.c09": key.Label, "allocrouter/key.d01": key.Label,
		})},
	} {
		got := map[string]string{}
		newTag(row.key, row.shared, random, 9).write(got, true)
		if !maps.Equal(got, row.want) {
			t.Errorf("%s: got %v, want %v", name, got, row.want)
		}
	}
	light := map[string]string{}
	newTag(key, false, random, 9).write(light, false)
	if len(light) != 4 || light["allocrouter/trail.e2978"] != keyedID {
		t.Errorf("our own allocator gets %v", light)
	}
	if want := map[string]string{"allocrouter/orphan": "true", "allocrouter/key": ""}; !maps.Equal(mark(time.Time{}).GetLabels(), want) {
		t.Errorf("the mark is %v, want %v", mark(time.Time{}).GetLabels(), want)
	}
}

func TestGoldenSlotsWrapAround(t *testing.T) {
	want := [...]string{"allocrouter/trail.a00", "allocrouter/trail.b31", "allocrouter/trail.c00", "allocrouter/trail.d31"}
	if got := trailSlots.pick([...]byte{0, 31, 32, 255}); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestCanonicalFormKnowsEveryKindOfField(t *testing.T) {
	var check func(protoreflect.MessageDescriptor)
	check = func(message protoreflect.MessageDescriptor) {
		for i := range message.Fields().Len() {
			field := message.Fields().Get(i)
			isNumber := field.Kind() == protoreflect.EnumKind || field.Kind() == protoreflect.Int64Kind
			switch {
			case field.Kind() == protoreflect.MessageKind:
				check(field.Message())
			case field.Name() == "enabled": // never hashed
			case field.Kind() == protoreflect.StringKind, isNumber && !field.IsList():
			default:
				t.Errorf("appendField cannot write %s", field.FullName())
			}
		}
	}
	check(new(allocationpb.AllocationRequest).ProtoReflect().Descriptor())
}
