package agones

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/internal/storelink"
	"github.com/allocrouter/allocrouter/allocator/store"
)

const (
	// noteExpiry outlasts the batch after the one that a note tells of.
	noteExpiry = 4 * defaultBatch
	// noteLag is how long after a miss the success of its batch may still be noted.
	// What follows the wait is in time for the next default batch.
	noteLag = defaultBatch / 2
)

// notes does for other routers' requests what batches does for this one's. A note
// is a short-lived record in the store. One kind says that a backfill has reached a
// certain server, and the other that a shared server was got and still has room.
type notes struct {
	link    *storelink.Link
	writing sync.Map // the IDs that are being written
	writers sync.WaitGroup
}

func noteID(place backend.Place, subject string) store.ID {
	sum := sha256.Sum256(fmt.Appendf(nil, "note %q %q %s", place.Cluster, place.Namespace, subject))
	return store.ID(sum[:])
}

// roomNoteID covers the labels that the request wants of an Allocated server. It
// leaves out how much room, since parties of all sizes hide servers from each other.
func roomNoteID(place backend.Place, wanted selectors) store.ID {
	subject := []byte("room")
	for _, selector := range wanted {
		if selector.GetGameServerState() == allocationpb.GameServerSelector_ALLOCATED {
			subject = fmt.Appendf(subject, " %q", selector.GetMatchLabels())
		}
	}
	return noteID(place, string(subject))
}

func serverNoteID(place backend.Place, name string) store.ID { return noteID(place, "server "+name) }

// write renews a note in the background.
func (n *notes) write(id store.ID) {
	if _, busy := n.writing.LoadOrStore(id, true); busy {
		return
	}
	n.writers.Go(func() {
		defer n.writing.Delete(id)
		_ = n.link.Overwrite(context.Background(), id, store.Write{Value: []byte("note"), Expiry: noteExpiry}) // a note is only a hint
	})
}

// noteSuccess tells the other routers that a backfill has got server.
func (n *notes) noteSuccess(place backend.Place, server *allocationpb.AllocationResponse, wanted selectors) {
	if n.link.Err() != nil {
		return
	}
	n.write(serverNoteID(place, server.GetGameServerName()))
	if newSuccess(server).couldMatchAny(wanted) {
		n.write(roomNoteID(place, wanted))
	}
}

// await returns the note's version once it is another than seen, or "" if that is not soon.
func (n *notes) await(ctx context.Context, id store.ID, seen string) string {
	if n.link.Err() != nil {
		return ""
	}
	for _, pause := range []time.Duration{0, noteLag} {
		if !sleep(ctx, pause) {
			break
		}
		note, err := n.link.Load(ctx, id)
		if err == nil && note.Version != "" && note.Version != seen {
			return note.Version
		}
	}
	return ""
}
