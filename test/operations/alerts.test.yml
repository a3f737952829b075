# For `promtool test rules`. Each alert is shown both firing and keeping quiet.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 30s

tests:
  - name: a stuck consumer is reported through a change of leader, and one that recovers is not
    interval: 30s
    input_series:
      - series: holdfast_consumer_stuck{job="c",instance="a",account="A",stream="S",consumer="stuck"}
        values: 1x6 stale
      - series: holdfast_consumer_stuck{job="c",instance="b",account="A",stream="S",consumer="stuck"}
        values: _x8 1x10
      - series: holdfast_consumer_stuck{job="c",instance="a",account="A",stream="S",consumer="brief"}
        values: 1x4 stale
    alert_rule_test:
      - { eval_time: 4m, alertname: HoldfastConsumerStuck }
      - eval_time: 6m
        alertname: HoldfastConsumerStuck
        exp_alerts:
          - exp_labels: { severity: warning, job: c, account: A, stream: S, consumer: stuck }
            exp_annotations:
              summary: A > S > stuck has work waiting and makes no progress
              runbook: runbooks.md#holdfastconsumerstuck

  - name: a stream without a leader is reported once, and not because one server is cut off
    interval: 30s
    input_series:
      - series: holdfast_stream_leaderless{job="c",instance="a",account="A",stream="DOWN"}
        values: 1x10
      - series: holdfast_stream_leaderless{job="c",instance="b",account="A",stream="DOWN"}
        values: 1x10
      - series: holdfast_stream_leaderless{job="c",instance="a",account="A",stream="LED"}
        values: 1x10
      - series: holdfast_stream_last_sequence{job="c",instance="b",account="A",stream="LED"}
        values: 7x10
    alert_rule_test:
      - { eval_time: 30s, alertname: HoldfastStreamNoQuorum }
      - eval_time: 2m
        alertname: HoldfastStreamNoQuorum
        exp_alerts:
          - exp_labels: { severity: critical, job: c, account: A, stream: DOWN }
            exp_annotations:
              summary: A > DOWN has no leader, and takes no publishes
              runbook: runbooks.md#holdfaststreamnoquorum

  - name: a quarantined replica is reported at once, until it is gone
    interval: 1m
    input_series:
      - {
          series: 'holdfast_replica_quarantined{job="c",instance="a",account="A",stream="S"}',
          values: 1x2 stale,
        }
      - { series: 'holdfast_replica_quarantined{job="c",instance="a",account="B"}', values: 1x2 stale }
    alert_rule_test:
      - eval_time: 1m
        alertname: HoldfastReplicaQuarantined
        exp_alerts:
          - exp_labels: { severity: critical, job: c, instance: a, account: A, stream: S }
            exp_annotations:
              summary: A fault has stopped A > S on a
              runbook: runbooks.md#holdfastreplicaquarantined
          - exp_labels: { severity: critical, job: c, instance: a, account: B }
            exp_annotations:
              summary: A fault has stopped B > MQTT sessions on a
              runbook: runbooks.md#holdfastreplicaquarantined
      - { eval_time: 4m, alertname: HoldfastReplicaQuarantined }

  - name: a cluster has no quorum only when no server knows a leader
    interval: 1m
    input_series:
      - { series: 'holdfast_catalog_has_leader{job="c",instance="a"}', values: 0x10 }
      - { series: 'holdfast_catalog_has_leader{job="c",instance="b"}', values: 1x4 0x5 }
    alert_rule_test:
      - { eval_time: 4m, alertname: HoldfastClusterNoQuorum }
      - eval_time: 7m
        alertname: HoldfastClusterNoQuorum
        exp_alerts:
          - exp_labels: { severity: critical, job: c }
            exp_annotations:
              summary: c has lost its majority
              runbook: runbooks.md#holdfastclusternoquorum

  - name: damage from before the first scrape is reported for an hour
    interval: 1m
    input_series:
      - { series: 'holdfast_damage_found_time_seconds{instance="a"}', values: _ 30x90 }
      - { series: 'holdfast_damage_found_time_seconds{instance="b"}', values: 0x90 }
    alert_rule_test:
      - eval_time: 2m
        alertname: HoldfastDamageFound
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a has found damaged files in the last hour
              runbook: runbooks.md#holdfastdamagefound
      - { eval_time: 62m, alertname: HoldfastDamageFound }

  - name: a loss is reported for an hour, and again when it grows
    interval: 1m
    input_series:
      - series: holdfast_stream_lost_sequences{job="c",instance="a",account="A",stream="S"}
        values: _x5 3x100 9x10
    alert_rule_test:
      - { eval_time: 2m, alertname: HoldfastMessagesLost }
      - eval_time: 10m
        alertname: HoldfastMessagesLost
        exp_alerts: &lost
          - exp_labels: { severity: critical, job: c, account: A, stream: S }
            exp_annotations:
              summary: A > S has lost messages to damage
              runbook: runbooks.md#holdfastmessageslost
      - { eval_time: 90m, alertname: HoldfastMessagesLost }
      - { eval_time: 110m, alertname: HoldfastMessagesLost, exp_alerts: *lost }

  - name: a filling disk warns first, and is critical once publishes are refused
    interval: 1m
    input_series:
      - { series: 'holdfast_disk_size_bytes{instance="a"}', values: 1000x30 }
      - { series: 'holdfast_disk_free_bytes{instance="a"}', values: 110x9 50x20 }
      - { series: 'holdfast_disk_full{instance="a"}', values: 0x19 1x10 }
    alert_rule_test:
      - { eval_time: 9m, alertname: HoldfastDiskNearlyFull }
      - eval_time: 16m
        alertname: HoldfastDiskNearlyFull
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The disk of a has 5% left
              runbook: runbooks.md#holdfastdisknearlyfull
      - { eval_time: 16m, alertname: HoldfastDiskFull }
      - eval_time: 21m
        alertname: HoldfastDiskFull
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: a refuses publishes, because its disk is full
              runbook: runbooks.md#holdfastdiskfull

  - name: a server that turns connections away is reported while it does
    interval: 1m
    input_series:
      - { series: 'holdfast_connections_turned_away_total{instance="a"}', values: 0x9 7x20 }
    alert_rule_test:
      - { eval_time: 9m, alertname: HoldfastOutOfFileHandles }
      - eval_time: 11m
        alertname: HoldfastOutOfFileHandles
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: a turns connections away for want of file handles
              runbook: runbooks.md#holdfastoutoffilehandles
      - { eval_time: 20m, alertname: HoldfastOutOfFileHandles }

  - name: an eviction of sessions is reported for an hour
    interval: 1m
    input_series:
      - { series: 'holdfast_mqtt_evicted_sessions_total{instance="a"}', values: 0x9 2x80 }
    alert_rule_test:
      - { eval_time: 9m, alertname: HoldfastSessionsEvicted }
      - eval_time: 60m
        alertname: HoldfastSessionsEvicted
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a has ended MQTT sessions to make room
              runbook: runbooks.md#holdfastsessionsevicted
      - { eval_time: 75m, alertname: HoldfastSessionsEvicted }

  - name: each kind of storage is held to its own limit
    interval: 1m
    input_series:
      - { series: 'holdfast_stored_bytes{instance="a",storage="file"}', values: 95x10 }
      - { series: 'holdfast_stored_limit_bytes{instance="a",storage="file"}', values: 1000x10 }
      - { series: 'holdfast_stored_bytes{instance="a",storage="memory"}', values: 95x10 }
      - { series: 'holdfast_stored_limit_bytes{instance="a",storage="memory"}', values: 100x10 }
    alert_rule_test:
      - eval_time: 6m
        alertname: HoldfastStoreNearLimit
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, storage: memory }
            exp_annotations:
              summary: The memory streams of a are at 95% of their limit
              runbook: runbooks.md#holdfaststorenearlimit

  - name: a restart is not reported, and a server that stays away is
    interval: 1m
    input_series:
      - { series: 'holdfast_members{job="c",instance="a"}', values: 3x40 }
      - { series: 'holdfast_peers{job="c",instance="a"}', values: 1x2 2x5 1x30 }
      - { series: 'holdfast_replicas_behind{job="c",instance="a"}', values: 4x2 0x5 4x30 }
      - { series: 'holdfast_healthy{job="c",instance="a"}', values: 0x2 1x5 0x30 }
    alert_rule_test:
      - { eval_time: 2m, alertname: HoldfastServerMissing }
      - { eval_time: 2m, alertname: HoldfastReplicaBehind }
      - { eval_time: 2m, alertname: HoldfastServerUnhealthy }
      - eval_time: 30m
        alertname: HoldfastServerMissing
        exp_alerts:
          - exp_labels: { severity: warning, job: c }
            exp_annotations:
              summary: c is missing 1 of its servers
              runbook: runbooks.md#holdfastservermissing
      - eval_time: 30m
        alertname: HoldfastReplicaBehind
        exp_alerts:
          - exp_labels: { severity: warning, job: c }
            exp_annotations:
              summary: 4 replicas in c are down or far behind
              runbook: runbooks.md#holdfastreplicabehind
      - eval_time: 30m
        alertname: HoldfastServerUnhealthy
        exp_alerts:
          - exp_labels: { severity: warning, job: c, instance: a }
            exp_annotations:
              summary: a is running, but cannot serve
              runbook: runbooks.md#holdfastserverunhealthy

  - name: only the server with slow syncs is reported
    interval: 1m
    input_series:
      - { series: 'holdfast_sync_seconds_bucket{instance="slow",le="0.25"}', values: 0+90x20 }
      - { series: 'holdfast_sync_seconds_bucket{instance="slow",le="1"}', values: 0+100x20 }
      - { series: 'holdfast_sync_seconds_bucket{instance="slow",le="+Inf"}', values: 0+100x20 }
      - { series: 'holdfast_sync_seconds_bucket{instance="fast",le="0.25"}', values: 0+100x20 }
      - { series: 'holdfast_sync_seconds_bucket{instance="fast",le="1"}', values: 0+100x20 }
      - { series: 'holdfast_sync_seconds_bucket{instance="fast",le="+Inf"}', values: 0+100x20 }
    alert_rule_test:
      - eval_time: 15m
        alertname: HoldfastSlowDisk
        exp_alerts:
          - exp_labels: { severity: warning, instance: slow }
            exp_annotations:
              summary: One sync in a hundred on slow takes over 250 ms
              runbook: runbooks.md#holdfastslowdisk

  - name: memory is reported when state nearly fills it or publishers stay held, and not for a burst
    interval: 1m
    input_series:
      - { series: 'holdfast_memory_state_bytes{instance="a"}', values: 95x10 }
      - { series: 'holdfast_memory_state_bytes{instance="b"}', values: 80x10 }
      - { series: 'holdfast_memory_state_limit_bytes{instance="a"}', values: 100x10 }
      - { series: 'holdfast_memory_state_limit_bytes{instance="b"}', values: 100x10 }
      - { series: 'holdfast_memory_shortage{instance="a"}', values: 3x10 }
      - { series: 'holdfast_memory_shortage{instance="b"}', values: 2x4 4 4 0x3 }
    alert_rule_test:
      - eval_time: 6m
        alertname: HoldfastMemoryNearlyFull
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: What a stores takes 95% of the memory that it may
              runbook: runbooks.md#holdfastmemorynearlyfull
      - eval_time: 6m
        alertname: HoldfastMemoryShort
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: a holds or refuses publishers for want of memory
              runbook: runbooks.md#holdfastmemoryshort

  - name: a remote that stays down is reported once for its cluster, and one that comes back is not
    interval: 1m
    input_series:
      - {
          series: 'holdfast_leaf_remote_up{job="shop",instance="a",account="A",remote="nats://hub:7422"}',
          values: 1 0x10,
        }
      - {
          series: 'holdfast_leaf_remote_up{job="shop",instance="b",account="A",remote="nats://hub:7422"}',
          values: 1 0x10,
        }
      - {
          series: 'holdfast_leaf_remote_up{job="shop",instance="c",account="A",remote="nats://hub:7422"}',
          values: 1x11,
        }
      - {
          series: 'holdfast_leaf_remote_up{job="shop",instance="a",account="B",remote="nats://hub:7422"}',
          values: 0x3 1 0x7,
        }
    alert_rule_test:
      - { eval_time: 5m, alertname: HoldfastLeafLinkDown, exp_alerts: [] }
      - eval_time: 7m
        alertname: HoldfastLeafLinkDown
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, account: A, remote: "nats://hub:7422" }
            exp_annotations:
              summary: The leaf link of A in shop to nats://hub:7422 is down
              runbook: runbooks.md#holdfastleaflinkdown

  - name: a copy that stays held up is reported across a change of leader, and one that resumes is not
    interval: 30s
    input_series:
      - {
          series: 'holdfast_origin_held_up{instance="a",account="A",stream="ALL",origin="R",api="$JS.one.API"}',
          values: 1x5 stale,
        }
      - {
          series: 'holdfast_origin_held_up{instance="b",account="A",stream="ALL",origin="R",api="$JS.one.API"}',
          values: _x6 0 1x10,
        }
      - {
          series: 'holdfast_origin_held_up{instance="a",account="A",stream="ALL",origin="R",api="$JS.two.API"}',
          values: 1x5 0x12,
        }
      - {
          series: 'holdfast_origin_held_up{instance="a",account="A",stream="BACKUP",origin="GONE"}',
          values: 1x18,
        }
    alert_rule_test:
      - { eval_time: 4m, alertname: HoldfastCopyHeldUp, exp_alerts: [] }
      - eval_time: 6m
        alertname: HoldfastCopyHeldUp
        exp_alerts:
          - exp_labels: { severity: warning, account: A, stream: ALL, origin: R, api: $JS.one.API }
            exp_annotations:
              summary: A > ALL is held up in copying R at $JS.one.API
              runbook: runbooks.md#holdfastcopyheldup
          - exp_labels: { severity: warning, account: A, stream: BACKUP, origin: GONE }
            exp_annotations:
              summary: A > BACKUP is held up in copying GONE
              runbook: runbooks.md#holdfastcopyheldup
