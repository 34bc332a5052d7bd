apiVersion: v2
name: allocrouter
description: Routes game server allocations across Agones clusters, behind Agones' own API.
type: application
version: 0.2.0
kubeVersion: ">=1.27.0-0"
keywords: [agones, allocator, game-servers]
