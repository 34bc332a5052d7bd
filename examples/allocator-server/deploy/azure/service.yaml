apiVersion: v1
kind: Service
metadata:
  name: allocrouter
  namespace: allocrouter
  annotations:
    # Minutes. Longer than the server keeps an idle connection.
    service.beta.kubernetes.io/azure-load-balancer-tcp-idle-timeout: "10"
spec:
  type: LoadBalancer
  # By default Azure probes the TLS port itself. With Local it asks each node's
  # healthCheckNodePort, which follows the pods' /ready.
  externalTrafficPolicy: Local
