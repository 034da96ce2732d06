apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fraud-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: fraud-worker
