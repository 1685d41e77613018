# The August 2026 checkpoint. It needs a reference of its own: never compare it with April's.
extends: deepseek-v4-pro
top_p: 0.95 # the lab's advice for agentic use
reference_setup: null # the published set-up is that of the April checkpoint
