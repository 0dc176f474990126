"""The nodes' reports, gathered and merged into one."""
