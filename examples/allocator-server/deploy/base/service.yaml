apiVersion: v1
kind: Service
metadata:
  name: allocrouter
  namespace: allocrouter
spec:
  selector: {app.kubernetes.io/name: allocrouter}
  ports:
    - {name: api, port: 443, targetPort: api}
