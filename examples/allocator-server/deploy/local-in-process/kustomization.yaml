# The server in place of Agones' allocator, in a cluster that hosts games. It needs no policies.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
components:
  - component
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: allocrouter, namespace: allocrouter}
      spec:
        template:
          spec:
            containers:
              - name: allocator-server
                env: [{name: POLICIES, $patch: delete}]
