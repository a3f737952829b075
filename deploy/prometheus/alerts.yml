# Alerts for Holdfast's /metrics. They take each scrape job to be one cluster.
# Each `runbook` is a section of docs/runbooks.md.
groups:
  - name: holdfast
    rules:
      # Without the instance, so that a change of leader does not start the wait again.
      - alert: HoldfastConsumerStuck
        expr: max by (job, account, stream, consumer) (max_over_time(holdfast_consumer_stuck[1m])) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.account }} > {{ $labels.stream }} > {{ $labels.consumer }} has work waiting and makes no progress"
          runbook: runbooks.md#holdfastconsumerstuck

      # A server that is cut off sees no leaders, so a stream counts only if no server says that it leads it.
      - alert: HoldfastStreamNoQuorum
        expr: >-
          max by (job, account, stream) (holdfast_stream_leaderless)
          unless on (job, account, stream) holdfast_stream_last_sequence
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.account }} > {{ $labels.stream }} has no leader, and takes no publishes"
          runbook: runbooks.md#holdfaststreamnoquorum

      - alert: HoldfastReplicaQuarantined
        expr: holdfast_replica_quarantined == 1
        labels: { severity: critical }
        annotations:
          summary: 'A fault has stopped {{ $labels.account }} > {{ or $labels.stream "MQTT sessions" }} on {{ $labels.instance }}'
          runbook: runbooks.md#holdfastreplicaquarantined

      - alert: HoldfastClusterNoQuorum
        expr: max by (job) (holdfast_catalog_has_leader) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} has lost its majority"
          runbook: runbooks.md#holdfastclusternoquorum

      # Most damage is found during a start, before the first scrape, where a counter would show no increase.
      - alert: HoldfastDamageFound
        expr: time() - (holdfast_damage_found_time_seconds > 0) < 3600
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has found damaged files in the last hour"
          runbook: runbooks.md#holdfastdamagefound

      # A stream's record of a loss is permanent, so this is about what was not there an hour ago.
      - alert: HoldfastMessagesLost
        expr: >-
          max by (job, account, stream) (holdfast_stream_lost_sequences)
          unless max by (job, account, stream) (holdfast_stream_lost_sequences)
          <= max by (job, account, stream) (max_over_time(holdfast_stream_lost_sequences[1d] offset 1h))
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.account }} > {{ $labels.stream }} has lost messages to damage"
          runbook: runbooks.md#holdfastmessageslost

      - alert: HoldfastDiskNearlyFull
        expr: holdfast_disk_free_bytes / holdfast_disk_size_bytes < 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The disk of {{ $labels.instance }} has {{ $value | humanizePercentage }} left"
          runbook: runbooks.md#holdfastdisknearlyfull

      - alert: HoldfastDiskFull
        expr: holdfast_disk_full == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses publishes, because its disk is full"
          runbook: runbooks.md#holdfastdiskfull

      - alert: HoldfastMemoryNearlyFull
        expr: holdfast_memory_state_bytes / holdfast_memory_state_limit_bytes > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "What {{ $labels.instance }} stores takes {{ $value | humanizePercentage }} of the memory that it may"
          runbook: runbooks.md#holdfastmemorynearlyfull

      - alert: HoldfastMemoryShort
        expr: holdfast_memory_shortage >= 3
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} holds or refuses publishers for want of memory"
          runbook: runbooks.md#holdfastmemoryshort

      - alert: HoldfastStoreNearLimit
        expr: holdfast_stored_bytes / holdfast_stored_limit_bytes > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.storage }} streams of {{ $labels.instance }} are at {{ $value | humanizePercentage }} of their limit"
          runbook: runbooks.md#holdfaststorenearlimit

      - alert: HoldfastOutOfFileHandles
        expr: increase(holdfast_connections_turned_away_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} turns connections away for want of file handles"
          runbook: runbooks.md#holdfastoutoffilehandles

      - alert: HoldfastSessionsEvicted
        expr: increase(holdfast_mqtt_evicted_sessions_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has ended MQTT sessions to make room"
          runbook: runbooks.md#holdfastsessionsevicted

      - alert: HoldfastServerMissing
        expr: min by (job) (holdfast_members - 1 - holdfast_peers) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} is missing {{ $value }} of its servers"
          runbook: runbooks.md#holdfastservermissing

      - alert: HoldfastServerUnhealthy
        expr: holdfast_healthy == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is running, but cannot serve"
          runbook: runbooks.md#holdfastserverunhealthy

      - alert: HoldfastReplicaBehind
        expr: sum by (job) (holdfast_replicas_behind) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} replicas in {{ $labels.job }} are down or far behind"
          runbook: runbooks.md#holdfastreplicabehind

      - alert: HoldfastSlowDisk
        expr: histogram_quantile(0.99, rate(holdfast_sync_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One sync in a hundred on {{ $labels.instance }} takes over 250 ms"
          runbook: runbooks.md#holdfastslowdisk

      # An edge is meant to work offline, so this is a warning. Lengthen the wait for sites that are often away.
      - alert: HoldfastLeafLinkDown
        expr: min by (job, account, remote) (holdfast_leaf_remote_up) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The leaf link of {{ $labels.account }} in {{ $labels.job }} to {{ $labels.remote }} is down"
          runbook: runbooks.md#holdfastleaflinkdown

      # A hub has no list of its leaves, so this is how it learns that one is gone. As for a stuck consumer, a change of
      # leader does not start the wait again.
      - alert: HoldfastCopyHeldUp
        expr: max by (job, account, stream, origin, api) (max_over_time(holdfast_origin_held_up[1m])) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.account }} > {{ $labels.stream }} is held up in copying {{ $labels.origin }}{{ with $labels.api }} at {{ . }}{{ end }}"
          runbook: runbooks.md#holdfastcopyheldup
