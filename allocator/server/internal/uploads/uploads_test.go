package uploads_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allocrouter/allocrouter/allocator/server/internal/uploads"
)

var limits = uploads.Limits{Count: 6, PerConnection: 2, Bytes: 300, BytesEach: 100, Timeout: time.Hour}

func begin(t *testing.T, conn *uploads.Connection, size int) *uploads.Upload {
	t.Helper()
	upload, err := conn.Begin(func() {})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = upload.End(0) })
	conn.Received(size)
	return upload
}

func expectEnd(t *testing.T, upload *uploads.Upload, size int, want error) {
	t.Helper()
	if err := upload.End(size); !errors.Is(err, want) {
		t.Errorf("got %v, want %v", err, want)
	}
}

func TestTheCountStopsOnlyConnectionsWithABacklog(t *testing.T) {
	tracker := uploads.NewTracker(limits)
	slow := tracker.NewConnection()
	var last *uploads.Upload
	for range limits.Count {
		last = begin(t, slow, 0)
	}
	if _, err := slow.Begin(func() {}); !errors.Is(err, uploads.ErrTooMany) {
		t.Errorf("got %v", err)
	}
	other := begin(t, tracker.NewConnection(), 0)
	expectEnd(t, other, 0, nil)
	expectEnd(t, last, 0, nil)
	begin(t, slow, 0)
}

func TestTheHeaviestConnectionLosesItsNewestUpload(t *testing.T) {
	tracker := uploads.NewTracker(limits)
	heavy := tracker.NewConnection()
	oldest := begin(t, heavy, 100)
	middle := begin(t, heavy, 100)
	newest := begin(t, heavy, 100)
	light := begin(t, tracker.NewConnection(), 1)
	expectEnd(t, newest, 100, uploads.ErrTooManyBytes)
	expectEnd(t, middle, 100, nil)
	expectEnd(t, oldest, 100, nil)
	expectEnd(t, light, 1, nil)
}

func TestFinishedUploadsAndOtherTrafficDoNotCount(t *testing.T) {
	conn := uploads.NewTracker(limits).NewConnection()
	conn.Received(1000)
	var slow []*uploads.Upload
	for range 4 {
		slow = append(slow, begin(t, conn, 1))
	}
	for range 100 {
		expectEnd(t, begin(t, conn, 100), 100, nil)
	}
	for _, upload := range slow {
		expectEnd(t, upload, 1, nil)
	}
}

func TestOnlyAnUnfinishedUploadTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := uploads.NewTracker(limits).NewConnection()
		finished := begin(t, conn, 1)
		expectEnd(t, finished, 1, nil)
		interrupted := make(chan time.Time, 1)
		began := time.Now()
		stalled, err := conn.Begin(func() { interrupted <- time.Now() })
		if err != nil {
			t.Fatal(err)
		}
		<-stalled.Aborted()
		if took := (<-interrupted).Sub(began); took != limits.Timeout {
			t.Errorf("it was interrupted after %v", took)
		}
		expectEnd(t, stalled, 0, uploads.ErrTooSlow)
		expectEnd(t, finished, 1, nil)
	})
}
