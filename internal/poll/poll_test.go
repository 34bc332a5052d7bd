package poll

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func write(t *testing.T, dir, name, text string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

// follow returns each delivery's contents, joined.
func follow(t *testing.T, dir string) chan string {
	deliveries := make(chan string, 100)
	w := Watcher{Paths: []string{dir}}
	w.Read()
	go w.Follow(t.Context(), func(files []File) {
		var contents []string
		for _, file := range files {
			contents = append(contents, string(file.Data))
		}
		deliveries <- strings.Join(contents, " ")
	})
	return deliveries
}

func tick() {
	time.Sleep(Interval)
	synctest.Wait()
}

func TestWritesUnderWayArriveAsOneChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		deliveries := follow(t, dir)
		write(t, dir, "a", "certificate")
		tick()
		write(t, dir, "b", "key")
		for range 10 {
			tick()
		}
		if got := <-deliveries; got != "certificate key" || len(deliveries) > 0 {
			t.Errorf("got %q, then %d more", got, len(deliveries))
		}
	})
}

func TestWatchersTickTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		early := follow(t, dir)
		time.Sleep(Interval / 3)
		late := follow(t, dir)
		write(t, dir, "a", "new")
		<-early
		synctest.Wait()
		if len(late) != 1 {
			t.Error("the watcher that started later lags")
		}
	})
}

func TestRestlessFileDoesNotHoldUpTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		write(t, dir, "a", "settled")
		deliveries := follow(t, dir)
		write(t, dir, "b", "new")
		for i := range maxHeldLooks + 1 {
			write(t, dir, "a", fmt.Sprint(i))
			tick()
		}
		if len(deliveries) != 1 || <-deliveries != "settled new" {
			t.Error("want one delivery, with the restless file as it was")
		}
	})
}

func TestLargeFileIsTrustedOnceItsStampHasHeld(t *testing.T) {
	dir := t.TempDir()
	w := Watcher{Paths: []string{dir}}
	var files []File
	look := func(letter string, modified int64) string {
		write(t, dir, "a", strings.Repeat(letter, smallSize+1))
		if err := os.Chtimes(filepath.Join(dir, "a"), time.Time{}, time.Unix(modified, 0)); err != nil {
			t.Fatal(err)
		}
		files = w.look(files)
		return string(files[0].Data[:1])
	}
	got := look("a", 1) + look("b", 1) + look("b", 1) + look("b", 1) + look("b", 1) + look("c", 1) + look("d", 2)
	if got != "abbbbbd" {
		t.Errorf("saw %q", got)
	}
}

func TestEmptyPathIsNotTheWorkingFolder(t *testing.T) {
	if files := (&Watcher{Paths: []string{""}}).Read(); len(files) != 1 || files[0].Err == nil {
		t.Errorf("got %d files", len(files))
	}
}
