apiVersion: v1
kind: Namespace
metadata:
  name: allocrouter
  labels:
    # A new pod then counts as ready only once the load balancer uses it. Without that, a rollout can drop every target.
    elbv2.k8s.aws/pod-readiness-gate-inject: enabled
