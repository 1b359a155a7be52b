"""The arbiter: hands out each GPU's time to the shares of a host."""
