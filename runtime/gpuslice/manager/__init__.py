"""The device manager: admission webhook and SharePod controller."""
