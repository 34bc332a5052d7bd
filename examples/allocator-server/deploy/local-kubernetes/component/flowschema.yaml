# Gives the server's creates seats of their own in the API server, so that no number of replicas can take those that
# Agones needs for its writes. docs/kubernetes.md says more.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: allocrouter-allocate
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 30
    limitResponse:
      type: Queue
      queuing: {queues: 1, handSize: 1, queueLengthLimit: 2000}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: allocrouter-allocate
spec:
  priorityLevelConfiguration: {name: allocrouter-allocate}
  matchingPrecedence: 8000 # before service-accounts, which has 9000
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: allocrouter, namespace: allocrouter}
      resourceRules:
        - {apiGroups: [allocation.agones.dev], resources: [gameserverallocations], verbs: [create], namespaces: ["*"]}
