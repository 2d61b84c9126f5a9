# docs/operations.md says what to do about each. A cluster is a job whose name begins with `stamplog`.
groups:
  - name: stamplog-availability
    rules:
      - alert: StamplogNodeDown
        expr: up{job=~"stamplog.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"

      - alert: StamplogNotScraped
        expr: absent(up{job=~"stamplog.*"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Prometheus knows of no Stamplog node"

      # The other rules are blind then.
      - alert: StamplogClusterDown
        expr: max by (job) (up{job=~"stamplog.*"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No node of {{ $labels.job }} can be scraped"

      - alert: StamplogPeerUnreachable
        expr: count by (job, peer) (stamplog_peer_up == 0)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.peer }} does not answer {{ $value }} of its peers"

      - alert: StamplogPeerFlapping
        # A probation runs out only while its node is up, so a dead node's would last.
        expr: count by (job, peer) (stamplog_peer_on_probation == 1 and max_over_time(stamplog_peer_up[5m]) == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.peer }} keeps failing, in the eyes of {{ $value }} of its peers"

      - alert: StamplogNoController
        expr: max by (job) (stamplog_controller) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No node of {{ $labels.job }} leads the metadata"

      - alert: StamplogPartitionsUnavailable
        expr: min by (job) (stamplog_unavailable_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have no primary"

      - alert: StamplogReplicasUnavailable
        expr: stamplog_unavailable_replicas > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} replicas on {{ $labels.instance }} have no primary"

      - alert: StamplogNodeRestarting
        expr: resets(stamplog_uptime_seconds[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has restarted three times or more in 30 minutes"

      - alert: StamplogPrimariesUnsteady
        expr: sum by (job) (increase(stamplog_view_changes_total[5m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The primaries of {{ $labels.job }} have kept changing for 30 minutes"

  - name: stamplog-durability
    rules:
      # A loss is mostly found at a start, before the first scrape, and so shows no increase.
      - alert: StamplogRecordsMayBeLost
        expr: |
          increase(stamplog_losses_total[1h]) > 0
          or (stamplog_losses_total > 0 and stamplog_uptime_seconds < 3600)
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} reports that acknowledged records may have been lost"

      - alert: StamplogUnderReplicated
        expr: sum by (job) (stamplog_under_replicated_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} lack a replica"

      - alert: StamplogReplicasSuspect
        expr: stamplog_suspect_replicas > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} replicas on {{ $labels.instance }} are still not trusted"

      - alert: StamplogReplicaLagging
        expr: stamplog_replica_max_lag_records > 100000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A replica on {{ $labels.instance }} is far behind its primary"

      - alert: StamplogMovesStuck
        expr: max by (job) (stamplog_moves > 0 and changes(stamplog_moves[10m]) == 0)
        for: 60m
        labels: {severity: warning}
        annotations:
          summary: "No move of a replica in {{ $labels.job }} has ended for an hour"

      - alert: StamplogMixedReleases
        expr: count by (job) (count by (job, version) (stamplog_node_info)) > 1
        for: 60m
        labels: {severity: warning}
        annotations:
          summary: "The nodes of {{ $labels.job }} run different releases"

  - name: stamplog-disk
    rules:
      - alert: StamplogDiskFull
        expr: stamplog_disk_free_bytes < stamplog_disk_reserve_bytes
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses records for want of space"

      - alert: StamplogDiskFilling
        expr: predict_linear(stamplog_disk_free_bytes[2h], 12 * 3600) < stamplog_disk_reserve_bytes
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "At this rate the disk of {{ $labels.instance }} is full within 12 hours"

      - alert: StamplogDiskWritesFailing
        expr: increase(stamplog_disk_write_failures_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Writes to the disk of {{ $labels.instance }} fail"

      - alert: StamplogDamageUnrepaired
        expr: stamplog_holes > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has damage that no replica has repaired"

      - alert: StamplogDamageRepaired
        expr: increase(stamplog_repairs_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has repaired damage, so its disk may be failing"

      - alert: StamplogSyncsSlow
        expr: |
          histogram_quantile(0.99,
            sum by (job, instance, le) (rate(stamplog_sync_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the syncs on {{ $labels.instance }} take more than a second"

      - alert: StamplogTieringFailing
        expr: stamplog_tier_troubled_replicas > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use the object store"

  - name: stamplog-clients
    rules:
      - alert: StamplogCommitsSlow
        expr: |
          histogram_quantile(0.99,
            sum by (job, instance, le) (rate(stamplog_commit_duration_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the commits on {{ $labels.instance }} take more than half a second"

      # Without `instance`, so that it outlasts a change of the group's coordinator.
      - alert: StamplogConsumerFallingBehind
        expr: |
          max without (instance) (stamplog_consumer_lag_records) > 100000
          and max without (instance) (delta(stamplog_consumer_lag_records[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} falls further behind in {{ $labels.stream }}/{{ $labels.topic }}"

      - alert: StamplogConnectionsNearLimit
        expr: stamplog_connections > 0.9 * stamplog_connections_limit
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near max-connections"

      - alert: StamplogMemoryBudgetFull
        expr: stamplog_memory_used_bytes > on (job, instance) group_left () 0.9 * stamplog_memory_pool_bytes
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The memory for {{ $labels.pool }} on {{ $labels.instance }} is full, which slows clients"

      - alert: StamplogLoginsRefused
        expr: rate(stamplog_refused_logins_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing logins"
