"""Short probes that tell what a long run would find broken."""
