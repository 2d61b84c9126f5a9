# Three replicas can spare one. A pod is ready only once it has caught up, so a drain waits for that.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stamplog
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: stamplog
