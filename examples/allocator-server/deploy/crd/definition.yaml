apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gameserverallocationpolicies.multicluster.agones.dev
spec:
  scope: Namespaced
  group: multicluster.agones.dev
  names: {plural: gameserverallocationpolicies, kind: GameServerAllocationPolicy, shortNames: [gsap]}
  versions:
    - name: v1
      storage: true
      served: true
      additionalPrinterColumns:
        - {name: Priority, type: integer, jsonPath: .spec.priority}
        - {name: Weight, type: integer, jsonPath: .spec.weight}
        - {name: Endpoints, type: string, jsonPath: .spec.connectionInfo.allocationEndpoints}
      schema:
        openAPIV3Schema:
          type: object
          description: A cluster that hosts game servers, how to reach it, and its place in the order.
          properties:
            spec:
              type: object
              required: [priority, weight]
              properties:
                priority: {type: integer, format: int32, minimum: 0, description: The lowest goes first.}
                weight: {type: integer, format: int64, minimum: 0, description: The share within a priority. 0 is never chosen.}
                connectionInfo:
                  type: object
                  required: [namespace]
                  properties:
                    namespace: {type: string, description: Where the game servers are in that cluster.}
                    clusterName: {type: string, description: Policies with one cluster name are merged.}
                    allocationEndpoints:
                      type: array
                      minItems: 1
                      items: {type: string}
                      description: "Each is host or host:port. Leave the field out for the local cluster."
                    secretName: {type: string, description: The client certificate. It is in the policy's namespace.}
                    serverCa: {type: string, format: byte, description: The CA to trust as base64 of PEM.}
