"""Training on many processes and machines."""

from khop.distributed._group import init

__all__ = ["init"]
