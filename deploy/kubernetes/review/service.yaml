# Only the proxy's port is served. Put your Ingress, with TLS, in front of it.
apiVersion: v1
kind: Service
metadata:
  name: fraud-review
spec:
  selector:
    app.kubernetes.io/name: fraud-review
  ports:
    - { name: http, port: 80, targetPort: proxy }
