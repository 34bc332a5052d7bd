# Replaces the bundled Valkey with a store of yours. It needs one more Secret in the server's namespace:
#   allocrouter-store  the store's URL, as the entry "url"
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {labelSelector: app.kubernetes.io/name=allocrouter-valkey}
    patch: |
      $patch: delete
      kind: any
      metadata: {name: any}
  - path: deployment.yaml
