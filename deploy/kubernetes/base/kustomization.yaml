# Workers alone: Kafka and Redis are yours. docs/operations.md shows an overlay.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs:
      app.kubernetes.io/name: fraud-worker
    includeSelectors: true
resources:
  - deployment.yaml
  - disruption-budget.yaml
configMapGenerator:
  - name: fraud-worker
    files: [fraud.toml]
