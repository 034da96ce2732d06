# The workers, and the review page behind a sign-on proxy: see docs/review.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - deployment.yaml
  - service.yaml
  - volume-claim.yaml
