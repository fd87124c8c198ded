# Prometheus alert rules for one sandpool installation. Name this file under `rule_files`.
#
# Every worker and server exports the same fleet-wide gauges, so those take `max`. Counters belong
# to one process, so those take `sum`.
groups:
  - name: sandpool
    rules:
      - alert: SandpoolNoWorker
        # A server also counts the workers that Prometheus does not scrape.
        expr: absent(sandpool_worker_ready) unless on () max(sandpool_workers) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No worker is running, or none is scraped.
          remedy: >-
            Start one with `sandpool worker`. If `sandpool status` lists workers, set
            SANDPOOL_METRICS_PORT and SANDPOOL_METRICS_HOST on them, and scrape that port.

      - alert: SandpoolRedisDown
        expr: sandpool_redis_up == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot use Redis."
          remedy: Its log has the error. Check that Redis is up, and check SANDPOOL_REDIS_URL.

      - alert: SandpoolWorkerNotReady
        # Without Redis no worker is ready, and SandpoolRedisDown has said so.
        expr: sandpool_worker_ready == 0 unless sandpool_redis_up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Worker {{ $labels.instance }} takes no jobs.
          remedy: >-
            `sandpool status` says whether it is paused or draining. A paused worker's log names
            the remedy.

      - alert: SandpoolBlobStoreDown
        expr: sandpool_blob_store_up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Worker {{ $labels.instance }} cannot write to the blob store.
          remedy: Its log names the remedy. Until then it takes only jobs that need no blob store.

      - alert: SandpoolJobWaitsTooLong
        expr: max(sandpool_oldest_waiting_seconds) > 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The oldest queued job has waited {{ $value | humanizeDuration }}.
          remedy: >-
            `sandpool status` says why it waits. Add a worker if every slot is busy. If its owner's
            max_running holds it, the wait may be intended; `sandpool owners set` changes that quota.

      - alert: SandpoolJobsFailed
        # `failed` is a fault of sandpool's. A program that crashes ends as `error`.
        expr: sum by (runtime) (increase(sandpool_jobs_total{status="failed"}[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: sandpool could not run some {{ $labels.runtime }} jobs.
          remedy: >-
            `sandpool jobs --failed` gives the cause. Once it is fixed, `sandpool jobs retry`
            submits them again.

      - alert: SandpoolManyRetries
        expr: sum(increase(sandpool_retries_total[10m])) > 10
        labels:
          severity: warning
        annotations:
          summary: Jobs were retried about {{ $value | printf "%.0f" }} times in 10 minutes.
          remedy: >-
            Workers are dying, or Docker is failing. Read the workers' logs, and run
            `sandpool doctor` on their hosts.

      - alert: SandpoolWebhookAbandoned
        expr: sum(increase(sandpool_webhook_tries_total{state="abandoned"}[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: A webhook was abandoned in the last hour.
          remedy: >-
            Search the workers' logs for "webhook is abandoned". `sandpool jobs show` lists that
            job's tries, with the receiver's answers.

      - alert: SandpoolServerErrors
        # Probes and scrapes would hide the callers' errors on a quiet server.
        expr: |
          sum(rate(sandpool_http_requests_total{route!~"/health|/ready|/metrics", status=~"5.."}[5m]))
            / sum(rate(sandpool_http_requests_total{route!~"/health|/ready|/metrics"}[5m])) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of API requests end in a server error."
          remedy: The servers' logs have the cause. For a 503, check Redis and the blob store first.
