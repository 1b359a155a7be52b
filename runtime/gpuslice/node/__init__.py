"""The node daemon: inventory and device plugin."""
