"""What a run learns, as far as a checkpoint must keep it in order to predict."""

from msgspec import Struct

from khop._base.records import Count, Finite
from khop._graph import RelationKey
from khop._training.objectives import Classes, Number, Tags


class _Timed(Struct, kw_only=True):
    span: Count = 1  # from the first training example's time to the last: the measure of ages


class _Goal(_Timed, tag_field="kind"):
    timed: bool
    out_channels: Count


class LinkGoal(_Goal, tag="links"):
    relation: RelationKey

    @property
    def relations(self) -> list[RelationKey]:
        return [self.relation]


class TripleGoal(_Goal, tag="triples"):
    """The links of several relations, each asked for in both directions."""

    relations: list[RelationKey]


class Question(Struct):
    """The columns of a table of examples, by which a later one is read."""

    id: str
    time: str
    time_format: str | None
    prior: list[Finite]  # the training labels' mean, for a node that does not exist yet


class _Labelled(_Goal, kw_only=True):
    relation: RelationKey | None = None  # if the labels are on its edges, and not on nodes
    question: Question | None = None  # if they are on examples


class ClassGoal(_Labelled, tag="class"):
    node_type: str
    objective: Classes


class TagGoal(ClassGoal, tag="multi-label"):
    objective: Tags


class NumberGoal(_Labelled, tag="number"):
    node_type: str
    objective: Number


LabelGoal = ClassGoal | TagGoal | NumberGoal
RankingGoal = LinkGoal | TripleGoal
Goal = LabelGoal | RankingGoal


def is_about_pairs(goal: Goal) -> bool:
    return isinstance(goal, RankingGoal) or goal.relation is not None


def needs_vectors(goal: Goal) -> bool:
    """Whether a residual model learns a vector for each node without features.

    With times, such vectors memorise the training period, and later nodes have none. Only links
    between two node types keep them, since those have no common neighbours to go by.
    """
    return not goal.timed or (isinstance(goal, LinkGoal) and goal.relation[0] != goal.relation[2])
