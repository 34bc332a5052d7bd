# The server with its policies and Secrets watched in Kubernetes, in the namespace default.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - rbac.yaml
patches:
  - path: deployment.yaml
