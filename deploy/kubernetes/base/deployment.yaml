apiVersion: apps/v1
kind: Deployment
metadata:
  name: fraud-worker
spec:
  replicas: 2
  # Each step moves partitions and their state, so go one pod at a time and let it settle.
  minReadySeconds: 30
  progressDeadlineSeconds: 1200
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # A worker has 4 s to commit, 8 s to save and 4 s to leave the group.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      # A Service named fraud-something would add variables that look like our settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: fraud-worker
      containers:
        - name: worker
          image: fraud-worker:0.2.0
          args: [run]
          env:
            # As a variable, it also serves the commands of `kubectl exec`.
            - { name: FRAUD_CONFIG, value: /etc/fraud-worker/fraud.toml }
            - { name: FRAUD_HTTP__HOST, value: 0.0.0.0 }
            - { name: FRAUD_HTTP__PORT, value: "9464" }
            - { name: NUMBA_CACHE_DIR, value: /var/cache/fraud-worker }
          ports:
            - { name: http, containerPort: 9464 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 4
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          # No CPU limit: a throttled worker falls behind, and a backlog keeps about 1.3 cores busy.
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - { name: settings, mountPath: /etc/fraud-worker, readOnly: true }
            - { name: secrets, mountPath: /run/secrets/fraud-worker, readOnly: true }
            - { name: kernels, mountPath: /var/cache/fraud-worker }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - name: settings
          configMap: { name: fraud-worker }
        - name: secrets
          secret: { secretName: fraud-worker, optional: true, defaultMode: 0440 }
        - name: kernels
          emptyDir: { sizeLimit: 256Mi }
        - name: scratch
          emptyDir: { sizeLimit: 256Mi }
