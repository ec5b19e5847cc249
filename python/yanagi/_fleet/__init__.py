"""The host of a shared policy: it runs the core's exchanges on a store."""
