# Deletes orphans as they are marked. Apply it in each cluster that hosts game servers, with or without the server.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - rbac.yaml
  - deployment.yaml
images:
  - name: allocator-server # set newName to where you pushed the image, which has allocctl too
    newTag: latest
