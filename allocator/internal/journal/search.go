package journal

import "github.com/allocrouter/allocrouter/allocator/internal/recovery"

// Search is this router's duty to follow up one attempt. It ends with Finish or Settle.
type Search struct {
	Attempt
	// Dropped is closed when someone else has settled the attempt, or answers for it.
	Dropped <-chan struct{}

	entry   *entry
	dropped chan struct{}
	// generation is that of the record which is known to list the attempt, or 0.
	generation uint32
}

func (e *entry) addSearch(attempt Attempt, generation uint32) *Search {
	dropped := make(chan struct{})
	search := &Search{Attempt: attempt, Dropped: dropped, entry: e.journal.pin(e.id), dropped: dropped, generation: generation}
	if e.searches == nil {
		e.searches = map[string]*Search{}
	}
	e.searches[attempt.Labels.ID] = search
	return search
}

func (e *entry) dropSearch(id string) {
	if search := e.searches[id]; search != nil {
		close(search.dropped)
		delete(e.searches, id)
	}
}

// Finish records how the search ended. It calls report if this router should
// tell the user, as it should not if the attempt is now another's matter.
func (s *Search) Finish(finding recovery.Finding, report func()) {
	// If the router dies in between, the next one reports again, which is better than never.
	reported := s.wouldReport(finding)
	if reported {
		report()
	}
	if s.record(finding) && !reported {
		report()
	}
}

func (s *Search) wouldReport(finding recovery.Finding) bool {
	e := s.entry
	e.lock()
	defer e.unlock()
	if e.searches[s.Labels.ID] != s || e.load(storeTimeout) != nil {
		return false
	}
	preview := e.seen.clone()
	e.mergeInto(&preview)
	return s.conclude(&preview, finding)
}

// Settle ends the search of a server that the caller has marked itself.
func (s *Search) Settle() { s.record(recovery.Finding{State: recovery.Marked}) }

func (s *Search) record(finding recovery.Finding) (report bool) {
	e := s.entry
	defer e.journal.unpin(e)
	e.lock()
	defer e.unlock()
	id := s.Labels.ID
	if e.searches[id] != s {
		return finding.State == recovery.Marked
	}
	err := e.update(storeTimeout, func(r *record) bool {
		report = s.conclude(r, finding)
		return true
	})
	if err != nil {
		e.settle(id)
		return true
	}
	e.dropSearch(id)
	return report
}

func (s *Search) conclude(r *record, finding recovery.Finding) (report bool) {
	listed := r.find(s.Labels.ID)
	switch {
	case finding.State == recovery.Marked:
		r.remove(s.Labels.ID)
		return true
	case listed == nil || !s.entry.isOurs(r):
		return false
	case finding.Interrupted:
		r.Owner = "" // the next router goes on with it
		return false
	case finding.State == recovery.Unmarked && s.Labels.Key.IsSet() && r.Given == nil:
		listed.State = Reported
		return true
	default:
		r.remove(s.Labels.ID)
		return !s.wasGiven(r, finding)
	}
}

// wasGiven reports whether the key's caller has the server that was found. A count on it may be a second one.
func (s *Search) wasGiven(r *record, finding recovery.Finding) bool {
	if r.Given == nil || s.Counted || s.State == Doubtful {
		return false
	}
	return r.Given.Cluster == s.Place.Cluster && r.Given.Name == finding.Server.GetGameServerName()
}
