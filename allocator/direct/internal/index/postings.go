package index

import (
	"hash/maphash"
	"iter"
	"slices"

	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/request"
)

// term is the hash of something that servers can be found by. Whoever reads a
// term's servers checks each of them, so a collision only costs time.
type term uint64

var seed = maphash.MakeSeed()

func newTerm(namespace string, state gameserver.State, name, value string) term {
	return term(maphash.Comparable(seed, [4]string{namespace, string(state), name, value}))
}

func stateTerm(namespace string, state gameserver.State) term {
	return newTerm(namespace, state, "", "")
}

// idTerm is for the ids of attempts and keys. Routers write each under several labels, which then cost one term.
func idTerm(namespace, id string) term { return newTerm(namespace, "", "", id) }

func labelTerm(namespace string, state gameserver.State, name, value string) term {
	if gameserver.IsOwn(name) {
		return idTerm(namespace, gameserver.WithoutKept(value))
	}
	return newTerm(namespace, state, name, value)
}

func listTerm(namespace string, state gameserver.State, name, value string) term {
	return ^newTerm(namespace, state, name, value) // unlike that of a label with the same name
}

// termsOf returns each of the server's terms once.
func termsOf(s *gameserver.Server) []term {
	terms := make([]term, 0, len(s.Labels)+8)
	if s.Record != nil {
		for _, entry := range s.Record.Entries {
			for _, attempt := range entry.Attempts {
				terms = append(terms, idTerm(s.Namespace, attempt))
			}
			if entry.Key != "" || entry.KeyID != "" {
				terms = append(terms, idTerm(s.Namespace, entry.Key), idTerm(s.Namespace, entry.KeyID))
			}
		}
	}
	terms = append(terms, stateTerm(s.Namespace, s.State))
	for name, value := range s.Labels {
		terms = append(terms, labelTerm(s.Namespace, s.State, name, value))
	}
	for name, list := range s.Lists {
		for _, value := range list.Values {
			terms = append(terms, listTerm(s.Namespace, s.State, name, value))
		}
	}
	slices.Sort(terms)
	return slices.Compact(terms)
}

// postings has the servers of each term. Most terms name one match, and have one server.
type postings struct {
	one  map[term]*gameserver.Server
	many map[term]map[*gameserver.Server]struct{}
}

func (p postings) add(t term, s *gameserver.Server) {
	if servers := p.many[t]; servers != nil {
		servers[s] = struct{}{}
	} else if first := p.one[t]; first != nil {
		p.many[t] = map[*gameserver.Server]struct{}{first: {}, s: {}}
		delete(p.one, t)
	} else {
		p.one[t] = s
	}
}

func (p postings) remove(t term, s *gameserver.Server) {
	delete(p.one, t)
	delete(p.many[t], s)
	if len(p.many[t]) == 0 {
		delete(p.many, t)
	}
}

func (p postings) count(terms []term) (n int) {
	for _, t := range terms {
		if p.one[t] != nil {
			n++
		}
		n += len(p.many[t])
	}
	return n
}

func (p postings) servers(terms ...term) iter.Seq[*gameserver.Server] {
	return func(yield func(*gameserver.Server) bool) {
		for _, t := range terms {
			if s := p.one[t]; s != nil && !yield(s) {
				return
			}
			for s := range p.many[t] {
				if !yield(s) {
					return
				}
			}
		}
	}
}

// narrowest returns the terms with the fewest servers that still include all that the selector matches.
func (p postings) narrowest(namespace string, selector *request.Selector) (terms []term, count int) {
	terms = []term{stateTerm(namespace, selector.State)}
	count = p.count(terms)
	consider := func(others ...term) {
		if n := p.count(others); n <= count {
			terms, count = others, n
		}
	}
	for _, requirement := range selector.Labels {
		// Two values of one of our labels can lead to the same server.
		mayRepeat := len(requirement.Values) > 1 && gameserver.IsOwn(requirement.Name)
		if requirement.Not || len(requirement.Values) == 0 || mayRepeat {
			continue
		}
		var anyOf []term
		for _, value := range requirement.Values {
			anyOf = append(anyOf, labelTerm(namespace, selector.State, requirement.Name, value))
		}
		consider(anyOf...)
	}
	for name, bounds := range selector.Lists() {
		if value := bounds.GetContainsValue(); value != "" {
			consider(listTerm(namespace, selector.State, name, value))
		}
	}
	return terms, count
}
