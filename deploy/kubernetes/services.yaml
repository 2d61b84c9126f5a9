# Gives each pod the name at which its peers and clients reach it.
apiVersion: v1
kind: Service
metadata:
  name: stamplog-nodes
spec:
  clusterIP: None
  # No node becomes ready before it has found its peers.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: stamplog
  ports:
    - {name: peers, port: 7500, targetPort: peers}
---
# For a client's first connection, and for the console.
apiVersion: v1
kind: Service
metadata:
  name: stamplog
spec:
  selector:
    app.kubernetes.io/name: stamplog
  ports:
    - {name: clients, port: 7400, targetPort: clients}
    - {name: http, port: 7600, targetPort: http}
    - {name: kafka, port: 9092, targetPort: kafka}
