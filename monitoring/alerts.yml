---
groups:
  - name: gpuslice
    rules:
      - alert: GpusliceServiceDown
        expr: up{job=~"gpuslice-.*"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} on {{ $labels.instance }} does not answer. Run `gpuslice doctor`."

      - alert: GpusliceHasNoLeader
        expr: absent(gpuslice_scheduler_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No scheduler replica places GPU pods. Run `gpuslice doctor`.

      - alert: GpusliceNodeNotReady
        expr: gpuslice_node_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} has a fault. Its GpusliceReady condition gives the cause and the fix."

      - alert: GpusliceGpuUnhealthy
        expr: gpuslice_gpu_healthy == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            GPU {{ $labels.gpu }} of {{ $labels.node }} takes no pods. Run `gpuslice status {{ $labels.node }}`.

      - alert: GpuslicePodsWait
        expr: sum by (reason) (gpuslice_scheduler_waiting_pods) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "GPU pods have been waiting for half an hour ({{ $labels.reason }}). Run `gpuslice why` on one."

      - alert: GpusliceAllocationsRefused
        expr: increase(gpuslice_container_refused_allocations_total[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: >-
            {{ $labels.namespace }}/{{ $labels.pod }} meets its GPU memory limit. `gpuslice resize` can raise it.

      # The same allowance for each process as the node daemon makes.
      - alert: GpusliceShareOverMemory
        expr: >-
          gpuslice_container_memory_used_bytes
          > gpuslice_container_memory_limit_bytes + 2^29 * gpuslice_container_processes
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.namespace }}/{{ $labels.pod }} is past its GPU memory share, so it runs without the hook.

      # The second form also finds a share that is used only for a moment now and then.
      - alert: GpusliceShareIdle
        expr: >-
          (
            gpuslice_container_idle_seconds > 0
            or rate(gpuslice_container_gpu_seconds_total[1h]) < 0.005
          ) and (
            gpuslice_container_request_ratio >= 0.25
            or gpuslice_container_memory_limit_bytes
              / on (node, uuid) group_left () gpuslice_gpu_memory_capacity_bytes >= 0.25
          )
        for: 12h
        labels: {severity: info}
        annotations:
          summary: >-
            {{ $labels.namespace }}/{{ $labels.pod }} has booked a quarter of a GPU or more, and does not use it.

      - alert: GpusliceHistoryStale
        expr: time() - max(gpuslice_history_collected_timestamp_seconds) > 900
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: GPU use is no longer being stored for reports. See the logs of gpuslice-manager.
