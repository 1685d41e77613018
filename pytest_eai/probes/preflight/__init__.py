"""Short checks that tell what a long run would find broken."""
