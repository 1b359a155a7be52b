"""What a pod is charged, which queue it belongs to, and what has been used."""
