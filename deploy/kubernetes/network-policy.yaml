# Only the nodes reach the peer port. The others are open, and need a login.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stamplog
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: stamplog
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: clients}, {port: http}, {port: kafka}]
    - ports: [{port: peers}]
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: stamplog
