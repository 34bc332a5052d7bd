package feed

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/allocrouter/allocrouter/allocator/direct/internal/apiserver"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/capacity"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
)

const (
	fleetWatchTime = 5 * time.Minute
	fleetRetry     = time.Second
	// refusedRetry is longer, since a refusal lasts until someone acts.
	refusedRetry = 30 * time.Second
)

// FollowFleets tells the tally which Fleets a namespace has, until ctx ends. "" is
// all namespaces. Allocating does not need that, so a failure only leaves it unknown.
func FollowFleets(ctx context.Context, namespace string, api *apiserver.Client, tally *capacity.Tally, logger *slog.Logger) {
	for logged := false; ctx.Err() == nil; {
		err := followFleets(ctx, namespace, api, tally)
		if !errors.Is(err, io.EOF) {
			tally.SetFleets(namespace, nil)
		}
		pause := fleetRetry
		if code := apiserver.Code(err); code == http.StatusForbidden || code == http.StatusNotFound {
			pause = refusedRetry
			if !logged {
				logger.Info("a missing fleet will look like a full one; to tell them apart, grant list and watch on fleets.agones.dev", "error", err)
			}
			logged = true
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

func followFleets(ctx context.Context, namespace string, api *apiserver.Client, tally *capacity.Tally) error {
	ctx, cancel := context.WithTimeout(ctx, fleetWatchTime+maxSilence)
	defer cancel()
	fleets := map[gameserver.Key]bool{}
	version, err := api.ListFleets(ctx, namespace, func(fleet *gameserver.Server) { fleets[fleet.Key] = true })
	if err != nil {
		return err
	}
	changes, err := api.WatchFleets(ctx, namespace, version, fleetWatchTime)
	if err != nil {
		return err
	}
	defer changes.Close()
	tally.SetFleets(namespace, fleets)
	for {
		change, err := changes.Next()
		switch {
		case err != nil:
			return err
		case change.Deleted:
			delete(fleets, change.Server.Key)
		case change.Server == nil || fleets[change.Server.Key]:
			continue
		default:
			fleets[change.Server.Key] = true
		}
		tally.SetFleets(namespace, fleets)
	}
}
