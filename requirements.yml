---
# For people who have ansible-core alone. PyPI's `ansible` already carries this.
collections:
  - name: kubernetes.core
    version: ">=5.0.0"
