# The servers. On SIGTERM each hands its partitions to the others before it exits, so they can be
# scaled, updated and evicted while the job trains.
# Checked by a Kubernetes API server, and its commands were run, but never on a cluster.
# docs/operations.md says how to use it.
apiVersion: v1
kind: Service
metadata:
  name: corf-server
spec:
  clusterIP: None
  selector: {app: corf-server}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: corf-server
spec:
  serviceName: corf-server
  replicas: 3
  podManagementPolicy: Parallel
  minReadySeconds: 30
  selector:
    matchLabels: {app: corf-server}
  template:
    metadata:
      labels: {app: corf-server}
    spec:
      terminationGracePeriodSeconds: 900 # for the handover; raise it with the tables' size
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 7400
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname # or one node may have both copies of a row
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: corf-server}
      containers:
        - name: server
          image: corf:0.1.0
          command:
            - corf-server
            - --name=$(POD_NAME)
            - --listen=0.0.0.0:7500
            - --advertise=$(POD_IP)
            - --threads=2
            - --memory=6G
            - --data-dir=/var/lib/corf
            - --checkpoint-dir=/checkpoints
            - --timeout=5m
            - --log-format=json
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          envFrom: [configMapRef: {name: corf}]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          # No liveness probe: a kill would lose its rows, and the coordinator judges that better.
          readinessProbe:
            tcpSocket: {port: 7500}
          resources:
            requests: {cpu: 4, memory: 8Gi}
            limits: {memory: 8Gi}
          volumeMounts:
            - {name: secret, mountPath: /etc/corf, readOnly: true}
            - {name: spill, mountPath: /var/lib/corf}
            - {name: checkpoints, mountPath: /checkpoints}
      volumes:
        - name: secret
          secret: {secretName: corf, defaultMode: 0440}
        - name: spill
          emptyDir: {}
        - name: checkpoints
          persistentVolumeClaim: {claimName: corf-checkpoints}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: corf-server
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: corf-server}
