apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: stamplog
spec:
  # Decommission the highest nodes before you lower this: see docs/operations.md.
  replicas: 3
  serviceName: stamplog-nodes
  # The first pod cannot become ready alone. Updates still take one pod at a time.
  podManagementPolicy: Parallel
  # Time for primaries to return to a pod before the next one stops.
  minReadySeconds: 5
  selector:
    matchLabels:
      app.kubernetes.io/name: stamplog
  template:
    metadata:
      labels:
        app.kubernetes.io/name: stamplog
    spec:
      # On SIGTERM a node hands its primaries over and syncs its logs.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      # The services' variables would begin with STAMPLOG_, as settings do.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Otherwise each start would wait for a walk over all segments.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        # Two nodes on one machine would be a quorum that loses power at once.
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: stamplog
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: stamplog
      containers:
        - name: node
          image: stamplog
          command:
            - sh
            - -euc
            - |
              id=${POD##*-}
              if [ "$id" -ge "$FOUNDERS" ]; then
                # Through pod 0, which itself goes through pod 1.
                exec stamplog node --id "$id" --join "stamplog-$((id == 0)).$DOMAIN:7500"
              fi
              peers=
              for n in $(seq 0 $((FOUNDERS - 1))); do
                peers="$peers,$n=stamplog-$n.$DOMAIN:7500"
              done
              exec stamplog node --id "$id" --peers "${peers#,}"
          envFrom:
            - configMapRef: {name: stamplog}
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            # Empty, and so unset, unless the cluster copies this label from a machine to its pods.
            - name: STAMPLOG_RACK
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}}
            - {name: DOMAIN, value: "stamplog-nodes.$(NAMESPACE).svc.cluster.local"}
            - {name: STAMPLOG_ADVERTISE, value: "$(POD).$(DOMAIN)"}
            - {name: STAMPLOG_LISTEN, value: "0.0.0.0:7400"}
            - {name: STAMPLOG_PEER_LISTEN, value: "0.0.0.0:7500"}
            - {name: STAMPLOG_HTTP_LISTEN, value: "0.0.0.0:7600"}
            - {name: STAMPLOG_KAFKA_LISTEN, value: "0.0.0.0:9092"}
            - {name: STAMPLOG_ADMIN_PASSWORD_FILE, value: /etc/stamplog/auth/admin-password}
            - {name: STAMPLOG_CLUSTER_SECRET_FILE, value: /etc/stamplog/auth/cluster-secret}
            - {name: STAMPLOG_TLS_CERT, value: /etc/stamplog/tls/tls.crt}
            - {name: STAMPLOG_TLS_KEY, value: /etc/stamplog/tls/tls.key}
            - {name: STAMPLOG_TLS_CA, value: /etc/stamplog/tls/ca.crt}
            # For the command line under `kubectl exec`.
            - name: STAMPLOG_URL
              value: stamplog://admin@$(STAMPLOG_ADVERTISE)?ca=$(STAMPLOG_TLS_CA)&secret-file=$(STAMPLOG_ADMIN_PASSWORD_FILE)
          ports:
            - {name: clients, containerPort: 7400}
            - {name: peers, containerPort: 7500}
            - {name: http, containerPort: 7600}
            - {name: kafka, containerPort: 9092}
          # A node that waits for its peers or reads its logs is live, so it needs no startup probe.
          livenessProbe:
            httpGet: {path: /health/live, port: http, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /health/ready, port: http, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
          # No limit on the processor: a throttled node misses heartbeats. The limit on memory
          # includes the page cache.
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/stamplog}
            - {name: auth, mountPath: /etc/stamplog/auth, readOnly: true}
            - {name: tls, mountPath: /etc/stamplog/tls, readOnly: true}
      volumes:
        - name: auth
          secret: {secretName: stamplog-auth, defaultMode: 0440}
        - name: tls
          secret: {secretName: stamplog-tls, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
