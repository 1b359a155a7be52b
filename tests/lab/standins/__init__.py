"""Stand-ins for NVIDIA's programs. They run on the lab's hosts and know nothing of gpuslice.

Each covers the part of the real program that its --help lists, and refuses any other option.
"""
