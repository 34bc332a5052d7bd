# Allocates in this cluster through the allocator of Agones' chart. It can be added to any of the other folders.
# It needs one more Secret in the server's namespace:
#   allocrouter-local  tls.crt and tls.key of a client that the allocator trusts, and the allocator's CA as ca.crt
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components:
  - ../../reaper/component
patches:
  - path: deployment.yaml
