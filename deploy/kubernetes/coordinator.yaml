# The coordinator. When its pod is replaced, the job waits for the next, which has the same volume.
# Checked by a Kubernetes API server, and its commands were run, but never on a cluster.
# docs/operations.md says how to use it.
apiVersion: v1
kind: Service
metadata:
  name: corf-coordinator
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: corf-coordinator}
  ports:
    - {name: job, port: 7400}
    - {name: http, port: 7401}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: corf-coordinator
spec:
  serviceName: corf-coordinator
  replicas: 1
  selector:
    matchLabels: {app: corf-coordinator}
  template:
    metadata:
      labels: {app: corf-coordinator}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 7400
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coordinator
          image: corf:0.1.0
          command:
            - corf-coordinator
            - --listen=0.0.0.0:7400
            - --http=0.0.0.0:7401
            - --servers=3
            - --replicas=2
            - --data-dir=/var/lib/corf
            - --keep-job
            - --orphan-timeout=5m
            - --checkpoint-dir=/checkpoints
            - --checkpoint-every=10m
            - --log-format=json
          envFrom: [configMapRef: {name: corf}]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          ports:
            - {name: job, containerPort: 7400}
            - {name: http, containerPort: 7401}
          # Not /health, since an httpGet cannot take its token from a Secret.
          startupProbe:
            exec: {command: [corf, status, "--coordinator=127.0.0.1:7400"]}
            timeoutSeconds: 5
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            exec: {command: [corf, status, "--coordinator=127.0.0.1:7400"]}
            timeoutSeconds: 5
          livenessProbe:
            exec: {command: [corf, status, "--coordinator=127.0.0.1:7400"]}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          volumeMounts:
            - {name: secret, mountPath: /etc/corf, readOnly: true}
            - {name: state, mountPath: /var/lib/corf}
            - {name: checkpoints, mountPath: /checkpoints}
      volumes:
        - name: secret
          secret: {secretName: corf, defaultMode: 0440}
        - name: checkpoints
          persistentVolumeClaim: {claimName: corf-checkpoints}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
