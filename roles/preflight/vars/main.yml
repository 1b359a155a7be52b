---
# What the later roles use, besides preflight_report.
preflight_host: "{{ __preflight_host.host }}"
preflight_config: "{{ __preflight_config.config }}"
preflight_cluster: "{{ __preflight_cluster.cluster }}"
preflight_hosts: "{{ ansible_play_hosts | gpuslice.cluster.of_hosts(hostvars, '__preflight_host', 'host') }}"
preflight_node_names: "{{ preflight_report.nodes.values() | list }}"
preflight_version_set: "{{ gpuslice_version_set | gpuslice.cluster.version_set }}"
