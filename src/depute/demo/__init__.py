"""`depute demo`: subagents review a source tree, a worker is killed, and the parent still gets each result once."""
