package gameserver

import (
	"encoding/json"
	"maps"
	"strconv"

	"github.com/cespare/xxhash/v2"
)

// FieldManager is the name that our writes have in a server's managedFields.
const FieldManager = "allocrouter"

// mergedManagers is the name under which Kubernetes merges the oldest of many field managers.
const mergedManagers = "ancient-changes"

// Object is the JSON of a GameServer. It leaves out the spec, which is most of it.
type Object struct {
	Metadata struct {
		Namespace         string            `json:"namespace"`
		Name              string            `json:"name"`
		UID               string            `json:"uid"`
		ResourceVersion   uint64            `json:"resourceVersion,string"`
		DeletionTimestamp string            `json:"deletionTimestamp"`
		Labels            map[string]string `json:"labels"`
		Annotations       map[string]string `json:"annotations"`
		ManagedFields     []struct {
			Manager string `json:"manager"`
			Fields  struct {
				Status struct {
					State *struct{} `json:"f:state"`
				} `json:"f:status"`
			} `json:"fieldsV1"`
		} `json:"managedFields"`
	} `json:"metadata"`
	Status struct {
		State     State              `json:"state"`
		NodeName  string             `json:"nodeName"`
		Address   string             `json:"address"`
		Addresses []Address          `json:"addresses"`
		Ports     []Port             `json:"ports"`
		Counters  map[string]Counter `json:"counters"`
		Lists     map[string]List    `json:"lists"`
	} `json:"status"`
}

// Server converts the object, which must not be used afterwards.
func (o *Object) Server() *Server {
	meta, status := &o.Metadata, &o.Status
	s := &Server{
		Key:         Key{Namespace: meta.Namespace, Name: meta.Name},
		UID:         meta.UID,
		Hash:        xxhash.Sum64String(meta.Name),
		Version:     meta.ResourceVersion,
		State:       status.State,
		Deleting:    meta.DeletionTimestamp != "",
		Node:        status.NodeName,
		Address:     status.Address,
		Addresses:   status.Addresses,
		Ports:       status.Ports,
		Labels:      meta.Labels,
		Annotations: meta.Annotations,
		Counters:    status.Counters,
		Lists:       status.Lists,
	}
	for _, entry := range meta.ManagedFields {
		if entry.Fields.Status.State != nil && entry.Manager != mergedManagers {
			s.stateManager = entry.Manager
		}
	}
	if text, ok := s.Annotations[RecordAnnotation]; ok {
		s.Record = decodeRecord(text)
		delete(s.Annotations, RecordAnnotation)
	}
	if s.State != Allocated {
		s.RecordOutlived = true
		s.LabelsOutlived = true
	} else if s.hasNewStateManager() {
		s.RecordOutlived = true
		s.LabelsOutlived = s.Record.Find(ByAttempt(AttemptIn(s.Labels))) != nil
	}
	return s
}

// hasNewStateManager reports whether someone else has made the server Allocated
// since the record was written. A field changes its manager only with its value,
// so allocating a server that is already Allocated leaves the manager as it is.
func (s *Server) hasNewStateManager() bool {
	if s.Record == nil || s.Record.StateManager == "" || s.stateManager == "" {
		return false
	}
	return s.stateManager != s.Record.StateManager
}

// Equal reports whether two servers agree in all that we write.
func Equal(a, b *Server) bool {
	return a.State == b.State && a.Deleting == b.Deleting && a.Record.equal(b.Record) &&
		maps.Equal(a.Annotations, b.Annotations) && maps.Equal(a.Labels, b.Labels) &&
		maps.Equal(a.Counters, b.Counters) && maps.EqualFunc(a.Lists, b.Lists, List.equal)
}

type mergePatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Labels          map[string]*string `json:"labels,omitempty"`
		Annotations     map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Status struct {
		State    State               `json:"state"`
		Counters map[string]*Counter `json:"counters,omitempty"`
		Lists    map[string]*List    `json:"lists,omitempty"`
	} `json:"status"`
}

// Patch returns the merge patch that turns from into to, and that fails if the
// stored server is no longer from. It names only what differs, so fields that we
// do not know stay as they are.
func Patch(from, to *Server) []byte {
	var patch mergePatch
	patch.Metadata.ResourceVersion = strconv.FormatUint(from.Version, 10)
	patch.Metadata.Labels = changes(from.Labels, to.Labels, equal)
	patch.Metadata.Annotations = changes(from.Annotations, to.Annotations, equal)
	if !to.Record.equal(from.Record) {
		patch.Metadata.Annotations[RecordAnnotation] = new(to.Record.encode())
	}
	patch.Status.State = to.State
	patch.Status.Counters = changes(from.Counters, to.Counters, equal)
	patch.Status.Lists = changes(from.Lists, to.Lists, List.equal)
	encoded, _ := json.Marshal(patch) // strings and integers cannot fail
	return encoded
}

// changes returns the entries that differ, with nil for one that was removed.
func changes[V any](from, to map[string]V, same func(V, V) bool) map[string]*V {
	changed := map[string]*V{}
	for name := range from {
		if _, kept := to[name]; !kept {
			changed[name] = nil
		}
	}
	for name, value := range to {
		if old, had := from[name]; !had || !same(old, value) {
			changed[name] = &value
		}
	}
	return changed
}

func equal[V comparable](a, b V) bool { return a == b }
