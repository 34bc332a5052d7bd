package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/internal/devtools/rig"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// features times each feature by each way in, at the usual size and at a multiple of it.
type features struct {
	calls, times int
	usual        size
	only         string
	// pause lets waiters reach their line before the servers come.
	pause time.Duration
}

func parseFeatures(args []string) features {
	f := features{usual: size{policies: 3, fleets: 10, servers: 1000, keys: 500, waiters: 100, replyBytes: 500}, pause: 300 * time.Millisecond}
	flags := flag.NewFlagSet("bench features", flag.ExitOnError)
	flags.IntVar(&f.calls, "calls", 300, "calls for each figure; allocctl makes a thirtieth of them")
	flags.IntVar(&f.times, "times", 10, "how many times the usual size the second figure is for")
	flags.StringVar(&f.only, "only", "", "measure only the ways whose names match this `expression`")
	_ = flags.Parse(args)
	return f
}

// cost is that of one call: its caller's and its router's CPU time, and its median duration.
type cost struct{ cpu, took time.Duration }

// featureRow has a way's costs, by size and then by feature.
type featureRow struct {
	way   string
	costs [2][]cost
}

// featureList is in the order of a turn, in which find and release use the keys of keyed.
var featureList = []struct {
	name string
	run  func(*turn, context.Context) (cost, error)
}{
	{"allocate", (*turn).allocate}, {"keyed", (*turn).keyed}, {"room", (*turn).room}, {"wait", (*turn).wait},
	{"ticket", (*turn).ticket}, {"find", (*turn).find}, {"release", (*turn).release},
}

func (f features) run(ctx context.Context, out io.Writer) error {
	only, err := regexp.Compile(f.only)
	if err != nil {
		return fmt.Errorf("-only: %w", err)
	}
	if f.calls < 1 || f.times < 1 {
		return errors.New("-calls and -times must be above zero")
	}
	r, err := rig.New()
	if err != nil {
		return err
	}
	defer r.Close()
	if err := r.Build(allocctlProgram); err != nil {
		return err
	}
	var rows []featureRow
	for column, at := range []size{f.usual, f.usual.times(f.times)} {
		fmt.Fprintf(out, "Size %d: %+v\n", column+1, at)
		measured, err := f.measure(ctx, r, at, only)
		if err != nil {
			return err
		}
		if rows == nil {
			rows = measured
		}
		for i := range rows {
			rows[i].costs[column] = measured[i].costs[0]
		}
	}
	return printFeatures(out, rows)
}

func (f features) measure(ctx context.Context, r *rig.Rig, at size, only *regexp.Regexp) (rows []featureRow, err error) {
	s := &studio{rig: r, size: at}
	defer s.close()
	if err := s.open(ctx); err != nil {
		return nil, err
	}
	for _, w := range s.ways {
		if !only.MatchString(w.name) {
			continue
		}
		t := &turn{way: w, fakes: s.fakes, calls: f.calls, pause: f.pause}
		if _, isProgram := w.frontEnd.(*allocctlCaller); isProgram {
			t.calls = max(f.calls/30, 1)
		}
		if err := w.allocate(ctx, serverOf(stockedFleet), wire.Options{}); err != nil { // it connects
			return nil, fmt.Errorf("%s: %w", w.name, err)
		}
		row := featureRow{way: w.name}
		for _, feature := range featureList {
			measured, err := feature.run(t, ctx)
			if err != nil {
				return nil, fmt.Errorf("%s, %s: %w", w.name, feature.name, err)
			}
			row.costs[0] = append(row.costs[0], measured)
		}
		rows = append(rows, row)
	}
	return rows, nil
}

func printFeatures(out io.Writer, rows []featureRow) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, part := range []struct {
		title  string
		figure func(cost) time.Duration
	}{
		{"CPU in ms, size 1 / size 2", func(c cost) time.Duration { return c.cpu }},
		{"Median in ms", func(c cost) time.Duration { return c.took }},
	} {
		fmt.Fprint(table, part.title)
		for _, feature := range featureList {
			fmt.Fprint(table, "\t", feature.name)
		}
		for _, row := range rows {
			fmt.Fprint(table, "\n", row.way)
			for i := range featureList {
				fmt.Fprintf(table, "\t%s / %s", milliseconds(part.figure(row.costs[0][i])), milliseconds(part.figure(row.costs[1][i])))
			}
		}
		fmt.Fprintln(table)
	}
	return table.Flush()
}

