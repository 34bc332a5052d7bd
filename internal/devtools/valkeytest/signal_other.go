//go:build !unix

package valkeytest

import "os"

// Sending these fails: the system cannot pause a process.
var pauseSignal, resumeSignal os.Signal
