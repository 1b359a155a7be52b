"""The options of every module that talks to the API server."""


class ModuleDocFragment:
    DOCUMENTATION = """
options:
  kubeconfig:
    description: Path of the kubeconfig. Empty means the one that kubectl would use.
    type: path
  context:
    description: Its context. Empty means the current one.
    type: str
  namespace:
    description: The namespace of gpuslice.
    type: str
    required: true
"""
