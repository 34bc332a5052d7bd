# Only for a cluster that routes and does not run Agones, which brings its own definition.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - definition.yaml
