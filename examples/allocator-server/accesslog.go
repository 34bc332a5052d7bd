package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/allocrouter/allocrouter/allocator/server"
)

// openAccessLog returns the options for --access-log. The file stays open until the process ends.
func openAccessLog(path string) ([]server.Option, error) {
	switch path {
	case "":
		return nil, nil
	case "-":
		signal.Ignore(syscall.SIGPIPE) // or a log reader that exits would take the server with it
		return []server.Option{server.WithAccessLog(os.Stdout)}, nil
	}
	// Appending lets logrotate's copytruncate work.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	if err != nil {
		return nil, fmt.Errorf("--access-log: %w", err)
	}
	return []server.Option{server.WithAccessLog(file)}, nil
}
