---
__daemons_release: "{{ build_result.releases[inventory_hostname] }}"
__daemons_python: "{{ __daemons_release.gpuslice.directory }}/bin/python"
__daemons_node_config:
  version: 1
  node_name: "{{ preflight_report.nodes[inventory_hostname] }}"
  kubeconfig: "{{ preflight_host.kubelet.kubeconfig }}"
  hook: "{{ __daemons_release.gpuslice.directory }}/lib/libgpuslice.so"
  injection: "{{ preflight_version_set.engines[preflight_host.engine.name].injection }}"
