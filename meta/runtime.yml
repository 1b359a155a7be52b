---
requires_ansible: ">=2.17.0"
action_groups:
  cluster:
    - cluster_info
    - probe
    - wait_for_deployments
    - wait_for_webhook
    - webhook_authority
