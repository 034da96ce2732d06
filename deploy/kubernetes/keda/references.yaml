# Lets the scaler follow the Deployment through an overlay's namePrefix or nameSuffix.
nameReference:
  - kind: Deployment
    fieldSpecs:
      - { kind: ScaledObject, path: spec/scaleTargetRef/name }
