// Package soak plays a day in a studio, compressed, with real processes that are killed as it goes on.
// It is a test with the build tag soak, so that it does not run beside the others. See docs/testing.md.
package soak
