"""The program that the installer runs in a share, to prove that a node works."""
