"""Exact inference, one layer at a time, on one machine or on partitions."""

from khop._inference.api import infer, infer_summary
