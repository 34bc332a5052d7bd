apiVersion: v1
kind: Service
metadata:
  name: allocrouter
  namespace: allocrouter
  annotations:
    cloud.google.com/l4-rbs: enabled
spec:
  type: LoadBalancer
  # The health check asks each node's healthCheckNodePort, which follows the pods' /ready.
  externalTrafficPolicy: Local
