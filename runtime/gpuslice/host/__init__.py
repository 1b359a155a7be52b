"""Files that gpuslice keeps on a host."""
