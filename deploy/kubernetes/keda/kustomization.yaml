# Scale on lag. The cluster must have KEDA.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - scaled-object.yaml
configurations:
  - references.yaml
patches:
  # Or every apply would undo the scaler's choice.
  - target: { kind: Deployment, name: fraud-worker }
    patch: |
      - { op: remove, path: /spec/replicas }
