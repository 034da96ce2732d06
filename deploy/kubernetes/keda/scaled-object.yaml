apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: fraud-worker
spec:
  scaleTargetRef:
    name: fraud-worker
  minReplicaCount: 2
  maxReplicaCount: 12
  advanced:
    horizontalPodAutoscalerConfig:
      # Each step moves state and adds lag for a while, which a quick scaler would chase.
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 300
          policies:
            - { type: Pods, value: 1, periodSeconds: 300 }
        scaleDown:
          stabilizationWindowSeconds: 3600
          policies:
            - { type: Pods, value: 1, periodSeconds: 1800 }
  triggers:
    - type: kafka
      metadata:
        # These three repeat fraud.toml. KEDA resolves the name in its own namespace: give it in full.
        bootstrapServers: kafka.default.svc.cluster.local:9092
        consumerGroup: fraud-worker
        topic: transactions
        # For each worker. Offsets are committed twice a second, so some lag always shows.
        lagThreshold: "200000"
        offsetResetPolicy: earliest
