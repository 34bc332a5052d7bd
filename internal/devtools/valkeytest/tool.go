package valkeytest

import (
	"fmt"
	"runtime"
	"slices"
)

// StartForTool is Start for a program that is no test. The server runs until
// stop. Only its Addr and URL may be used, since the other methods cannot return errors.
func StartForTool(options Options) (server *Server, stop func(), err error) {
	t := new(tool)
	done := make(chan struct{})
	go func() {
		defer close(done)
		server = Start(t, options)
	}()
	<-done
	if t.err != nil {
		t.cleanUp()
		return nil, nil, t.err
	}
	return server, t.cleanUp, nil
}

// tool is a T that keeps its failure.
type tool struct {
	cleanups []func()
	err      error
}

func (t *tool) Helper() {}

func (t *tool) Cleanup(cleanup func()) { t.cleanups = append(t.cleanups, cleanup) }

func (t *tool) Fatalf(format string, args ...any) {
	t.err = fmt.Errorf(format, args...)
	runtime.Goexit()
}

func (t *tool) Skipf(format string, args ...any) { t.Fatalf(format, args...) }

func (t *tool) cleanUp() {
	for _, cleanup := range slices.Backward(t.cleanups) {
		cleanup()
	}
}
