---
namespace: gpuslice
name: cluster
version: 0.1.0
description: Installs gpuslice, which shares NVIDIA GPUs between Kubernetes pods
readme: README.md
authors:
  - The gpuslice project
license:
  - Apache-2.0
tags: [infrastructure, linux, kubernetes, gpu, nvidia]
dependencies:
  kubernetes.core: ">=5.0.0"
build_ignore:
  - .*
  - "*/__pycache__"
  - benchmarks
  - build
  - collections
  - dist
  - inventory
  - playbooks/collections
  - tests
