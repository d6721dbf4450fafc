"""Training on many processes and machines."""

from khop._base.group import init, is_server
from khop.distributed._partition import own_nodes, partition
from khop.distributed._servers import connect, serve

__all__ = ["connect", "init", "is_server", "own_nodes", "partition", "serve"]
