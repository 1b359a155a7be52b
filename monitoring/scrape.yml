---
# For a Prometheus in the cluster that may list nodes and pods. Add these to its scrape_configs.
scrape_configs:
  - job_name: gpuslice-node
    kubernetes_sd_configs:
      - role: node
        selectors: [{role: node, label: gpuslice.io/enabled=true}]
    relabel_configs:
      # The kubelet's address, IPv4 or IPv6, with gpuslice_metrics_port in place of its port.
      - {source_labels: [__address__], regex: '(.+):\d+', target_label: __address__, replacement: "$1:9465"}

  - job_name: gpuslice-services
    kubernetes_sd_configs:
      - role: pod
        selectors: [{role: pod, label: app.kubernetes.io/part-of=gpuslice}]
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics, action: keep}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: instance}
