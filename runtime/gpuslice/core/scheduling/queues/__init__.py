"""What GpuQueues change in scheduling. With no GpuQueue, none of it has any effect."""
