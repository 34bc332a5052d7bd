package main

import (
	"os"
	"runtime/debug"
)

const ballastBytes = 48 << 20

// newBallast returns memory that is never touched, and so is not resident. It puts that many
// more bytes between collections, where a small heap would be collected ten times a second.
// It returns nil if the operator has tuned the collector, or has left it little room.
func newBallast() []byte {
	memoryLimit := debug.SetMemoryLimit(-1) // only reads it
	if os.Getenv("GOGC") != "" || memoryLimit < 8*ballastBytes {
		return nil
	}
	return make([]byte, ballastBytes)
}
