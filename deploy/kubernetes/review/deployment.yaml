apiVersion: apps/v1
kind: Deployment
metadata:
  name: fraud-review
spec:
  replicas: 1
  # Only one pod can hold the volume.
  strategy: { type: Recreate }
  selector:
    matchLabels:
      app.kubernetes.io/name: fraud-review
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fraud-review
    spec:
      automountServiceAccountToken: false
      # The Service would add variables that look like our settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: review
          image: fraud-worker:0.2.0
          args: [review]
          env:
            - { name: FRAUD_CONFIG, value: /etc/fraud-worker/fraud.toml }
            # The probes come from the node. Any other request must come from the proxy beside it.
            - { name: FRAUD_REVIEW__HOST, value: 0.0.0.0 }
            - { name: FRAUD_REVIEW__PORT, value: "8464" }
            - { name: FRAUD_REVIEW__TRUSTED_PROXIES, value: 127.0.0.1 }
            - { name: FRAUD_REVIEW__USER_HEADER, value: X-Forwarded-Email }
            - { name: FRAUD_REVIEW__ALLOWED_HOSTS, value: review.example.com }
            - { name: FRAUD_REVIEW__DATABASE, value: "sqlite:////var/lib/fraud-worker/review.db" }
            - { name: NUMBA_CACHE_DIR, value: /var/cache/fraud-worker }
          ports:
            - { name: review, containerPort: 8464 }
          startupProbe:
            httpGet: { path: /healthz, port: review }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: review }
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 4
          resources:
            requests: { cpu: 250m, memory: 1Gi }
            limits: { memory: 2Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - { name: settings, mountPath: /etc/fraud-worker, readOnly: true }
            - { name: secrets, mountPath: /run/secrets/fraud-worker, readOnly: true }
            - { name: database, mountPath: /var/lib/fraud-worker }
            - { name: kernels, mountPath: /var/cache/fraud-worker }
            - { name: scratch, mountPath: /tmp }
        - name: proxy
          image: quay.io/oauth2-proxy/oauth2-proxy:v7.12.0
          args: ["--http-address=0.0.0.0:4180", "--upstream=http://127.0.0.1:8464/", "--provider=oidc"]
          envFrom:
            - secretRef: { name: fraud-review-sign-on }
          ports:
            - { name: proxy, containerPort: 4180 }
          readinessProbe:
            httpGet: { path: /ping, port: proxy }
          resources:
            requests: { cpu: 10m, memory: 32Mi }
            limits: { memory: 128Mi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
      volumes:
        - name: settings
          configMap: { name: fraud-worker }
        - name: secrets
          secret: { secretName: fraud-worker, optional: true, defaultMode: 0440 }
        - name: database
          persistentVolumeClaim: { claimName: fraud-review }
        - name: kernels
          emptyDir: { sizeLimit: 256Mi }
        - name: scratch
          emptyDir: { sizeLimit: 256Mi }
