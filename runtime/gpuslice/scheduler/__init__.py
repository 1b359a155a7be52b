"""The kube-scheduler extender that chooses GPUs."""
