# Three replicas and their store, reachable inside the cluster. They need three Secrets in their namespace:
#   allocrouter-tls        tls.crt and tls.key of the server
#   allocrouter-client-ca  one *.crt for each CA or client that may call
#   allocrouter-policies   *.yaml with the policies and their Secrets
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - deployment.yaml
  - service.yaml
  - valkey.yaml
images:
  - name: allocator-server # set newName to where you pushed the image
    newTag: latest
