# Behind a Network Load Balancer. Needs the AWS Load Balancer Controller.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
patches:
  - path: namespace.yaml
  - path: pods.yaml
  - path: service.yaml
