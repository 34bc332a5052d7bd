apiVersion: multicluster.agones.dev/v1
kind: GameServerAllocationPolicy
metadata:
  name: eu-west
  labels:
    region: eu
spec:
  priority: 1
  weight: 100
  connectionInfo:
    allocationEndpoints:
      - eu.example.com
    namespace: games
    secretName: allocator-client
---
apiVersion: multicluster.agones.dev/v1
kind: GameServerAllocationPolicy
metadata:
  name: eu-canary
  annotations:
    allocrouter/max-share: "5%"
    allocrouter/ramp-up: 5m
spec:
  priority: 1
  weight: 5
  connectionInfo:
    allocationEndpoints:
      - canary.example.com:8443
    namespace: games
    secretName: allocator-client
