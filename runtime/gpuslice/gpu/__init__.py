"""The node's GPUs, through NVML."""
