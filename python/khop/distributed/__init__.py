"""Training on many processes and machines."""

from khop.distributed._group import init
from khop.distributed._partition import partition

__all__ = ["init", "partition"]
