"""What the public data sets share: the download cache, and the choice of a subset."""