func milliseconds(d time.Duration) string {
	if d >= 10*time.Millisecond {
		return fmt.Sprint(d.Milliseconds())
	}
	return fmt.Sprintf("%.2f", d.Seconds()*1000)
}

// turn takes one way through the features.
type turn struct {
	way   way
	fakes *fakes
	calls int
	pause time.Duration
}

func (t *turn) key(kind string, i int) string {
	return fmt.Sprint(kind, "-", strings.NewReplacer(" ", "", ",", "-", "/", "-").Replace(t.way.name), "-", i)
}

func (t *turn) allocate(ctx context.Context) (cost, error) {
	return t.timeStocked(stockedFleet, func(int) error { return t.way.allocate(ctx, serverOf(stockedFleet), wire.Options{}) })
}

func (t *turn) keyed(ctx context.Context) (cost, error) {
	return t.timeStocked(stockedFleet, func(i int) error { return t.way.allocate(ctx, serverOf(stockedFleet), withKey(t.key("match", i))) })
}

func (t *turn) room(ctx context.Context) (cost, error) {
	return t.timeStocked(roomFleet, func(i int) error { return t.way.allocate(ctx, roomOf(roomFleet), withKey(t.key("room", i))) })
}

func (t *turn) find(ctx context.Context) (cost, error) {
	return t.time(func(i int) error { return t.way.find(ctx, t.key("match", i)) })
}

func (t *turn) release(ctx context.Context) (cost, error) {
	return t.time(func(i int) error { return t.way.release(ctx, t.key("match", i)) })
}

// ticket times the opening of tickets behind the studio's waiters, and then cancels them.
func (t *turn) ticket(ctx context.Context) (cost, error) {
	measured, err := t.time(func(i int) error {
		options := withKey(t.key("ticket", i))
		options.Wait = longWait
		options.Async = true
		if err := t.way.allocate(ctx, serverOf(emptyFleet), options); !errors.Is(err, allocator.ErrPending) {
			return errors.Join(errors.New("it got no ticket"), err)
		}
		return nil
	})
	for i := 0; err == nil && i < t.calls; i++ {
		err = t.way.release(ctx, t.key("ticket", i))
	}
	return measured, err
}

// wait has all calls wait at once. They are timed from when their servers come.
func (t *turn) wait(ctx context.Context) (cost, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	answered := make([]time.Time, t.calls)
	failures := make([]error, t.calls)
	began := t.cpuTime()
	var callers sync.WaitGroup
	for i := range t.calls {
		callers.Go(func() {
			failures[i] = t.way.allocate(ctx, serverOf(lateFleet), wire.Options{Wait: longWait})
			answered[i] = time.Now()
		})
	}
	time.Sleep(t.pause)
	came := time.Now()
	err := t.fakes.add(supply{Fleet: lateFleet, Servers: t.calls})
	callers.Wait()
	measured := cost{cpu: (t.cpuTime() - began) / time.Duration(t.calls)}
	var waits []time.Duration
	for _, at := range answered {
		waits = append(waits, at.Sub(came))
	}
	measured.took = percentile(waits, 50)
	return measured, errors.Join(append(failures, err)...)
}

func (t *turn) timeStocked(fleet string, call func(i int) error) (cost, error) {
	if err := t.fakes.add(supply{Fleet: fleet, Servers: t.calls}); err != nil {
		return cost{}, err
	}
	return t.time(call)
}

// time makes the calls one after another.
func (t *turn) time(call func(i int) error) (cost, error) {
	took := make([]time.Duration, t.calls)
	began := t.cpuTime()
	for i := range took {
		sent := time.Now()
		if err := call(i); err != nil {
			return cost{}, err
		}
		took[i] = time.Since(sent)
	}
	return cost{cpu: (t.cpuTime() - began) / time.Duration(t.calls), took: percentile(took, 50)}, nil
}

func (t *turn) cpuTime() time.Duration {
	if program, ok := t.way.frontEnd.(*allocctlCaller); ok {
		return time.Duration(program.cpu.Load()) + cpuTime(t.way.serverPID)
	}
	return cpuTime(os.Getpid()) + cpuTime(t.way.serverPID)
}

func withKey(key string) wire.Options { return wire.Options{Key: key, Keyed: true} }
