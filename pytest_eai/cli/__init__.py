"""The `eai` command: one module per subcommand."""
