"""The methods of `DGLGraph` that are functions of modules which need that class themselves."""

from khop.dgl import _batch, _convert, _editing, _queries, _subgraphs, _transforms, sampling
from khop.dgl._graph import DGLGraph

_FUNCTIONS = {
    _batch: "batch_num_edges batch_num_nodes set_batch_num_edges set_batch_num_nodes",
    _convert: "to_networkx",
    _queries: "adj_external edge_ids has_edges_between in_edges out_edges",
    _subgraphs: "edge_subgraph in_subgraph out_subgraph",
    _transforms: "add_self_loop remove_self_loop reverse to_simple",
    sampling: "global_uniform_negative_sampling sample_neighbors",
}
_METHODS = {
    name: getattr(module, name) for module, names in _FUNCTIONS.items() for name in names.split()
}
_METHODS["subgraph"] = _subgraphs.node_subgraph
for _function in (_editing.add_edges, _editing.add_nodes, _editing.remove_edges):
    _METHODS[_function.__name__] = _editing.in_place(_function)
for _name, _method in _METHODS.items():
    setattr(DGLGraph, _name, _method)
