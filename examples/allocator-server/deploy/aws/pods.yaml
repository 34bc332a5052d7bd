apiVersion: apps/v1
kind: Deployment
metadata:
  name: allocrouter
  namespace: allocrouter
spec:
  template:
    metadata:
      labels:
        # For a controller whose webhook selects pods as well as namespaces.
        elbv2.k8s.aws/pod-readiness-gate-inject: enabled
