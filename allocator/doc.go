// Package allocator gets a game server from one of several Agones clusters.
//
// A [Router] follows Agones' GameServerAllocationPolicy resources and speaks
// Agones' protocol, so it works against unmodified clusters. It differs from
// Agones' own router in these ways:
//
//   - Connections are pooled and checked in the background. A cluster that is
//     down or full moves to the end of the order, and nobody waits for it.
//   - Each attempt labels the server that it allocates, so a lost reply is
//     recovered rather than leaked. See [WithOrphanHandler] and [WithoutLabels].
//   - A call can carry an [IdempotencyKey], which [WithStore] makes hold across
//     routers. [Router.Find] returns a key's server, and [Router.Release] gives it back.
//   - Where a cluster runs our allocator, from package direct, the Router knows when a
//     match has ended, gives back rooms, and is told when there is room.
//   - A call can [WaitForCapacity], also as a ticket with [Async], and choose its
//     region with [WithinLatency], [Prefer] or [InCluster].
//   - Every error matches one sentinel, such as [ErrNoCapacity], and lists the
//     clusters that were tried.
//   - Each call can be explained: see [ReportTo] and [WithRecordHandler].
//   - A request is routed whether or not it sets multiClusterSetting.enabled.
package allocator
