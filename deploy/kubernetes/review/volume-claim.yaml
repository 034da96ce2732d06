# SQLite needs a block device, not a network file system. docs/review.md says how large.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fraud-review
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 20Gi }
