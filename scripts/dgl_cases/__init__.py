"""The cases of compare-dgl."""
