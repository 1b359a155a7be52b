"""Share NVIDIA GPUs between Kubernetes pods."""
