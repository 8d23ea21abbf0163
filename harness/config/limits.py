"""The sizes past which a request is refused. Each is far above real use, and is there to catch a typo."""

MOST_CONFIG_BYTES = 1 << 20
MOST_CASES = 10_000
MOST_LAUNCHES = 1000
MOST_RANKS = 4096
MOST_RANKS_A_NODE = 128
MOST_ROWS = 10**12
MOST_BATCHES = 100_000
"""Limits the batches that `total_rows` gives one rank in a round."""
MOST_ROUNDS = 5_000_000
"""Limits the sum over all cases, implementations and launches, as a report holds every sample in memory."""
