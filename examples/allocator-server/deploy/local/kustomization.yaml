# The server in front of Agones' allocator: it watches policies in Kubernetes, and calls that allocator for this cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../kubernetes
components:
  - component
