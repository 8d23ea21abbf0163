"""Moved."""

from ..backends.nccl_rules import follow_nccl_rules, input_device

__all__ = ["follow_nccl_rules", "input_device"]
