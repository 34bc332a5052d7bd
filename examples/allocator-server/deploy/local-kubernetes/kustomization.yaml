# The server in place of Agones' allocator: it watches policies in Kubernetes, and allocates through its API.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../kubernetes
components:
  - component
