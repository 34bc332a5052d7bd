# Stand-ins for the definitions of cert-manager, the Prometheus operator and Agones, with only the fields that we write.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: certificates.cert-manager.io}
spec:
  scope: Namespaced
  group: cert-manager.io
  names: {plural: certificates, kind: Certificate}
  versions:
    - name: v1
      storage: true
      served: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [secretName, issuerRef]
              properties:
                secretName: {type: string}
                issuerRef: {type: object, additionalProperties: {type: string}}
                dnsNames: {type: array, items: {type: string}}
                ipAddresses: {type: array, items: {type: string}}
                usages: {type: array, items: {type: string}}
                privateKey:
                  type: object
                  properties: {algorithm: {type: string}, size: {type: integer}, rotationPolicy: {type: string}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: podmonitors.monitoring.coreos.com}
spec:
  scope: Namespaced
  group: monitoring.coreos.com
  names: {plural: podmonitors, kind: PodMonitor}
  versions:
    - name: v1
      storage: true
      served: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [selector]
              properties:
                selector:
                  type: object
                  properties:
                    matchLabels: {type: object, additionalProperties: {type: string}}
                podMetricsEndpoints:
                  type: array
                  items:
                    type: object
                    properties:
                      port: {type: string}
                      path: {type: string}
                      interval: {type: string}
                      relabelings: {type: array, items: {type: object, additionalProperties: {type: string}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: prometheusrules.monitoring.coreos.com}
spec:
  scope: Namespaced
  group: monitoring.coreos.com
  names: {plural: prometheusrules, kind: PrometheusRule}
  versions:
    - name: v1
      storage: true
      served: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true} # promtool checks it
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gameservers.agones.dev}
spec:
  scope: Namespaced
  group: agones.dev
  names: {plural: gameservers, kind: GameServer}
  versions:
    - {name: v1, storage: true, served: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
