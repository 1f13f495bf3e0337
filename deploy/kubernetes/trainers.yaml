# The trainers; put your own image and command here. A dead one's batches go to the others, and its
# replacement joins where the job is.
# Checked by a Kubernetes API server, and its commands were run, but never on a cluster.
# docs/operations.md says how to use it.
apiVersion: batch/v1
kind: Job
metadata:
  name: corf-trainer
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 20
  template:
    spec:
      restartPolicy: OnFailure
      terminationGracePeriodSeconds: 5
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 7400
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: trainer
          image: corf:0.1.0
          command: [corf-example-ctr, --mode, sync, --epochs, "3"]
          env:
            - name: CORF_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: CORF_TRAINER_LISTEN
              value: 0.0.0.0:0
            - name: CORF_TRAINER_ADVERTISE
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          envFrom: [configMapRef: {name: corf}]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 1, memory: 1Gi}
          volumeMounts:
            - {name: secret, mountPath: /etc/corf, readOnly: true}
      volumes:
        - name: secret
          secret: {secretName: corf, defaultMode: 0440}
