package plan

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"runtime"
	"slices"

	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/match"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/request"
)

const (
	// longLine is how many claims make a request prefer another server that its selector matches.
	longLine = 16
	// maxLine is how many make it wait.
	maxLine = 128

	// Beside a rival, a request chooses among this many of the best servers for each that has a claim.
	spreadPerClaim = 6
	maxSpread      = 512
)

// ErrNoServer means that no selector matches a server.
var ErrNoServer = errors.New("no server matches")

// allocation is a request that chose its server by the selector with that index. If only a later one matches, it chooses again.
type allocation struct {
	request  *request.Request
	selector int
}

func (a allocation) Apply(s *gameserver.Server) *gameserver.Server {
	return a.request.Apply(s, a.selector)
}

// Choose claims a server for the request, other than those with the names in avoid.
func (p *Plan) Choose(ctx context.Context, r *request.Request, avoid []string) (*Claim, error) {
	for {
		claim, crowded, err := p.choose(ctx, r, avoid)
		if crowded == nil {
			return claim, err
		}
		select {
		case <-crowded:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// choose returns a channel to wait for if the server's line is full.
func (p *Plan) choose(ctx context.Context, r *request.Request, avoid []string) (_ *Claim, crowded <-chan struct{}, _ error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	scans := 0
	for i, selector := range r.Selectors {
		if scans > 1 { // one request with many new selectors must not hold up the others
			p.mu.Unlock()
			runtime.Gosched()
			p.mu.Lock()
		}
		if err := ctx.Err(); err != nil {
			return nil, nil, err
		}
		servers, scanned := p.index.Matching(r.Namespace, selector, r.Order)
		if scanned {
			scans++
		}
		spread := p.rivals.activeIn(r.Namespace) && !selector.IsLookup && !r.Order.IsRandom()
		sl := p.pick(servers, r.Order, avoid, spread)
		if sl == nil {
			continue
		}
		if len(sl.claims) >= maxLine {
			return nil, sl.claims[maxLine/2].ended, nil
		}
		claim := p.claim(sl, allocation{request: r, selector: i})
		claim.opens = selector.State == gameserver.Ready && !r.Order.IsRandom()
		claim.moves = p.rivals.moves
		return claim, nil, nil
	}
	return nil, nil, ErrNoServer
}

// pick returns the first server that has a short line, or else the first. With
// spread it picks among the first few that the priorities do not tell apart.
func (p *Plan) pick(servers iter.Seq[*gameserver.Server], order request.Order, avoid []string, spread bool) *slot {
	wanted := 1
	if spread {
		wanted = min(spreadPerClaim*(p.claimed+1), maxSpread)
	}
	var first *gameserver.Server
	best := make([]*gameserver.Server, 0, wanted)
	for s := range servers {
		if slices.Contains(avoid, s.Name) {
			continue
		}
		first = cmp.Or(first, s)
		if s.State == gameserver.Allocated && len(p.slots[s.Key].claims) >= longLine {
			continue
		}
		if len(best) == 0 || order.ComparePriorities(s, best[0]) == 0 {
			best = append(best, s)
		}
		wanted--
		if wanted == 0 {
			break
		}
	}
	switch {
	case first == nil:
		return nil
	case len(best) == 0:
		return p.slots[first.Key]
	case len(best) == 1:
		return p.slots[best[0].Key]
	default:
		return p.slots[p.rivals.nearest(best).Key]
	}
}

// Locate returns the server that says most of an allocation, and whether that is running. The key is empty if none says anything.
func (p *Plan) Locate(namespace string, q match.Query) (key gameserver.Key, isRunning bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	best := 0
	for s := range p.index.WithID(namespace, q.ID()) {
		if relevance := q.Relevance(s); relevance > best && s.Namespace == namespace {
			state, _ := q.State(s)
			key, isRunning, best = s.Key, state == match.Running, relevance
		}
	}
	return key, isRunning
}
