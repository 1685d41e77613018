"""The frozen values that the other packages hand to each other. Standard library only."""
