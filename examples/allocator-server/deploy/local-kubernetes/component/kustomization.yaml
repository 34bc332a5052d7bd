# Allocates in this cluster through the Kubernetes API, in the namespace default. It can be added to any of the other folders.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
  - flowschema.yaml
components:
  - ../../reaper/component
patches:
  - path: deployment.yaml
