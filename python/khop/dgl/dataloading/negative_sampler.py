"""How `as_edge_prediction_sampler` draws negatives."""

from khop._base.arguments import as_int
from khop.dgl._errors import absent_from

__all__ = ["PerSourceUniform", "Uniform"]
__getattr__ = absent_from("dgl.dataloading.negative_sampler")


class PerSourceUniform:
    """`k` negatives for each edge: its source, and any destination. One may be an edge."""

    def __init__(self, k: int) -> None:
        self.k = as_int(k, "k")


Uniform = PerSourceUniform
