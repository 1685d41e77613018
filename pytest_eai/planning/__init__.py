"""Options and files to a plan: what will be sent where, and what it should cost."""
