"""Training on many processes and machines."""

from khop._base.group import init
from khop.distributed._partition import partition

__all__ = ["init", "partition"]
