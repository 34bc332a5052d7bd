// Package conformance holds the tests that keep us honest about Agones. They
// always run against allocatortest's fakes and our own allocator, and also against
// Agones' when ALLOCROUTER_AGONES_ENDPOINT is set. See docs/testing.md.
package conformance
