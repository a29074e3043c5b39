"""The reason codes after which the client has something to put right."""

WORKER_LOST = "worker_lost"
NOT_HELD = "shard_not_held"  # A worker no longer has what the client takes it to have.
TOO_SLOW = "cluster_too_slow"
