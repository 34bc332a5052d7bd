apiVersion: allocation.agones.dev/v1
kind: GameServerAllocation
metadata:
  generateName: duel-
  namespace: games
spec:
  multiClusterSetting:
    enabled: true
    policySelector:
      matchLabels:
        region: eu
  selectors:
    - matchLabels:
        agones.dev/fleet: arena
        build: 1.10
      gameServerState: Allocated
      counters:
        rooms:
          minAvailable: 2
    - matchExpressions:
        - {key: map, operator: NotIn, values: [dunes, 007]}
  scheduling: Distributed
  metadata:
    labels:
      ranked: true
    annotations:
      host: Zoë
  counters:
    rooms:
      action: Increment
      amount: 2
