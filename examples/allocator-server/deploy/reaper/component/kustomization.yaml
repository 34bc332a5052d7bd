# Adds the reaper to the server, with the server's image. Each component for the local cluster includes it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - ../workload
replacements:
  - source: {kind: Deployment, name: allocrouter, fieldPath: "spec.template.spec.containers.[name=allocator-server].image"}
    targets:
      - select: {kind: Deployment, name: allocrouter-reaper}
        fieldPaths: ["spec.template.spec.containers.[name=allocctl].image"]
