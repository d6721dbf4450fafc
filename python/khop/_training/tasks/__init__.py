"""The kinds of task: labels of nodes, of edges or of timed examples, and links."""

from khop._base.group import Channel
from khop._data import Dataset
from khop._training.settings import VECTORS
from khop._training.task import Setup, Task
from khop._training.tasks.edges import EdgeTask
from khop._training.tasks.examples import ExampleTask
from khop._training.tasks.links import LinkTask
from khop._training.tasks.nodes import NodeTask
from khop._training.tasks.ranking import RankingTask

__all__ = ["ExampleTask", "task_for"]


def task_for(data: Dataset, setup: Setup, channel: Channel) -> Task:
    settings = setup.settings
    if settings.task == "links":
        return (RankingTask if settings.model in VECTORS else LinkTask)(data, setup, channel)
    if setup.test_edges is not None:
        raise ValueError("`test_edges` is for links, but the run learns labels")
    kinds = {"nodes": NodeTask, "edges": EdgeTask, "examples": ExampleTask}
    return kinds[settings.task or "nodes"](data, setup, channel)
