package allocatortest

import (
	"container/list"
	"iter"
	"slices"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// index lists each server under its state and under every label, so that a
// request looks only at servers that may match. The lists hold *entry, oldest first.
type index map[indexKey]*list.List

// indexKey names the servers in one namespace and state that have a label. With
// no label, it names them all.
type indexKey struct {
	namespace    string
	allocated    bool
	label, value string
}

// position is where an entry stands in one of the lists.
type position struct {
	key     indexKey
	element *list.Element
}

// candidates yields the shortest list that holds every match of selector.
func (x index) candidates(namespace string, selector *allocationpb.GameServerSelector) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for element := x.shortest(namespace, selector); element != nil; element = element.Next() {
			if !yield(element.Value.(*entry)) {
				return
			}
		}
	}
}

func (x index) shortest(namespace string, selector *allocationpb.GameServerSelector) *list.Element {
	allocated := !wantsReady(selector)
	shortest := x[indexKey{namespace: namespace, allocated: allocated}]
	if shortest == nil {
		return nil
	}
	for label, value := range selector.GetMatchLabels() {
		labelled := x[indexKey{namespace, allocated, label, value}]
		if labelled == nil {
			return nil
		}
		if labelled.Len() < shortest.Len() {
			shortest = labelled
		}
	}
	return shortest.Front()
}

// update moves e to the lists that describe it now. It keeps its position in
// those that still do, so that a repeated lookup finds the same server.
func (x index) update(e *entry) {
	if e.isGone() {
		x.remove(e)
		return
	}
	var kept []position
	for _, p := range e.positions {
		if p.key.allocated == e.Allocated && p.key.value == e.Labels[p.key.label] {
			kept = append(kept, p)
		} else {
			x.unlist(p)
		}
	}
	e.positions = kept
	x.insert(indexKey{namespace: e.Namespace, allocated: e.Allocated}, e)
	for label, value := range e.Labels {
		x.insert(indexKey{e.Namespace, e.Allocated, label, value}, e)
	}
}

func (x index) remove(e *entry) {
	for _, p := range e.positions {
		x.unlist(p)
	}
	e.positions = nil
}

func (x index) insert(key indexKey, e *entry) {
	listed := slices.ContainsFunc(e.positions, func(p position) bool { return p.key == key })
	if listed {
		return
	}
	if x[key] == nil {
		x[key] = list.New()
	}
	e.positions = append(e.positions, position{key, x[key].PushBack(e)})
}

func (x index) unlist(p position) {
	servers := x[p.key]
	servers.Remove(p.element)
	if servers.Len() == 0 {
		delete(x, p.key)
	}
}
