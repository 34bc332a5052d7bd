// Package version tells the binaries which version they are.
package version

import "runtime/debug"

// stamped is for a build that has no Git checkout, such as an image's:
//
//	go build -ldflags "-X github.com/allocrouter/allocrouter/examples/internal/version.stamped=v1.2.3"
var stamped string

// String returns the version that the linker was given, or else the one that
// the go command took from the module or from Git. With neither it is "(devel)".
func String() string {
	if stamped != "" {
		return stamped
	}
	info, ok := debug.ReadBuildInfo()
	if !ok || info.Main.Version == "" {
		return "(devel)"
	}
	return info.Main.Version
}
