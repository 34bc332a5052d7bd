//go:build soak

package soak

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

const (
	fleetLabel   = "agones.dev/fleet"
	attemptLabel = "allocrouter/attempt"
	// A request leaves its match's id in matchLabel, or for a room in tenantList, so that whatever it took can be traced.
	matchLabel, wayLabel    = "match", "way"
	roomCounter, tenantList = "rooms", "players"
)

// way is how a match asks for its server.
type way string

const (
	plainCall       way = "plain"
	keyedCall       way = "keyed"
	ticket          way = "ticket"
	cancelledTicket way = "cancelled"
	abandonedTicket way = "abandoned"
	// heldCall has no key, and the stock cluster keeps back its reply.
	heldCall way = "held"
)

type ending string

const (
	shutDown ending = "shut down"
	reused   ending = "reused"
	crashed  ending = "crashed"
	released ending = "released"
)

// match is a plan, and what its director has noted. One goroutine plays it.
type match struct {
	id   string
	room bool
	way  way
	// cluster is the only one that will do, or empty.
	cluster string
	ending  ending
	length  time.Duration
	// repeats is set if its key is sent again while it runs.
	repeats bool

	began time.Time
	// history is for the report of a violation.
	history []string
	// sentTo are the routers that were asked for its server.
	sentTo []*process
	// answerLost is set if an answer may have died with its router, and no key could bring it back.
	answerLost bool
	// wasRecorded is set, by the goroutine that kills its router, if the store then had its attempt.
	wasRecorded bool
}

func drawMatch(number int) *match {
	random := rand.New(rand.NewPCG(*seed, uint64(number)))
	ways := []way{keyedCall, keyedCall, keyedCall, keyedCall, plainCall, plainCall, ticket, ticket, ticket, cancelledTicket}
	endings := []ending{shutDown, shutDown, reused, reused, reused, released, released, crashed}
	m := &match{
		id:      fmt.Sprint("match-", number),
		room:    random.IntN(3) == 0,
		way:     ways[random.IntN(len(ways))],
		ending:  endings[random.IntN(len(endings))],
		length:  time.Second + time.Duration(random.Int64N(int64(4*time.Second))),
		cluster: []string{"ours", "stock", "", "", ""}[random.IntN(5)],
		repeats: random.IntN(3) == 0,
	}
	if m.room && (m.ending == reused || random.IntN(2) == 0) { // which makes crashes rarer, as they take other rooms too
		m.ending = released
	}
	if m.way == cancelledTicket && random.IntN(2) == 0 {
		m.way = abandonedTicket
	}
	return m
}

func (m *match) note(format string, args ...any) {
	m.history = append(m.history, time.Now().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

func (m *match) String() string {
	return fmt.Sprintf("%s (%s, %s)\n\t%s\n", m.id, m.way, m.ending, strings.Join(m.history, "\n\t"))
}

func (m *match) hasKey() bool { return m.way != plainCall && m.way != heldCall }

func (m *match) hasTicket() bool { return m.hasKey() && m.way != keyedCall }

func (m *match) request() *allocationpb.AllocationRequest {
	if !m.room {
		return &allocationpb.AllocationRequest{
			GameServerSelectors: []*allocationpb.GameServerSelector{{MatchLabels: map[string]string{fleetLabel: arena}}},
			Metadata:            &allocationpb.MetaPatch{Labels: map[string]string{matchLabel: m.id, wayLabel: string(m.way)}},
		}
	}
	fleet := map[string]string{fleetLabel: lobby}
	hasRoom := map[string]*allocationpb.CounterSelector{roomCounter: {MinAvailable: 1}}
	return &allocationpb.AllocationRequest{
		GameServerSelectors: []*allocationpb.GameServerSelector{
			{MatchLabels: fleet, Counters: hasRoom, GameServerState: allocationpb.GameServerSelector_ALLOCATED},
			{MatchLabels: fleet, Counters: hasRoom, GameServerState: allocationpb.GameServerSelector_READY},
		},
		Counters: map[string]*allocationpb.CounterAction{roomCounter: {Action: wrapperspb.String("Increment"), Amount: wrapperspb.Int64(1)}},
		Lists:    map[string]*allocationpb.ListAction{tenantList: {AddValues: []string{m.id}}},
	}
}

// isOn reports whether the server is as the match's allocation left it.
func (m *match) isOn(gs gameServer) bool {
	if !gs.allocated || gs.isMarked() {
		return false
	}
	if m.room {
		return slices.Contains(gs.tenants, m.id) && gs.rooms >= int64(len(gs.tenants))
	}
	return gs.labels[matchLabel] == m.id
}

// isBeyondAnyRouter reports whether the manual allows that the match took something that nobody knows of.
func (m *match) isBeyondAnyRouter() bool {
	diedUnrecorded := func(p *process) bool { return p.diedUnrecorded.Load() }
	return m.answerLost || !m.wasRecorded && slices.ContainsFunc(m.sentTo, diedUnrecorded)
}
