"""What every process of a run shares."""

LEASE_SECONDS = 2
CROWDED = "crowded"
"""While the run's folder has this file, clients start nothing. So a slow machine builds up no backlog."""

# The auditor must see each ending before its record goes, and each transcript before its session does.
SETTINGS = {
    "lease_seconds": LEASE_SECONDS,
    "sweep_seconds": 0.4,
    "cancel_grace_seconds": 1,
    "shutdown_grace_seconds": 1,
    "unload_seconds": 1,
    "coalesce_seconds": 0.2,
    "retention_seconds": 8,
    "record_retention_seconds": 12,
    "execution_retention_seconds": 8,
    "undelivered_retention_seconds": 600,
    "session_retention_seconds": 20,
}
