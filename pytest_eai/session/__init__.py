"""Everything that touches pytest or xdist."""
