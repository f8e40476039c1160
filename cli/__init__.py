"""The `hostless` command: one small file per subcommand."""
