---
# Versions that work together. gpuslice_version_set picks one; a set's name and meaning never change.
# An engine's bounds mean: keep the host's own if it is within them, and hold it.
format: 1
sets:
  toolkit-1.20:
    summary: The host's own containerd with NVIDIA Container Toolkit 1.20.0
    kubernetes: {minimum: "1.23"}
    driver: {minimum: "450.80.02"}
    engines:
      # The toolkit writes CDI 0.7.0 specs, which containerd reads from 1.7.16 on.
      containerd: {minimum: "1.7.16", below: "3", injection: cdi}
    toolkit:
      apt:
        nvidia-container-toolkit: 1.20.0-1
        nvidia-container-toolkit-base: 1.20.0-1
        libnvidia-container-tools: 1.20.0-1
        libnvidia-container1: 1.20.0-1

  toolkit-1.19:
    summary: The host's own containerd with NVIDIA Container Toolkit 1.19.1
    kubernetes: {minimum: "1.23"}
    driver: {minimum: "450.80.02"}
    engines:
      containerd: {minimum: "1.7.16", below: "3", injection: cdi}
    toolkit:
      apt:
        nvidia-container-toolkit: 1.19.1-1
        nvidia-container-toolkit-base: 1.19.1-1
        libnvidia-container-tools: 1.19.1-1
        libnvidia-container1: 1.19.1-1
