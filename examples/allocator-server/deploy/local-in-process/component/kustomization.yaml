# Allocates in this cluster by writing its GameServers, in the namespace default. It can be added to any folder that has no
# other way to the local cluster.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
components:
  - ../../reaper/component
patches:
  - path: deployment.yaml
