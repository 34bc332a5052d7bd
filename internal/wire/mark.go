package wire

// AllocatedAtAnnotation is written with each orphan mark. Its value says when
// the marked allocation was made, in RFC3339Nano on the cluster's own clock: the
// agones.dev/last-allocated of the original reply, or for a lost reply an
// estimate that is at most a second late.
//
// Labels outlive a match, so the reaper needs this to tell the marked allocation
// from a later one on the same server.
const AllocatedAtAnnotation = "allocrouter/allocated-at"
