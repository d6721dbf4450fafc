"""DGL's everyday API on khop's engine: `import khop.dgl as dgl`."""

from khop.dgl import (
    _methods,  # noqa: F401 (it gives DGLGraph the rest of its methods)
    base,
    dataloading,
    function,
    nn,
    ops,
    random,
    sampling,
    transforms,
    utils,
)
from khop.dgl._batch import batch, unbatch
from khop.dgl._build import graph, heterograph
from khop.dgl._convert import (
    bipartite_from_scipy,
    from_networkx,
    from_scipy,
    laplacian_lambda_max,
    metapath_reachable_graph,
    to_networkx,
)
from khop.dgl._editing import add_edges, add_nodes, remove_edges
from khop.dgl._errors import DGLError, absent_from
from khop.dgl._frame import EID, NID
from khop.dgl._graph import DGLGraph
from khop.dgl._readout import (
    broadcast_edges,
    broadcast_nodes,
    max_edges,
    max_nodes,
    mean_edges,
    mean_nodes,
    readout_edges,
    readout_nodes,
    softmax_edges,
    softmax_nodes,
    sum_edges,
    sum_nodes,
)
from khop.dgl._seeds import seed
from khop.dgl._subgraphs import (
    compact_graphs,
    edge_subgraph,
    in_subgraph,
    node_subgraph,
    out_subgraph,
    to_block,
)
from khop.dgl._transforms import (
    add_reverse_edges,
    add_self_loop,
    remove_self_loop,
    reverse,
    to_bfloat16,
    to_bidirected,
    to_simple,
)
from khop.dgl.transforms import AddReverse, AddSelfLoop, Compose, RemoveSelfLoop, ToSimple
from khop.dgl.utils import apply_each

__all__ = [
    "EID",
    "NID",
    "AddReverse",
    "AddSelfLoop",
    "Compose",
    "DGLError",
    "DGLGraph",
    "RemoveSelfLoop",
    "ToSimple",
    "add_edges",
    "add_nodes",
    "add_reverse_edges",
    "add_self_loop",
    "apply_each",
    "base",
    "batch",
    "bipartite_from_scipy",
    "broadcast_edges",
    "broadcast_nodes",
    "compact_graphs",
    "dataloading",
    "edge_subgraph",
    "from_networkx",
    "from_scipy",
    "function",
    "graph",
    "heterograph",
    "in_subgraph",
    "laplacian_lambda_max",
    "max_edges",
    "max_nodes",
    "mean_edges",
    "mean_nodes",
    "metapath_reachable_graph",
    "nn",
    "node_subgraph",
    "ops",
    "out_subgraph",
    "random",
    "readout_edges",
    "readout_nodes",
    "remove_edges",
    "remove_self_loop",
    "reverse",
    "sampling",
    "seed",
    "softmax_edges",
    "softmax_nodes",
    "sum_edges",
    "sum_nodes",
    "to_bfloat16",
    "to_bidirected",
    "to_block",
    "to_networkx",
    "to_simple",
    "transforms",
    "unbatch",
    "utils",
]
__getattr__ = absent_from("dgl")
