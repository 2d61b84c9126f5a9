# promtool test rules alerts.test.yml
#
# A sample is a minute. Beside each series that must raise its alert is one that must not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="stamplog",instance="a"}', values: 0x70}
      - {series: 'up{job="stamplog",instance="b"}', values: 1x70}
      - {series: 'up{job="other",instance="c"}', values: 0x70}
    alert_rule_test:
      - {alertname: StamplogNodeDown, eval_time: 1m, exp_alerts: []}
      - alertname: StamplogNodeDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, job: stamplog, instance: a}
            exp_annotations:
              summary: a cannot be scraped

  - interval: 1m
    input_series:
      - {series: 'up{job="other",instance="c"}', values: 1x70}
    alert_rule_test:
      - {alertname: StamplogNotScraped, eval_time: 4m, exp_alerts: []}
      - alertname: StamplogNotScraped
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Prometheus knows of no Stamplog node

  - interval: 1m
    input_series:
      - {series: 'up{job="stamplog",instance="a"}', values: 0x70}
      - {series: 'up{job="stamplog",instance="b"}', values: 0x70}
      - {series: 'up{job="stamplog-other",instance="c"}', values: 1x70}
      - {series: 'up{job="stamplog-other",instance="d"}', values: 0x70}
    alert_rule_test:
      - {alertname: StamplogClusterDown, eval_time: 0m, exp_alerts: []}
      - alertname: StamplogClusterDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: stamplog}
            exp_annotations:
              summary: No node of stamplog can be scraped

  - interval: 1m
    input_series:
      - {series: 'stamplog_peer_up{job="stamplog",instance="a",peer="2"}', values: 0x70}
      - {series: 'stamplog_peer_up{job="stamplog",instance="b",peer="2"}', values: 1x70}
    alert_rule_test:
      - {alertname: StamplogPeerUnreachable, eval_time: 1m, exp_alerts: []}
      - alertname: StamplogPeerUnreachable
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, job: stamplog, peer: "2"}
            exp_annotations:
              summary: Node 2 does not answer 1 of its peers

  - interval: 1m
    input_series:
      - {series: 'stamplog_peer_on_probation{job="stamplog",instance="a",peer="2"}', values: 1x70}
      - {series: 'stamplog_peer_on_probation{job="stamplog",instance="a",peer="1"}', values: 1x5 0x65}
      - {series: 'stamplog_peer_on_probation{job="stamplog",instance="a",peer="3"}', values: 1x70}
      - {series: 'stamplog_peer_up{job="stamplog",instance="a",peer="2"}', values: 1 0 1 0 0 1 0 1 1 0 1 0 0 1}
      - {series: 'stamplog_peer_up{job="stamplog",instance="a",peer="1"}', values: 1x70}
      - {series: 'stamplog_peer_up{job="stamplog",instance="a",peer="3"}', values: 1 0x69}
    alert_rule_test:
      - {alertname: StamplogPeerFlapping, eval_time: 5m, exp_alerts: []}
      - alertname: StamplogPeerFlapping
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: stamplog, peer: "2"}
            exp_annotations:
              summary: Node 2 keeps failing, in the eyes of 1 of its peers

  - interval: 1m
    input_series:
      - {series: 'stamplog_controller{job="stamplog",instance="a"}', values: 0x70}
      - {series: 'stamplog_controller{job="stamplog",instance="b"}', values: 0x70}
      - {series: 'stamplog_controller{job="stamplog-other",instance="c"}', values: 1x70}
    alert_rule_test:
      - {alertname: StamplogNoController, eval_time: 0m, exp_alerts: []}
      - alertname: StamplogNoController
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: stamplog}
            exp_annotations:
              summary: No node of stamplog leads the metadata

  - interval: 1m
    input_series:
      - {series: 'stamplog_unavailable_replicas{job="stamplog",instance="a"}', values: 1x70}
      - {series: 'stamplog_unavailable_replicas{job="stamplog",instance="b"}', values: 1 0x70}
    alert_rule_test:
      - {alertname: StamplogReplicasUnavailable, eval_time: 0m, exp_alerts: []}
      - alertname: StamplogReplicasUnavailable
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: stamplog, instance: a}
            exp_annotations:
              summary: 1 replicas on a have no primary

  - interval: 1m
    input_series:
      - {series: 'stamplog_unavailable_partitions{job="stamplog",instance="a"}', values: 9x70}
      - {series: 'stamplog_unavailable_partitions{job="stamplog",instance="b"}', values: 0x5 2x60}
    alert_rule_test:
      - {alertname: StamplogPartitionsUnavailable, eval_time: 4m, exp_alerts: []}
      - alertname: StamplogPartitionsUnavailable
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, job: stamplog}
            exp_annotations:
              summary: 2 partitions of stamplog have no primary

  - interval: 1m
    input_series:
      - {series: 'stamplog_uptime_seconds{job="stamplog",instance="a"}', values: 90 5 65 4 64 3+60x70}
      - {series: 'stamplog_uptime_seconds{job="stamplog",instance="b"}', values: 90 5+60x70}
    alert_rule_test:
      - alertname: StamplogNodeRestarting
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: stamplog, instance: a}
            exp_annotations:
              summary: a has restarted three times or more in 30 minutes
      - {alertname: StamplogNodeRestarting, eval_time: 65m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'stamplog_view_changes_total{job="stamplog",instance="a"}', values: 0+1x70}
      - {series: 'stamplog_view_changes_total{job="stamplog-other",instance="c"}', values: 0 500x70}
    alert_rule_test:
      - {alertname: StamplogPrimariesUnsteady, eval_time: 29m, exp_alerts: []}
      - alertname: StamplogPrimariesUnsteady
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning, job: stamplog}
            exp_annotations:
              summary: The primaries of stamplog have kept changing for 30 minutes

  - interval: 1m
    input_series:
      - {series: 'stamplog_losses_total{job="stamplog",instance="a"}', values: 1x70}
      - {series: 'stamplog_losses_total{job="stamplog",instance="b"}', values: 1x70}
      - {series: 'stamplog_uptime_seconds{job="stamplog",instance="a"}', values: 10+60x70}
      - {series: 'stamplog_uptime_seconds{job="stamplog",instance="b"}', values: 9000+60x70}
    alert_rule_test:
      - alertname: StamplogRecordsMayBeLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: stamplog, instance: a}
            exp_annotations:
              summary: a reports that acknowledged records may have been lost
      - {alertname: StamplogRecordsMayBeLost, eval_time: 65m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'stamplog_under_replicated_partitions{job="stamplog",instance="a"}', values: 1x70}
      - {series: 'stamplog_under_replicated_partitions{job="stamplog-other",instance="c"}', values: 1x5 0x70}
    alert_rule_test:
      - {alertname: StamplogUnderReplicated, eval_time: 9m, exp_alerts: []}
      - alertname: StamplogUnderReplicated
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: stamplog}
            exp_annotations:
              summary: 1 partitions of stamplog lack a replica

  - interval: 1m
    input_series:
      - {series: 'stamplog_suspect_replicas{job="stamplog",instance="a"}', values: 1x70}
      - {series: 'stamplog_suspect_replicas{job="stamplog",instance="b"}', values: 9x20 0x70}
    alert_rule_test:
      - {alertname: StamplogReplicasSuspect, eval_time: 29m, exp_alerts: []}
      - alertname: StamplogReplicasSuspect
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning, job: stamplog, instance: a}
            exp_annotations:
              summary: 1 replicas on a are still not trusted

  - interval: 1m
    input_series:
      - {series: 'stamplog_replica_max_lag_records{job="stamplog",instance="a"}', values: 200000x70}
      - {series: 'stamplog_replica_max_lag_records{job="stamplog",instance="b"}', values: 5000x70}
    alert_rule_test:
      - {alertname: StamplogReplicaLagging, eval_time: 9m, exp_alerts: []}
      - alertname: StamplogReplicaLagging
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: stamplog, instance: a}
            exp_annotations:
              summary: A replica on a is far behind its primary

  - interval: 1m
    input_series:
      - {series: 'stamplog_moves{job="stamplog",instance="a"}', values: 4x70}
      - {series: 'stamplog_moves{job="stamplog-other",instance="c"}', values: 100-1x70}
    alert_rule_test:
      - {alertname: StamplogMovesStuck, eval_time: 59m, exp_alerts: []}
      - alertname: StamplogMovesStuck
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: warning, job: stamplog}
            exp_annotations:
              summary: No move of a replica in stamplog has ended for an hour

  - interval: 1m
    input_series:
      - {series: 'stamplog_node_info{job="stamplog",instance="a",version="1"}', values: 1x70}
      - {series: 'stamplog_node_info{job="stamplog",instance="b",version="2"}', values: 1x70}
      - {series: 'stamplog_node_info{job="stamplog-other",instance="c",version="1"}', values: 1x70}
    alert_rule_test:
      - {alertname: StamplogMixedReleases, eval_time: 59m, exp_alerts: []}
      - alertname: StamplogMixedReleases
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: warning, job: stamplog}
            exp_annotations:
              summary: The nodes of stamplog run different releases

  - interval: 1m
    input_series:
      - {series: 'stamplog_disk_free_bytes{job="stamplog",instance="a"}', values: 99x70}
      - {series: 'stamplog_disk_free_bytes{job="stamplog",instance="b"}', values: 101x70}
      - {series: 'stamplog_disk_reserve_bytes{job="stamplog",instance="a"}', values: 100x70}
      - {series: 'stamplog_disk_reserve_bytes{job="stamplog",instance="b"}', values: 100x70}
    alert_rule_test:
      - {alertname: StamplogDiskFull, eval_time: 0m, exp_alerts: []}
      - alertname: StamplogDiskFull
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: stamplog, instance: a}
            exp_annotations:
              summary: a refuses records for want of space

  - interval: 1m
    input_series:
      - {series: 'stamplog_disk_free_bytes{job="stamplog",instance="a"}', values: 5000-10x70}
      - {series: 'stamplog_disk_free_bytes{job="stamplog",instance="b"}', values: 50000-10x70}
      - {series: 'stamplog_disk_reserve_bytes{job="stamplog",instance="a"}', values: 100x70}
      - {series: 'stamplog_disk_reserve_bytes{job="stamplog",instance="b"}', values: 100x70}
    alert_rule_test:
      - {alertname: StamplogDiskFilling, eval_time: 29m, exp_alerts: []}
      - alertname: StamplogDiskFilling
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning, job: stamplog, instance: a}
            exp_annotations:
              summary: At this rate the disk of a is full within 12 hours

  - interval: 1m
    input_series:
      - {series: 'stamplog_disk_write_failures_total{job="stamplog",instance="a"}', values: 0 1x70}
      - {series: 'stamplog_disk_write_failures_total{job="stamplog",instance="b"}', values: 3x70}
    alert_rule_test:
      - alertname: StamplogDiskWritesFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: stamplog, instance: a}
            exp_annotations:
              summary: Writes to the disk of a fail
      - {alertname: StamplogDiskWritesFailing, eval_time: 65m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'stamplog_holes{job="stamplog",instance="a"}', values: 1x70}
      - {series: 'stamplog_holes{job="stamplog",instance="b"}', values: 1 0x70}
    alert_rule_test:
      - {alertname: StamplogDamageUnrepaired, eval_time: 9m, exp_alerts: []}
      - alertname: StamplogDamageUnrepaired
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, job: stamplog, instance: a}
            exp_annotations:
              summary: a has damage that no replica has repaired

  - interval: 1m
    input_series:
      - {series: 'stamplog_repairs_total{job="stamplog",instance="a"}', values: 0 1x70}
      - {series: 'stamplog_repairs_total{job="stamplog",instance="b"}', values: 3x70}
    alert_rule_test:
      - alertname: StamplogDamageRepaired
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: stamplog, instance: a}
            exp_annotations:
              summary: a has repaired damage, so its disk may be failing
      - {alertname: StamplogDamageRepaired, eval_time: 65m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'stamplog_sync_duration_seconds_bucket{job="stamplog",instance="a",file="segment",le="0.5"}', values: 0+0x70}
      - {series: 'stamplog_sync_duration_seconds_bucket{job="stamplog",instance="b",file="segment",le="0.5"}', values: 0+60x70}
      - {series: 'stamplog_sync_duration_seconds_bucket{job="stamplog",instance="a",file="segment",le="2"}', values: 0+60x70}
      - {series: 'stamplog_sync_duration_seconds_bucket{job="stamplog",instance="b",file="segment",le="2"}', values: 0+60x70}
      - {series: 'stamplog_sync_duration_seconds_bucket{job="stamplog",instance="a",file="segment",le="+Inf"}', values: 0+60x70}
      - {series: 'stamplog_sync_duration_seconds_bucket{job="stamplog",instance="b",file="segment",le="+Inf"}', values: 0+60x70}
    alert_rule_test:
      - {alertname: StamplogSyncsSlow, eval_time: 9m, exp_alerts: []}
      - alertname: StamplogSyncsSlow
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: stamplog, instance: a}
            exp_annotations:
              summary: Over 1% of the syncs on a take more than a second

  - interval: 1m
    input_series:
      - {series: 'stamplog_tier_troubled_replicas{job="stamplog",instance="a"}', values: 1x70}
      - {series: 'stamplog_tier_troubled_replicas{job="stamplog",instance="b"}', values: 1x5 0x70}
    alert_rule_test:
      - {alertname: StamplogTieringFailing, eval_time: 14m, exp_alerts: []}
      - alertname: StamplogTieringFailing
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, job: stamplog, instance: a}
            exp_annotations:
              summary: a cannot use the object store

  - interval: 1m
    input_series:
      - {series: 'stamplog_commit_duration_seconds_bucket{job="stamplog",instance="a",durability="persisted",le="0.25"}', values: 0+0x70}
      - {series: 'stamplog_commit_duration_seconds_bucket{job="stamplog",instance="b",durability="persisted",le="0.25"}', values: 0+60x70}
      - {series: 'stamplog_commit_duration_seconds_bucket{job="stamplog",instance="a",durability="persisted",le="1"}', values: 0+60x70}
      - {series: 'stamplog_commit_duration_seconds_bucket{job="stamplog",instance="b",durability="persisted",le="1"}', values: 0+60x70}
      - {series: 'stamplog_commit_duration_seconds_bucket{job="stamplog",instance="a",durability="persisted",le="+Inf"}', values: 0+60x70}
      - {series: 'stamplog_commit_duration_seconds_bucket{job="stamplog",instance="b",durability="persisted",le="+Inf"}', values: 0+60x70}
    alert_rule_test:
      - {alertname: StamplogCommitsSlow, eval_time: 9m, exp_alerts: []}
      - alertname: StamplogCommitsSlow
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: stamplog, instance: a}
            exp_annotations:
              summary: Over 1% of the commits on a take more than half a second

  - interval: 1m
    input_series:
      - {series: 'stamplog_consumer_lag_records{job="stamplog",instance="a",stream="s",topic="t",group="slow"}', values: 200000+10x70}
      - {series: 'stamplog_consumer_lag_records{job="stamplog",instance="a",stream="s",topic="t",group="catching-up"}', values: 900000-10x70}
      - {series: 'stamplog_consumer_lag_records{job="stamplog",instance="a",stream="s",topic="t",group="near"}', values: 0+10x70}
    alert_rule_test:
      - {alertname: StamplogConsumerFallingBehind, eval_time: 14m, exp_alerts: []}
      - alertname: StamplogConsumerFallingBehind
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, job: stamplog, stream: s, topic: t, group: slow}
            exp_annotations:
              summary: slow falls further behind in s/t

  - interval: 1m
    input_series:
      - {series: 'stamplog_connections{job="stamplog",instance="a"}', values: 91x70}
      - {series: 'stamplog_connections{job="stamplog",instance="b"}', values: 89x70}
      - {series: 'stamplog_connections_limit{job="stamplog",instance="a"}', values: 100x70}
      - {series: 'stamplog_connections_limit{job="stamplog",instance="b"}', values: 100x70}
    alert_rule_test:
      - {alertname: StamplogConnectionsNearLimit, eval_time: 4m, exp_alerts: []}
      - alertname: StamplogConnectionsNearLimit
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, job: stamplog, instance: a}
            exp_annotations:
              summary: a is near max-connections

  - interval: 1m
    input_series:
      - {series: 'stamplog_memory_used_bytes{job="stamplog",instance="a",pool="answers"}', values: 91x70}
      - {series: 'stamplog_memory_used_bytes{job="stamplog",instance="b",pool="answers"}', values: 89x70}
      - {series: 'stamplog_memory_pool_bytes{job="stamplog",instance="a"}', values: 100x70}
      - {series: 'stamplog_memory_pool_bytes{job="stamplog",instance="b"}', values: 100x70}
    alert_rule_test:
      - {alertname: StamplogMemoryBudgetFull, eval_time: 9m, exp_alerts: []}
      - alertname: StamplogMemoryBudgetFull
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: stamplog, instance: a, pool: answers}
            exp_annotations:
              summary: The memory for answers on a is full, which slows clients

  - interval: 1m
    input_series:
      - {series: 'stamplog_refused_logins_total{job="stamplog",instance="a"}', values: 0+30x70}
      - {series: 'stamplog_refused_logins_total{job="stamplog",instance="b"}', values: 0+1x70}
    alert_rule_test:
      - {alertname: StamplogLoginsRefused, eval_time: 9m, exp_alerts: []}
      - alertname: StamplogLoginsRefused
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: stamplog, instance: a}
            exp_annotations:
              summary: a keeps refusing logins

  # A loss on a node that has run for long.
  - interval: 1m
    input_series:
      - {series: 'stamplog_losses_total{job="stamplog",instance="a"}', values: 0 0 1x70}
      - {series: 'stamplog_uptime_seconds{job="stamplog",instance="a"}', values: 9000+60x70}
    alert_rule_test:
      - alertname: StamplogRecordsMayBeLost
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: stamplog, instance: a}
            exp_annotations:
              summary: a reports that acknowledged records may have been lost
