# What all of a job's pods use, besides the Secret named corf.
# Checked by a Kubernetes API server, and its commands were run, but never on a cluster.
# docs/operations.md says how to use it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: corf
data:
  CORF_COORDINATOR: corf-coordinator:7400
  CORF_SECRET_FILE: /etc/corf/secret
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: corf-checkpoints
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
