"""What every layer stands on: definitions, leases, sweeps, waiting, and a process's link to the store."""
