apiVersion: v1
kind: Namespace
metadata:
  name: stamplog
  labels:
    pod-security.kubernetes.io/enforce: restricted
