# Deletes orphans as they are marked. Apply it in each cluster that hosts game servers and has none of the local folders.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - workload
images:
  - name: allocator-server # set newName to where you pushed the image, which has allocctl too
    newTag: latest
