"""Decision trees in one file, on the standard library alone (Python 3.15+).

Copy this file into a project, or run `python -m id3 --help`. A table is an iterable of dicts or a
DataFrame. The target is the column to predict: by default, the last.

    >>> days = [
    ...     {"sky": "sunny", "wind": 5, "sail": "no"},
    ...     {"sky": "sunny", "wind": 20, "sail": "yes"},
    ...     {"sky": "stormy", "wind": 25, "sail": "no"},
    ... ]
    >>> tree = fit(days)
    >>> print(tree)
    sky = stormy: no (1 row)
    sky = sunny
    |   wind <= 12.5: no (1 row)
    |   wind > 12.5: yes (1 row)
    >>> tree.predict({"sky": "sunny", "wind": 14})
    'yes'

An attribute is a column that a tree may split on; other libraries call it a feature. A class is a
distinct value of the target, and a label is the class of one row or node.
"""

# The sections are layers, and each uses only earlier ones. The one exception is Information, which
# reads its input through Inference so that the file can open with ID3. The algorithm is complete
# at the end of Learning.
#
#     Errors          the exception type
#     Information     entropy, information gain, and textbook ID3
#     Tree            nodes, splits and traversals
#     Learning        ID3's loop, as `fit` runs it
#
#     Utilities       containers and text formatting
#     Values          parsing one cell
#     Schema          attribute types, which convert cells to values
#     Tables          dicts and DataFrames as dictionary-encoded columns
#     Options         the options of `fit`, and their validation
#     Inference       choosing and typing the attributes
#     Bitset index    counting rows and searching for thresholds
#     Splitters       gain ratio, lookahead and minimum description length (MDL)
#     Pruning         removing subtrees
#     Model           training, prediction and serialization
#     Text            the tree as text, rules and explanations
#     Evaluation      reports, leaf statistics and cross-validation
#     Public API      `fit`, `cross_validate`, `Tree`, `Node`, `load` and `read_csv`
#
#     Tools           the end of the core; all that follows is optional
#     File readers    CSV and JSON tables
#     Exporters       split traces, leaf tables, Python, SQL, C, dot and SVG
#     Command line    flags, console output and actions
#
# Reading:     dicts -> _read_table, or a file -> _CsvReader -> _read_csv_table. The command line
#              trains on that table, and `read_csv` turns it into dicts.
# Training:    table -> _encode_dataset -> _train_model, which indexes the dataset, calls
#              _TreeBuilder.build_tree and prunes
# Prediction:  row -> _Predictor.find_terminal_node -> _Model.get_label. A frame or a file goes in
#              batches through _Predictor.find_leaves.

import os
import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from enum import Enum
from functools import cached_property, lru_cache, partial
from itertools import chain, compress, count, filterfalse, islice, pairwise, product, repeat
from math import ceil, floor, fsum, inf, isfinite, isnan, log2, log10, prod, sqrt
from numbers import Number
from operator import add, eq, itemgetter, mul, sub
from string.templatelib import Interpolation, Template, convert
from typing import Any, Literal, NamedTuple, Protocol, Self, TextIO, get_args
from unicodedata import east_asian_width, normalize
from warnings import warn

lazy import gc
lazy import json
lazy import re
lazy import signal
lazy from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
lazy from copy import deepcopy
lazy from datetime import date, datetime
lazy from difflib import get_close_matches
lazy from heapq import heapreplace
lazy from multiprocessing import parent_process
lazy from random import Random
lazy from threading import Thread

__version__ = "5.0.0"
__all__ = [
    "entropy",
    "conditional_entropy",
    "information_gain",
    "gain_ratio",
    "best_attribute",
    "fit",
    "Tree",
    "Node",
    "cross_validate",
    "Report",
    "read_csv",
    "load",
    "loads",
    "Error",
]


class _Frame(Protocol):
    """A pandas or polars DataFrame. Neither library is imported."""

    @property
    def columns(self) -> Any: ...


Row = Mapping[Any, Any]  # column name -> cell
Rows = Iterable[Row] | _Frame
FilePath = str | os.PathLike[str]
Criterion = Literal["gain", "gain_ratio"]
Format = Literal["text", "rules", "json", "python", "c", "sql", "mysql", "spark", "dot", "svg"]


# === Errors ===


class _Option(NamedTuple):
    """A reference to an option in an error message. The command line renders it as a flag."""

    name: str
    value: object = None  # `...` means any value

    def __str__(self) -> str:
        if self.value is None:
            return self.name
        return f"{self.name}=..." if self.value is ... else f"{self.name}={self.value!r}"


class Error(ValueError):
    """Invalid data, an invalid option or an invalid model. The message names the cause."""

    def __init__(self, message: str | Template = "") -> None:
        self._parts = _flatten_message(message)
        super().__init__("".join(map(str, self._parts)))


def _flatten_message(message: object) -> list[str | _Option]:
    """Return `message` as text and option references. A t-string is formatted as an f-string is."""
    match message:
        case _Option():
            return [message]
        case Error():
            return message._parts
        case Template():
            return [part for item in message for part in _flatten_message(item)]
        case Interpolation(value=_Option() | Error() | Template() as nested):
            return _flatten_message(nested)
        case Interpolation():
            return [format(convert(message.value, message.conversion), message.format_spec)]
    return [str(message)]


# === Information ===

_GAIN_TOLERANCE = 1e-11  # bits per row; gains that differ by less are tied
_ENTROPY_TOLERANCE = 1e-14  # bits; the largest rounding error below an entropy's upper bound


def entropy(rows: Rows, target: Hashable = None) -> float:
    """Return the entropy of the `target` column in bits: `-sum(p * log2(p))` over its values.

    In every function, `target=None` selects the first row's last key. The textbook formulas treat
    each distinct value as a category, count missing as one more, and use every column. `fit`
    differs: it splits numbers at thresholds and excludes identifiers.

    >>> entropy([{"coin": "heads"}, {"coin": "tails"}])
    1.0
    """
    rows, target = _read_categorical_rows(rows, target, [])  # a validated list of dicts
    return _compute_entropy([row[target] for row in rows])


def _compute_entropy(values: Sequence[Hashable]) -> float:
    proportions = [value_count / len(values) for value_count in Counter(values).values()]
    bits = fsum(-p * log2(p) for p in proportions)
    return _clamp_to_bound(bits, log2(len(proportions)))


def _clamp_to_bound(bits: float, bound: float) -> float:
    """Return `bound` if `bits` differs from it only by rounding error, and `bits` otherwise."""
    return bound if -_ENTROPY_TOLERANCE < bits - bound < _GAIN_TOLERANCE else bits


def conditional_entropy(rows: Rows, attribute: Hashable, target: Hashable = None) -> float:
    """Return the entropy of `target` within each value of `attribute`, averaged over the rows."""
    rows, target = _read_categorical_rows(rows, target, [attribute])
    groups = defaultdict(list)
    for row in rows:
        groups[row[attribute]].append(row[target])
    bits = fsum(len(labels) / len(rows) * _compute_entropy(labels) for labels in groups.values())
    return _clamp_to_bound(bits, entropy(rows, target))


def information_gain(rows: Rows, attribute: Hashable, target: Hashable = None) -> float:
    """Return the entropy of `target` minus its conditional entropy given `attribute`.

    >>> information_gain([{"sky": "blue", "rain": "no"}, {"sky": "grey", "rain": "yes"}], "sky")
    1.0
    """
    rows, target = _read_categorical_rows(rows, target, [attribute])
    return entropy(rows, target) - conditional_entropy(rows, attribute, target)


def gain_ratio(rows: Rows, attribute: Hashable, target: Hashable = None) -> float:
    """Return the information gain divided by the entropy of `attribute`, or 0.0 if that is 0."""
    rows, target = _read_categorical_rows(rows, target, [attribute])
    split_information = entropy(rows, attribute)
    if not split_information:
        return 0.0
    return information_gain(rows, attribute, target) / split_information


def best_attribute(rows: Rows, target: Hashable = None) -> Any:
    """Return the attribute with the highest information gain, or the first of several that tie.

    This is the only function that textbook ID3 needs:

    >>> def textbook_id3(rows, target):
    ...     labels = [row[target] for row in rows]
    ...     varied = [name for name in rows[0] if len({row[name] for row in rows}) > 1]
    ...     attributes = [name for name in varied if name != target]
    ...     if len(set(labels)) == 1 or not attributes:  # a leaf, with the majority class
    ...         return max(sorted(set(labels), key=str), key=labels.count)
    ...     rows = [{name: row[name] for name in [*attributes, target]} for row in rows]
    ...     best = best_attribute(rows, target)
    ...     branches = {}
    ...     for value in sorted({row[best] for row in rows}, key=str):
    ...         branches[value] = textbook_id3([row for row in rows if row[best] == value], target)
    ...     return {best: branches}

    >>> days = [
    ...     {"sky": "sunny", "wind": "weak", "sail": "no"},
    ...     {"sky": "sunny", "wind": "strong", "sail": "yes"},
    ...     {"sky": "stormy", "wind": "strong", "sail": "no"},
    ... ]
    >>> textbook_id3(days, "sail")
    {'sky': {'stormy': 'no', 'sunny': {'wind': {'strong': 'yes', 'weak': 'no'}}}}

    On a table without numbers, missing values or identifiers, `fit` builds the same tree:

    >>> fit(days).to_dict() == textbook_id3(days, "sail")
    True
    """
    rows, target = _read_categorical_rows(rows, target, None)
    gains = {name: information_gain(rows, name, target) for name in rows[0] if name != target}
    if not gains:
        raise Error(f"rows have no column but the target {target!r}; add an attribute")
    maximum = max(gains.values())
    return next(name for name, gain in gains.items() if gain >= maximum - _GAIN_TOLERANCE)


# === Tree ===
#
# Every node stores the class counts of the training rows that reached it. An internal node also has
# a split, and a child for each branch of the split. To predict, `_Predictor` starts at the root
# and follows `find_branch` until it reaches a leaf, or a split with no branch for the row's value.
# A missing value that has no branch follows the node's default branch, if there is one.

# Class index -> row count, omitting zeros. For the classes ["no", "yes"], {1: 4} is four "yes".
type _ClassCounts = dict[int, int]

# The outcomes that lead to one child. An outcome is a category, a comparison operator, or None for
# a missing value. ID3 gives each outcome its own branch, such as ("red",); pruning groups them.
type _Branch = tuple[Any, ...]


class _Split:
    """A test of one attribute, which maps each outcome to a branch."""

    __slots__ = ("name", "branches", "branch_index_by_outcome", "threshold")

    # Returns the index of the branch for a value, or None if no branch matches it.
    find_branch: Callable[[Any], int | None]

    def __init__(self, name: Hashable, branches: Sequence[_Branch], threshold: Any = None) -> None:
        self.name = name
        self.branches = branches
        self.threshold = threshold
        self.branch_index_by_outcome = {
            outcome: index for index, branch in enumerate(branches) for outcome in branch
        }

    def group_rows(self, values: Sequence[Any], row_indices: Iterable[int]) -> list[list[int]]:
        """Return the `row_indices` of each branch, then those whose item of `values` has none."""
        find_branch = self.find_branch
        groups: list[list[int]] = [[] for _ in range(len(self.branches) + 1)]
        for row_index in row_indices:
            index = find_branch(values[row_index])
            groups[-1 if index is None else index].append(row_index)
        return groups


class _CategorySplit(_Split):
    """A split whose outcomes are categories."""

    __slots__ = ("find_branch",)

    def __init__(self, name: Hashable, branches: Sequence[_Branch]) -> None:
        super().__init__(name, branches)
        self.find_branch = self.branch_index_by_outcome.get  # faster than a method that calls it


class _ThresholdSplit(_Split):
    """A split whose outcomes are `value <= threshold` and `value > threshold`."""

    __slots__ = ()
    operators = "<=", ">"

    def find_branch(self, value: Any) -> int | None:
        if type(value) is float:  # NaN fails both comparisons
            if value <= self.threshold:
                return self.branch_index_by_outcome["<="]
            if value > self.threshold:
                return self.branch_index_by_outcome[">"]
        return self.branch_index_by_outcome.get(None) if value is None else None

    def group_rows(self, values: Sequence[Any], row_indices: Iterable[int]) -> list[list[int]]:
        """Compare floats inline, which is faster than a call of `find_branch` for each."""
        threshold, indices = self.threshold, self.branch_index_by_outcome
        left, right, others = [], [], []
        for row_index in row_indices:
            value = values[row_index]
            if type(value) is float and value <= threshold:
                left.append(row_index)
            elif type(value) is float and value > threshold:
                right.append(row_index)
            else:
                others.append(row_index)
        groups = _Split.group_rows(self, values, others)
        groups[indices["<="]] += left
        groups[indices[">"]] += right
        return groups


class _DateSplit(_ThresholdSplit):
    """A split whose outcomes are `day < threshold` and `day >= threshold`."""

    __slots__ = ()
    operators = "<", ">="
    group_rows = _Split.group_rows

    def find_branch(self, value: Any) -> int | None:
        if type(value) is date:
            return self.branch_index_by_outcome["<" if value < self.threshold else ">="]
        return self.branch_index_by_outcome.get(None) if value is None else None


class _PresenceSplit(_Split):
    """A binary split of missing from present values. `threshold` is a placeholder, such as 0.0."""

    __slots__ = ()

    def find_branch(self, value: Any) -> int | None:
        missing_index = self.branch_index_by_outcome[None]
        if type(value) is type(self.threshold) and value == value:
            return 1 - missing_index
        return missing_index if value is None else None


def _create_split(name: Hashable, branches: Sequence[_Branch], threshold: Any = None) -> _Split:
    """Return a split of the type that `branches` and `threshold` describe."""
    if threshold is None:
        return _CategorySplit(name, branches)
    if len(branches) == 2 and (None,) in branches:
        return _PresenceSplit(name, branches, threshold)
    return _get_threshold_split_type(threshold)(name, branches, threshold)


def _get_threshold_split_type(threshold: Any) -> type[_ThresholdSplit]:
    return _ThresholdSplit if type(threshold) is float else _DateSplit


class _TreeNode:
    """A leaf, or an internal node with one child for each branch of its split."""

    __slots__ = ("counts", "split", "children", "default_index", "penalized_gain")

    def __init__(self, counts: _ClassCounts) -> None:
        self.counts = counts
        self.split: _Split | None = None
        self.children: Sequence[_TreeNode] = ()
        self.default_index: int | None = None  # the child for a missing value that has no branch
        self.penalized_gain = 0.0  # of its split; only pruning reads it

    @property
    def row_count(self) -> int:
        return sum(self.counts.values())

    def remove_split(self) -> None:
        self.split = None
        self.children = ()


def _list_nodes(root: _TreeNode) -> list[_TreeNode]:
    """Return the nodes in preorder. No traversal recurses, so a tree may have any depth."""
    nodes = []
    stack = [root]
    while stack:
        node = stack.pop()
        nodes.append(node)
        if node.children:
            stack.extend(reversed(node.children))
    return nodes


def _list_leaves(root: _TreeNode) -> list[_TreeNode]:
    return [node for node in _list_nodes(root) if not node.children]


class _Edge(NamedTuple):
    """The link from a node to one of its children."""

    parent: _TreeNode
    split: _Split
    branch: _Branch
    child: _TreeNode
    depth: int  # of the child


def _iterate_edges(root: _TreeNode) -> Iterator[_Edge]:
    """Yield every edge, in the preorder of the children."""
    pending: dict[_TreeNode, _Edge] = {}
    for node in _list_nodes(root):
        if edge := pending.pop(node, None):
            yield edge
        if node.split:
            depth = edge.depth + 1 if edge else 1
            for branch, child in zip(node.split.branches, node.children):
                pending[child] = _Edge(node, node.split, branch, child, depth)


def _reduce_tree[T](root: _TreeNode, combine: Callable[[_TreeNode, list[T]], T]) -> T:
    """Call `combine(node, results of its children)` bottom-up, and return the root's result."""
    stack: list[T] = []  # the result of a node's first child is on top
    for node in reversed(_list_nodes(root)):
        child_results = []
        for _ in node.children:
            child_results.append(stack.pop())
        stack.append(combine(node, child_results))
    return stack[0]


# === Learning ===
#
# This is `textbook_id3` with thresholds for numbers and two stopping options. Three more changes
# do not affect the tree:
#
# 1. A stack replaces recursion.
# 2. Splits are compared by impurity, which ranks them exactly as information gain does. Throughout
#    this file, impurity is entropy times the (class-weighted) row count, in bits.
# 3. The rows at a node are a `_NodeSample`, which counts them without a loop over rows.


def _compute_impurity(counts: Collection[float]) -> float:
    """Return the entropy of the class `counts` times their sum.

    With n rows, c of them in a class, and p = c / n,

        n * -sum(p * log2(p))  =  n * log2(n) - sum(c * log2(c))

    The impurity of a split is the sum over its children, or conditional entropy times n. So

        information gain = (impurity of the node - impurity of the split) / n

    and the split with the lowest impurity has the highest gain. For example:

    >>> split_impurity = sum(map(_compute_impurity, [[0, 4], [2, 3], [3, 2]]))
    >>> round((_compute_impurity([5, 9]) - split_impurity) / 14, 4)
    0.2467
    """
    impurity = _compute_n_log_n(sum(counts))
    for c in counts:
        if c > 0:
            impurity -= c * log2(c)
    return impurity


def _compute_n_log_n(n: float) -> float:
    return n * log2(n) if n > 0 else 0.0


type _Boundary = tuple[int, int]  # two sets of rows; a threshold lies between their values
type _Groups = tuple[tuple[int, ...], ...]  # for each branch, the codes of its outcomes
type _SearchResult = tuple[float, _Boundary | None]  # a split's impurity, and any boundary
type _ProgressCallback = Callable[[int], None]  # receives the amount of work since the last call


class _SplitCandidate(NamedTuple):
    """A possible split of a sample. ID3 needs only the first three fields."""

    column: Any  # one of the sample's `columns`
    impurity: float
    boundary: _Boundary | None
    groups: _Groups = ()  # if empty, each outcome has its own branch
    score: float = 0.0  # higher is better; set by splitters that do not rank by impurity
    penalized_gain: float = 0.0  # see _MdlSplitter
    ancestor_bonuses: Mapping[Hashable, float] = {}  # likewise
    subtrees: Sequence[_TreeNode] = ()  # see _LookaheadSplitter


class _SplitColumn(Protocol):
    def find_best_split(self, sample: Any, upper_bound: float) -> _SearchResult | None:
        """Return this column's best split of `sample`, if its impurity is under `upper_bound`.

        A categorical column has a branch for each category. A numeric column has the best
        threshold between two adjacent values. Missing values have their own branch.
        """


class _NodeSample(Protocol):
    """The set of training rows at a node (not one row). `_BitsetSample` implements it."""

    counts: _ClassCounts
    row_count: int
    depth: int
    tolerance: float  # impurities that differ by less are tied

    @property
    def columns(self) -> Sequence[_SplitColumn]:
        """The columns that may still split these rows."""

    def compact_masks(self) -> Self:
        """Return the same rows, in the form that is fastest to search."""

    def partition_rows(self, candidate: _SplitCandidate) -> tuple[_Split, Sequence[Self]]:
        """Return `candidate` as a split, and the sample of each of its branches."""


class _Splitter[Sample](Protocol):
    """A rule for selecting splits. The variants of ID3 differ only in this."""

    def select_split(self, sample: Sample) -> _SplitCandidate | None:
        """Return the split to make, or None if the node is to be a leaf."""

    def rank_candidates(self, sample: Sample) -> list[_SplitCandidate]:
        """Return each column's best split, best first, for lookahead and split traces."""


class _TreeBuilder[Sample: _NodeSample](NamedTuple):
    """Quinlan's algorithm: split the rows, then repeat on each part."""

    splitter: _Splitter[Sample]
    max_depth: int | None
    min_split: int
    report_progress: _ProgressCallback

    def build_tree(self, sample: Sample) -> _TreeNode:
        root = _TreeNode(sample.counts)
        stack = [(root, sample)]
        while stack:
            node, sample = stack.pop()
            if self.find_stopping_rule(sample):
                continue
            sample = sample.compact_masks()
            if candidate := self.splitter.select_split(sample):
                node.split, child_samples = sample.partition_rows(candidate)
                node.children = [_TreeNode(child.counts) for child in child_samples]
                node.penalized_gain = candidate.penalized_gain
                stack += zip(node.children, child_samples)
                self.report_progress(1)
        return root

    def find_stopping_rule(self, sample: Sample) -> str | None:
        """Return the name of the rule that makes `sample` a leaf, or None if it may be split."""
        if len(sample.counts) == 1:
            return "pure"
        if sample.depth == self.max_depth:
            return "max_depth"
        if sample.row_count < self.min_split:
            return "min_split"
        return None


class _GainSplitter:
    """Selects the split with the highest information gain, as `best_attribute` does."""

    def select_split(self, sample: _NodeSample) -> _SplitCandidate | None:
        """Return a split even if its gain is zero: as in XOR, the next split may be perfect."""
        best = None
        upper_bound = inf
        for column in sample.columns:
            if result := column.find_best_split(sample, upper_bound):
                impurity, boundary = result
                best = column, impurity, boundary
                upper_bound = impurity - sample.tolerance  # so the first column wins a tie
                if upper_bound < 0:  # all the children are pure
                    break
        return _SplitCandidate(*best) if best else None

    def rank_candidates(self, sample: _NodeSample) -> list[_SplitCandidate]:
        candidates = _list_candidates(sample)
        sort_keys = {}  # tied impurities share a key, so their columns stay in order
        key = -inf
        for impurity in sorted(candidate.impurity for candidate in candidates):
            if impurity - key > sample.tolerance:
                key = impurity
            sort_keys[impurity] = key
        return sorted(candidates, key=lambda candidate: sort_keys[candidate.impurity])


def _list_candidates(sample: _NodeSample) -> list[_SplitCandidate]:
    """Return the best split of each column that can split `sample`."""
    return [
        _SplitCandidate(column, *result)
        for column in sample.columns
        if (result := column.find_best_split(sample, inf))
    ]


# === Utilities ===

_DECIMALS = 9  # figures that agree to this many decimals differ only by rounding error
_EPSILON = 10**-_DECIMALS
_CACHE_SIZE = 4096  # entries in each cache of parsed or formatted cells

type _Getter = Callable[[Any], Sequence[Any]]


class _Memo(dict[Any, Any]):
    """A dict that computes `function(key)` on first access. It is faster than `functools.cache`."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __missing__(self, key: Hashable) -> Any:
        result = self[key] = self.function(key)
        return result


def _build_getter(keys: Sequence[Any]) -> _Getter:
    """Return `itemgetter(*keys)`, but one that returns a sequence for any number of keys."""
    if len(keys) > 1:
        return itemgetter(*keys)
    return lambda source: [source[key] for key in keys]


def _merge_unique[T](iterables: Iterable[Iterable[T]]) -> list[T]:
    """Return the distinct items of `iterables`, in order of first appearance."""
    return list(dict.fromkeys(chain.from_iterable(iterables)))


def _count_items[T](items: Iterable[T], frequencies: Sequence[int] = ()) -> Counter[T]:
    """Return a Counter of `items`. With `frequencies`, each item counts that many times."""
    if not frequencies:
        return Counter(items)
    counts: Counter[T] = Counter()
    for item, frequency in zip(items, frequencies):
        counts[item] = counts.get(item, 0) + frequency
    return counts


def _find_argmax[T](scores: Mapping[T, float]) -> T:
    """Return the key with the highest score, or the first of several that tie."""
    return max(scores, key=scores.get)  # type: ignore[arg-type]


def _rank_keys[T](scores: Mapping[T, float]) -> list[T]:
    """Return the keys in descending order of score. The sort is stable."""
    return sorted(scores, key=lambda key: scores[key], reverse=True)


def _compute_mean(numbers: Sequence[float]) -> float:
    return fsum(numbers) / len(numbers)


def _list_differences(numbers: Sequence[float]) -> list[float]:
    return [second - first for first, second in pairwise(numbers)]


def _compute_wilson_interval(successes: float, trials: float, z: float) -> tuple[float, float]:
    """Return the ends of the Wilson score interval for a proportion, at `z` standard deviations."""
    center = successes + z * z / 2
    radius = z * sqrt(successes * (1 - successes / trials) + z * z / 4)
    low, high = (center - radius) / (trials + z * z), (center + radius) / (trials + z * z)
    return low if successes > 0 else 0.0, high if successes < trials else 1.0  # without rounding


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _unwrap_scalar(value: Any) -> Any:
    """Return the built-in value of a str enum, an int enum or a NumPy scalar; otherwise `value`."""
    if isinstance(value, Enum) and isinstance(value, (str, int)):
        return value.value
    if hasattr(value, "dtype") and value.dtype.kind in "biufU":  # excludes datetime64
        return value.item()
    return value


def _ignore_progress(amount: int) -> None:
    """Do nothing. Only the command line reports progress."""


# === Utilities: text formatting ===

_CONTROL_CHARACTERS = "[\0-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]"  # unsafe in a terminal or XML
_MAX_LISTED_ITEMS = 8


def _format_value(value: object) -> str:
    """Return a name, value or label as one line of text, with control characters escaped."""
    text = value if type(value) is str else str(_unwrap_scalar(value))
    if text.isprintable():
        return text
    return re.sub(_CONTROL_CHARACTERS, lambda match: ascii(match[0])[1:-1], text)


def _format_label(label: object) -> str:
    """Format a label that precedes a number. A label that ends in a digit is quoted."""
    text = _format_value(label)
    return f'"{text}"' if text[-1:].isdigit() else text


def _quote_list_item(text: str) -> str:
    return f'"{text}"' if "," in text else text


def _format_number(number: float | date) -> str:
    return str(number).removesuffix(".0")


def _format_percent(proportion: float) -> str:
    """Format `proportion` with two significant digits of its distance from 0% or 100%."""
    distance = round(100 * min(proportion, 1 - proportion), _DECIMALS)
    decimals = 1 - floor(log10(distance)) if distance else 0
    return f"{proportion:.{decimals}%}"


def _format_score(proportion: float) -> str:
    """Format `proportion` with one decimal, or with more if it would round to 0% or 100%."""
    text = f"{proportion:.1%}"
    return _format_percent(proportion) if text in ("0.0%", "100.0%") and proportion % 1 else text


def _format_count(number: int, noun: str) -> str:
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} " + ("leaves" if noun == "leaf" else noun + "s")


def _format_list(items: Sequence[object]) -> str:
    """Format the first few `items` for a message."""
    text = ", ".join(f"{item!r:.60}" for item in items[:_MAX_LISTED_ITEMS])
    if len(items) > _MAX_LISTED_ITEMS:
        return f"{text} and {len(items) - _MAX_LISTED_ITEMS:,} more"
    return text or "none"


def _measure_width(text: str) -> int:
    """Return the width of `text` in terminal columns."""
    if text.isascii():
        return len(text)
    return len(text) + sum(east_asian_width(char) in "WF" for char in text)


def _align_columns(grid: list[list[str]], left_count: int = 1) -> Iterator[str]:
    """Yield the rows of `grid`. The first `left_count` columns align left, and the others right."""
    widths = [max(map(_measure_width, column)) for column in zip(*grid)]
    for row in grid:
        cells = []
        for index, cell in enumerate(row):
            padding = " " * (widths[index] - _measure_width(cell))
            cells.append(cell + padding if index < left_count else padding + cell)
        yield "  ".join(cells)


def _build_unknown_column_error(name: Hashable, names: Iterable[Hashable]) -> Error:
    """Return an error for the column `name` that suggests the most similar of `names`."""
    known = {str(other).lower(): other for other in names}
    if matches := get_close_matches(str(name).lower(), known, 1):
        hint = f"the nearest is {known[matches[0]]!r}"
    else:
        hint = f"the columns are {_format_list(list(known.values()))}"
    return Error(f"there is no column named {name!r}; {hint}")


# === Values ===
#
# A cell is an item of a row as the user gave it. A value is what the cell means: a float, a
# category, a date, or None if it is missing. A plain number is in Python's notation, as 1234.5 is.

_ABSENT = sentinel("_ABSENT")  # the cell of a key that a row lacks
_BLANK_TOKENS = ("", "?")  # missing in every column
# These are missing in a numeric column, but are categories in a text column.
_NA_WORDS = ("na", "n/a", "#n/a", "nan", "null", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".")
_SPREADSHEET_ERRORS = (
    "#value!",
    "#div/0!",
    "#ref!",
    "#name?",
    "#num!",
    "#null!",
    "#spill!",
    "#calc!",
)
_NA_TOKENS = _NA_WORDS + _SPREADSHEET_ERRORS
_BOOLEAN_LITERALS = {"true": "1", "false": "0"}
_INFINITY_LITERALS = ("inf", "infinity")
_NUMBER_CHARACTERS = "0123456789+-.eE"
_ISO_DAY = r"\d{4}-\d\d-\d\d"
_JSON_SCALAR_TYPES = frozenset([str, int, bool, type(None)])  # and finite floats
_MAX_EXACT_INTEGER = 2**53  # a float represents every smaller integer exactly

type _Markers = frozenset[Hashable]  # the user's missing-value markers, such as -999


def _normalize_cell(cell: Any, markers: _Markers = frozenset()) -> Any:
    """Return `cell` with its text normalized, or None if it is missing in every type of column."""
    if isinstance(cell, str):
        text = _normalize_text(cell)
        if text in _BLANK_TOKENS:
            return None
        if text != cell:  # otherwise a subclass, such as an enum, keeps its type
            cell = text
    else:
        try:
            if cell is None or cell is _ABSENT or cell != cell:
                return None
        except TypeError, ArithmeticError:  # from comparing pandas.NA or a signaling NaN
            return None
    if markers and (cell in markers or _parse_plain_number(cell) in markers):
        return None
    return cell


def _are_normalized(cells: list[Any]) -> bool:
    """Return True only if `_normalize_cell` would change none of `cells`. This is a fast path."""
    cell_types = set(map(type, cells))
    if cell_types <= {float, int}:
        return all(map(eq, cells, cells))  # only NaN differs from itself
    if cell_types != {str} or not "".join(cells).isascii():
        return False
    has_blanks = any(token in cells for token in _BLANK_TOKENS)
    return not has_blanks and list(map(str.strip, cells)) == cells


def _normalize_text(text: str) -> str:
    return normalize("NFC", text.strip())


def _build_markers(missing: Iterable[Hashable]) -> _Markers:
    """Return the option `missing` as a set, with each number as a float and each day as a date."""
    values = [_normalize_cell(marker) for marker in missing]
    numbers = [number for number in map(_parse_plain_number, values) if number is not None]
    float32s = [number for number in array("f", numbers) if float(f"{number:.7g}") in numbers]
    days = [_parse_date(v) for v in values if isinstance(v, str) and re.fullmatch(_ISO_DAY, v)]
    return frozenset({*values, *numbers, *float32s, *days} - {None})


def _is_na_token(value: object) -> bool:
    return isinstance(value, str) and value.lower() in _NA_TOKENS


def _has_leading_zero(value: object) -> bool:
    """Return whether `value` is an integer with a leading zero, such as the postcode '02134'."""
    return isinstance(value, str) and value.startswith("0") and value[1:].isdigit()


def _parse_plain_number(value: Any) -> float | None:
    """Return `value` as a float if it is a number, or text such as '12', '-0.5', '1e9' or 'inf'."""
    if isinstance(value, str):
        if value.strip(_NUMBER_CHARACTERS) and value.lstrip("+-").lower() not in _INFINITY_LITERALS:
            return None
    elif type(value) is not float and type(value) is not int:
        if isinstance(value, bool) or not isinstance(value, Number):
            return None
    try:
        return float(value)
    except OverflowError:
        return inf if int(value) > 0 else -inf
    except TypeError, ValueError:
        return None


def _parse_plain_numbers(cells: Sequence[Any]) -> list[float] | None:
    """Return `cells` as floats, or None if any needs `_parse_plain_number`. This is a fast path."""
    try:
        are_plain = not "".join(cells).encode().translate(None, _NUMBER_CHARACTERS.encode())
    except TypeError, UnicodeError:  # not every cell is text
        are_plain = set(map(type, cells)) <= {float, int}
    try:
        return list(map(float, cells)) if are_plain else None
    except ValueError, OverflowError:
        return None


def _are_plain_numbers(values: Sequence[object]) -> bool:
    return bool(values) and all(_parse_plain_number(value) is not None for value in values)


def _parse_date(value: Any, date_format: str | None = None) -> date | None:
    """Return the calendar day of a date, or of text in `date_format` or ISO 8601, or else None."""
    if isinstance(value, date):
        return date(value.year, value.month, value.day)
    if date_format:
        with suppress(ValueError, re.PatternError):
            return datetime.strptime(str(value), date_format).date()
    with suppress(ValueError):  # str() also converts NumPy's datetime64
        return None if isinstance(value, Number) else datetime.fromisoformat(str(value)).date()
    return None


def _parse_frequency(cell: object) -> int:
    """Return `cell` as a count of rows, or raise an error that completes 'the frequency is'."""
    value = _normalize_cell(cell) if _is_hashable(cell) else cell
    number = _parse_plain_number(value)
    if number is not None and 0 <= number < _MAX_EXACT_INTEGER and number.is_integer():
        return int(number)
    if number is not None and number > 0 and not number.is_integer():
        raise Error(f"{cell!r:.60}; sampling weights are not supported, so give integer counts")
    raise Error(f"{'missing' if value is None else repr(cell):.60}; give an integer of at least 0")


def _is_json_scalar(value: object) -> bool:
    return type(value) in _JSON_SCALAR_TYPES or (type(value) is float and isfinite(value))


def _convert_to_json_scalar(value: Any) -> Any:
    """Return `value` as text, a finite number, a boolean or None, which every export can hold."""
    scalar = _unwrap_scalar(value)
    if _is_json_scalar(scalar):
        return scalar
    raise Error(f"cannot export {value!r:.60}; convert it to text, a finite number or a boolean")


# === Values: formatted numbers ===
#
# A formatted number has separators, a unit or brackets: `$1,234.50`, `5,1`, `(300)` or `83 kg`.
# Most have one interpretation. `1,234` and `1.234` are ambiguous until the decimal separator is
# known. See `_DecimalSeparatorDetector`.

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(r?uary|ch|il|[eyt]|ust|ober|t?ember)?"
_UNIT_SYMBOL = r"%|[A-Z]{0,2}[$€£¥₹₩₽₺₪฿¢]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|kr\.?|R[sp]\.?"
_FORMATTED_NUMBER = rf"""(?x)
    (?P<bracket> \( )?                              # accounting notation for a negative number
    (?P<sign> [-+]? ) (?P<prefix> {_UNIT_SYMBOL} )? \s? (?P<minus> -? )
    (?P<digits> [.,]? [0-9] (?: [0-9.,'’\s]* [0-9] )? [.,]? )
    (?P<exponent> [eE] [-+]? [0-9]+ )?
    (?: \s? (?P<suffix> {_UNIT_SYMBOL} )
      | (?! \s? (?i: {_MONTH} | am | pm ) \b )      # excludes dates and times
        (?P<word>                                   # °C, kg, m2, sq ft or km/h
            (?: \s? ° [CF]? | [^\W\d_]{{1,5}} | (?: \s [^\W\d_]+ [23]? ){{1,2}} ) (?: / \w+ )?
        )
    )?
    (?(bracket) \) )
"""
_DIGITS_BY_SEPARATOR = {  # the integer part, optionally in thousands or lakhs, and the fraction
    ".": r"([1-9]\d?\d?(?:[,'’\s]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}|\d*)(\.\d*)?",
    ",": r"([1-9]\d?\d?(?:[.'’\s]\d{3})+|\d*)(,\d*)?",
}
_IPV4_ADDRESS = r"(?:(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)(?:\.(?!$)|$)){4}"
_OTHER_SEPARATOR = {".": ",", ",": "."}


class _ParsedNumber(NamedTuple):
    """The parts of a formatted number."""

    interpretations: dict[str, str]  # possible decimal separator -> the number in plain notation
    is_ambiguous: bool  # it has two different interpretations
    separators: str  # those of "." and "," that it contains, in that order
    unit: str
    has_word_unit: bool  # the unit is neither a currency nor %
    template: str  # how `read_csv` writes it: "{}", "{}%" or "{} kg"

    def choose_separator(self, preferred: str = ".") -> str:
        """Return the decimal separator `preferred` if it is possible, and otherwise the other."""
        return preferred if preferred in self.interpretations else _OTHER_SEPARATOR[preferred]

    def get_digits(self, separator: str = ".") -> str:
        """Return the number in plain notation, for a table with this decimal `separator`."""
        return self.interpretations[self.choose_separator(separator)]

    def canonicalize_text(self, separator: str) -> str:
        """Return the text for `read_csv`. The ambiguous `1.125 kg` is written `1.1250 kg`."""
        digits = self.get_digits(separator)
        if self.is_ambiguous and self.template != "{}":
            digits = re.sub(r"\.\d{3}", r"\g<0>0", digits)
        return self.template.format(digits)


@lru_cache(_CACHE_SIZE)
def _parse_formatted_number(text: str) -> _ParsedNumber | None:
    """Return the parts of `text`, or None if it is not a number."""
    if not any(map(str.isdigit, text)):
        return None
    if text.count(".") > 1 and re.fullmatch(_IPV4_ADDRESS, text):
        return None
    text = text.replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")
    if text.endswith(")"):
        symbol, bracket, rest = text.partition("(")
        text = bracket + symbol + rest  # Excel writes ($5.00) as $(5.00)
    if text.endswith((",-", ".-", "/-")):  # a price without cents
        text = text[:-2]
    match = re.fullmatch(_FORMATTED_NUMBER, text)
    if not match:
        return None
    parts = match.groupdict("")

    sign = "-" if parts["bracket"] else parts["minus"] or parts["sign"]
    interpretations = {}
    for separator, pattern in _DIGITS_BY_SEPARATOR.items():
        if digits := re.fullmatch(pattern, parts["digits"]):
            integer, fraction = digits.groups("")
            if not integer.isdigit():
                integer = re.sub(r"\D", "", integer)
            fraction = fraction.replace(",", ".")
            interpretations[separator] = sign + integer + fraction + parts["exponent"]
    if not interpretations:
        return None
    is_ambiguous = len(set(interpretations.values())) > 1
    separators = "".join([separator for separator in ".," if separator in parts["digits"]])

    word = parts["word"].strip()
    if len(word) > 2 and word[-2].isalpha():  # "years" becomes "year", but "ms" is unchanged
        word = word.removesuffix("s")
    unit = parts["prefix"] + parts["suffix"] + word
    template = "{}%" if unit == "%" else "{}"
    if word:
        template = parts["prefix"] + template + parts["word"]
    return _ParsedNumber(interpretations, is_ambiguous, separators, unit, bool(word), template)


def _parse_formatted_numbers(texts: Iterable[str]) -> dict[str, _ParsedNumber]:
    """Map each of `texts` that is a number to its parts."""
    return {text: parsed for text in texts if (parsed := _parse_formatted_number(text))}


def _guess_number(value: object) -> float | None:
    """Parse `value` without knowing its decimal separator. Only heuristics may use this."""
    number = _parse_plain_number(value)
    if number is None and isinstance(value, str):
        parsed = _parse_formatted_number(value)
        return float(parsed.get_digits()) if parsed and not parsed.has_word_unit else None
    return number


class _NumberFormat(NamedTuple):
    """How a column's numbers were written in training. A field that no cell showed is ""."""

    decimal: str = ""  # "." or ","
    thousands: str = ""  # likewise
    unit: str | None = ""  # such as "$", "%" or "kg"; None in model format 1, which lacks it

    def find_separator(self, parsed: _ParsedNumber) -> str:
        """Return the decimal separator that this format implies for `parsed`, or ""."""
        separator = parsed.separators[-1:]
        if separator == self.decimal:
            return separator
        return _OTHER_SEPARATOR.get(separator, "") if separator == self.thousands else ""

    def is_compatible(self, parsed: _ParsedNumber) -> bool:
        """Return whether the unit of `parsed` is allowed in a column with this format."""
        if parsed.unit in ("", self.unit):
            return True
        if self.unit or parsed.has_word_unit:
            return False
        return parsed.unit != "%" or self.unit is None  # among plain numbers, 2% could mean 0.02


_PLAIN_FORMAT = _NumberFormat()


@lru_cache(_CACHE_SIZE, typed=True)
def _parse_number(value: Hashable, number_format: _NumberFormat, separator: str) -> float | None:
    """Return the normalized `value` as a float, or None if it does not fit `number_format`.

    `separator` is the decimal separator of the value's table, or "" for a value without a table,
    whose commas must then be used as in `number_format`.
    """
    number = _parse_plain_number(value)
    if not isinstance(value, str) or (number is not None and separator != ","):
        return number
    parsed = _parse_formatted_number(value)
    if parsed is None:
        return number
    if not number_format.is_compatible(parsed):
        return None
    if not separator:
        separator = number_format.find_separator(parsed)
        if separator and "," in parsed.separators and separator not in parsed.interpretations:
            return None
        if parsed.is_ambiguous and not separator:
            return None
    return float(parsed.get_digits(separator or "."))


# === Values: categories ===


@lru_cache(_CACHE_SIZE, typed=True)
def _list_aliases(value: Hashable) -> tuple[Hashable, ...]:
    """Return the other representations of a category. Two match if one is an alias of the other.

    >>> 7 in _list_aliases("7.0"), True in _list_aliases("TRUE"), "5" in _list_aliases("5%")
    (True, True, True)
    >>> 7 in _list_aliases("007"), "5" in _list_aliases("5more"), "1.1" in _list_aliases("1.10")
    (False, False, False)
    """
    text = _normalize_text(str(_unwrap_scalar(value)))
    aliases: list[Hashable] = [text, normalize("NFD", text), _canonicalize_interval(text)]
    if text.lower() in _BOOLEAN_LITERALS:
        boolean = text.lower() == "true"
        return text, boolean, text.lower(), text.title(), text.upper(), str(int(boolean))
    if _has_leading_zero(text):
        return (text,)
    number = _parse_plain_number(text)
    if number is None and (parsed := _parse_formatted_number(text)):  # `read_csv` may rewrite it
        aliases += [parsed.canonicalize_text(separator) for separator in parsed.interpretations]
        if not parsed.has_word_unit:
            aliases += [*parsed.interpretations.values(), re.sub(r"(?<=\.\d{3})0%$", "", text)]
            number = None if parsed.is_ambiguous else float(parsed.get_digits())
    if number is not None and number.is_integer() and abs(number) < _MAX_EXACT_INTEGER:
        aliases += [int(number), str(int(number)), str(number), f"{number:.2f}"]
    elif number is not None:
        aliases.append(number)
    return tuple(dict.fromkeys(aliases))


def _canonicalize_interval(text: str) -> str:
    """Write '(20.0, 45.0]' as '(20, 45]'. pandas uses floats only if the column has a NaN."""
    is_interval = text.startswith(("(", "[")) and text.endswith((")", "]")) and ", " in text
    return re.sub(r"\.0\b", "", text) if is_interval else text


def _compute_match_key(value: Hashable) -> str:
    """Return a key that is equal for categories that differ only in case or leading zeros."""
    text = str(value)
    if text[:-2].isdigit():
        text = text.removesuffix(".0")
    return text.casefold().lstrip("0")


def _find_near_duplicates(categories: list[Any]) -> tuple[Any, Any] | None:
    """Return two categories that differ only in case or leading zeros, if there are any."""
    first_by_key: dict[str, Any] = {}
    for value in categories:
        first = first_by_key.setdefault(_compute_match_key(value), value)
        if first is not value:
            return first, value
    return None


class _CategoryMatcher:
    """Matches values to `categories` by alias and, unless `is_exact`, by match key."""

    def __init__(self, categories: Iterable[Hashable], is_exact: bool = True) -> None:
        self.categories = {category: category for category in categories if category is not None}
        self.by_alias = {alias: c for c in self.categories for alias in _list_aliases(c)}
        self.by_key = {} if is_exact else {_compute_match_key(c): c for c in self.categories}

    def find_category(self, value: Hashable) -> Any:
        """Return the category that matches `value`, or `value` itself if none does."""
        if value is None:
            return None
        for alias in value, *_list_aliases(value):
            if alias in self.categories:
                return self.categories[alias]
        return self.by_alias.get(value, self.by_key.get(_compute_match_key(value), value))


# === Schema ===
#
# Each attribute converts its column's cells to values, in training and in prediction alike.


class _Attribute:
    """A column that a tree may split on."""

    def __init__(self, name: Hashable, markers: _Markers, is_optional: bool) -> None:
        self.name = name
        self.markers = markers
        self.is_optional = is_optional  # some training rows lacked the key, so other rows may too

    def convert_value(self, cell: object, threshold: Any = None) -> Any:
        """Return the value of `cell`, or None if it is missing.

        `threshold` is that of the split which reads the cell, if there is one.
        """
        if not _is_hashable(cell):
            raise _build_unhashable_error(self.name, cell)
        return _normalize_cell(cell, self.markers)

    def convert_column(self, cells: Sequence[Any]) -> Sequence[Any]:
        """Convert a table's `cells`. An invalid one is unchanged, and fails if a split reads it."""
        return self.convert_distinct(cells, self.convert_value)

    def convert_distinct(
        self, cells: Sequence[Any], convert: Callable[[Any], Any]
    ) -> Sequence[Any]:
        """Call `convert` once for each distinct item of `cells`."""
        try:
            distinct = set(cells)
        except TypeError:
            cell = next(filterfalse(_is_hashable, cells))
            raise _build_unhashable_error(self.name, cell) from None
        values = dict(zip(distinct, distinct))
        for cell in distinct:
            try:
                values[cell] = convert(cell)
            except Error:
                continue
        return _build_getter(cells)(values)


def _build_unhashable_error(name: Hashable, cell: object) -> Error:
    return Error(f"column {name!r} must contain scalars, but has {cell!r:.60}; flatten it")


class _CategoricalAttribute(_Attribute):
    """An attribute whose values are unordered categories."""

    def __init__(
        self, name: Hashable, markers: _Markers, is_optional: bool, is_exact: bool = False
    ) -> None:
        super().__init__(name, markers, is_optional)
        self.is_exact = is_exact  # some categories differ only in case or leading zeros


class _OrdinalAttribute(_CategoricalAttribute):
    """An attribute whose categories are ordered `levels`. Its splits group adjacent levels."""

    def __init__(
        self, name: Hashable, markers: _Markers, is_optional: bool, levels: list[Any]
    ) -> None:
        super().__init__(name, markers, is_optional, bool(_find_near_duplicates(levels)))
        self.levels = levels


class _DateAttribute(_Attribute):
    """An attribute whose values are calendar days."""

    def __init__(
        self, name: Hashable, markers: _Markers, is_optional: bool, date_format: str | None
    ) -> None:
        super().__init__(name, markers, is_optional)
        self.date_format = date_format  # for strptime
        self.zero = date(1970, 1, 1)  # the placeholder threshold, and day 0 in C

    def convert_value(self, cell: object, threshold: Any = None) -> Any:
        value = super().convert_value(cell)
        if value is None or _is_na_token(value):
            return None
        if day := _parse_date(value, self.date_format):
            return None if day in self.markers else day
        expected = "ISO 8601, such as 2024-03-01"
        if self.date_format:
            expected = f"the format {self.date_format!r} or {expected}"
        raise Error(
            f"column {self.name!r} has {cell!r:.60}, which is not a valid date in {expected}"
        )

    def choose_threshold(self, low: date, high: date) -> date:
        """Return the middle day `t`, with `low < t <= high`."""
        return date.fromordinal((low.toordinal() + high.toordinal() + 1) // 2)


class _NumericAttribute(_Attribute):
    """An attribute whose values are floats."""

    zero = 0.0  # the placeholder threshold

    def __init__(
        self,
        name: Hashable,
        markers: _Markers,
        is_optional: bool,
        number_format: _NumberFormat = _PLAIN_FORMAT,
        has_fractions: bool = False,
    ) -> None:
        super().__init__(name, markers, is_optional)
        self.number_format = number_format
        self.has_fractions = has_fractions  # not every training value was an integer

    def convert_value(self, cell: object, threshold: Any = None, separator: str = "") -> Any:
        """Accept booleans only at a `threshold` of 0.5. For `separator`, see `_parse_number`."""
        number = _parse_plain_number(cell)
        if number is None or number != number or separator == ",":
            value = super().convert_value(cell)
            if value is None or _is_na_token(value):
                return None
            if threshold == 0.5 and str(value).lower() in _BOOLEAN_LITERALS:
                return float(_BOOLEAN_LITERALS[str(value).lower()])
            number = _parse_number(value, self.number_format, separator)
            if number is None:
                raise self.build_error(cell)
        return None if self.markers and number in self.markers else number

    def convert_column(self, cells: Sequence[Any], separator: str = "") -> Sequence[Any]:
        numbers = _parse_plain_numbers(cells) if separator != "," else None
        if not numbers:
            return self.convert_distinct(cells, lambda c: self.convert_value(c, None, separator))
        if self.markers or isnan(sum(numbers)):
            return [None if n != n or n in self.markers else n for n in numbers]
        return numbers

    def choose_threshold(self, low: float, high: float) -> float:
        """Return a finite `t` with `low <= t < high`: the midpoint, rounded to 1% of the range."""
        if isfinite(high - low) and low > -sys.float_info.max:
            decimals = 2 - floor(log10(high - low))
            candidates = [round(low / 2 + high / 2, decimals), low]
        else:
            candidates = [0.0, high - 1, low]
        threshold = next(t for t in candidates if low <= t < high)
        return threshold + 0.0  # converts -0.0 to 0.0

    def build_error(self, cell: object) -> Error:
        unit = f" (in {self.number_format.unit})" if self.number_format.unit else ""
        return Error(
            f"column {self.name!r} is numeric{unit}, but has the value {cell!r:.60}; write it as in"
            " training, or leave it blank"
        )

    def check_percentages(self, cells: Iterable[Any]) -> bool:
        """Raise an error if `cells` are all fractions such as 0.3, although training had 30%.

        Return True if a cell shows that they are percentages, and False if no cell is conclusive.
        """
        fraction = None
        for cell in cells:
            value = _normalize_cell(cell, self.markers) if _is_hashable(cell) else None
            number = _guess_number(value) or 0
            if number in self.markers:
                continue
            if abs(number) > 1 or "%" in str(value):
                return True
            if number:
                fraction = cell
        if fraction is not None:
            raise Error(
                f"column {self.name!r} had percentages, but now has only fractions such as"
                f" {fraction!r}; write them as in training, such as '30%' or 30 for 0.3"
            )
        return False


class _Schema(NamedTuple):
    """The columns of a dataset or a model."""

    target: Hashable
    attributes: dict[Hashable, _Attribute]  # by name, in column order
    markers: _Markers

    def list_nominal_names(self) -> list[Hashable]:
        """Return the names of the attributes whose values have no order."""
        return [name for name, a in self.attributes.items() if type(a) is _CategoricalAttribute]


# === Tables ===

_MAX_COLUMNS = 20_000
_NO_ROWS_MESSAGE = "there are no rows to learn from"
_BYTE_RANGE = 256
_MIN_ROWS_FOR_UNIQUE = 8  # fewer values may all be distinct by chance
_CHUNK_SIZE = 512  # rows: enough to amortize Python's overhead, few enough for the CPU cache

# An unsupported table or row is recognized by one of these attributes, and gets this hint.
_TABLE_CONVERSIONS = {
    "keys": "convert columns with [dict(zip(table, cells)) for cells in zip(*table.values())]",
    "collect": "collect() it first",
    "to_pylist": "convert it with to_pylist()",
    "to_native": "convert it with to_native()",
    "fetchdf": "convert it with df() or pl()",
}
_ROW_CONVERSIONS = {
    "_asdict": "row._asdict()",
    "__dataclass_fields__": "dataclasses.asdict(row)",
    "asDict": "row.asDict()",
    "__dict__": "vars(row)",
}

type _Codes = bytearray | array[int]
type _ColumnFilter = Callable[[Hashable], bool]  # receives a column name


def _pack_codes(codes: Iterable[int], value_count: int) -> _Codes:
    """Store `codes` in one byte each if `value_count` allows it, and otherwise in four."""
    return bytearray(codes) if value_count <= _BYTE_RANGE else array("I", codes)


class _Column:
    """A dictionary-encoded column, so that each distinct value is parsed only once."""

    def __init__(
        self, name: Hashable, values: list[Any], codes: _Codes, is_optional: bool = False
    ) -> None:
        self.name = name
        self.values = values  # distinct; the first is None, for missing
        self.distinct_count = len(values) - 1  # excluding missing
        self.codes = codes  # for each row, the index of its value
        self.is_optional = is_optional  # some rows lacked the key

    def __iter__(self) -> Iterator[Any]:
        return map(self.values.__getitem__, self.codes)

    def count_present(self) -> int:
        """Return the number of rows whose value is not missing."""
        return len(self.codes) - self.codes.count(0)

    def count_rows(self, values: Iterable[Any]) -> int:
        """Return the number of rows that have one of `values`."""
        row_counts = Counter(self)
        return sum(row_counts[value] for value in values)

    def find_row_number(self, value: Any, is_included: Iterable[int]) -> int:
        """Return the first row with `value`, counting from 1 in the table before any selection."""
        row_index = self.codes.index(self.values.index(value))
        return next(islice(compress(count(1), is_included), row_index, None))

    def is_unique(self) -> bool:
        """Return whether no value repeats, among too many rows for that to be chance."""
        return self.distinct_count == self.count_present() >= _MIN_ROWS_FOR_UNIQUE

    def list_texts(self) -> list[str]:
        return [value for value in self.values if isinstance(value, str)]

    def list_non_na_values(self) -> list[Any]:
        return [value for value in self.values[1:] if not _is_na_token(value)]

    def normalize_values(self, markers: _Markers = frozenset()) -> _Column:
        if not markers and _are_normalized(self.values[1:]):
            return self
        return self.replace_values([_normalize_cell(cell, markers) for cell in self.values])

    def list_removed_values(self, other: _Column) -> list[Any]:
        """Return the values that `other`, which is this column with markers applied, lacks."""
        if len(other.values) == len(self.values):
            return []
        remaining = set(other.values)
        return [value for value in self.values if value not in remaining]

    def replace_values(
        self, replacements: list[Any], key: Callable[[Any], Any] | None = None
    ) -> _Column:
        """Return a copy with `replacements` for the values, merged if equal and sorted by `key`."""
        values = list(dict.fromkeys(replacements))
        if key:
            values[1:] = sorted(values[1:], key=key)
        codes = self.codes
        if values != replacements:
            new_codes = _build_getter(replacements)(dict(zip(values, count())))
            if isinstance(codes, array):
                codes = _pack_codes(_build_getter(codes)(new_codes), len(values))
            else:
                codes = codes.translate(bytes(new_codes).ljust(_BYTE_RANGE))
        return _Column(self.name, values, codes, self.is_optional)

    def select_rows(self, is_selected: Sequence[int]) -> _Column:
        """Return the rows for which `is_selected` is true, with only the values that they have."""
        codes = _pack_codes(compress(self.codes, is_selected), len(self.values))
        present = set(codes)
        values = [value if code in present else None for code, value in enumerate(self.values)]
        return _Column(self.name, self.values, codes, self.is_optional).replace_values(values)


class _ColumnBuilder:
    """Encodes a column incrementally, assigning the next code to each new value."""

    def __init__(self, name: Hashable) -> None:
        self.name = name
        self.code_by_value: dict[Hashable, int] = defaultdict(partial(next, count(1)), {None: 0})
        self.codes: _Codes = bytearray()
        self.is_optional = False

    def add_cells(self, start_index: int, cells: Sequence[Any]) -> None:
        """Store `cells` from the row `start_index` on. Any skipped rows lack this column."""
        try:
            codes = _build_getter(cells)(self.code_by_value)
        except TypeError as error:
            raise Error(
                t"column {self.name!r} must contain scalars ({error}); flatten it, or exclude it"
                t" with {_Option('ignore', ...)}"
            ) from None
        if len(self.codes) < start_index:
            self.codes.extend(bytes(start_index - len(self.codes)))
            self.is_optional = True
        if len(self.code_by_value) > _BYTE_RANGE and isinstance(self.codes, bytearray):
            self.codes = array("I", iter(self.codes))
        self.codes.extend(_pack_codes(codes, len(self.code_by_value)))

    def build_column(self, row_count: int) -> _Column:
        self.add_cells(row_count, ())
        is_optional = self.is_optional or _ABSENT in self.code_by_value
        return _Column(self.name, list(self.code_by_value), self.codes, is_optional)


class _CsvDialect(NamedTuple):
    """The options of `read_csv`. A table that is not from a CSV file has the defaults."""

    delimiter: str | None = None
    encoding: str = "utf-8-sig"
    header: bool = True
    decimal: str | None = None
    as_is: bool = False


class _SchemaHint(NamedTuple):
    """The markers and number formats that a CSV reader removed from the cells, for the model."""

    notes: Sequence[str] = ()
    missing: Collection[Hashable] = ()  # the markers that were applied
    marked_values: Mapping[Hashable, list[Any]] = {}  # by column, the values that matched them
    number_formats: Mapping[Hashable, _NumberFormat] = {}  # by column, before canonicalization
    # By column, an ambiguous cell and its decimal separator, if only convention resolved that.
    assumptions: Mapping[Hashable, tuple[str, str]] = {}

    def find_conflict(self, attribute: _Attribute) -> Error | None:
        """Return an error if a model's `attribute` would have read the file's cells differently."""
        if not isinstance(attribute, _NumericAttribute):
            return None
        name, expected = attribute.name, attribute.number_format
        unit = self.number_formats.get(name, _PLAIN_FORMAT).unit
        if unit and expected.unit and unit != expected.unit:
            return Error(
                f"column {name!r} was in {expected.unit} in training, but is now in {unit}"
            )
        text, separator = self.assumptions.get(name, ("", ""))
        parsed = _parse_formatted_number(text)
        if parsed and expected.find_separator(parsed) not in ("", separator):
            return Error(
                f"in column {name!r}, read_csv assumed that {text!r} has the decimal separator"
                f" {separator!r}, unlike in training; pass decimal='.' or decimal=',' to read_csv"
            )
        return None


def _merge_hints(hints: Collection[_SchemaHint]) -> _SchemaHint:
    """Combine the hints of the files that a table's rows came from."""
    names = _merge_unique(hint.number_formats for hint in hints)
    return _SchemaHint(
        _merge_unique(hint.notes for hint in hints),
        _merge_unique(hint.missing for hint in hints),
        {name: _merge_unique(h.marked_values.get(name, ()) for h in hints) for name in names},
        {name: _merge_number_formats(name, hints) for name in names},
    )


def _merge_number_formats(name: Hashable, hints: Iterable[_SchemaHint]) -> _NumberFormat:
    """Combine the formats of the column `name`, or return the plain format if they conflict."""
    formats = {hint.number_formats[name] for hint in hints if name in hint.number_formats}
    if len(formats) == 1:
        return formats.pop()
    decimals, thousands, units = [set(fields) - {""} for fields in zip(*formats)]
    if decimals & thousands or max(len(decimals), len(thousands), len(units)) > 1:
        return _PLAIN_FORMAT
    return _NumberFormat("".join(decimals), "".join(thousands), "".join(units))


class _CsvRow(dict[Any, Any]):
    """A row from `read_csv`. Each has its file's hint, so any selection of the rows keeps it."""

    __slots__ = ("hint",)
    hint: _SchemaHint

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the row as a plain dict, which loads without id3."""
        return dict, (dict(self),)

    def __deepcopy__(self, memo: dict[int, Any]) -> _CsvRow:
        row = _CsvRow(deepcopy(dict(self), memo))
        if hasattr(self, "hint"):
            row.hint = self.hint
        return row


class _Table(NamedTuple):
    """Untyped columns, as every source of data produces them."""

    columns: dict[Hashable, _Column]  # every cell of an unused column is missing
    target: Hashable
    has_default_target: bool
    hint: _SchemaHint = _SchemaHint()
    dialect: _CsvDialect = _CsvDialect()
    categorical: Collection[Hashable] = ()  # the columns with a categorical dtype
    ordered: Mapping[Hashable, list[Any]] = {}  # the levels of those that pandas marks as ordered

    def get_column(self, name: Hashable) -> _Column:
        if name not in self.columns:
            raise _build_unknown_column_error(name, self.columns)
        return self.columns[name]


def _choose_target(target: Hashable, names: Iterable[Hashable], frequency: Hashable) -> Hashable:
    """Return `target` or, if it is None, the last of `names` that is not the `frequency` column."""
    if target is not None:
        return target
    others = [name for name in names if frequency is None or name != frequency]
    return others[-1] if others else frequency


def _read_table(
    rows: Rows, target: Hashable, is_needed: _ColumnFilter, frequency: Hashable = None
) -> _Table:
    """Read `rows` in one pass, encoding only the target and the columns that pass `is_needed`."""
    if not _is_hashable(target):
        raise Error(f"target must be the name of one of the columns, not a {type(target).__name__}")
    if _is_frame(rows):
        return _read_frame(rows, target, is_needed, frequency)
    iterator = iter(_validate_rows(rows))
    empty_count = 0
    for first_row in map(_validate_row, iterator):
        if len(first_row):
            break
        empty_count += 1
    else:
        raise Error(_NO_ROWS_MESSAGE)
    target_name = _choose_target(target, first_row.keys(), frequency)
    builder = _TableBuilder(lambda name: name == target_name or is_needed(name))
    builder.add_rows(chain([{}] * empty_count, [first_row], iterator))
    hint = _merge_hints(builder.hints.values())
    return _Table(builder.build_columns(), target_name, target is None, hint)


class _TableBuilder:
    """Encodes rows whose keys may differ, in time proportional to the number of cells.

    A row with most of the known columns is buffered and encoded with its chunk. A row with a new
    column, or with few columns, is encoded immediately.
    """

    def __init__(self, is_needed: _ColumnFilter) -> None:
        self.is_needed = _Memo(is_needed)
        self.builders: dict[Hashable, _ColumnBuilder] = {}
        self.hints: dict[int, _SchemaHint] = {}  # by id
        self.row_count = 0  # excluding the buffered rows
        self.buffer: list[Any] = []  # cells in row-major order, which is faster than nested lists

    def add_rows(self, rows: Iterable[Any]) -> None:
        buffer = self.buffer
        get_cells: _Getter | None = None  # for a row with exactly the known columns
        column_count = 0
        hint = None
        for row_index, row in enumerate(rows):
            if row_index - self.row_count == _CHUNK_SIZE:
                self.flush_buffer()
            if type(row) is _CsvRow:
                if getattr(row, "hint", hint) is not hint:  # `type(row)(row)` has no hint
                    hint = self.hints[id(row.hint)] = row.hint
                row = row.copy()  # lookups are faster in a plain dict
            if get_cells and type(row) is dict and len(row) == column_count:
                try:
                    buffer += get_cells(row)
                    continue
                except KeyError:
                    pass
            row = _validate_row(row)
            has_new_column = not self.builders.keys() >= set(row.keys())
            if has_new_column or len(row) <= column_count / 2:
                self.add_row(row)
                get_cells = None if has_new_column else get_cells
                column_count = len(self.builders)
            else:
                get_cells = get_cells or _build_getter(list(self.builders))
                buffer += [row.get(name, _ABSENT) for name in self.builders]
        self.flush_buffer()

    def flush_buffer(self) -> None:
        if not self.buffer:
            return
        column_count = len(self.builders)
        for index, (name, builder) in enumerate(self.builders.items()):
            if self.is_needed[name]:
                builder.add_cells(self.row_count, self.buffer[index::column_count])
        self.row_count += len(self.buffer) // column_count
        self.buffer.clear()

    def add_row(self, row: Row) -> None:
        self.flush_buffer()
        for name, cell in row.items():
            if name not in self.builders:
                if name is None and isinstance(cell, list):  # as csv.DictReader stores them
                    raise Error(
                        f"data row {self.row_count + 1} has more cells than the header; quote any"
                        " cell that contains the delimiter, or add the missing names"
                    )
                self.builders[name] = _ColumnBuilder(name)
                _check_column_count(len(self.builders))
            if self.is_needed[name]:
                self.builders[name].add_cells(self.row_count, [cell])
        self.row_count += 1

    def build_columns(self) -> dict[Hashable, _Column]:
        return {b.name: b.build_column(self.row_count) for b in self.builders.values()}


def _check_column_count(column_count: int) -> None:
    if column_count > _MAX_COLUMNS:
        raise Error(f"the table exceeds the limit of {_MAX_COLUMNS:,} columns; remove some")


def _validate_names(
    names: Iterable[Hashable], hint: str | Template = "rename them"
) -> list[Hashable]:
    """Return the column `names` as a list, or raise an error with `hint` if one is duplicated."""
    name_counts = Counter(names)
    _check_column_count(len(name_counts))
    for name, name_count in name_counts.items():
        if name_count > 1:
            raise Error(t"{name_count} columns are named {name!r}; {hint}")
    return list(name_counts)


def _is_frame(rows: object) -> bool:
    """Return whether `rows` is a pandas or polars DataFrame."""
    return hasattr(type(rows), "itertuples") or hasattr(type(rows), "to_series")


def _read_frame(
    frame: Any, target: Hashable, is_needed: _ColumnFilter, frequency: Hashable
) -> _Table:
    names = _validate_names(frame.columns)
    if not names or not len(frame):
        raise Error(_NO_ROWS_MESSAGE)
    target_name = _choose_target(target, names, frequency)
    columns = {}
    categorical = []
    ordered = {}
    for name, dtype in zip(names, frame.dtypes):
        if name == target_name or is_needed(name):
            column = _read_series(name, frame[name])
        else:
            column = _ColumnBuilder(name).build_column(len(frame))
        if type(dtype).__name__.startswith(("Categorical", "Enum")):
            categorical.append(name)
            column = column.replace_values(list(map(_convert_interval, column.values)))
            if getattr(dtype, "ordered", False):
                ordered[name] = list(map(_convert_interval, dtype.categories.tolist()))
        columns[name] = column
    return _Table(columns, target_name, target is None, categorical=categorical, ordered=ordered)


def _convert_interval(value: object) -> object:
    """Return an interval from `pandas.cut` as text, which a model can store; otherwise `value`."""
    return _canonicalize_interval(str(value)) if hasattr(value, "closed") else value


def _read_series(name: Hashable, series: Any) -> _Column:
    if getattr(series.dtype, "kind", "") in ("i", "f"):  # pandas encodes its own numbers faster
        codes, distinct = series.factorize()  # the code of a missing cell is -1
        values = [None, *distinct.tolist()]
        typecode = "B" if len(values) <= _BYTE_RANGE else "I"
        code_bytes = (codes + 1).astype(typecode).tobytes()
        return _Column(name, values, _pack_codes(code_bytes, len(values)))
    builder = _ColumnBuilder(name)
    builder.add_cells(0, series.to_list())
    return builder.build_column(len(series))


def _validate_rows(rows: Any) -> Iterable[Row]:
    """Return `rows` if it is an iterable of rows, or raise an error with a conversion hint."""
    if isinstance(rows, Iterable) and not isinstance(rows, (str, Mapping)):
        return rows
    hint = _get_conversion_hint(rows, _TABLE_CONVERSIONS, "read a file with read_csv(path)")
    raise Error(f"rows must be an iterable of dicts, not a {type(rows).__name__}; {hint}")


def _validate_row(row: Any) -> Row:
    """Return `row` as a mapping, or raise an error with a conversion hint."""
    if isinstance(row, dict):
        return row
    type_name = type(row).__name__
    is_list_of_rows = isinstance(row, (list, tuple)) and any(map(_has_keys, row[:1]))
    if _is_frame(row) or is_list_of_rows:
        raise Error(f"this {type_name} is a table, not a row; to predict it, use predict_many")
    if _has_keys(row) and isinstance(row, Sequence):  # a sqlite3.Row, whose names may repeat
        keys = row.keys()  # type: ignore[attr-defined]
        return dict(zip(keys if len(set(keys)) == len(keys) else _validate_names(keys), row))
    if _has_keys(row):
        return row if hasattr(row, "items") else dict(row)
    hint = _get_conversion_hint(row, _ROW_CONVERSIONS, "dict(zip(names, row))")
    raise Error(f"a row must be a dict, not a {type_name}; convert each with {hint}")


def _has_keys(row: object) -> bool:
    return callable(getattr(row, "keys", None))


def _get_conversion_hint(value: object, hints: dict[str, str], default: str) -> str:
    """Return the first of `hints` whose key is an attribute of `value`, or `default`."""
    return next((hint for key, hint in hints.items() if hasattr(value, key)), default)


def _iterate_rows(
    columns: Mapping[Hashable, Iterable[Any]], row_count: int = 0
) -> Iterator[dict[Any, Any]]:
    """Transpose `columns` into dicts. If there are no columns, yield `row_count` empty dicts."""
    records = zip(*columns.values()) if columns else repeat((), row_count)
    return map(dict, map(zip, repeat(list(columns)), records))


# === Options ===

_EXAMPLE_DATE_FORMAT = "%d/%m/%Y"
_MAX_COST = 1e100  # prevents overflow and underflow in weighted counts
_LIST_OPTIONS = "attributes", "ignore", "keep", "categorical", "missing"
# These options select and read columns, so a model file has them in its schema, not in "options".
_COLUMN_OPTIONS = *_LIST_OPTIONS, "ordered", "dates", "frequency"


class _FitOptions(NamedTuple):
    """The options of `fit`, as `_validate_options` returns them."""

    attributes: Collection[Hashable] | None = None
    ignore: Collection[Hashable] = ()
    keep: Collection[Hashable] = ()
    categorical: Collection[Hashable] = ()
    ordered: Mapping[Hashable, list[Any]] = {}
    dates: Mapping[Hashable, str | None] = {}  # column -> format, or None for ISO 8601
    missing: Collection[Hashable] = ()
    frequency: Hashable = None
    max_depth: int | None = None
    min_split: int = 2
    prune: bool = False
    balance: bool = False
    lookahead: int = 1
    max_leaves: int | None = None
    costs: Mapping[Hashable, float] = {}
    criterion: Criterion = "gain"
    min_leaf: int | None = None

    def is_candidate(self, name: Hashable) -> bool:
        """Return whether `attributes` and `ignore` allow the column `name` as an attribute."""
        return name not in self.ignore and (self.attributes is None or name in self.attributes)

    def read_table(self, rows: Rows, target: Hashable, group: Hashable = None) -> _Table:
        """Read the columns of `rows` that training needs."""

        def is_needed(name: Hashable) -> bool:
            return self.is_candidate(name) or name in (self.frequency, group)

        return _read_table(rows, target, is_needed, self.frequency)

    def resolve_costs(self, classes: list[Any]) -> _FitOptions:
        """Return a copy in which the keys of `costs` are items of `classes`, in their order."""
        costs = {_find_class("costs", label, classes): cost for label, cost in self.costs.items()}
        if len(costs) < len(self.costs):
            raise Error(t"{_Option('costs')} names a class twice; give each class one cost")
        return self._replace(costs={classes[index]: costs[index] for index in sorted(costs)})


def _validate_options(**arguments: Any) -> _FitOptions:
    """Validate keyword `arguments` of `fit`, and supply the defaults of the others."""
    given = _FitOptions(**arguments)
    attributes = given.attributes
    max_leaves = _validate_limit("max_leaves", given.max_leaves, minimum=1)
    min_leaf = _validate_limit("min_leaf", given.min_leaf, minimum=1)
    options = given._replace(
        attributes=None if attributes is None else _validate_list("attributes", attributes),
        ignore=_validate_list("ignore", given.ignore),
        keep=_validate_list("keep", given.keep),
        categorical=_validate_list("categorical", given.categorical),
        ordered=_validate_ordered(given.ordered),
        dates=_validate_dates(given.dates),
        missing=_validate_list("missing", given.missing),
        frequency=_validate_name("frequency", given.frequency),
        max_depth=_validate_limit("max_depth", given.max_depth, minimum=0),
        min_split=_validate_integer("min_split", given.min_split, minimum=1),
        prune=_validate_boolean("prune", given.prune) or bool(max_leaves or min_leaf),
        balance=_validate_boolean("balance", given.balance),
        lookahead=_validate_integer("lookahead", given.lookahead, minimum=1),
        max_leaves=max_leaves,
        costs=_validate_costs(given.costs),
        min_leaf=min_leaf,
    )
    type_counts = Counter([*options.categorical, *options.ordered, *options.dates])
    for name, type_count in type_counts.items():
        if type_count > 1:
            raise Error(
                t"column {name!r} has two types; list it in only one of {_Option('categorical')},"
                t" {_Option('ordered')} and {_Option('dates')}"
            )
    if options.criterion not in get_args(Criterion):
        raise _build_option_error("criterion", "'gain' or 'gain_ratio'", options.criterion)
    if options.prune and options.criterion != "gain":
        raise Error(
            t"{_Option('criterion', options.criterion)} is incompatible with {_Option('prune')},"
            t" {_Option('max_leaves')} and {_Option('min_leaf')}, which have their own criterion"
        )
    if options.balance and options.costs:
        raise Error(t"{_Option('costs')} and {_Option('balance')} both set class weights; use one")
    return options


def _build_option_error(name: str, expected: str, value: object) -> Error:
    first_line = repr(value).partition("\n")[0]
    return Error(t"{_Option(name)} must be {expected}, not {first_line:.60}")


def _validate_integer(name: str, value: Any, minimum: int) -> int:
    if not hasattr(value, "__index__") or isinstance(value, bool) or value < minimum:
        raise _build_option_error(name, f"an integer of at least {minimum}", value)
    return int(value)


def _validate_limit(name: str, value: object, minimum: int) -> int | None:
    """Validate an option that is an integer, or None for no limit."""
    return None if value is None else _validate_integer(name, value, minimum)


def _validate_boolean(name: str, value: object) -> bool:
    if type(value).__name__ not in ("bool", "bool_"):  # NumPy's are accepted
        hint = "; to set class weights, use costs" if name == "balance" else ""
        raise Error(f"{name} must be True or False, not {value!r:.60}{hint}")
    return bool(value)


def _validate_list(name: str, value: Any) -> Collection[Hashable]:
    """Return an option's distinct items in order. A scalar `value` is a list of one item."""
    if isinstance(value, (bool, Mapping)) or callable(value):
        raise _build_option_error(name, "a list", value)
    items = list(value) if hasattr(value, "__iter__") and not isinstance(value, str) else [value]
    if not all(map(_is_hashable, items)):
        raise _build_option_error(name, "a list of scalars", value)
    return dict.fromkeys(item for item in items if item is not None)


def _validate_name(option: str, value: Hashable) -> Hashable:
    if not _is_hashable(value):
        raise _build_option_error(option, "the name of one column", value)
    return value


def _validate_ordered(value: Any) -> dict[Hashable, list[Any]]:
    expected = "a dict of distinct levels in order, such as {'size': ['S', 'M', 'L']}"
    if not isinstance(value, Mapping | None):
        raise _build_option_error("ordered", expected, value)
    ordered = {}
    for name, given in (value or {}).items():
        is_sequence = isinstance(given, Iterable) and not isinstance(given, str | set | frozenset)
        levels = list(given) if is_sequence else []
        if not levels or not all(map(_is_hashable, levels)):
            raise _build_option_error("ordered", expected, value)
        ordered[name] = [_normalize_cell(_unwrap_scalar(level)) for level in levels]
        if len(set(ordered[name]) - {None}) < len(levels):
            raise Error(
                t"{_Option('ordered')} has a blank or repeated level for {name!r} in"
                t" {_format_list(levels)}; list each level once, and quote any that has a comma"
            )
    return ordered


def _validate_dates(value: Any) -> dict[Hashable, str | None]:
    if not isinstance(value, Mapping):
        return dict.fromkeys(_validate_list("dates", value))
    for name, date_format in value.items():
        if date_format is not None and not _is_date_format(date_format):
            raise Error(
                t"the date format of {name!r} must give strptime the year, month and day, as in"
                t" {_Option('dates', {name: _EXAMPLE_DATE_FORMAT})}, not {date_format!r:.60}"
            )
    return dict(value)


def _is_date_format(date_format: Any) -> bool:
    """Return whether the format has a year, and skips no unit. %d/%M/%Y skips the month."""
    expected = datetime(2024, 11, 23, 10, 45).astimezone()
    try:
        parsed = datetime.strptime(expected.strftime(date_format), date_format)
    except TypeError, ValueError, re.PatternError:
        return False
    are_kept = list(map(eq, parsed.timetuple()[:5], expected.timetuple()))
    return are_kept[0] and are_kept == sorted(are_kept, reverse=True)


def _validate_costs(value: object) -> dict[Hashable, float]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise _build_option_error("costs", "a dict such as {'Yes': 5}", value)
    costs = {}
    for label, cost in value.items():
        number = None if isinstance(cost, str) else _parse_plain_number(cost)
        if number is None or not 1 / _MAX_COST < number < _MAX_COST:
            raise Error(
                t"{_Option('costs')} must be positive numbers under {_MAX_COST}, but {label!r} has"
                t" {cost!r:.60}"
            )
        costs[label] = number
    return costs


def _build_class_matcher(classes: list[Any]) -> _CategoryMatcher:
    return _CategoryMatcher(classes, is_exact=bool(_find_near_duplicates(classes)))


def _find_class(option: str, label: Hashable, classes: list[Any]) -> int:
    """Return the index in `classes` of the `label` that `option` names."""
    match = _build_class_matcher(classes).find_category(label) if _is_hashable(label) else label
    if match not in classes:
        raise Error(
            t"{_Option(option)} names {label!r}, but the classes are {_format_list(classes)}"
        )
    return classes.index(match)


def _find_positive_class(probability: Hashable, classes: list[Any]) -> int | None:
    """Return the index of the class that the option `probability` names, or None if it is None."""
    if probability is None:
        return None
    is_boolean = str(probability).lower() in _BOOLEAN_LITERALS  # it must not match 1 or 0
    if is_boolean and not any(str(label).lower() in _BOOLEAN_LITERALS for label in classes):
        expected = f"one of the classes {_format_list(classes)}"
        raise _build_option_error("probability", expected, probability)
    return _find_class("probability", probability, classes)


class _ClassWeights:
    """The weight of a row of each class, from `balance` or `costs`. The mean row weight is 1."""

    def __init__(
        self, options: _FitOptions, classes: Sequence[Hashable], totals: _ClassCounts
    ) -> None:
        self.totals = totals  # the class counts of the training set
        self.is_balanced = options.balance
        self.costs = [options.costs.get(label, 1) for label in classes]
        self.is_weighted = bool(options.balance or options.costs)
        self.scale = 1.0  # provisional, for the next line
        self.scale = sum(totals.values()) / sum(self.weight_counts(totals).values())

    def weight_counts(self, counts: _ClassCounts) -> Mapping[int, float]:
        """Return `counts`, each multiplied by the weight of its class."""
        if not self.is_weighted:
            return counts
        if self.is_balanced:
            return {index: n / self.totals[index] * self.scale for index, n in counts.items()}
        return {index: n * self.costs[index] * self.scale for index, n in counts.items()}

    def list_row_weights(self) -> list[float]:
        """Return the weight of one row of each class."""
        return list(self.weight_counts(dict.fromkeys(self.totals, 1)).values())


# === Inference ===
#
# A table's formatted numbers are read in three steps, for training and for prediction:
#
# 1. `_DecimalSeparatorDetector` resolves one decimal separator for the ambiguous cells. Conflicting
#    evidence is an error, because a wrong guess would be silent.
# 2. Each formatted number is parsed with that separator.
# 3. The column then holds plain numbers, and its attribute stores the format and the unit.
#
# In training, a `_ColumnProfile` decides which columns are numeric. A model already knows.

_THREE_DECIMALS = r"[-+]?[1-9]\d?\d?\.\d{3}([eE].*)?"
_THREE_DIGITS = r"[-+]?[1-9]\d\d"
_SEPARATOR_BY_DELIMITER = {",": ".", ";": ","}  # the convention of spreadsheets

_MAX_CATEGORY_NUMBERS = 10  # up to this many distinct numbers may be categories, as in 2, 3, 5more
_MAX_GRADE_NUMBERS = 20  # more distinct numbers than this are not a list of grades or sizes
_MIN_NUMERIC_PROPORTION = 0.9
_MAX_UNITS = 3  # numbers with more distinct suffixes are codes, such as the seats 12A to 12F
_PROFILE_SAMPLE_SIZE = 1000  # distinct values


class _DecimalSeparatorDetector:
    """Collects evidence of a table's decimal separator from its numeric columns."""

    def __init__(self, dialect: _CsvDialect, formats: Mapping[Hashable, _NumberFormat]) -> None:
        self.dialect = dialect
        self.formats = defaultdict(_NumberFormat, formats)  # by column, as already known
        # column -> decimal separator -> an unambiguous cell that has it
        self.observed_separators: dict[Hashable, dict[str, str]] = defaultdict(dict)
        # (column, separators, is plain notation) -> an ambiguous cell, and its parts
        self.ambiguous_cells: dict[tuple[Hashable, str, bool], tuple[str, _ParsedNumber]] = {}
        self.ambiguous_columns: set[Hashable] = set()
        self.three_digit_columns: set[Hashable] = set()  # next to 950, 1.200 could mean 1200
        # The separators that ambiguous cells require. Columns with a known format have their own.
        self.required_by_table: set[str] = set()
        self.required_by_column: dict[Hashable, set[str]] = defaultdict(set)

    def observe_cells(self, name: Hashable, cells: dict[str, _ParsedNumber]) -> None:
        for text, parsed in cells.items():
            if parsed.is_ambiguous:
                self.ambiguous_columns.add(name)
                is_plain = text == parsed.get_digits()
                self.ambiguous_cells.setdefault((name, parsed.separators, is_plain), (text, parsed))
            elif len(parsed.interpretations) == 1:
                self.observed_separators[name].setdefault(parsed.choose_separator(), text)
            elif name not in self.three_digit_columns:
                if re.fullmatch(_THREE_DIGITS, parsed.get_digits()):
                    self.three_digit_columns.add(name)

    def get_required_separators(self, name: Hashable) -> set[str]:
        decimal, thousands, _ = self.formats[name]
        return self.required_by_column[name] if decimal or thousands else self.required_by_table

    def get_separator(self, name: Hashable) -> str:
        """Return the resolved separator for the column `name`; "." if no cell is ambiguous."""
        return min(self.get_required_separators(name)) if name in self.ambiguous_columns else "."

    def resolve_separators(self) -> None:
        """Raise an error unless one separator fits all the ambiguous cells observed so far."""
        for (name, _, is_plain), (text, parsed) in self.ambiguous_cells.items():
            required = self.get_required_separators(name)
            required.update(self.list_possible_separators(name, parsed, is_plain))
            if len(required) > 1:
                raise self.build_error(name, text)

    def find_assumptions(self) -> dict[Hashable, tuple[str, str]]:
        """Return a cell and its separator for each column that neither showed nor was told one."""
        return {
            name: (text, self.get_separator(name))
            for (name, _, _), (text, _) in self.ambiguous_cells.items()
            if not self.dialect.decimal and not self.observed_separators[name]
        }

    def list_possible_separators(
        self, name: Hashable, parsed: _ParsedNumber, is_plain: bool
    ) -> set[str]:
        """Return the separators that the evidence allows for `parsed`. Convention comes last."""
        delimiter = self.dialect.delimiter
        in_column = set(self.observed_separators[name])
        if is_plain and not delimiter:  # in Python and JSON, plain notation is never ambiguous
            return in_column | {"."}
        if declared := self.dialect.decimal or self.formats[name].find_separator(parsed):
            return in_column | {declared}
        if in_column:
            return in_column

        in_table = set(chain.from_iterable(self.observed_separators.values()))
        character = parsed.separators
        conventional = _SEPARATOR_BY_DELIMITER.get(delimiter or "")
        if character == "," and conventional != ",":
            return in_table | ({"."} if conventional else {".", ","})
        # The character is probably a decimal separator, but 1.200 next to 950 may be 1200, as may
        # 1.200 among semicolons. Decimals in another column settle that, except for a price next to
        # 950, because prices are often pasted from another source.
        has_three_digits = name in self.three_digit_columns
        is_resolved = character in in_table and not (parsed.unit and has_three_digits)
        is_unconventional = conventional not in (None, character)
        may_be_thousands = (is_unconventional or has_three_digits) and not is_resolved
        return in_table | ({".", ","} if may_be_thousands else {character})

    def build_error(self, name: Hashable, text: str) -> Error:
        """Return an error that shows the ambiguous cell `text` and the evidence against it."""
        evidence = {}  # one cell for each separator, preferably from the same column
        for other in *self.observed_separators, name:
            for separator, cell in self.observed_separators[other].items():
                evidence[separator] = f", and {other!r} has {cell!r}"
        observed = _merge_unique(self.observed_separators[c] for c in self.ambiguous_columns)
        hint: str | Template = "write them as plain numbers, such as 1234.5"
        if self.dialect.decimal or len(observed) > 1:
            hint = "write all the numbers with one decimal separator"
        elif self.dialect.delimiter:
            hint = t"pass {_Option('decimal', ',')} or {_Option('decimal', '.')}"
        return Error(
            t"in column {name!r}, {text!r} may have a decimal or a thousands separator"
            t"{''.join(evidence.values())}; {hint}"
        )


def _select_evidence(plain_texts: Sequence[str]) -> dict[str, _ParsedNumber]:
    """Parse one ambiguous and one unambiguous cell of `plain_texts`; others add no evidence."""
    is_ambiguous = re.compile(_THREE_DECIMALS).fullmatch
    with_point = [text for text in plain_texts if "." in text and text != "."]
    three_digits = filter(re.compile(_THREE_DIGITS).fullmatch, plain_texts if with_point else ())
    ambiguous = filter(is_ambiguous, with_point)
    unambiguous = chain(filterfalse(is_ambiguous, with_point), three_digits)
    return _parse_formatted_numbers([*islice(ambiguous, 1), *islice(unambiguous, 1)])


class _ColumnProfile:
    """A classification of the distinct values of a normalized training column.

    parsed_numbers      the formatted numbers, which all have the same `unit`
    non_numeric_values  the values that are neither numbers nor NA tokens
    number_like_units   if there are such values, the unit of each value like '12 kg' or '<0.1'
    is_numeric          whether the column is numeric, so that a non-numeric value is an error
    """

    def __init__(self, column: _Column, dialect: _CsvDialect) -> None:
        values = column.values[1:]
        self.column = column
        self.parsed_numbers: dict[str, _ParsedNumber] = {}
        self.unit = ""
        self.non_numeric_values = []
        self.number_like_units: dict[object, str] = {}
        if not _parse_plain_numbers(values):
            others = [value for value in values if _parse_plain_number(value) is None]
            self.non_numeric_values = [value for value in others if not _is_na_token(value)]

        may_be_formatted = self.non_numeric_values or dialect.decimal == ","
        # Testing a sample first avoids parsing every value of a text column.
        if may_be_formatted and any(_find_unit(v) is not None for v in _sample_values(values)):
            parsed_numbers = _parse_formatted_numbers(column.list_texts())
            self.parsed_numbers, self.unit = self.select_common_unit(parsed_numbers)
            self.non_numeric_values = [
                value for value in self.non_numeric_values if value not in self.parsed_numbers
            ]
            if self.non_numeric_values:
                self.number_like_units = _find_units(column.list_non_na_values())
        self.is_numeric = not self.non_numeric_values or self.is_mostly_numeric()

    def select_common_unit(
        self, numbers: dict[str, _ParsedNumber]
    ) -> tuple[dict[str, _ParsedNumber], str]:
        """Return those of `numbers` that measure one quantity, and their unit."""
        units = _collect_units(numbers)
        if len(units) > 1 or not self.has_many_numbers(
            len(numbers)
        ):  # a word is no unit, as in 5more
            numbers = {text: n for text, n in numbers.items() if not n.has_word_unit}
            units = _collect_units(numbers)
        has_conflict = len(units - {""}) > 1 or units == {"%", ""}  # $5 and €5, or 5% and 0.8
        are_list_markers = all(text.startswith("(") for text in numbers)  # (1) and (2)
        if has_conflict or are_list_markers:
            return {}, ""
        return numbers, max(units, default="")

    def has_many_numbers(self, number_count: int) -> bool:
        """Return whether `number_count` distinct numbers are too many to be categories."""
        if number_count > _MAX_CATEGORY_NUMBERS:
            return True
        with_one_other = number_count + 1
        return with_one_other >= _MIN_ROWS_FOR_UNIQUE and self.column.is_unique()

    def is_mostly_numeric(self) -> bool:
        """Return whether the column is numeric in spite of its non-numeric values."""
        if not self.number_like_units:
            return False
        values = self.column.list_non_na_values()
        number_count = len(self.number_like_units)
        if number_count == len(values) and set(self.number_like_units.values()) == {"%", ""}:
            return True
        numbers = set(values) - set(self.non_numeric_values)
        has_fractions = any((_guess_number(number) or 0) % 1 > 0 for number in numbers)
        minimum = 0.5 if has_fractions else _MIN_NUMERIC_PROPORTION  # integers may be ticket codes
        if number_count > _MAX_GRADE_NUMBERS and number_count >= minimum * len(values):
            return True
        if not self.has_many_numbers(len(numbers)):
            return False
        allowed = round((1 - _MIN_NUMERIC_PROPORTION) * self.column.count_rows(values), _DECIMALS)
        return self.column.count_rows(self.non_numeric_values) <= max(1, allowed)

    def infer_number_format(self, detector: _DecimalSeparatorDetector) -> _NumberFormat:
        """Return the format of the column's numbers, starting from any that `read_csv` found."""
        separator = detector.get_separator(self.column.name)
        decimal, thousands, unit = detector.formats[self.column.name]
        for parsed in self.parsed_numbers.values():
            own_separator = parsed.choose_separator(separator)
            if own_separator in parsed.separators and decimal != ",":
                decimal = own_separator
            thousands = parsed.separators.replace(own_separator, "") or thousands
        if not decimal and detector.dialect.decimal != thousands:
            decimal = detector.dialect.decimal or ""
        return _NumberFormat(decimal, thousands, self.unit or unit)

    def list_plain_values(self, detector: _DecimalSeparatorDetector) -> list[Any]:
        """Return the column's non-missing values, with each formatted number as a float."""
        separator = detector.get_separator(self.column.name)
        values = self.column.values[1:]
        numbers = {text: float(n.get_digits(separator)) for text, n in self.parsed_numbers.items()}
        return [numbers.get(value, value) for value in values] if numbers else values

    def build_error(self, is_included: Sequence[int]) -> Error:
        """Return an error for a non-numeric value, preferably one without the most frequent unit.

        `is_included` says which rows of the table are in the column.
        """
        usual_unit = _find_argmax(Counter(self.number_like_units.values()))
        values = self.non_numeric_values
        value = next((v for v in values if self.number_like_units.get(v) != usual_unit), values[0])
        row_number = self.column.find_row_number(value, is_included)
        return Error(
            t"column {self.column.name!r} is numeric, but data row {row_number} has the value"
            t" {value!r:.60}; write plain numbers or use one unit, list the value in"
            t" {_Option('missing', ...)}, or list the column in {_Option('categorical', ...)}"
        )


def _detect_separators(
    profiles: Iterable[_ColumnProfile], table: _Table
) -> _DecimalSeparatorDetector:
    """Resolve the decimal separator of `table`, using only the evidence in `profiles`."""
    detector = _DecimalSeparatorDetector(table.dialect, table.hint.number_formats)
    for profile in profiles:
        column = profile.column
        if profile.parsed_numbers:
            detector.observe_cells(column.name, profile.parsed_numbers)
        elif table.dialect.delimiter and not profile.non_numeric_values:  # CSV's 1.200 is ambiguous
            detector.observe_cells(column.name, _select_evidence(column.values[1:]))
    detector.resolve_separators()
    return detector


def _collect_units(numbers: dict[str, _ParsedNumber]) -> set[str]:
    """Return the units of the nonzero `numbers`, including "" if one has no unit."""
    return {parsed.unit for parsed in numbers.values() if float(parsed.get_digits())}


def _find_unit(value: object) -> str | None:
    """Return the unit, possibly "", of a value like 5, '12 kg' or '<0.1'; otherwise None."""
    if _parse_plain_number(value) is not None:
        return ""
    parsed = isinstance(value, str) and _parse_formatted_number(value.strip("<>≤≥=~+-* "))
    return parsed.unit if parsed else None


def _find_units(values: Iterable[object]) -> dict[object, str]:
    """Map each number-like item of `values` to its unit."""
    units = {value: unit for value in values if (unit := _find_unit(value)) is not None}
    if len(set(units.values()) - {""}) > _MAX_UNITS:
        return {value: unit for value, unit in units.items() if not unit}
    return units


def _sample_values(values: list[Any]) -> list[Any]:
    """Return at most `_PROFILE_SAMPLE_SIZE` evenly spaced items of `values`."""
    return values[:: ceil(len(values) / _PROFILE_SAMPLE_SIZE) or 1]


# === Inference: attribute types ===


class _TypedColumn(NamedTuple):
    """An attribute, and its column of converted values in sorted order."""

    attribute: _Attribute
    column: _Column


def _infer_types(
    table: _Table, names: list[Hashable], options: _FitOptions, is_included: Sequence[int]
) -> tuple[list[_TypedColumn], dict[Hashable, _ColumnProfile]]:
    """Type the included rows of the columns `names`. Also return the profiles that were needed."""
    markers = _build_markers(options.missing)
    columns = [table.columns[name].normalize_values(markers) for name in names]
    if 0 in is_included:
        columns = [column.select_rows(is_included) for column in columns]
    ordered = {name: v for name, v in table.ordered.items() if name not in options.categorical}
    ordered.update(options.ordered)
    declared = {*options.categorical, *table.categorical, *ordered, *options.dates}
    profiles = {c.name: _ColumnProfile(c, table.dialect) for c in columns if c.name not in declared}
    detector = _detect_separators([p for p in profiles.values() if p.is_numeric], table)
    typed_columns = []
    for column in columns:
        typed = None
        if column.name in options.dates:
            typed = _encode_dates(column, options.dates[column.name], markers, is_included)
        elif column.name in ordered:
            typed = _encode_ordinal(column, ordered[column.name], markers, is_included)
        elif (profile := profiles.get(column.name)) and not profile.non_numeric_values:
            typed = _encode_numeric(profile, detector, markers)
        typed_columns.append(typed or _encode_categorical(column, markers))
    return typed_columns, profiles


def _check_profile(profile: _ColumnProfile, is_included: Sequence[int]) -> None:
    """Raise an error if the column holds quantities that cannot be read as numbers."""
    if any(map(_is_timedelta, _sample_values(profile.non_numeric_values))):
        raise Error(
            t"column {profile.column.name!r} contains timedeltas; convert them to numbers, such as"
            t" seconds, or list the column in {_Option('categorical', ...)}"
        )
    if profile.is_numeric and profile.non_numeric_values:
        raise profile.build_error(is_included)


def _is_timedelta(value: object) -> bool:
    """Return whether `value` is a timedelta of Python, NumPy or pandas."""
    return not isinstance(value, str) and "timedelta" in type(value).__name__.lower()


def _encode_numeric(
    profile: _ColumnProfile, detector: _DecimalSeparatorDetector, markers: _Markers
) -> _TypedColumn | None:
    """Return the column as numbers, or None if it has none or they are codes such as '007'."""
    column = profile.column
    plain_attribute = _NumericAttribute(column.name, markers, column.is_optional)
    numbers = plain_attribute.convert_column(profile.list_plain_values(detector), ".")
    present = [number for number in numbers if number is not None]
    has_fractions = not all(map(float.is_integer, filter(isfinite, present)))
    if not present or (not has_fractions and any(map(_has_leading_zero, column.list_texts()))):
        return None
    if -inf in present:  # no finite threshold separates it from the lowest finite float
        numbers = [-sys.float_info.max if number == -inf else number for number in numbers]
    number_format = profile.infer_number_format(detector)
    if has_fractions and not number_format.decimal and number_format.thousands != ".":
        number_format = number_format._replace(decimal=".")
    return _TypedColumn(
        _NumericAttribute(column.name, markers, column.is_optional, number_format, has_fractions),
        column.replace_values([None, *numbers], key=float),
    )


def _encode_categorical(column: _Column, markers: _Markers) -> _TypedColumn:
    column = _merge_categories(
        column.replace_values(list(map(_convert_to_category, column.values)))
    )
    is_exact = bool(_find_near_duplicates(column.values[1:]))
    return _TypedColumn(
        _CategoricalAttribute(column.name, markers, column.is_optional, is_exact), column
    )


def _convert_to_category(value: object) -> object:
    """Return a date or a time as ISO text, which a model can store; otherwise `value`."""
    return str(value) if hasattr(value, "isoformat") else value


def _encode_ordinal(
    column: _Column, levels: list[Any], markers: _Markers, is_included: Sequence[int]
) -> _TypedColumn:
    levels = [_normalize_cell(_convert_to_category(level), markers) for level in levels]
    levels = [level for level in dict.fromkeys(levels) if level is not None]
    attribute = _OrdinalAttribute(column.name, markers, column.is_optional, levels)
    values = list(map(_CategoryMatcher(levels, attribute.is_exact).find_category, column.values))
    ranks = dict(zip(levels, count()))
    for cell, value in zip(column.values[1:], values[1:]):
        if value not in ranks:
            raise Error(
                t"data row {column.find_row_number(cell, is_included)}: column {column.name!r} has"
                t" {cell!r:.60}, which is not one of its levels ({_format_list(levels)}); add it to"
                t" {_Option('ordered')}, or list it in {_Option('missing', ...)}"
            )
    return _TypedColumn(attribute, column.replace_values(values, key=ranks.get))


def _encode_dates(
    column: _Column, date_format: str | None, markers: _Markers, is_included: Sequence[int]
) -> _TypedColumn:
    attribute = _DateAttribute(column.name, markers, column.is_optional, date_format)
    example = _Option("dates", {column.name: _EXAMPLE_DATE_FORMAT})
    hint: str | Template = t"give its format, as in {example}"
    if date_format:
        hint = "correct the value or the format, which must include any time"
    days = []
    for cell in column.values:
        try:
            days.append(attribute.convert_value(cell))
        except Error as error:
            raise Error(
                t"data row {column.find_row_number(cell, is_included)}: {error}; {hint}, or list"
                t" the value in {_Option('missing', ...)}"
            ) from None
    return _TypedColumn(attribute, column.replace_values(days, key=date.toordinal))


def _encode_frequencies(table: _Table, name: Hashable) -> list[int]:
    """Return the frequency of each row of `table`, from the column `name`."""
    column = table.get_column(name).normalize_values()
    profile = _ColumnProfile(column, table.dialect)
    values = [None, *profile.list_plain_values(_detect_separators([profile], table))]
    counts = {}
    for code in dict.fromkeys(column.codes):
        try:
            counts[code] = _parse_frequency(values[code])
        except Error as error:
            raise _build_frequency_error(name, column.codes.index(code) + 1, error) from None
    frequencies = list(map(counts.__getitem__, column.codes))
    if not 0 < sum(frequencies) < _MAX_EXACT_INTEGER:
        raise Error(f"the frequencies in {name!r} must total between 1 and 2**53")
    return frequencies


def _build_frequency_error(name: Hashable, row_number: int, error: Error) -> Error:
    return Error(f"data row {row_number}: the frequency in {name!r} is {error}")


def _merge_categories(column: _Column) -> _Column:
    """Return the normalized `column` as sorted categories, in which 7, '7' and '7.0' are equal."""
    values = column.values
    non_texts = [value for value in values[1:] if not isinstance(value, str)]
    if non_texts:
        values = list(map(_CategoryMatcher(non_texts).find_category, values))

    # An integer with several text representations takes the shortest.
    zero_padded = [v for v in values if isinstance(v, str) and v.endswith("0") and "." in v]
    shortest = dict(zip(values, values))
    replacements = {}
    for text in sorted(zero_padded, key=len):
        if match := re.fullmatch(r"(-?\d+)\.0+", text):
            replacements[text] = shortest.setdefault(match[1], text)
    values = [replacements.get(value, value) for value in values]

    numbers = {value for value in non_texts if _parse_plain_number(value) is not None}
    return column.replace_values(values, key=lambda v: (0, v) if v in numbers else (1, str(v)))


def _encode_labels_or_groups(raw_column: _Column, markers: _Markers) -> _Column:
    """Return a column of labels or groups as categories. Among numbers, NA tokens are missing."""
    column = raw_column.normalize_values(markers)
    if _are_plain_numbers(column.list_non_na_values()):
        column = column.replace_values([None if _is_na_token(v) else v for v in column.values])
    return _merge_categories(column)


class _CategoricalRows(list[Row]):
    """The result of `_read_categorical_rows`, which one formula can pass to another unchanged."""


def _read_categorical_rows(
    rows: Rows, target: Hashable, attributes: list[Hashable] | None
) -> tuple[list[Row], Hashable]:
    """Return `rows` with `target` and `attributes` (all, if None) as categories, and the target."""
    if isinstance(rows, _CategoricalRows):
        return rows, target
    for name in attributes or ():
        _validate_name("attribute", name)
    table = _read_table(rows, target, lambda name: attributes is None or name in attributes)
    names = [*(table.columns if attributes is None else attributes), table.target]
    columns = {name: _merge_categories(table.get_column(name).normalize_values()) for name in names}
    return _CategoricalRows(_iterate_rows(columns)), table.target


# === Inference: identifiers ===
#
# A column that identifies rows has the highest possible gain and no predictive value. It would
# also leak people's names into every export. Such columns are detected and excluded.

_MIN_IDENTIFIER_VALUES = 10  # fewer distinct numbers, dates or repeated ids may be categories
_SMALL_TABLE_ROWS = 50  # in a smaller table, a measurement may run from 1 to n
_HIGH_CARDINALITY = 50  # up to this many distinct values may be categories, however rare each is
# A singleton is a value that occurs once. They are 16% of the rows for surnames, and at most 2%
# for real categories.
_MAX_SINGLETON_PROPORTION = 0.06
_MAX_SINGLETON_PROPORTION_IF_FEW = 0.8  # for a low cardinality,
_MIN_ROWS_FOR_SINGLETONS = 20  # given this many rows
_MAX_ROWS_PER_SERIAL = 5  # a sample number may restart in each of a few groups
_MIN_ROWS_PER_CATEGORY = 20  # with fewer rows per value, a column named as an id is one
# Text is categorical if values with that many rows cover this proportion of it. The most frequent
# value does not count, since free text often has a placeholder.
_MIN_FREQUENT_PROPORTION = 0.25

# The density of distinct integers is their count divided by their median spacing. Measurements
# this dense would contain repeats, so integers without repeats were assigned.
_MIN_SERIAL_DENSITY = 20

# These patterns match the result of `_split_words`.
_ID_NAME = (
    r"id( .*)?|.* id"
    r"|(.* )?(employee|customer|user|passenger|patient|student|client|member|account|order|invoice"
    r"|ticket|product|item|transaction|record|row|serial|sample|case|roll|lead|contact|prospect"
    r"|visitor|session|subject|participant|respondent|applicant|application|policy|claim|loan"
    r"|booking|reservation|device|emp|cust|subj|resp|sr|sl|s(?!nr))"
    r"( file)? ?(id|number|num|no|nr|key)"
)
_INDEX_NAME = (  # includes the empty name
    r"|(row ?)?(index|idx|names?)|unnamed 0|row|no|nr|obs|key|date|(.* )?(uid|timestamp)"
    r"|case|record|subject|patient|participant|respondent"
)
_ID_SUFFIX_NAME = (  # for a name in capitals, such as HHID, but not these English words
    r"(?!.*(aid|bid|acid|lipid|humid|valid|fluid|liquid|solid|covid|oid|grid|brid|rapid|mid)$).*id"
)
_SERIAL_SUFFIXES = "no", "nr", "num", "number", "code"

_WEEKDAY = r"((mon|tue|wed|thu|fri|sat|sun)\w*,?\s)"
_TIME_PATTERN = r"(?i)\d\d?(:\d\d){1,2}(\.\d+|[ap]m)?([ ,+].*)?"
_DATE_PATTERN = rf"""(?ix)
    {_WEEKDAY}?
    ( \d{{4}} [-/.] \d\d? [-/.] \d\d?                           # 2024-03-01
    | \d\d? [-/] \d\d? [-/] \d{{2,4}}                           # 1/3/24
    | \d\d? \. \d\d? \. \d{{4}} | (\d\d\.){{2}} \d\d            # 1.3.2024, 01.03.24
    | (19|20) \d\d [-/] [01] \d                                 # 2024-03
    | \d+ (st|nd|rd|th)? [-/.\s]* {_MONTH} ([-/.]? \d+)?        # 1st March
    | {_MONTH} [-/.\s]+ \d+ (st|nd|rd|th | [-/] \d+)?           # March 1st
    )
    ([\st,+] .*)?                                               # a year or a time
"""
_DAY = r"(0?[1-9]|[12]\d|3[01])"
_MONTH_NUMBER = r"(0?[1-9]|1[0-2])"
_FULL_DATE_PATTERN = rf"""(?ix)
    {_WEEKDAY}?
    ( \d{{4}} [-/.] {_MONTH_NUMBER} [-/.] {_DAY}
    | ( {_DAY} [-/] {_MONTH_NUMBER} | {_MONTH_NUMBER} [-/] {_DAY} ) [-/] (\d\d){{1,2}}
    | {_DAY} \. {_MONTH_NUMBER} \. \d{{4}}
    | ( {_DAY} (st|nd|rd|th)? [-/.\s]* {_MONTH} | {_MONTH} [-/.\s]+ {_DAY} (st|nd|rd|th)? )
      [-/.,\s]+ (\d\d){{1,2}}
    )
    ([\st] \d.*)?                                              # a time
"""
_DATE_REASON = "it contains dates"


def _detect_identifiers(
    typed_columns: list[_TypedColumn], labels: _Column, table: _Table, keep: Collection[Hashable]
) -> dict[Hashable, str]:
    """Map the name of each column to exclude to the reason. The columns in `keep` are exempt.

    If no column would remain, the numeric ones are kept, since they leak no names. If none is
    numeric, all are kept.
    """
    reasons = {typed.column.name: _find_exclusion_reason(typed) for typed in typed_columns}
    if typed_columns and _is_row_number(typed_columns[0], table):
        first, *others = [typed.column for typed in typed_columns]
        remaining = [column for column in others if not reasons[column.name]]
        if (
            len(labels.codes) >= _SMALL_TABLE_ROWS
            or _is_index_name(first.name)
            or (first.is_unique() and _is_determined_by(labels, remaining))
        ):
            reasons[first.name] = "it looks like a row number (first column, from 1 to n)"
    reasons.update(dict.fromkeys(reasons.keys() & keep))
    if all(reasons.values()):
        numeric = [a.name for a, _ in typed_columns if isinstance(a, _NumericAttribute)]
        reasons.update(dict.fromkeys(numeric or reasons))
    return {name: reason for name, reason in reasons.items() if reason}


def _find_exclusion_reason(typed: _TypedColumn) -> str | None:
    """Return why the column is an identifier or a date, regardless of other columns; or None."""
    attribute, column = typed
    if isinstance(attribute, _OrdinalAttribute | _DateAttribute):
        return None
    if type(attribute) is _CategoricalAttribute and _has_only_full_dates(column):
        return _DATE_REASON
    if column.distinct_count < _MIN_ROWS_FOR_UNIQUE:
        return None
    has_fractions = isinstance(attribute, _NumericAttribute) and attribute.has_fractions
    if not has_fractions and _is_repeated_id(column):
        return (
            "it looks like an identifier (named as one, with few rows per value). To keep each"
            " value's rows in one fold, make it the group in cross-validation"
        )
    if not isinstance(attribute, _NumericAttribute):
        return _find_text_exclusion_reason(column)
    if _is_serial_number(column, has_fractions):
        return "it looks like an identifier (named as one, with few or no repeated numbers)"
    return None


def _find_text_exclusion_reason(column: _Column) -> str | None:
    row_count = column.count_present()
    is_mostly_distinct = column.distinct_count > row_count / 2
    has_high_cardinality = column.distinct_count > _HIGH_CARDINALITY
    is_varied = has_high_cardinality or is_mostly_distinct  # otherwise, times are recurring slots
    if _is_mostly_matched(column, _DATE_PATTERN):
        return _DATE_REASON
    if is_varied and _is_mostly_matched(column, _TIME_PATTERN):
        return "it contains times"
    if column.distinct_count == row_count:
        return "it looks like an identifier (text, all distinct)"
    if is_varied:
        sizes = [size for code, size in Counter(column.codes).most_common() if code]
        frequent_count = sum(size for size in sizes[1:] if size >= _MIN_ROWS_PER_CATEGORY)
        if frequent_count > _MIN_FREQUENT_PROPORTION * row_count:
            return None
        singleton_count = sizes.count(1)
        limit = max(_HIGH_CARDINALITY, _MAX_SINGLETON_PROPORTION * row_count)
        if row_count >= _MIN_ROWS_FOR_SINGLETONS:
            limit = min(limit, _MAX_SINGLETON_PROPORTION_IF_FEW * row_count)
        if singleton_count > limit or (has_high_cardinality and is_mostly_distinct):
            return "it looks like an identifier (text, with many values that occur once)"
    return None


def _split_words(name: Hashable) -> str:
    """Return a column `name` as lowercase words: 'PassengerId' becomes 'passenger id'."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", str(name)).strip().lower()


def _is_repeated_id(column: _Column) -> bool:
    """Return whether `column` is named as an id and has few rows per value, as patients do."""
    distinct_count = column.distinct_count
    if distinct_count < _MIN_IDENTIFIER_VALUES:
        return False
    if not distinct_count < column.count_present() < distinct_count * _MIN_ROWS_PER_CATEGORY:
        return False
    return bool(re.fullmatch(_ID_NAME, _split_words(column.name))) or _has_id_suffix(column.name)


def _has_id_suffix(name: Hashable) -> bool:
    return str(name).endswith("ID") and bool(re.fullmatch(_ID_SUFFIX_NAME, _split_words(name)))


def _is_index_name(name: Hashable) -> bool:
    """Return whether `name` is a usual name for an id or a row number."""
    words = _split_words(name)
    return bool(re.fullmatch(_INDEX_NAME, words) or re.fullmatch(_ID_NAME, words))


def _has_only_full_dates(column: _Column) -> bool:
    """Return whether every value has a day, a month and a year."""
    texts = list(map(str, _sample_values(column.list_non_na_values())))
    has_years = bool(texts) and all(sum(map(str.isdigit, text)) > 2 for text in texts)  # is fast
    return has_years and all(re.fullmatch(_FULL_DATE_PATTERN, text) for text in texts)


def _is_mostly_matched(column: _Column, pattern: str) -> bool:
    """Return whether most of the distinct values, and more than a few, match `pattern`."""
    texts = [str(value) for value in _sample_values(column.values[1:])]
    match_count = sum(1 for text in texts if not text.isalpha() and re.fullmatch(pattern, text))
    return match_count >= _MIN_IDENTIFIER_VALUES and match_count > len(texts) / 2


def _is_serial_number(column: _Column, has_fractions: bool) -> bool:
    """Return whether the numbers identify rows. Measurements can be distinct, so names count."""
    values = column.values[1:]
    if len(values) < _MIN_IDENTIFIER_VALUES:
        return False
    words = _split_words(column.name)
    if has_fractions:
        return (not words or words.endswith("timestamp")) and column.is_unique()
    if _is_index_name(column.name):
        is_consecutive = values[-1] - values[0] < len(values)
        rows_per_value = _MAX_ROWS_PER_SERIAL if is_consecutive else 2
        minimum = max(_HIGH_CARDINALITY, column.count_present() / rows_per_value)
        return column.is_unique() or len(values) > minimum
    has_suffix = words.endswith(_SERIAL_SUFFIXES) or _has_id_suffix(column.name)
    if has_suffix and column.is_unique():
        spacings = sorted(_list_differences(values))
        return len(values) / spacings[len(spacings) // 2] >= _MIN_SERIAL_DENSITY
    return False


def _is_row_number(typed: _TypedColumn, table: _Table) -> bool:
    """Return whether this is the first column of `table`, with distinct integers from 1 to n."""
    attribute, column = typed
    if not isinstance(attribute, _NumericAttribute) or column.name != next(iter(table.columns)):
        return False
    row_count = len(table.get_column(table.target).codes)  # including unlabeled rows
    is_complete = not attribute.has_fractions and column.distinct_count == len(column.codes)
    return is_complete and 1 <= column.values[1] and column.values[-1] <= row_count


def _is_determined_by(labels: _Column, columns: Iterable[_Column]) -> bool:
    """Return whether rows that are equal in `columns` always have the same label."""
    codes = [column.codes for column in columns]
    return len(set(zip(*codes))) == len(set(zip(*codes, labels.codes)))


# === Inference: datasets ===

_MAX_CLASSES = 1_000
_COUNT_NAMES = {"freq", "frequency", "count", "counts", "n"}
_COUNT_NAMES |= {"cnt", "count(*)", "count(1)", "count_star()", "len"}  # from SQL and polars
_FEW_CLASSES = 10  # up to this many classes never get a note
_MANY_NUMERIC_CLASSES = 20  # with more, a numeric target is probably a measurement


class _Dataset(NamedTuple):
    """The labeled rows of a table, typed and encoded for training."""

    schema: _Schema
    columns: list[_Column]  # one for each attribute; codes are in the order of the values
    labels: _Column
    options: _FitOptions
    notes: list[str]
    excluded_names: list[Hashable]
    frequencies: Sequence[int]  # of each row, and never 0; or empty if each row counts once
    groups: Sequence[int]  # an id for each row's group, or empty if there is no group column

    @property
    def classes(self) -> list[Any]:
        return self.labels.values[1:]

    def compute_class_weights(self) -> _ClassWeights:
        counts = Counter(range(1, len(self.labels.values)))  # without weights, any totals will do
        if self.options.balance or self.options.costs:
            counts = _count_items(self.labels.codes, self.frequencies)
        totals = {code - 1: row_count for code, row_count in sorted(counts.items())}
        return _ClassWeights(self.options, self.classes, totals)

    def list_warnings(self) -> list[str]:
        """Return a warning that lists `excluded_names`, since programs seldom read notes."""
        if not self.excluded_names:
            return []
        return [
            f"Excluded {', '.join(map(repr, self.excluded_names))}: identifiers and dates do not"
            " generalize to new rows as categories. To use them, pass keep=[...] or dates=[...]; to"
            " omit them, ignore=[...]."
        ]

    def exclude_rows(self, test_counts: Sequence[int]) -> _Dataset:
        """Return the dataset without `test_counts` observations of each row."""
        counts = list(map(sub, self.frequencies or repeat(1), test_counts))
        return self._replace(
            columns=[column.select_rows(counts) for column in self.columns],
            labels=self.labels.select_rows(counts),
            frequencies=self.frequencies and list(filter(None, counts)),
            groups=list(compress(self.groups, counts)),
        )


def _encode_dataset(table: _Table, options: _FitOptions, group: Hashable = None) -> _Dataset:
    """Drop the unlabeled rows of `table`, infer the column types, and exclude identifiers.

    `group` names the column of cross-validation groups, which is not an attribute.
    """
    target = table.get_column(table.target)
    if not target.codes:
        raise Error(_NO_ROWS_MESSAGE)
    names = _list_candidate_names(table, options, group)
    options = options._replace(missing=_merge_unique([options.missing, table.hint.missing]))
    markers = _build_markers(options.missing)
    frequencies = [] if options.frequency is None else _encode_frequencies(table, options.frequency)
    labels = _encode_labels(target, markers)
    notes = list(table.hint.notes)
    is_included: Sequence[int] = labels.codes  # for each row of the table
    if 0 in is_included:
        notes.append(_describe_unlabeled_rows(table, labels, markers))
        labels = labels.select_rows(is_included)

    typed_columns, profiles = _infer_types(table, names, options, is_included)
    reasons = {}
    if options.attributes is None:
        reasons = _detect_identifiers(typed_columns, labels, table, options.keep)
    if 0 in frequencies:  # such rows count toward identifiers, but not toward types or classes
        labels = labels.select_rows(list(compress(frequencies, is_included)))
        is_included = list(map(min, is_included, frequencies))
        if not labels.codes:
            raise Error(_NO_ROWS_MESSAGE)
        typed_columns, profiles = _infer_types(table, names, options, is_included)
    for name, profile in profiles.items():
        if name not in reasons or not _is_index_name(name):  # an id may be '60a', unlike a quantity
            _check_profile(profile, is_included)
    typed_columns = [typed for typed in typed_columns if typed.column.name not in reasons]
    columns = [column for _, column in typed_columns]
    if options.frequency is None:
        _check_for_counts(table, options, columns, labels)

    for name, reason in reasons.items():
        option = "dates, or in keep for categories" if reason == _DATE_REASON else "keep"
        notes.append(
            f"Excluded column {name!r}: {reason}. To use it, list it in the option {option}."
        )
    notes += _list_parsing_notes(typed_columns, profiles)
    notes += _list_category_notes(typed_columns, labels)
    return _Dataset(
        _Schema(
            labels.name, {attribute.name: attribute for attribute, _ in typed_columns}, markers
        ),
        columns,
        labels,
        options.resolve_costs(labels.values[1:]),
        notes,
        list(reasons),
        list(compress(frequencies, is_included)),
        [] if group is None else _encode_groups(table.get_column(group), markers, is_included),
    )


def _check_for_counts(
    table: _Table, options: _FitOptions, columns: list[_Column], labels: _Column
) -> None:
    """Reject a contingency table, whose counts would be mistaken for an attribute or the target."""
    chosen = {*options.keep, *(options.attributes or ()), *options.categorical, *options.ordered}
    for column in [*columns, labels] if table.has_default_target else columns:
        if str(column.name).lower() not in _COUNT_NAMES or column.name in chosen:
            continue
        numbers = list(map(_guess_number, column.values[1:]))
        if not all(n is not None and n >= 0 and n.is_integer() for n in numbers):
            continue
        others = [other for other in [*columns, labels] if other is not column]
        sizes = [len(set(other.codes)) for other in others]
        row_count = len(labels.codes)
        is_dense = sum(size > 1 for size in sizes) >= 2 and prod(sizes) <= 2 * row_count
        if numbers and is_dense and len(set(zip(*[c.codes for c in others]))) == row_count:
            raise Error(
                t"this looks like a contingency table, with counts in {column.name!r}; pass"
                t" {_Option('frequency', column.name)} to use them as counts, or list the column in"
                t" {_Option('ignore')} to omit it, or in {_Option('keep')} to use it as it is"
            )


def _encode_groups(column: _Column, markers: _Markers, is_included: Sequence[int]) -> list[int]:
    """Return a group id for each included row. A row with a missing value is its own group."""
    codes = compress(_encode_labels_or_groups(column, markers).codes, is_included)
    return [code or -row_number for row_number, code in enumerate(codes, 1)]


def _list_candidate_names(table: _Table, options: _FitOptions, group: Hashable) -> list[Hashable]:
    """Check the column names in `options`, and return those of the possible attributes."""
    for option in "attributes", "ignore", "keep", "categorical", "ordered", "dates":
        for name in getattr(options, option) or ():
            table.get_column(name)
    roles = {table.target: "target"}
    for role, name in ("group", group), ("frequency", options.frequency):
        if name is not None:
            if table.get_column(name).name in roles:
                raise Error(
                    t"{name!r} is the {role}, so it cannot be the {roles[name]}; choose another"
                    t" column with {_Option(roles[name], ...)}"
                )
            roles[name] = role
    for option in "attributes", "ordered", "dates":
        for name in roles.keys() & (getattr(options, option) or ()):
            raise Error(
                t"{name!r} cannot be both the {roles[name]} and an attribute; remove it from"
                t" {_Option(option)}"
            )
    return [name for name in table.columns if name not in roles and options.is_candidate(name)]


def _encode_labels(target: _Column, markers: _Markers) -> _Column:
    """Return the `target` column with its classes in text order."""
    column = _encode_labels_or_groups(target, markers)
    hint = t"choose another column with {_Option('target', ...)}"
    if not column.distinct_count:
        raise Error(t"no row has a label in {column.name!r}; {hint}")
    if column.distinct_count > _MAX_CLASSES:
        raise Error(
            t"the target {column.name!r} has {column.distinct_count:,} values, over the limit of"
            t" {_MAX_CLASSES:,} classes; bin them, or {hint}"
        )
    # Callers compare predictions with their own labels, so a label keeps its original whitespace.
    # Of several originals, the shortest is used, and then the first in text order.
    originals: dict[str, str] = {}
    for text in sorted(target.list_texts(), key=lambda text: (len(text), text)):
        originals.setdefault(_normalize_text(text), text)
    return column.replace_values([originals.get(label, label) for label in column.values], key=str)


def _describe_unlabeled_rows(table: _Table, labels: _Column, markers: _Markers) -> str:
    """Return a note on the skipped rows, or raise an error if `markers` left only one class."""
    target = table.get_column(table.target)
    marked = [
        *table.hint.marked_values.get(target.name, ()),
        *target.normalize_values().list_removed_values(target.normalize_values(markers)),
    ]
    cause = f", since {_format_list(marked)} means missing in every column" if marked else ""
    if marked and labels.distinct_count == 1:
        raise Error(
            f"the target {labels.name!r} has only one class left{cause}; leave the other columns'"
            " missing cells blank instead, or name the classes in words"
        )
    return f"Skipped {_format_count(labels.codes.count(0), 'row')} with no label{cause}."


def _list_parsing_notes(
    typed_columns: list[_TypedColumn], profiles: dict[Hashable, _ColumnProfile]
) -> list[str]:
    """Return notes on numbers that were parsed in a way that the user may not expect."""
    names_by_description = defaultdict(list)
    for typed in typed_columns:
        if profile := profiles.get(typed.column.name):
            for description in _describe_parsing(typed, profile):
                names_by_description[description].append(typed.column.name)
    return [f"Read {_format_list(names)} as {how}." for how, names in names_by_description.items()]


def _describe_parsing(typed: _TypedColumn, profile: _ColumnProfile) -> Iterator[str]:
    """Yield completions of the sentence 'Read this column as'."""
    attribute, column = typed
    if isinstance(attribute, _NumericAttribute):
        decimal, _, unit = attribute.number_format
        if decimal == ",":
            yield "decimals, so 1,2 is 1.2. To keep such text, make it categorical"
        if unit == "%":
            yield "percentages, so 12% is 12, not 0.12"
        elif unit and not re.fullmatch(_UNIT_SYMBOL, unit):
            yield f"numbers, with the unit {unit!r}"
    elif column.distinct_count > _MAX_CATEGORY_NUMBERS:
        if profile.is_numeric:
            yield "categorical: some of its numbers have a leading zero"
        elif len(profile.number_like_units) > _MAX_CATEGORY_NUMBERS:
            text_count = profile.column.count_rows(profile.non_numeric_values)
            if len(set(profile.number_like_units.values()) - {""}) > 1:
                yield "categorical: its units differ"
            else:
                proportion = _format_percent(1 - text_count / column.count_present())
                yield f"categorical: only {proportion} is numeric"


def _list_category_notes(typed_columns: list[_TypedColumn], labels: _Column) -> Iterator[str]:
    """Yield notes on categories and classes that are valid, but may be unintended."""
    columns = [c for a, c in typed_columns if type(a) is _CategoricalAttribute] + [labels]
    for column in columns:
        if pair := _find_near_duplicates(column.values[1:]):
            yield (
                f"In {column.name!r}, {pair[0]!r} and {pair[1]!r} are different categories. If they"
                " mean the same, write them identically."
            )
    with_na_tokens = [
        column.name
        for column in columns
        if any(_is_na_token(text) and "n" in text.lower() for text in column.list_texts())
    ]
    if with_na_tokens:
        yield (
            f"In {_format_list(with_na_tokens)}, a word such as NA is a category. If it means"
            " missing, list it in the option missing."
        )
    classes = labels.values[1:]
    if len(classes) == 1:
        yield f"The target has one class, {classes[0]!r}, so the tree always predicts it."
    limit = max(_FEW_CLASSES, len(labels.codes) / 2)
    if len(classes) > (_MANY_NUMERIC_CLASSES if _are_plain_numbers(classes) else limit):
        yield (
            f"The target has {len(classes)} classes. If it contains measurements or names, bin"
            " them or choose another target."
        )


# === Bitset index ===
#
# A set of rows is a mask: a Python integer with one bit for each row. One `&` and one `bit_count`
# count hundreds of rows in the time that a loop needs for one.
#
# A column's codes are 0 for missing, then 1, 2, 3 in the order of its values. They are stored as
# bit planes, with one mask for each binary digit. The codes 1, 3, 2, 3 have these planes:
#
#     twos  0 1 1 1
#     ones  1 1 0 1
#
# The first plane divides the values into a lower and an upper half, the second divides each half,
# and so on. The threshold search therefore bisects the values without sorting any rows.

_MISSING_CODE, _LEFT_CODE, _RIGHT_CODE = 0, 1, 2  # the codes of a threshold's outcomes
_MAX_MASKS = 64  # with more categories or classes, scanning the rows is faster than a mask for each
_COMPACTION_RATIO = 3  # a sample is compacted when fewer than one bit in this many is set,
_MIN_COMPACTION_WORK = 200_000  # if its row count times its mask width exceeds this
_SPARSE_RATIO = 20  # a column is sparse if fewer than one row in this many has a value
_MAX_TABULATED_FREQUENCY = 8  # with a higher mean frequency, n log n is computed on demand
_MAX_LIST_SIZE = 300_000  # a longer n log n table is an array: slower, but a quarter of the memory

# For bytes.translate: _BIT_TABLES[b] maps each byte to "0" or "1", the value of its bit b.
_BIT_TABLES = [(b"0" * 2**bit + b"1" * 2**bit) * (128 >> bit) for bit in range(8)]

type _Popcount = Callable[[int], int]  # the number of rows that a mask stands for
type _SplitPoint = tuple[int, int]  # the codes of the two values that a threshold lies between
type _ContingencyTable = dict[int, list[int]]  # outcome code -> row count of each class

# A class's index, the mask of its rows, and its weight. Plain tuples unpack fastest in inner loops.
type _ClassMask = tuple[int, int, float]


def _count_code_bits(column: _Column) -> int:
    return column.distinct_count.bit_length()


def _extract_byte_planes(column: _Column) -> list[memoryview]:
    """Return the lowest byte of every row's code, then each higher byte that is in use."""
    codes = memoryview(column.codes)
    planes = [codes.cast("B")[byte :: codes.itemsize] for byte in range(codes.itemsize)]
    if sys.byteorder == "big":
        planes.reverse()
    return planes[: ceil(_count_code_bits(column) / 8)]


def _group_by_code(bit_planes: Sequence[int], row_mask: int) -> dict[int, int]:
    """Return the mask of each code that occurs in `row_mask`, in code order."""
    groups = {0: row_mask}
    for plane in bit_planes:
        halves = {}
        for code, group in groups.items():
            ones = group & plane
            if ones != group:
                halves[2 * code] = group ^ ones
            if ones:
                halves[2 * code + 1] = ones
        groups = halves
    return groups


def _select_greater(bit_planes: Sequence[int], code: int) -> int:
    """Return the mask of the rows whose code exceeds `code`, comparing from the lowest bit."""
    greater = 0
    for plane in reversed(bit_planes):
        if code & 1:
            greater &= plane
        else:
            greater |= plane
        code >>= 1
    return greater


def _find_extreme_code(bit_planes: Sequence[int], row_mask: int, is_maximum: bool) -> int:
    """Return the maximum or the minimum code in `row_mask`."""
    code = 0
    for plane in bit_planes:
        ones = row_mask & plane
        if ones == row_mask or (is_maximum and ones):
            code = 2 * code + 1
            row_mask = ones
        else:
            code = 2 * code
            row_mask ^= ones
    return code


def _find_nth_code(bit_planes: Sequence[int], row_mask: int, n: int, count_rows: _Popcount) -> int:
    """Return the `n`th smallest code in `row_mask`, counting from 1."""
    code = 0
    for plane in bit_planes:
        ones = row_mask & plane
        zero_count = count_rows(row_mask ^ ones)
        if n > zero_count:
            code = 2 * code + 1
            row_mask = ones
            n -= zero_count
        else:
            code = 2 * code
            row_mask ^= ones
    return code


def _build_weighted_popcount(frequency_planes: Sequence[int]) -> _Popcount:
    """Return a function that sums the frequencies of a mask's rows, one binary digit at a time."""

    def count_rows(mask: int) -> int:
        total = 0
        for plane in frequency_planes:
            total += total + (mask & plane).bit_count()
        return total

    return count_rows


def _sort_codes(codes: Iterable[int]) -> tuple[int, ...]:
    """Return `codes` in the order of a split's branches: ascending, with missing last."""
    ordered = sorted(codes)
    if ordered[0] == _MISSING_CODE:
        return (*ordered[1:], _MISSING_CODE)
    return tuple(ordered)


@lru_cache
def _build_singleton_groups(*codes: int) -> _Groups:
    return tuple((code,) for code in _sort_codes(codes))


# === Bitset index: threshold scorers ===
#
# A scorer evaluates thresholds within one set of rows. It is a tuple of a function, the states of
# the two ends of the value range, and the tolerance for ties.
#
# A state is what the function caches about one split point. The function takes the mask of an
# interval's upper half and the states of the interval's ends. For the split point between the
# halves, it returns the impurity, the weighted count on its left, its state, and lower bounds on
# the impurity of any split point inside the lower and the upper half. These are plain tuples
# because they are created in the innermost loop.

type _Score = tuple[float, float, Any, float, float]
type _Scorer = tuple[Callable[[int, Any, Any], _Score], Any, Any, float]


def _build_scorer(
    classes: list[_ClassMask], counts: Sequence[float], n_log_n: Any, count_rows: _Popcount
) -> _Scorer:
    """Return a scorer for rows with these weighted `counts` of `classes`."""
    if len(counts) == 2 and all(counts):
        return _build_binary_scorer(classes, counts, n_log_n, count_rows)
    return _build_multiclass_scorer(classes, counts, n_log_n, count_rows)


def _build_multiclass_scorer(
    classes: list[_ClassMask], counts: Sequence[float], n_log_n: Any, count_rows: _Popcount
) -> _Scorer:
    """Bound an interval by the impurity of the rows on either side of it, which can only grow."""
    class_totals = [(mask, weight, total) for (_, mask, weight), total in zip(classes, counts)]
    total_count = sum(counts)

    def score_split(upper_mask: int, start: Any, end: Any) -> _Score:
        _, impurity_before, _ = start
        mask_after, _, impurity_after = end
        right_mask = upper_mask | mask_after
        right_count: float = 0
        left = right = 0.0  # impurities
        for class_mask, weight, class_total in class_totals:
            class_count = count_rows(right_mask & class_mask) * weight
            right_count += class_count
            left -= n_log_n[class_total - class_count]
            right -= n_log_n[class_count]
        left_count = total_count - right_count
        left += n_log_n[left_count]
        right += n_log_n[right_count]
        state = right_mask, left, right
        return left + right, left_count, state, impurity_before + right, left + impurity_after

    end_state = 0, 0.0, 0.0
    return score_split, end_state, end_state, _GAIN_TOLERANCE * total_count


def _build_binary_scorer(
    classes: list[_ClassMask], counts: Sequence[float], n_log_n: Any, count_rows: _Popcount
) -> _Scorer:
    """Treat a split point as (a, b): the weighted counts of the classes A and B on its left.

    With `term(x, n) = x log x + (n - x) log (n - x)`, its impurity is
    `term(a + b, total) - term(a, total_a) - term(b, total_b)`. A state caches the last two terms.

    The split points of an interval lie in the rectangle between its two ends. Entropy is concave,
    so the rectangle's other two corners bound the impurity from below.
    """
    (_, mask_a, weight_a), (_, mask_b, weight_b) = classes
    total_a, total_b = counts
    total = total_a + total_b

    def score_split(upper_mask: int, start: Any, end: Any) -> _Score:
        a0, b0, term_a0, term_b0 = start
        a1, b1, term_a1, term_b1 = end
        a = a1 - count_rows(upper_mask & mask_a) * weight_a
        b = b1 - count_rows(upper_mask & mask_b) * weight_b
        term_a = n_log_n[a] + n_log_n[total_a - a]
        term_b = n_log_n[b] + n_log_n[total_b - b]
        impurity = n_log_n[a + b] + n_log_n[total - a - b] - term_a - term_b
        left_bound = right_bound = inf  # the best split point is never inside a run of one class
        if a0 < a and b0 < b:
            first = n_log_n[a0 + b] + n_log_n[total - a0 - b] - term_a0 - term_b
            second = n_log_n[a + b0] + n_log_n[total - a - b0] - term_a - term_b0
            left_bound = first if first < second else second  # faster than min()
        if a < a1 and b < b1:
            first = n_log_n[a + b1] + n_log_n[total - a - b1] - term_a - term_b1
            second = n_log_n[a1 + b] + n_log_n[total - a1 - b] - term_a1 - term_b
            right_bound = first if first < second else second
        return impurity, a + b, (a, b, term_a, term_b), left_bound, right_bound

    terms = n_log_n[total_a], n_log_n[total_b]  # the same at both ends
    return score_split, (0, 0, *terms), (total_a, total_b, *terms), _GAIN_TOLERANCE * total


# === Bitset index: samples and columns ===

# A linked list of the splits above a sample, nearest first, each with the branch index taken.
type _Ancestry = tuple[_Split, int, _Ancestry] | None
# A sample's depth, the candidate that its parent was split by, and its ancestry.
type _Position = tuple[int, _SplitCandidate | None, _Ancestry]


class _ComputedNLogN:
    """Replaces the n log n table when the counts are not small integers."""

    __getitem__ = staticmethod(_compute_n_log_n)  # a wrapping method would slow the inner loops


def _build_n_log_n_table(maximum: int) -> Sequence[float]:
    terms = chain([0.0], (n * log2(n) for n in range(1, maximum + 1)))
    return list(terms) if maximum < _MAX_LIST_SIZE else array("d", terms)


class _BitsetIndex:
    """The data that all the samples of one dataset share."""

    def __init__(self, dataset: _Dataset) -> None:
        class_weights = dataset.compute_class_weights()
        self.dataset = dataset
        self.row_count = len(dataset.labels.codes)
        self.weights = class_weights.list_row_weights()
        self.is_weighted = class_weights.is_weighted
        self.n_log_n: Any = _ComputedNLogN()
        total_count = sum(dataset.frequencies) or self.row_count
        if not self.is_weighted and total_count <= _MAX_TABULATED_FREQUENCY * self.row_count:
            self.n_log_n = _build_n_log_n_table(total_count)
        self.frequencies = None  # as a column in which each is its own code, so it has bit planes
        if dataset.frequencies:
            values: Any = range(max(dataset.frequencies) + 1)
            self.frequencies = _Column(None, values, array("Q", dataset.frequencies))

        # Many nodes have equal counts or splits. Sharing them more than halves a tree's memory.
        self.totals = _Memo(partial(_compute_totals, self.weights))
        self.splits: dict[Hashable, _Split] = {}

        # The codes are copied in row-major order, so that one slice extracts a row.
        self.offsets: dict[_Column, int] = {}  # of each column's lowest byte within a row
        byte_planes: list[memoryview] = []
        for column in filter(None, [*dataset.columns, dataset.labels, self.frequencies]):
            self.offsets[column] = len(byte_planes)
            byte_planes += _extract_byte_planes(column)
        self.row_size = len(byte_planes)
        packed = bytearray(self.row_size * self.row_count)
        for offset, plane in enumerate(byte_planes):
            packed[offset :: self.row_size] = bytes(plane)
        self.packed_rows = bytes(packed)

    def build_root_sample(self) -> _BitsetSample:
        return self.build_sample(range(self.row_count), self.dataset.columns, (0, None, None))

    def build_sample(
        self, row_indices: Sequence[int], columns: Iterable[_Column], position: _Position
    ) -> _BitsetSample:
        """Index `columns` for the rows at `row_indices`, in masks with one bit for each."""
        packed = self.packed_rows
        if len(row_indices) < self.row_count:
            size = self.row_size
            selected = bytearray()
            for row_index in row_indices:
                selected += packed[row_index * size : (row_index + 1) * size]
            packed = bytes(selected)
        full_mask = (1 << len(row_indices)) - 1
        masks = _group_by_code(self.extract_bit_planes(packed, self.dataset.labels), full_mask)
        classes = [(code - 1, mask, self.weights[code - 1]) for code, mask in masks.items()]
        indexes: list[_ColumnIndex] = []
        if len(classes) > 1:  # a pure sample is never split
            for column in columns:
                bit_planes = self.extract_bit_planes(packed, column)
                if any(0 < plane < full_mask for plane in bit_planes):  # it is not constant
                    indexes.append(self.build_column_index(column, bit_planes, full_mask))
        count_rows: _Popcount = int.bit_count
        if self.frequencies:
            count_rows = _build_weighted_popcount(self.extract_bit_planes(packed, self.frequencies))
        return _BitsetSample(self, row_indices, count_rows, full_mask, classes, indexes, position)

    def extract_bit_planes(self, packed: bytes, column: _Column) -> list[int]:
        """Return the bit planes of `column` in the `packed` rows, highest bit first."""
        bit_planes = []
        for bit_index in range(_count_code_bits(column)):
            if bit_index % 8 == 0:
                byte_plane = packed[self.offsets[column] + bit_index // 8 :: self.row_size]
            bit_planes.append(int(byte_plane.translate(_BIT_TABLES[bit_index % 8]), 2))
        return bit_planes[::-1]

    def build_column_index(
        self, column: _Column, bit_planes: list[int], full_mask: int
    ) -> _ColumnIndex:
        attribute = self.dataset.schema.attributes[column.name]
        if type(attribute) is _CategoricalAttribute:
            return _CategoricalIndex(column, bit_planes, full_mask)
        present_mask = _select_greater(bit_planes, _MISSING_CODE)
        index_type = _ThresholdIndex if present_mask == full_mask else _NullableThresholdIndex
        return index_type(column, bit_planes, present_mask)


def _compute_totals(weights: list[float], pairs: Any) -> tuple[_ClassCounts, int, float, float]:
    """Return a sample's counts, row count, weighted count and tolerance from its class counts."""
    row_count = weighted_count = 0
    for class_index, class_count in pairs:
        row_count += class_count
        weighted_count += class_count * weights[class_index]
    return dict(pairs), row_count, weighted_count, _GAIN_TOLERANCE * weighted_count


class _BitsetSample:
    """A `_NodeSample` whose masks have one bit for each of `row_indices`, the first one highest."""

    __slots__ = (
        "dataset_index",
        "row_indices",
        "count_rows",
        "row_mask",
        "columns",
        "classes",
        "counts",
        "row_count",
        "weighted_count",
        "tolerance",
        "depth",
        "parent_candidate",
        "ancestry",
        "cached_scorer",
        "cached_complements",
    )

    def __init__(
        self,
        dataset_index: _BitsetIndex,
        row_indices: Sequence[int],
        count_rows: _Popcount,
        row_mask: int,
        classes: list[_ClassMask],
        columns: list[_ColumnIndex],
        position: _Position,
    ) -> None:
        self.dataset_index = dataset_index
        self.row_indices = row_indices  # in the dataset
        self.count_rows = count_rows
        self.row_mask = row_mask  # those that are in this sample
        self.columns = columns
        self.depth, self.parent_candidate, self.ancestry = position
        self.cached_scorer: _Scorer | None = None
        self.cached_complements: dict[tuple[int, ...], float] = {}
        self.classes = []  # those that occur in this sample; counts are listed in this order
        counts = []
        for entry in classes:
            class_index, class_mask, _ = entry
            if mask := row_mask & class_mask:
                self.classes.append(entry)
                counts.append((class_index, count_rows(mask)))
        totals: tuple[_ClassCounts, int, float, float] = dataset_index.totals[tuple(counts)]
        self.counts, self.row_count, self.weighted_count, self.tolerance = totals

    def compact_masks(self) -> _BitsetSample:
        """Return a sample with narrower masks if most bits of these are unset, else this sample."""
        width = len(self.row_indices)
        bit_count = self.row_mask.bit_count()
        if bit_count * _COMPACTION_RATIO >= width or bit_count * width <= _MIN_COMPACTION_WORK:
            return self
        columns = [column_index.column for column_index in self.columns]
        position = self.depth, self.parent_candidate, self.ancestry
        return self.dataset_index.build_sample(self.list_row_indices(), columns, position)

    def apply_class_weights(self, counts: Sequence[float]) -> Sequence[float]:
        if not self.dataset_index.is_weighted:
            return counts
        return [n * weight for n, (_, _, weight) in zip(counts, self.classes)]

    def compute_impurity(self) -> float:
        return _compute_impurity(self.apply_class_weights([*self.counts.values()]))

    def build_scorer(self) -> _Scorer:
        """Return a scorer for all the rows, and store it in `cached_scorer`."""
        counts = self.apply_class_weights([*self.counts.values()])
        n_log_n = self.dataset_index.n_log_n
        self.cached_scorer = _build_scorer(self.classes, counts, n_log_n, self.count_rows)
        return self.cached_scorer

    def compute_complement_impurity(self, counts: tuple[int, ...]) -> float:
        """Return the impurity of the sample without rows that have these class `counts`."""
        if counts in self.cached_complements:  # sparse columns often have equal counts
            return self.cached_complements[counts]
        n_log_n = self.dataset_index.n_log_n
        impurity = 0.0
        total: float = 0
        for (_, _, weight), class_count, removed in zip(self.classes, self.counts.values(), counts):
            remaining = (class_count - removed) * weight
            total += remaining
            impurity -= n_log_n[remaining]
        impurity += n_log_n[total]
        self.cached_complements[counts] = impurity
        return self.cached_complements[counts]

    def count_classes(self, mask: int) -> list[int]:
        """Return the row count of each class in `mask`, a subset of the sample."""
        if mask == self.row_mask:
            return list(self.counts.values())
        return [self.count_rows(mask & class_mask) for _, class_mask, _ in self.classes]

    def list_row_indices(self) -> list[int]:
        """Return the indices in the dataset of the rows in the sample."""
        flags = f"{self.row_mask:0{len(self.row_indices)}b}".encode().replace(b"0", b"\0")
        return list(compress(self.row_indices, flags))

    def scan_rows(self, column: _Column) -> list[tuple[tuple[int, int], int]]:
        """Count the pairs of a `column` code and a label code row by row, and sort them."""
        get_codes = _build_getter(self.list_row_indices())
        dataset = self.dataset_index.dataset
        pairs = zip(get_codes(column.codes), get_codes(dataset.labels.codes))
        frequencies = dataset.frequencies and get_codes(dataset.frequencies)
        return sorted(_count_items(pairs, frequencies).items())

    def build_contingency_table(
        self, column_index: _ColumnIndex, split_point: _SplitPoint | None
    ) -> _ContingencyTable:
        """Return the class counts of each outcome of a column, in code order."""
        if column_index.has_masks:
            masks = column_index.group_rows(self.row_mask, split_point)
            return {code: self.count_classes(mask) for code, mask in masks.items()}
        table: _ContingencyTable = defaultdict(lambda: [0] * len(self.classes))
        offsets = dict(zip(self.counts, count()))
        for (code, label_code), row_count in self.scan_rows(column_index.column):
            table[code][offsets[label_code - 1]] = row_count
        return table

    def partition_rows(self, candidate: _SplitCandidate) -> tuple[_Split, list[_BitsetSample]]:
        column_index: _ColumnIndex = candidate.column
        split_point = column_index.find_split_point(candidate.boundary)
        columns = self.columns
        if (
            column_index.is_multiway and not candidate.groups
        ):  # the column is constant in every child
            columns = columns.copy()
            columns.remove(column_index)
        rows_by_code: dict[int, Any]  # masks, or lists of row indices
        if column_index.has_masks:
            rows_by_code = column_index.group_rows(self.row_mask, split_point)
        else:
            rows_by_code = defaultdict(list)
            for row_index in self.list_row_indices():
                rows_by_code[column_index.column.codes[row_index]].append(row_index)
        groups = candidate.groups or _build_singleton_groups(*rows_by_code)
        split = self.dataset_index.splits.get((column_index.column, split_point, groups))
        split = split or self.build_split(column_index, split_point, groups)
        children = []
        for branch_index, group in enumerate(groups):
            rows: Any = rows_by_code[group[0]]
            for code in group[1:]:
                rows += rows_by_code[code]  # the union, for lists and for disjoint masks
            position = self.depth + 1, candidate, (split, branch_index, self.ancestry)
            if column_index.has_masks:
                child = _BitsetSample(
                    self.dataset_index,
                    self.row_indices,
                    self.count_rows,
                    rows,
                    self.classes,
                    columns,
                    position,
                )
            else:
                child = self.dataset_index.build_sample(
                    rows, (other.column for other in columns), position
                )
            children.append(child)
        return split, children

    def build_split(
        self, column_index: _ColumnIndex, split_point: _SplitPoint | None, groups: _Groups
    ) -> _Split:
        """Return a split in terms of the column's values instead of codes, and cache it."""
        column = column_index.column
        attribute = self.dataset_index.dataset.schema.attributes[column.name]
        bounds = [column.values[code] for code in split_point or ()]
        match attribute:
            case _OrdinalAttribute():  # its split depends on the node, so it is not cached
                table = self.build_contingency_table(column_index, split_point)
                sizes = [sum([sum(table[code]) for code in group]) for group in groups]
                levels = _find_reachable_levels(attribute, self.ancestry)
                return _CategorySplit(column.name, _group_levels(levels, bounds, groups, sizes))
            case _NumericAttribute() | _DateAttribute():
                threshold = attribute.choose_threshold(*bounds) if bounds else attribute.zero
                operators = _get_threshold_split_type(threshold).operators
                branches = [operators, (None,)]
                if bounds:
                    branches = _decode_groups(groups, [None, *operators])
                split = _create_split(column.name, branches, threshold)
            case _:
                split = _CategorySplit(column.name, _decode_groups(groups, column.values))
        self.dataset_index.splits[column, split_point, groups] = split
        return split


def _decode_groups(groups: _Groups, outcomes: Sequence[Any]) -> list[_Branch]:
    return [tuple([outcomes[code] for code in group]) for group in groups]


def _find_reachable_levels(attribute: _OrdinalAttribute, ancestry: _Ancestry) -> list[Any]:
    """Return the levels of `attribute` that the splits in `ancestry` let through, in order."""
    while ancestry:
        split, branch_index, ancestry = ancestry
        if split.name == attribute.name:
            return [level for level in split.branches[branch_index] if level is not None]
    return attribute.levels


def _group_levels(
    levels: list[Any], bounds: list[Any], groups: _Groups, sizes: list[int]
) -> list[_Branch]:
    """Return the branches that cut `levels` between the two `bounds`, if there are any.

    `groups` holds the codes of a threshold's outcomes, and `sizes` the row count of each group.
    Levels between the bounds have no rows at the node, and join the larger child.
    """
    cut_index = len(levels)
    if bounds:
        low, high = map(levels.index, bounds)
        cut_index = high if sizes[0] >= sizes[1] else low + 1
    outcomes: list[list[Any]] = [[None], levels[:cut_index], levels[cut_index:]]
    return [tuple(chain.from_iterable(outcomes[code] for code in group)) for group in groups]


class _ColumnIndex:
    """A `_SplitColumn`: the bit planes of a column, for one sample's `row_indices`."""

    is_multiway = False  # ID3 gives each of its values a branch
    has_masks = True  # otherwise `group_rows` is unavailable, and the rows must be scanned

    def __init__(self, column: _Column, bit_planes: list[int]) -> None:
        self.column = column
        self.name = column.name
        self.bit_planes = bit_planes

    def find_best_split(self, sample: _BitsetSample, upper_bound: float) -> _SearchResult | None:
        raise NotImplementedError

    def group_rows(self, row_mask: int, split_point: _SplitPoint | None) -> dict[int, int]:
        """Return the mask of each outcome that occurs in `row_mask`, in code order."""
        raise NotImplementedError

    def find_split_point(self, boundary: _Boundary | None) -> _SplitPoint | None:
        """Return the codes at `boundary`. The search omits this, since few candidates need it."""
        if not boundary:
            return None
        left_mask, right_mask = boundary
        low = _find_extreme_code(self.bit_planes, left_mask, is_maximum=True)
        return low, _find_extreme_code(self.bit_planes, right_mask, is_maximum=False)


class _CategoricalIndex(_ColumnIndex):
    """A categorical column, with a mask for each category unless there are too many."""

    is_multiway = True

    def __init__(self, column: _Column, bit_planes: list[int], full_mask: int) -> None:
        super().__init__(column, bit_planes)
        self.has_masks = column.distinct_count < _MAX_MASKS
        self.masks = _group_by_code(bit_planes, full_mask) if self.has_masks else {}

    def group_rows(self, row_mask: int, split_point: _SplitPoint | None) -> dict[int, int]:
        return {code: subset for code, mask in self.masks.items() if (subset := mask & row_mask)}

    def find_best_split(self, sample: _BitsetSample, upper_bound: float) -> _SearchResult | None:
        classes = sample.classes
        if not self.has_masks or len(classes) > _MAX_MASKS:
            return self.find_split_by_scan(sample, upper_bound)
        row_mask = sample.row_mask
        count_rows = sample.count_rows
        n_log_n = sample.dataset_index.n_log_n
        impurity = 0.0
        for category_mask in self.masks.values():
            child_mask = category_mask & row_mask
            if not child_mask:
                continue
            if child_mask == row_mask:
                return None
            total: float = 0
            for _, class_mask, weight in classes:  # `_compute_impurity`, inlined for speed
                weighted_count = count_rows(child_mask & class_mask) * weight
                total += weighted_count
                impurity -= n_log_n[weighted_count]
            impurity += n_log_n[total]
            if impurity >= upper_bound:
                return None
        return impurity, None

    def find_split_by_scan(self, sample: _BitsetSample, upper_bound: float) -> _SearchResult | None:
        weights = sample.dataset_index.weights
        counts_by_code = defaultdict(list)
        for (code, label_code), row_count in sample.scan_rows(self.column):
            counts_by_code[code].append(row_count * weights[label_code - 1])
        impurity = fsum(map(_compute_impurity, counts_by_code.values()))
        return (impurity, None) if impurity < upper_bound and len(counts_by_code) > 1 else None


class _ThresholdIndex(_ColumnIndex):
    """A column of ordered values, which is split at a threshold."""

    def __init__(self, column: _Column, bit_planes: list[int], present_mask: int) -> None:
        super().__init__(column, bit_planes)
        self.present_mask = present_mask  # the rows whose value is not missing

    def group_rows(self, row_mask: int, split_point: _SplitPoint | None) -> dict[int, int]:
        present = row_mask & self.present_mask
        right = present & _select_greater(self.bit_planes, split_point[0]) if split_point else 0
        masks = {_MISSING_CODE: row_mask ^ present, _LEFT_CODE: present ^ right, _RIGHT_CODE: right}
        return {code: mask for code, mask in masks.items() if mask}

    def find_best_split(
        self,
        sample: _BitsetSample,
        upper_bound: float,
        row_mask: int = 0,
        scorer: _Scorer | None = None,
    ) -> _SearchResult | None:
        """Find the lowest of the best thresholds by branch and bound.

        Score the middle of an interval of values, then search each half whose lower bound is under
        `upper_bound`. To search a subset of `sample`, pass its `row_mask` and a `scorer` for it.
        """
        score, first_state, last_state, tolerance = (
            scorer or sample.cached_scorer or sample.build_scorer()
        )
        bit_planes = self.bit_planes
        plane_count = len(bit_planes)
        best_impurity = best_left_count = inf
        boundary = None

        # An interval is its lower bound, its rows, its next bit plane, and the states of its ends.
        queue = [(0.0, row_mask or sample.row_mask, 0, first_state, last_state)]
        for lower_bound, mask, plane_index, start, end in queue:  # the queue grows during the loop
            if lower_bound >= upper_bound:
                continue
            while plane_index < plane_count:
                upper_mask = mask & bit_planes[plane_index]
                plane_index += 1
                if upper_mask and upper_mask != mask:
                    break
            else:
                continue  # the interval contains a single value
            impurity, left_count, middle, left_bound, right_bound = score(upper_mask, start, end)
            if impurity < upper_bound and (
                left_count < best_left_count or impurity < best_impurity - tolerance
            ):
                best_impurity, best_left_count = impurity, left_count
                boundary = mask ^ upper_mask, upper_mask
                upper_bound = impurity + tolerance  # a lower threshold may be found later, and tie
            if left_bound < upper_bound:
                queue.append((left_bound, mask ^ upper_mask, plane_index, start, middle))
            if right_bound < upper_bound:
                queue.append((right_bound, upper_mask, plane_index, middle, end))

        return boundary and (best_impurity, boundary)

    def find_constrained_split(self, sample: _BitsetSample, min_leaf: int) -> _SearchResult:
        """Return the best threshold with `min_leaf` rows per side, missing rows on either side.

        If there is none, the boundary is None, which leaves a split of missing from present.
        """
        missing_mask = sample.row_mask & ~self.present_mask
        results = self.list_constrained_splits(sample, min_leaf, missing_mask, 0)
        if missing_mask:
            results += self.list_constrained_splits(sample, min_leaf, 0, missing_mask)
        best: _SearchResult = inf, None
        for result in results:
            if result[0] < best[0] - sample.tolerance:
                best = result
        return best

    def list_constrained_splits(
        self, sample: _BitsetSample, min_leaf: int, left_missing: int, right_missing: int
    ) -> list[_SearchResult]:
        """Return the lowest and highest thresholds that satisfy `min_leaf`, and the best between.

        `left_missing` and `right_missing` are masks of missing rows that join those sides.
        """
        bit_planes = self.bit_planes
        count_rows = sample.count_rows
        present = sample.row_mask & self.present_mask
        min_left_count = max(1, min_leaf - count_rows(left_missing))
        max_left_count = count_rows(present) - max(1, min_leaf - count_rows(right_missing))
        if min_left_count > max_left_count:
            return []
        always_left_code = _find_nth_code(bit_planes, present, min_left_count, count_rows)
        always_right_code = _find_nth_code(bit_planes, present, max_left_count + 1, count_rows)
        if always_left_code == always_right_code:
            return []

        widest_right = present & _select_greater(bit_planes, always_left_code)
        narrowest_right = present & _select_greater(bit_planes, always_right_code - 1)
        score, first_state, last_state, tolerance = sample.cached_scorer or sample.build_scorer()
        lowest_impurity, _, start, _, _ = score(
            widest_right | right_missing, first_state, last_state
        )
        lowest = lowest_impurity, (present ^ widest_right, widest_right)
        interval_mask = widest_right ^ narrowest_right
        if not interval_mask:
            return [lowest]
        highest_impurity, _, end, _, _ = score(
            narrowest_right | right_missing, first_state, last_state
        )
        highest = highest_impurity, (present ^ narrowest_right, narrowest_right)
        between = _ThresholdIndex.find_best_split(
            self, sample, lowest_impurity, interval_mask, (score, start, end, tolerance)
        )
        return [lowest, between, highest] if between else [lowest, highest]


# The mask of a sample's non-missing rows, its classes, those rows' class counts, and their split.
type _PresentSplit = tuple[int, list[_ClassMask], tuple[int, ...], _SearchResult]


class _NullableThresholdIndex(_ThresholdIndex):
    """A threshold column with missing values, which get a third branch.

    In a sparse column, such as the count of one word, a node often has the same non-missing rows as
    its parent. The best split of those rows is therefore cached.
    """

    def __init__(self, column: _Column, bit_planes: list[int], present_mask: int) -> None:
        super().__init__(column, bit_planes, present_mask)
        self.cached_split: _PresentSplit | None = None

    def find_best_split(  # type: ignore[override]
        self, sample: _BitsetSample, upper_bound: float
    ) -> _SearchResult | None:
        present = sample.row_mask & self.present_mask
        if present == sample.row_mask:
            return super().find_best_split(sample, upper_bound)
        if not present:
            return None
        split = self.cached_split
        if split is None or split[0] != present or split[1] != sample.classes:
            split = self.split_present_rows(sample, present, upper_bound)
        _, _, counts, (impurity, boundary) = split
        impurity += sample.compute_complement_impurity(counts)
        return (impurity, boundary) if impurity < upper_bound else None

    def split_present_rows(
        self, sample: _BitsetSample, present: int, upper_bound: float
    ) -> _PresentSplit:
        """Search the non-missing rows. A result that will be cached must ignore `upper_bound`."""
        counts = tuple(sample.count_classes(present))
        weighted_counts = sample.apply_class_weights(counts)
        is_sparse = sum(counts) * _SPARSE_RATIO < sample.row_count
        upper_bound = inf if is_sparse else upper_bound - sample.compute_complement_impurity(counts)
        n_log_n = sample.dataset_index.n_log_n
        scorer = _build_scorer(sample.classes, weighted_counts, n_log_n, sample.count_rows)
        result = super().find_best_split(sample, upper_bound, present, scorer)
        # Without a threshold, the split separates only missing from present.
        result = result or (_compute_impurity(weighted_counts), None)
        split = present, sample.classes, counts, result
        self.cached_split = split if is_sparse else None
        return split


# === Splitters ===

_COST_DECIMALS = 6  # lookahead costs that agree to this many decimals are tied


class _GainRatioSplitter:
    """Selects the highest gain ratio among the splits with at least average gain, as C4.5 does."""

    def select_split(self, sample: _BitsetSample) -> _SplitCandidate | None:
        return next(iter(self.rank_candidates(sample)), None)

    def rank_candidates(self, sample: _BitsetSample) -> list[_SplitCandidate]:
        candidates = _list_candidates(sample)
        maximum = _compute_impurity_limit(sample, candidates)
        eligible = []
        for candidate in candidates:
            if candidate.impurity <= maximum:
                gain = max(0.0, sample.compute_impurity() - candidate.impurity)
                ratio = gain / _compute_split_information(sample, candidate)
                eligible.append(_SplitCandidate(*candidate[:3], score=round(ratio, _DECIMALS)))
        eligible.sort(key=lambda candidate: -candidate.score)
        return eligible + [candidate for candidate in candidates if candidate.impurity > maximum]


def _compute_impurity_limit(sample: _BitsetSample, candidates: list[_SplitCandidate]) -> float:
    """Return the highest impurity at which a split has the average gain of `candidates`."""
    return _compute_mean([candidate.impurity for candidate in candidates] or [0]) + sample.tolerance


def _compute_split_information(sample: _BitsetSample, candidate: _SplitCandidate) -> float:
    """Return the impurity of the branch sizes: C4.5's split information times the row count."""
    split_point = candidate.column.find_split_point(candidate.boundary)
    table = sample.build_contingency_table(candidate.column, split_point)
    sizes = [sum(sample.apply_class_weights(counts)) for counts in table.values()]
    return max(_EPSILON, _compute_impurity(sizes))


class _LookaheadSplitter(NamedTuple):
    """Wraps the splitter of `greedy_builder`, and selects among its best splits by rollout.

    A rollout grows a split's subtrees greedily. The split whose subtrees cost least is selected.
    """

    greedy_builder: _TreeBuilder[_BitsetSample]
    candidate_count: int
    compute_cost: Callable[[_TreeNode], float]

    def rank_candidates(self, sample: _BitsetSample) -> list[_SplitCandidate]:
        return self.greedy_builder.splitter.rank_candidates(sample)

    def select_split(self, sample: _BitsetSample) -> _SplitCandidate | None:
        candidates = self.rank_candidates(sample)[: self.candidate_count]
        if sample.parent_candidate and sample.ancestry:
            # The parent's rollout made the greedy choice here, which is the first candidate.
            _, branch_index, _ = sample.ancestry
            if subtrees := sample.parent_candidate.subtrees[branch_index].children:
                candidates[0] = candidates[0]._replace(subtrees=subtrees)
        rollouts = [c if c.subtrees else self.grow_rollout(sample, c) for c in candidates]
        return min(rollouts, key=self.evaluate_rollout, default=None)

    def grow_rollout(self, sample: _BitsetSample, candidate: _SplitCandidate) -> _SplitCandidate:
        _, children = sample.partition_rows(candidate)
        return candidate._replace(subtrees=list(map(self.greedy_builder.build_tree, children)))

    def evaluate_rollout(self, candidate: _SplitCandidate) -> float:
        return round(fsum(map(self.compute_cost, candidate.subtrees)), _COST_DECIMALS)


# === Splitters: minimum description length ===
#
# On noisy data, ID3 overfits. For a pruned tree every split is binary, and is judged by its
# penalized gain: the impurity that it removes, minus the bits needed to describe it. A split is
# made only if its penalized gain is significant. The constants here and in Pruning were tuned on
# the tables of the README's benchmarks.

_MAX_BONUS = 24  # bits of score, for a column that was the best at every ancestor
_ROWS_PER_SIGNIFICANCE_BIT = 50  # lowers the significance threshold for small nodes


class _BinarySplit(NamedTuple):
    """One column's best binary split, before it is scored against the other columns."""

    column: _ColumnIndex
    impurity: float
    boundary: _Boundary | None
    groups: _Groups
    penalized_gain: float  # from row counts: class weights do not add evidence
    weighted_penalized_gain: float
    split_information: float
    smaller_count: float  # the row count of the smaller child


class _MdlSplitter(NamedTuple):
    """Selects the significant binary split with the highest score."""

    attribute_count: int
    min_leaf: int

    def select_split(self, sample: _BitsetSample) -> _SplitCandidate | None:
        """Return None if the best score is 0, which means that no split is significant."""
        candidates = self.rank_candidates(sample)
        return candidates[0] if candidates and candidates[0].score else None

    def rank_candidates(self, sample: _BitsetSample) -> list[_SplitCandidate]:
        """Rank each column's best binary split by score, then by penalized gain.

        If a split's penalized gain is significant, and over half of the best one,

            score = (weighted penalized gain + _MAX_BONUS * bonus) / sqrt(split information)

        and otherwise its score is 0. The division is a weak form of the gain ratio. The bonus helps
        to choose among columns when there are few rows. It is 0 at the root, and a child inherits

            (bonus + penalized gain / best penalized gain) / 2
        """
        splits = [s for column in sample.columns if (s := self.find_binary_split(sample, column))]
        # Every gain below is a penalized gain.
        best_gain = max([_EPSILON, *(split.penalized_gain for split in splits)])
        min_gain = max(self.compute_significance_threshold(sample), best_gain / 2) + _EPSILON
        bonuses = sample.parent_candidate.ancestor_bonuses if sample.parent_candidate else {}
        child_bonuses: dict[Hashable, float] = {}  # shared by all the candidates
        candidates = []
        for column, impurity, boundary, groups, gain, weighted_gain, information, _ in splits:
            bonus = bonuses.get(column.name, 0.0)
            child_bonuses[column.name] = (bonus + max(0.0, gain) / best_gain) / 2
            score = 0.0
            if gain > min_gain:
                score = round((weighted_gain + _MAX_BONUS * bonus) / sqrt(information), _DECIMALS)
            candidates.append(
                _SplitCandidate(column, impurity, boundary, groups, score, gain, child_bonuses)
            )
        return sorted(candidates, key=lambda c: (-c.score, -round(c.penalized_gain, _DECIMALS)))

    def compute_significance_threshold(self, sample: _BitsetSample) -> float:
        """Return the minimum penalized gain, in bits, required to split `sample`."""
        threshold = log2(self.attribute_count or 1) + len(sample.counts) - 1
        if sample.depth > 0:  # the root's split has shown that the labels are not pure noise
            threshold = min(threshold, sample.row_count / _ROWS_PER_SIGNIFICANCE_BIT)
        return max(1, threshold)

    def find_binary_split(self, sample: _BitsetSample, column: _ColumnIndex) -> _BinarySplit | None:
        """Return the best binary split on `column` with `min_leaf` rows per child, or None."""
        if not isinstance(column, _ThresholdIndex):
            return _build_binary_split(sample, column, None, self.min_leaf)
        _, boundary = column.find_best_split(sample, inf) or (inf, None)
        split = _build_binary_split(sample, column, boundary, min_leaf=1)
        if split and split.smaller_count < self.min_leaf:
            _, boundary = column.find_constrained_split(sample, self.min_leaf)
            return _build_binary_split(sample, column, boundary, self.min_leaf)
        return split


def _build_binary_split(
    sample: _BitsetSample, index: _ColumnIndex, boundary: _Boundary | None, min_leaf: int
) -> _BinarySplit | None:
    """Partition a column's outcomes into two groups that satisfy `min_leaf`, and measure them."""
    split_point = index.find_split_point(boundary)
    table = sample.build_contingency_table(index, split_point)
    groups = _partition_outcomes(sample, table, min_leaf)
    if not groups:
        return None
    left, right = _sum_counts(table, groups[0]), _sum_counts(table, groups[1])
    smaller_count = min(sum(left), sum(right))

    # A split is described by its threshold and the side of each outcome. The first outcome needs no
    # bit, nor does the one above a threshold. A threshold in a wide gap of ranks needs fewer bits.
    mdl_penalty = len(table) - 1.0
    if split_point:
        low, high = split_point
        mdl_penalty += log2(index.column.distinct_count / (high - low)) - 1

    impurity = _compute_impurity(left) + _compute_impurity(right)
    gain = weighted_gain = _compute_impurity(sample.counts.values()) - impurity - mdl_penalty
    if sample.dataset_index.is_weighted:
        left, right = sample.apply_class_weights(left), sample.apply_class_weights(right)
        impurity = _compute_impurity(left) + _compute_impurity(right)
        weighted_gain = max(1.0, sample.compute_impurity() - impurity - mdl_penalty)
    information = max(_EPSILON, _compute_impurity([sum(left), sum(right)]))
    return _BinarySplit(
        index, impurity, boundary, groups, gain, weighted_gain, information, smaller_count
    )


def _partition_outcomes(sample: _BitsetSample, table: _ContingencyTable, min_leaf: int) -> _Groups:
    """Return two groups of outcomes of at least `min_leaf` rows, or () if none are found.

    Sort the outcomes by their proportion of the majority class, and take the best prefix. With two
    classes, that is the optimal partition.
    """
    codes = list(table)
    if len(codes) <= 2:
        is_valid = len(codes) == 2 and _has_min_leaf(sample, table[codes[0]], min_leaf)
        return _build_singleton_groups(*codes) if is_valid else ()
    counts = list(sample.counts.values())
    majority = counts.index(max(counts))
    codes.sort(key=lambda c: table[c][majority] / sum(sample.apply_class_weights(table[c])))
    group = codes[: 1 + _find_best_subset(sample, _accumulate_counts(table, codes))]
    if min_leaf > 1 and not _has_min_leaf(sample, _sum_counts(table, group), min_leaf):
        group = _resize_group(sample, table, codes, group, min_leaf)
    if not group:
        return ()
    first, second = sorted([_sort_codes(group), _sort_codes(set(codes).difference(group))])
    return (second, first) if first == (_MISSING_CODE,) else (first, second)


def _has_min_leaf(sample: _BitsetSample, counts: Sequence[float], min_leaf: int) -> bool:
    """Return whether a subset with these class `counts`, and its complement, satisfy `min_leaf`."""
    return min_leaf <= sum(counts) <= sample.row_count - min_leaf


def _sum_counts(table: _ContingencyTable, codes: Sequence[int]) -> Sequence[float]:
    """Return the class counts of a group of outcomes."""
    if len(codes) == 1:
        return table[codes[0]]
    return [sum(counts) for counts in zip(*[table[code] for code in codes])]


def _accumulate_counts(table: _ContingencyTable, codes: list[int]) -> list[list[int]]:
    """Return the class counts of each proper, non-empty prefix of `codes`."""
    totals = [table[codes[0]]]
    for code in codes[1:-1]:
        totals.append(list(map(add, totals[-1], table[code])))
    return totals


def _find_best_subset(sample: _BitsetSample, subsets: Sequence[Sequence[float]]) -> int:
    """Return the index of the class counts in `subsets` whose split from the rest is the purest."""
    totals = sample.counts.values()
    apply_weights = sample.apply_class_weights
    best_index = 0
    upper_bound = inf
    for index, counts in enumerate(subsets):
        rest = list(map(sub, totals, counts))
        impurity = _compute_impurity(apply_weights(counts)) + _compute_impurity(apply_weights(rest))
        if impurity < upper_bound:
            best_index = index
            upper_bound = impurity - sample.tolerance
    return best_index


def _resize_group(
    sample: _BitsetSample,
    table: _ContingencyTable,
    codes: list[int],
    group: list[int],
    min_leaf: int,
) -> list[int]:
    """Return the best replacement for `group`, a prefix of `codes`, that satisfies `min_leaf`.

    The alternatives are the other prefixes, and the smaller side with any one outcome added.
    """
    rest = codes[len(group) :]
    small, large = (group, rest) if sum(_sum_counts(table, group)) < min_leaf else (rest, group)
    small_counts = _sum_counts(table, small)
    subsets = _accumulate_counts(table, codes)
    prefix_count = len(subsets)
    subsets += [list(map(add, small_counts, table[code])) for code in large]
    valid = [i for i, counts in enumerate(subsets) if _has_min_leaf(sample, counts, min_leaf)]
    if not valid:
        return []
    best = valid[_find_best_subset(sample, [subsets[index] for index in valid])]
    return codes[: best + 1] if best < prefix_count else [*small, large[best - prefix_count]]


# === Pruning ===
#
# After `_MdlSplitter` has grown a tree, a subtree is kept if it reduces C4.5's pessimistic error,
# or if its penalized gain is strong evidence that it changes the class probabilities.

_SPLIT_ERROR_PENALTY = 5  # errors that a split must avoid, per unit of training error rate
_STRONG_EVIDENCE = 9  # bits of penalized gain per split: odds of about 500 to 1
_CONFIDENCE_FACTOR = 0.1  # the probability that a leaf's true error rate exceeds its estimate
_CONFIDENCE_Z = 1.28  # the same, in standard deviations


class _SubtreeEstimate(NamedTuple):
    """The weighted error counts of a subtree, after pruning."""

    training_error: float
    pessimistic_error: float
    evidence: float = 0.0  # the sum over its splits of penalized gain minus _STRONG_EVIDENCE


def _prune_tree(root: _TreeNode, weights: _ClassWeights, max_leaves: int | None) -> None:
    """Prune a binary tree in place. A noisier table needs a larger error reduction per split."""
    # A first pass, with no penalty per split, measures the noise that sets the penalty.
    training_error_rate = _plan_pruning(root, weights)[0].training_error / root.row_count
    _, nodes_to_prune = _plan_pruning(root, weights, _SPLIT_ERROR_PENALTY * training_error_rate)
    for node in nodes_to_prune:
        node.remove_split()
    if max_leaves and len(_list_leaves(root)) > max_leaves:
        _limit_leaves(root, weights, max_leaves)


def _plan_pruning(
    root: _TreeNode, weights: _ClassWeights, split_penalty: float = 0
) -> tuple[_SubtreeEstimate, list[_TreeNode]]:
    """Return the error of `root` after bottom-up pruning, and the nodes that become leaves."""
    nodes_to_prune = []

    def estimate_node(node: _TreeNode, children: list[_SubtreeEstimate]) -> _SubtreeEstimate:
        counts = weights.weight_counts(node.counts).values()
        error_count = _count_errors(counts)
        leaf = _SubtreeEstimate(error_count, _estimate_pessimistic_error(error_count, sum(counts)))
        if not children:
            return leaf
        left, right = children
        training_error = left.training_error + right.training_error
        pessimistic_error = left.pessimistic_error + right.pessimistic_error + split_penalty
        evidence = left.evidence + right.evidence + node.penalized_gain - _STRONG_EVIDENCE
        reduces_error = (
            training_error < leaf.training_error - _EPSILON
            and pessimistic_error < leaf.pessimistic_error - _EPSILON
        )
        if reduces_error or evidence > 0:
            return _SubtreeEstimate(training_error, pessimistic_error, max(0.0, evidence))
        nodes_to_prune.append(node)
        return leaf

    return _reduce_tree(root, estimate_node), nodes_to_prune


def _count_errors(counts: Collection[float]) -> float:
    """Return the sum of a leaf's class `counts`, excluding the majority class."""
    return sum(counts) - max(counts)


def _estimate_pessimistic_error(error_count: float, row_count: float) -> float:
    """Return C4.5's upper confidence limit for a leaf's errors on `row_count` new rows."""
    if not error_count:
        return float(row_count * (1 - _CONFIDENCE_FACTOR ** (1 / row_count)))
    corrected_count = min(error_count + 0.5, row_count)  # the continuity correction
    return row_count * _compute_wilson_interval(corrected_count, row_count, _CONFIDENCE_Z)[1]


class _PruningSolution(NamedTuple):
    """The best pruning of a subtree to one number of leaves."""

    loss: float
    node: _TreeNode
    children: Sequence[_PruningSolution] = ()  # empty if the node becomes a leaf


def _limit_leaves(root: _TreeNode, weights: _ClassWeights, max_leaves: int) -> None:
    """Prune a binary tree to its lowest-loss subtree with at most `max_leaves` leaves.

    A leaf's loss is its errors plus its impurity. Errors alone would ignore the ranking of rows.
    """

    def solve_node(
        node: _TreeNode, children: list[dict[int, _PruningSolution]]
    ) -> dict[int, _PruningSolution]:
        counts = weights.weight_counts(node.counts).values()
        best = {1: _PruningSolution(_count_errors(counts) + _compute_impurity(counts), node)}
        if children:
            pairs = product(children[0].items(), children[1].items())
            for (left_count, left), (right_count, right) in pairs:
                leaf_count = left_count + right_count
                loss = left.loss + right.loss
                is_better = leaf_count not in best or loss < best[leaf_count].loss - _EPSILON
                if is_better and leaf_count <= max_leaves:
                    best[leaf_count] = _PruningSolution(loss, node, (left, right))
        return best

    solutions = _reduce_tree(root, solve_node)
    smallest_first = [solutions[leaf_count] for leaf_count in sorted(solutions)]
    queue = [min(smallest_first, key=lambda solution: round(solution.loss, _DECIMALS))]
    for solution in queue:  # the queue grows during the loop
        queue += solution.children
        if not solution.children:
            solution.node.remove_split()


# === Model ===


class _Model:
    """A trained tree with its schema and options. Exporters read it, and a model file stores it."""

    def __init__(
        self,
        root: _TreeNode,
        schema: _Schema,
        classes: list[Any],
        options: _FitOptions,
        notes: Sequence[str],
    ) -> None:
        self.root = root
        self.schema = schema
        self.target, self.attributes, self.markers = schema
        self.classes = classes  # in text order
        self.class_names = [_format_label(label) for label in classes]
        self.options = options
        self.notes = notes
        self.weights = _ClassWeights(options, classes, root.counts)

    @cached_property
    def splits(self) -> set[_Split]:
        return {node.split for node in _list_nodes(self.root) if node.split}

    @cached_property
    def tested_attributes(self) -> dict[_Attribute, list[Any]]:
        """The attributes that have splits, each with the categories that have branches."""
        categories: dict[Hashable, set[Hashable]] = defaultdict(set)
        for split in self.splits:
            is_categorical = type(split) is _CategorySplit
            categories[split.name].update(split.branch_index_by_outcome if is_categorical else ())
        return {
            attribute: _sort_categories(attribute, categories[name] - {None})
            for name, attribute in self.attributes.items()
            if name in categories
        }

    @cached_property
    def percentage_attributes(self) -> list[_NumericAttribute]:
        """The attributes in % with a threshold over 1, for which 0.3 is not like 30%."""
        return [
            attribute
            for name, attribute in self.attributes.items()
            if isinstance(attribute, _NumericAttribute)
            and attribute.number_format.unit == "%"
            and any(split.name == name and abs(split.threshold) > 1 for split in self.splits)
        ]

    @cached_property
    def leaf_numbers(self) -> dict[_TreeNode, int]:
        """The leaves, numbered from 1 in preorder."""
        return {leaf: number for number, leaf in enumerate(_list_leaves(self.root), 1)}

    @cached_property
    def edge_by_child(self) -> dict[_TreeNode, _Edge]:
        return {edge.child: edge for edge in _iterate_edges(self.root)}

    @cached_property
    def depth(self) -> int:
        return _reduce_tree(self.root, lambda node, depths: max(depths, default=-1) + 1)

    def get_majority_class(self, node: _TreeNode) -> int:
        """Return the index of the class with the highest weighted count at `node`."""
        return _find_argmax(self.weights.weight_counts(node.counts))

    def get_label(self, node: _TreeNode) -> Any:
        """Return the prediction for a row that ends at `node`."""
        return self.classes[self.get_majority_class(node)]

    def compute_probabilities(self, node: _TreeNode, indices: Sequence[int] = ()) -> list[float]:
        """Return the smoothed class proportions at `node`, for all classes or for `indices`.

        `costs` changes which prediction is best, not which class is likely, so it is not applied.
        """
        counts = self.weights.weight_counts(node.counts) if self.options.balance else node.counts
        class_count = len(self.classes)
        total = sum(counts.values()) + 1
        return [(counts.get(i, 0) + 1 / class_count) / total for i in indices or range(class_count)]

    def map_probabilities(self, node: _TreeNode) -> dict[Any, float]:
        return dict(zip(self.classes, self.compute_probabilities(node)))

    def compute_importances(self) -> dict[Hashable, float]:
        """Return each attribute's proportion of the total impurity decrease, largest first."""

        def compute_impurity(node: _TreeNode) -> float:
            return _compute_impurity(self.weights.weight_counts(node.counts).values())

        gains = dict.fromkeys(self.attributes, 0.0)
        for node in _list_nodes(self.root):
            if node.split:
                gain = compute_impurity(node) - fsum(map(compute_impurity, node.children))
                gains[node.split.name] += max(0.0, round(gain, _DECIMALS))
        total = fsum(gains.values())
        return {name: gains[name] / total for name in _rank_keys(gains) if total}


def _sort_categories(attribute: _Attribute, categories: set[Hashable]) -> list[Any]:
    if isinstance(attribute, _OrdinalAttribute):
        return sorted(categories, key=attribute.levels.index)
    return sorted(categories, key=str)


# === Model: training ===


def _train_model(dataset: _Dataset, progress: _ProgressCallback = _ignore_progress) -> _Model:
    options = dataset.options
    builder = _compose_builder(dataset, progress)
    root = builder.build_tree(_BitsetIndex(dataset).build_root_sample())
    notes = list(dataset.notes)
    if options.prune:
        weights = _ClassWeights(options, dataset.classes, root.counts)
        _prune_tree(root, weights, options.max_leaves)
        notes += _list_pruning_notes(root, dataset, weights)
    _assign_default_branches(root, dataset)
    return _Model(root, dataset.schema, dataset.classes, options, notes)


def _assign_default_branches(root: _TreeNode, dataset: _Dataset) -> None:
    """At each binary split without a branch for missing values, make the larger child the default.

    ID3's multiway splits keep the textbook rule, the node's majority class. There the largest child
    has few of the rows, and following it measured less accurate.
    """
    multiway_names = set() if dataset.options.prune else set(dataset.schema.list_nominal_names())
    for node in _list_nodes(root):
        split = node.split
        if split and split.name not in multiway_names and None not in split.branch_index_by_outcome:
            first, second = node.children
            node.default_index = 0 if first.row_count >= second.row_count else 1


def _compose_builder(
    dataset: _Dataset, progress: _ProgressCallback = _ignore_progress
) -> _TreeBuilder[_BitsetSample]:
    """Return a tree builder with the splitter and the stopping rules that the options select."""
    options = dataset.options
    min_leaf = options.min_leaf or 1
    splitter: _Splitter[_BitsetSample] = _GainSplitter()
    if options.prune:
        splitter = _MdlSplitter(len(dataset.columns), min_leaf)
    elif options.criterion == "gain_ratio":
        splitter = _GainRatioSplitter()
    min_split = max(options.min_split, 2 * min_leaf)
    builder = _TreeBuilder(splitter, options.max_depth, min_split, progress)
    if options.lookahead == 1:
        return builder
    weights = dataset.compute_class_weights()

    def compute_cost(subtree: _TreeNode) -> float:
        if options.prune:
            return _plan_pruning(subtree, weights)[0].pessimistic_error
        return len(_list_leaves(subtree))

    return builder._replace(splitter=_LookaheadSplitter(builder, options.lookahead, compute_cost))


def _list_pruning_notes(root: _TreeNode, dataset: _Dataset, weights: _ClassWeights) -> list[str]:
    """Return a note if the pruned tree never predicts some class."""
    options = dataset.options
    predicted = {_find_argmax(weights.weight_counts(leaf.counts)) for leaf in _list_leaves(root)}
    unpredicted = [label for i, label in enumerate(dataset.classes) if i not in predicted]
    if not unpredicted:
        return []
    min_leaf = options.min_leaf or 1
    is_too_small = root.row_count < max(options.min_split, 2 * min_leaf)
    if root.split or is_too_small or options.max_leaves == 1 or options.max_depth == 0:
        note = f"No leaf predicts {_format_list(unpredicted)}."
        hint = " To give a class more weight, use the option costs or balance."
        return [note if weights.is_weighted else note + hint]
    if min(root.counts.values()) < min_leaf:
        return [f"No split with {min_leaf:,} rows in each leaf is significant. Try smaller leaves."]
    return [
        f"No split is significant in {root.row_count:,} rows. To get a small tree anyway, limit its"
        " depth instead of pruning."
    ]


# === Model: prediction ===

_CACHED_NODES = 512  # whose probabilities for all classes are kept


class _Batch(NamedTuple):
    """Consecutive rows, as columns of hashable cells. Numeric columns are already converted."""

    columns: Mapping[Hashable, Sequence[Any]]
    row_count: int

    def get_row(self, index: int) -> Row:
        return {name: values[index] for name, values in self.columns.items()}


class _Predictor:
    """Routes rows through a model. It owns the caches, so prediction never modifies the tree."""

    def __init__(self, model: _Model) -> None:
        self.model = model
        self.root = model.root
        self.attributes = model.attributes
        self.markers = model.markers
        self.labels = _Memo(model.get_label)  # by node
        self.probabilities = _Memo(partial(_build_probability_memo, model))  # by class, then node
        self.map_probabilities = lru_cache(_CACHED_NODES)(model.map_probabilities)
        self.matchers = _Memo(partial(_build_matcher, model))  # by split
        self.compatible_hint: _SchemaHint | None = None  # the last that `check_source` accepted

    def find_terminal_node(self, row: Row, unmatched: list[_TreeNode] | None = None) -> _TreeNode:
        """Return the leaf of `row`, or the internal node at which it can go no further.

        A cell is converted only when a split reads it, and only if it is not already a value. Each
        node that has no branch for the row's value is appended to `unmatched`.
        """
        if type(row) is _CsvRow and getattr(row, "hint", None) is not self.compatible_hint:
            self.check_source(row)
        node = self.root
        markers = self.markers
        while (split := node.split) is not None:
            name = split.name
            cell = row.get(name, _ABSENT)
            try:
                index = None if markers and cell in markers else split.find_branch(cell)
            except TypeError:  # the cell is unhashable
                index = None
            if index is None:
                attribute = self.attributes[name]
                if cell is _ABSENT and not attribute.is_optional:
                    raise _build_unknown_column_error(name, row.keys())
                value = attribute.convert_value(cell, split.threshold)
                index = split.find_branch(value)
                if index is None and value is not None:  # it may be an alias of a category
                    index = split.find_branch(self.matchers[split].find_category(value))
                if index is None:
                    if unmatched is not None:
                        unmatched.append(node)
                    if value is not None or (index := node.default_index) is None:
                        break
            node = node.children[index]
        return node

    def find_leaves(self, batch: _Batch) -> list[Any]:
        """Return the leaf of each row, routing the rows of a node together. This is a fast path.

        The result is None for a row with a value that has no branch. `find_terminal_node` has the
        rules for those.
        """
        columns = batch.columns
        converted = _Memo(lambda name: self.attributes[name].convert_column(columns[name]))
        leaves: list[_TreeNode | None] = [None] * batch.row_count
        queue: list[tuple[_TreeNode, Sequence[int]]] = [(self.root, range(batch.row_count))]
        for node, row_indices in queue:  # the queue grows during the loop
            if not (split := node.split):
                for index in row_indices:
                    leaves[index] = node
            elif split.name in columns:
                *groups, unmatched = split.group_rows(columns[split.name], row_indices)
                if unmatched:  # their cells may not be values yet
                    others = split.group_rows(converted[split.name], unmatched)
                    groups = list(map(add, groups, others))
                queue += compress(zip(node.children, groups), groups)
        return leaves

    def check_source(self, row: _CsvRow) -> None:
        """Reject a row whose text `read_csv` rewrote in a way that conflicts with the model."""
        hint = getattr(row, "hint", _SchemaHint())
        is_compatible = True
        for attribute in self.model.tested_attributes:
            if error := hint.find_conflict(attribute):
                if isinstance(row.get(attribute.name), str):  # not missing, nor converted since
                    raise error
                is_compatible = False
        self.compatible_hint = hint if is_compatible else None

    def read_frame(self, frame: Any, other_names: Collection[Hashable] = ()) -> _Batch:
        """Read the tested columns of `frame`, and any of `other_names` that it has."""
        names = _validate_names(frame.columns)
        tested = {attribute.name: attribute for attribute in self.model.tested_attributes}
        needed = {*tested, *other_names}
        if needed <= set(names):  # otherwise an error needs all the names, to suggest one
            names = list(needed)
        columns = {name: frame[name].to_list() for name in names}
        for attribute in self.model.percentage_attributes:
            attribute.check_percentages(columns.get(attribute.name, ()))
        for name in tested.keys() & names:
            columns[name] = tested[name].convert_column(columns[name])
        return _Batch(columns, len(frame))

    def read_rows(self, rows: Any) -> Iterable[Row]:
        """Validate a table to predict or to score."""
        model = self.model
        if _is_frame(rows):
            frequency_names = {model.options.frequency} & set(rows.columns)
            return _iterate_rows(*self.read_frame(rows, [model.target, *frequency_names]))
        iterable = _validate_rows(rows)
        if model.percentage_attributes and not isinstance(iterable, list):  # it is read twice
            iterable = [dict(_validate_row(row)) for row in iterable]
        for attribute in model.percentage_attributes:
            attribute.check_percentages(_validate_row(row).get(attribute.name) for row in iterable)
        return iterable


def _build_probability_memo(model: _Model, class_index: int) -> _Memo:
    return _Memo(lambda node: model.compute_probabilities(node, [class_index])[0])


def _build_matcher(model: _Model, split: _Split) -> _CategoryMatcher:
    """Return a matcher for the categories that have a branch in `split`."""
    attribute = model.attributes[split.name]
    assert isinstance(attribute, _CategoricalAttribute)
    return _CategoryMatcher(split.branch_index_by_outcome, attribute.is_exact)


# === Model: serialization ===
#
# A model file is a JSON document, which the README specifies. Every earlier format can be loaded.

_MODEL_FORMAT = 4
_MAX_MODEL_BYTES = 256 * 2**20
_NAME_LISTS = "numeric", "optional", "fractional", "exact", "dates"  # keys that list attributes

type _Document = dict[str, Any]  # a model or one of its nodes, as JSON data


def _serialize_model(model: _Model) -> _Document:
    """Return `model` as JSON data. The nodes are a flat list, so reading needs no recursion."""
    nodes = [_serialize_node(node) for node in _list_nodes(model.root)]
    return _serialize_metadata(model) | {"nodes": nodes}


def _serialize_metadata(model: _Model) -> _Document:
    options = {k: v for k, v in model.options._asdict().items() if k not in _COLUMN_OPTIONS}
    # Mappings are lists of pairs, because JSON keys must be strings.
    options["costs"] = [
        pair for pair in options["costs"].items() if pair[0] in model.classes
    ] or None
    attributes = model.attributes.values()
    numeric = [a for a in attributes if isinstance(a, _NumericAttribute)]
    categorical = [a for a in attributes if isinstance(a, _CategoricalAttribute)]
    dates = [a for a in attributes if isinstance(a, _DateAttribute)]
    markers = [marker for marker in model.options.missing if _normalize_cell(marker) is not None]
    return {
        "format": _MODEL_FORMAT,
        "target": model.target,
        "classes": model.classes,
        "attributes": list(model.attributes),
        "numeric": [a.name for a in numeric],
        "optional": [a.name for a in attributes if a.is_optional],
        "fractional": [a.name for a in numeric if a.has_fractions],
        "exact": [a.name for a in categorical if a.is_exact],
        "ordered": [(a.name, a.levels) for a in attributes if isinstance(a, _OrdinalAttribute)],
        "dates": [a.name for a in dates],
        "date_formats": [(a.name, a.date_format) for a in dates if a.date_format],
        "frequency": model.options.frequency,
        "notation": [
            {"attribute": a.name, **a.number_format._asdict()}
            for a in numeric
            if a.number_format != _PLAIN_FORMAT
        ],
        "missing": sorted(markers, key=repr),
        "notes": model.notes,
        "options": options,
    }


def _serialize_node(node: _TreeNode) -> _Document:
    if (split := node.split) is None:
        return {"counts": list(node.counts.items())}
    threshold = (
        split.threshold if isinstance(split.threshold, float | None) else str(split.threshold)
    )
    record = {"attribute": split.name, "threshold": threshold, "branches": split.branches}
    if node.default_index is not None:
        record["default"] = node.default_index
    return record


def _export_json(model: _Model) -> Iterator[str]:
    """Yield the model file, with one line for each key and for each node."""
    metadata = _serialize_metadata(model)
    names = [model.target, *model.attributes, *model.classes, *metadata["missing"]]
    names += [metadata["frequency"], *chain.from_iterable(dict(metadata["ordered"]).values())]
    for value in chain(names, *model.tested_attributes.values()):
        _convert_to_json_scalar(value)  # rejects values, such as tuples, that would not round-trip
    encode = json.JSONEncoder(ensure_ascii=False, default=_convert_to_json_scalar).encode
    nodes = ",\n".join([encode(_serialize_node(node)) for node in _list_nodes(model.root)])
    yield "{"
    for key, value in metadata.items():
        yield f'"{key}": {encode(value)},'
    yield f'"nodes": [\n{nodes}\n]}}'


def _upgrade_document(document: _Document) -> None:
    """Add the keys that an earlier format lacks. Absent options take their defaults later."""
    numeric = dict.fromkeys(document["numeric"])
    if document["format"] < 2:
        unknown = _NumberFormat(unit=None)._asdict()
        document["notation"] = [{"attribute": name, **unknown} for name in numeric]
    if document["format"] < 3:
        document["fractional"] = [n["attribute"] for n in document["notation"] if n["decimal"]]
        document["exact"] = [name for name in document["attributes"] if name not in numeric]
    if document["format"] < 4:
        document.update(ordered=[], dates=[], date_formats=[], frequency=None)


def _deserialize_model(document: _Document) -> _Model:
    """Return the model of a valid `document` in any format."""
    _upgrade_document(document)
    schema = _deserialize_schema(document)
    root = _deserialize_nodes(document["nodes"])
    classes = document["classes"]
    if list(root.counts) != list(range(len(classes))):
        raise Error("the leaves' counts must use every index of 'classes', and no other")
    costs = dict(document["options"].get("costs") or ())
    arguments = document["options"] | {"costs": costs}
    arguments |= {"missing": document["missing"], "frequency": document["frequency"]}
    options = _validate_options(**arguments).resolve_costs(classes)
    return _Model(root, schema, classes, options, document["notes"])


def _deserialize_schema(document: _Document) -> _Schema:
    markers = _build_markers(document["missing"])
    numeric, optional, fractional, exact, dates = (set(document[key]) for key in _NAME_LISTS)
    levels, date_formats = dict(document["ordered"]), dict(document["date_formats"])
    number_formats = {
        entry["attribute"]: _NumberFormat(entry["decimal"], entry["thousands"], entry["unit"])
        for entry in document["notation"]
    }
    attributes: dict[Hashable, _Attribute] = {}
    for name in document["attributes"]:
        common = name, markers, name in optional
        if name in numeric:
            number_format = number_formats.get(name, _PLAIN_FORMAT)
            attributes[name] = _NumericAttribute(*common, number_format, name in fractional)
        elif name in dates:
            attributes[name] = _DateAttribute(*common, date_formats.get(name))
        elif name in levels:
            attributes[name] = _OrdinalAttribute(*common, levels[name])
        else:
            attributes[name] = _CategoricalAttribute(*common, name in exact)
    return _Schema(document["target"], attributes, markers)


def _deserialize_nodes(records: list[_Document]) -> _TreeNode:
    """Build the tree from the last record to the first, so that children precede their parent."""
    stack: list[_TreeNode] = []
    for index, record in reversed(list(enumerate(records))):
        if "counts" in record:
            stack.append(_TreeNode(dict(record["counts"])))
            continue
        if (threshold := record["threshold"]) is not None:
            threshold = _parse_date(threshold) if type(threshold) is str else float(threshold)
        split = _create_split(record["attribute"], list(map(tuple, record["branches"])), threshold)
        if len(stack) < len(split.branches):
            raise Error(
                f"{_format_node_index(index)} tests {split.name!r} and has {len(split.branches)}"
                " branches, but a subtree is missing"
            )
        children = [stack.pop() for _ in split.branches]
        counts = children[0].counts.copy()
        for child in children[1:]:
            for class_index, n in child.counts.items():
                counts[class_index] = counts.get(class_index, 0) + n
        node = _TreeNode(dict(sorted(counts.items())))
        node.split = split
        node.children = children
        node.default_index = record.get("default")
        stack.append(node)
    root = stack.pop()
    if stack:
        raise Error(
            f"{_format_node_index(len(_list_nodes(root)))} is unreachable: no branch leads to it"
        )
    return root


def _format_node_index(index: int) -> str:
    return f"node {index} (counting from 0)"


# === Model: validation ===


def _is_scalar_set(values: object) -> bool:
    """Return whether `values` is a list of distinct JSON scalars."""
    if not isinstance(values, list) or not all(map(_is_json_scalar, values)):
        return False
    return len(set(values)) == len(values)


def _is_class_list(values: Any) -> bool:
    return _is_scalar_set(values) and None not in values and len(values) <= _MAX_CLASSES


def _is_string_set(values: Any) -> bool:
    return _is_scalar_set(values) and all(isinstance(value, str) for value in values)


def _is_object_list(values: object) -> bool:
    return isinstance(values, list) and all(isinstance(value, dict) for value in values)


def _is_mapping_list(pairs: Any, is_value: Callable[[Any], object] = lambda value: True) -> bool:
    """Return whether `pairs` is a list of [key, value] with distinct keys and valid values."""
    if type(pairs) is not list or not all(type(p) is list and len(p) == 2 for p in pairs):
        return False
    return _is_scalar_set([key for key, _ in pairs]) and all(is_value(v) for _, v in pairs)


class _FieldSpecification(NamedTuple):
    first_format: int
    is_valid: Callable[[Any], object]
    expected: str


_NAMES_FIELD = _FieldSpecification(1, _is_scalar_set, "a list of distinct names")
_OBJECTS_FIELD = _FieldSpecification(1, _is_object_list, "a list of objects")
_MODEL_FIELDS = {
    "target": _FieldSpecification(1, _is_json_scalar, "a name"),
    "classes": _FieldSpecification(1, _is_class_list, f"up to {_MAX_CLASSES:,} distinct labels"),
    "attributes": _NAMES_FIELD,
    "numeric": _NAMES_FIELD,
    "optional": _NAMES_FIELD,
    "fractional": _NAMES_FIELD._replace(first_format=3),
    "exact": _NAMES_FIELD._replace(first_format=3),
    "ordered": _FieldSpecification(
        4, partial(_is_mapping_list, is_value=_is_scalar_set), "a list of [name, levels] pairs"
    ),
    "dates": _NAMES_FIELD._replace(first_format=4),
    "date_formats": _FieldSpecification(
        4, partial(_is_mapping_list, is_value=lambda v: type(v) is str), "[name, format] pairs"
    ),
    "frequency": _FieldSpecification(4, _is_json_scalar, "a name or null"),
    "notation": _OBJECTS_FIELD._replace(first_format=2),
    "missing": _FieldSpecification(1, _is_scalar_set, "a list of distinct markers"),
    "notes": _FieldSpecification(1, _is_string_set, "a list of distinct strings"),
    "options": _FieldSpecification(1, lambda options: isinstance(options, dict), "an object"),
    "nodes": _OBJECTS_FIELD._replace(is_valid=lambda nodes: nodes and _is_object_list(nodes)),
}


def _check_document(document: Any) -> None:
    """Raise an error that names the invalid part, unless `document` has the shape of a model."""
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise Error("it has no key 'format' with a positive integer")
    if version > _MODEL_FORMAT:
        raise Error(f"it has format {version}; use a newer id3")
    fields = {}  # those that this format has
    for key, field in _MODEL_FIELDS.items():
        if version >= field.first_format:
            if key not in document:
                raise Error(f"it has no key {key!r}")
            if not field.is_valid(document[key]):
                raise Error(f"its {key!r} must be {field.expected}")
            fields[key] = document[key]
    attributes = set(fields["attributes"])
    if fields["target"] in attributes:
        raise Error("its 'target' is also one of its 'attributes'")
    for key in _NAME_LISTS:
        for name in fields.get(key, ()):
            if name not in attributes:
                raise Error(f"its {key!r} has {name!r:.60}, which is not one of its 'attributes'")
    if not attributes.issuperset(dict(fields.get("ordered", ()))):
        raise Error("its 'ordered' has a name that is not one of its 'attributes'")
    for entry in fields.get("notation", ()):
        _check_notation(entry)
    _check_stored_options(fields["options"])
    # For each attribute: the type of its threshold splits, its set of levels, or None.
    domains = dict.fromkeys(attributes) | {name: set(v) for name, v in fields.get("ordered", ())}
    domains |= dict.fromkeys(fields.get("dates", ()), _DateSplit)
    domains |= dict.fromkeys(fields["numeric"], _ThresholdSplit)
    for index, node in enumerate(fields["nodes"]):
        if "counts" in node:
            error = _find_leaf_error(node)
        else:
            error = _find_split_error(node, domains)
        if error:
            raise Error(f"{_format_node_index(index)} {error}")


def _check_notation(entry: _Document) -> None:
    for key in "attribute", *_NumberFormat._fields:
        if key not in entry:
            raise Error(f"an entry in its 'notation' has no key {key!r}")
    has_separators = entry["decimal"] in ("", ".", ",") and entry["thousands"] in ("", ".", ",")
    has_names = _is_json_scalar(entry["attribute"]) and isinstance(entry["unit"], str | None)
    if not (has_separators and has_names):
        raise Error(f"its 'notation' has an invalid value in {entry!r:.100}")


def _check_stored_options(options: _Document) -> None:
    """Check the structure of `options`. `_validate_options` checks their values."""
    for name in options:
        if name not in _FitOptions._fields or name in _COLUMN_OPTIONS:
            raise Error(f"its 'options' has the unknown key {name!r}")
    if not _is_mapping_list(options.get("costs") or []):
        raise Error("its 'costs' must be null, or a list of [label, cost] pairs")


def _find_leaf_error(node: _Document) -> str | None:
    error = "must have 'counts' of [class index, row count] integer pairs, in class order"
    if not node["counts"] or type(node["counts"]) is not list:
        return error
    previous_index = -1
    for pair in node["counts"]:
        if type(pair) is not list or len(pair) != 2:
            return error
        index, row_count = pair
        are_integers = type(index) is type(row_count) is int
        if not (are_integers and previous_index < index and 0 < row_count < _MAX_EXACT_INTEGER):
            return error
        previous_index = index
    return None


def _find_split_error(node: _Document, domains: dict[Hashable, Any]) -> str | None:
    for key in "attribute", "threshold", "branches":
        if key not in node:
            return f"has neither 'counts' nor {key!r}; its keys are {_format_list(list(node))}"
    name, threshold, branches = node["attribute"], node["threshold"], node["branches"]
    if not _is_json_scalar(name) or name not in domains:
        return f"tests {name!r:.60}, which is not one of the 'attributes'"
    are_lists = type(branches) is list and set(map(type, branches)) == {list} and all(branches)
    outcomes = list(chain.from_iterable(branches)) if are_lists else None
    if not outcomes or len(branches) < 2 or not _is_scalar_set(outcomes):
        return "must have two or more 'branches', which are disjoint lists of outcomes"
    default_index = node.get("default", 0)
    if type(default_index) is not int or not 0 <= default_index < len(branches):
        return "must have the index of one of its 'branches' as its 'default', or no 'default'"
    domain = domains[name]
    if not isinstance(domain, type):
        if domain is not None and not domain >= set(outcomes) - {None}:
            return "tests an ordinal attribute, so its 'branches' must have only its levels"
        return None if threshold is None else "tests a category, so its 'threshold' must be null"
    if domain is _DateSplit:
        if type(threshold) is not str or not _parse_date(threshold):
            return "tests a date, so its 'threshold' must be one, such as '2024-03-01'"
    elif type(threshold) not in (int, float) or not abs(threshold) <= sys.float_info.max:
        return "tests a number, so its 'threshold' must be a finite number"
    if {None, *outcomes} != {None, *domain.operators}:
        return f"has a threshold, so its 'branches' must have {_format_list(domain.operators)}"
    return None


# === Text ===

_MAX_INDENT = 100  # levels; deeper lines are numbered, or the text would be quadratic in depth
_MAX_CLASSES_SHOWN = 3  # in a leaf, in addition to its label

type _Bounds = dict[str, Any]  # comparison operator -> threshold


def _format_branch(split: _Split, branch: _Branch) -> str:
    """Return text such as '= red', 'in {red, pink}' or '<= 2.45 or missing'."""
    outcomes = [outcome for outcome in branch if outcome is not None]
    if not outcomes:
        return "is missing"
    if isinstance(split, _PresenceSplit):
        return "is not missing"
    if isinstance(split, _ThresholdSplit):
        text = f"{outcomes[0]} {_format_number(split.threshold)}"
    elif len(outcomes) == 1:
        text = f"= {_format_value(outcomes[0])}"
    else:
        text = "in {" + ", ".join([_quote_list_item(_format_value(o)) for o in outcomes]) + "}"
    return f"{text} or missing" if None in branch else text


def _format_bounds(name: str, bounds: _Bounds) -> str:
    """Return text such as 'tenure > 1.5' or '1.5 < tenure <= 15.5'."""
    (operator, threshold), *lower_bounds = sorted(bounds.items())  # "<" sorts before ">"
    text = f"{name} {operator} {_format_number(threshold)}"
    for operator, threshold in lower_bounds:
        text = f"{_format_number(threshold)} {operator.replace('>', '<')} {text}"
    return text


class _Path(NamedTuple):
    """The conditions from the root to a node, merged into one for each attribute."""

    conditions: dict[Hashable, str] = {}
    bounds: dict[Hashable, _Bounds] = {}

    def add_edge(self, edge: _Edge) -> _Path:
        _, split, branch, _, _ = edge
        name = _format_value(split.name)
        bounds = self.bounds.get(split.name, {})
        if isinstance(split, _ThresholdSplit):  # a later bound is always tighter
            bounds = bounds | {operator: split.threshold for operator in branch if operator}
        if bounds and branch != (None,):
            condition = _format_bounds(name, bounds) + " or missing" * (None in branch)
        else:
            condition = f"{name} {_format_branch(split, branch)}"
        if None in branch and len(branch) > 1:  # it contains "or"
            condition = f"({condition})"
        return _Path(self.conditions | {split.name: condition}, self.bounds | {split.name: bounds})


class _PathCache:
    """Builds each node's path from that of its parent, on demand."""

    def __init__(self, model: _Model) -> None:
        self.model = model
        self.paths = {model.root: _Path()}

    def get_conditions(self, node: _TreeNode) -> Collection[str]:
        return self.get_path(node).conditions.values()

    def get_path(self, node: _TreeNode) -> _Path:
        edges = []
        while node not in self.paths:
            edges.append(self.model.edge_by_child[node])
            node = edges[-1].parent
        path = self.paths[node]
        for edge in reversed(edges):
            path = self.paths[edge.child] = path.add_edge(edge)
        return path


def _format_rule(conditions: Iterable[str]) -> str:
    return " AND ".join(conditions) or "true"


def _compute_rate(node: _TreeNode, class_index: int) -> float:
    """Return one class's proportion of the training rows at `node`."""
    return node.counts.get(class_index, 0) / node.row_count


def _format_rate(model: _Model, node: _TreeNode, class_index: int) -> str:
    return f"{model.class_names[class_index]} {_format_percent(_compute_rate(node, class_index))}"


def _format_class_counts(model: _Model, counts: _ClassCounts, with_rates: bool = False) -> str:
    """Return text such as '5 rows: No 3, Yes 2' or '5 rows: No 3 = 60%, Yes 2 = 40%'."""
    total = sum(counts.values())
    parts = []
    for class_index, n in counts.items():
        rate = f" = {_format_percent(n / total)}" if with_rates and n < total else ""
        parts.append(f"{model.class_names[class_index]} {n}{rate}")
    return f"{_format_count(total, 'row')}: {', '.join(parts)}"


def _list_weight_remarks(model: _Model, node: _TreeNode) -> list[str]:
    """Return a remark if class weights changed the label of `node`."""
    if not model.weights.is_weighted or model.get_majority_class(node) == _find_argmax(node.counts):
        return []
    return [f"chosen by {'balance' if model.options.balance else 'costs'}"]


def _format_distribution(model: _Model, node: _TreeNode, positive_class: int | None) -> str:
    """Return text such as '239 rows: No 70%, Yes 30%', or only the rate of `positive_class`."""
    size = _format_count(node.row_count, "row")
    if positive_class is not None:
        return f"{size}: {_format_rate(model, node, positive_class)}"
    if len(node.counts) == 1:
        return size
    shown = sorted({*_rank_keys(node.counts)[:_MAX_CLASSES_SHOWN], model.get_majority_class(node)})
    ellipsis = ", ..." if len(shown) < len(node.counts) else ""
    return f"{size}: {', '.join(_format_rate(model, node, index) for index in shown)}{ellipsis}"


def _format_prediction(
    model: _Model, node: _TreeNode, positive_class: int | None, *remarks: str
) -> str:
    """Return text such as 'Yes (4 rows)' or 'Yes (239 rows: No 70%, Yes 30%; chosen by costs)'."""
    distribution = _format_distribution(model, node, positive_class)
    details = "; ".join([distribution, *_list_weight_remarks(model, node), *remarks])
    return f"{_format_value(model.get_label(node))} ({details})"


def _export_text(model: _Model, positive_class: int | None) -> Iterator[str]:
    """Yield the printed tree, with one line for each branch."""
    if not model.root.split:
        yield _format_prediction(model, model.root, positive_class)
    for _, split, branch, child, depth in _iterate_edges(model.root):
        indent = "|   " * min(depth - 1, _MAX_INDENT)
        if depth - 1 > _MAX_INDENT:
            indent += f"(level {depth:,}) "
        line = f"{indent}{_format_value(split.name)} {_format_branch(split, branch)}"
        if not child.split:
            line += f": {_format_prediction(model, child, positive_class)}"
        elif positive_class is not None:
            line += f" ({_format_distribution(model, child, positive_class)})"
        yield line


def _rank_leaves(model: _Model, positive_class: int | None) -> list[_TreeNode]:
    """Return the leaves by descending probability of `positive_class`, or else in preorder."""
    leaves = list(model.leaf_numbers)
    if positive_class is not None:
        leaves.sort(key=lambda n: model.compute_probabilities(n, [positive_class]), reverse=True)
    return leaves


def _export_rules(model: _Model, positive_class: int | None) -> Iterator[str]:
    """Yield a rule for each leaf. With `positive_class`, rank them and add cumulative totals."""
    paths = _PathCache(model)
    total_count = model.root.row_count
    target = _format_value(model.target)
    row_count = positive_count = 0
    for leaf in _rank_leaves(model, positive_class):
        remarks = [f"leaf {model.leaf_numbers[leaf]}"]
        if positive_class is not None:
            row_count += leaf.row_count
            positive_count += leaf.counts.get(positive_class, 0)
            recall = _format_percent(positive_count / model.root.counts[positive_class])
            remarks.append(
                f"top {_format_percent(row_count / total_count)} of rows,"
                f" {recall} of all {model.class_names[positive_class]}"
            )
        prediction = _format_prediction(model, leaf, positive_class, *remarks)
        yield f"IF {_format_rule(paths.get_conditions(leaf))} THEN {target} = {prediction}"


def _explain_prediction(predictor: _Predictor, paths: _PathCache, row: Row) -> str:
    model = predictor.model
    unmatched: list[_TreeNode] = []
    node = predictor.find_terminal_node(row, unmatched)
    defaulted = {other.split.name for other in unmatched if other.split and other is not node}
    reasons = [
        f"{_format_value(name)} is missing (default branch: {text})" if name in defaulted else text
        for name, text in paths.get_path(node).conditions.items()
    ]
    if split := node.split:
        value = model.attributes[split.name].convert_value(row.get(split.name))
        text = "missing" if value is None else _format_value(value)
        reasons.append(f"{_format_value(split.name)} is {text}, which has no branch")
    label = _format_value(model.get_label(node))
    counts = _format_class_counts(model, node.counts, with_rates=True)
    details = "; ".join([counts, *_list_weight_remarks(model, node)])
    because = " and ".join(reasons) or "the tree is one leaf"
    return f"{label}, because {because} (training had {details})"


def _convert_to_dict(model: _Model) -> Any:
    def convert_node(node: _TreeNode, children: list[Any]) -> Any:
        if not (split := node.split):
            return model.get_label(node)
        subtrees = {}
        for branch, child in zip(split.branches, children):
            is_value = len(branch) == 1 and (branch[0] is None or type(split) is _CategorySplit)
            subtrees[branch[0] if is_value else _format_branch(split, branch)] = child
        return {split.name: subtrees}

    return _reduce_tree(model.root, convert_node)


# === Evaluation ===

_MAX_CONFUSION_COLUMNS = 30  # with more labels, only those that were predicted get a column
_Z_95 = 1.96  # standard deviations
_MIN_AUC_PAIRS = 15  # with fewer differently labeled pairs, a perfect ranking may be chance


class _PredictionCounts:
    """Routes the rows of one table or fold through a tree, and counts where they end."""

    def __init__(self, predictor: _Predictor) -> None:
        self.predictor = predictor
        self.model = predictor.model
        self.input_count = 0  # the rows read so far
        self.skipped_count = 0  # those that were not routed, because they have no label
        self.counts_by_label: dict[Any, Counter[_TreeNode]] = defaultdict(Counter)
        self.unlabeled_counts: Counter[_TreeNode] = Counter()
        self.group_counts: Counter[tuple[int, Any, _TreeNode]] = Counter()  # (group, label, node)
        # By column: the rows that took a default branch, and the cells at which rows stopped.
        self.default_counts: Counter[Hashable] = Counter()
        self.stops: dict[Hashable, tuple[int, Any]] = {}  # a count and an example

    @cached_property
    def convert_label(self) -> Callable[[Hashable], Any]:
        return _build_label_converter(self.model)

    def route_rows(self, rows: Iterable[Row]) -> list[_TreeNode]:
        """Return the terminal node of each of `rows`, which continue any earlier ones."""
        find_terminal_node = self.predictor.find_terminal_node
        nodes: list[_TreeNode] = []
        unmatched: list[_TreeNode] = []
        for row in rows:
            if not isinstance(row, dict):
                row = _validate_row(row)
            try:
                nodes.append(find_terminal_node(row, unmatched))
            except Error as error:
                raise Error(t"data row {self.input_count + len(nodes) + 1}: {error}") from None
            if unmatched:
                self.record_unmatched(unmatched, nodes[-1], row)
                unmatched.clear()
        self.input_count += len(nodes)
        return nodes

    def route_batch(self, batch: _Batch, leaves: list[Any] | None = None) -> list[_TreeNode]:
        """Like `route_rows`. `leaves` is the result of `find_leaves`, if the caller has it."""
        nodes = list(leaves or self.predictor.find_leaves(batch))
        first_index = self.input_count
        for index in [index for index, node in enumerate(nodes) if node is None]:
            self.input_count = first_index + index
            (nodes[index],) = self.route_rows([batch.get_row(index)])
        self.input_count = first_index + batch.row_count
        return nodes

    def route_table(self, rows: Rows) -> list[_TreeNode]:
        """Return the terminal node of each row of a user's table."""
        predictor = self.predictor
        if _is_frame(rows):
            return self.route_batch(predictor.read_frame(rows))
        return self.route_rows(predictor.read_rows(rows))

    def record_unmatched(self, nodes: list[_TreeNode], terminal: _TreeNode, row: Row) -> None:
        """Count `row` once for each column whose value had no branch at one of `nodes`."""
        for name in dict.fromkeys([n.split.name for n in nodes if n.split and n is not terminal]):
            self.default_counts[name] += 1
        if split := terminal.split:
            row_count, example = self.stops.get(split.name, (0, row.get(split.name)))
            self.stops[split.name] = row_count + 1, example

    def list_warnings(self) -> Iterator[str]:
        """Yield one warning for each column that had values with no branch."""
        for name in dict.fromkeys([*self.stops, *self.default_counts]):
            sentences = []
            if name in self.stops:
                row_count, example = self.stops[name]
                sentences.append(
                    f"In {_format_count(row_count, 'row')}, {name!r} had an unseen value, such as"
                    f" {example!r:.60}. It has no branch, so its node's label is predicted."
                )
            if row_count := self.default_counts[name]:
                sentences.append(
                    f"In {_format_count(row_count, 'row')}, {name!r} was missing and took the"
                    " default branch, the child with more training rows."
                )
            yield " ".join(sentences)

    def list_label_warnings(self) -> Iterator[str]:
        if unknown := sorted(self.counts_by_label.keys() - self.model.classes, key=str):
            yield f"The tree has no class {_format_list(unknown)}, so those rows count as errors."

    def score_rows(self, rows: Iterable[Row], include_unlabeled: bool = False) -> None:
        """Count `rows` by label and terminal node. By default, unlabeled rows are not routed."""
        labels: list[Any] = []
        frequencies: list[int] = []
        nodes = self.route_rows(self.extract_labels(rows, include_unlabeled, labels, frequencies))
        self.add_labels(labels, nodes, frequencies)

    def extract_labels(
        self,
        rows: Iterable[Row],
        include_unlabeled: bool,
        labels: list[Any],
        frequencies: list[int],
    ) -> Iterator[Row]:
        """Yield the rows to route, and append their `labels` and, if the model has any, counts."""
        target, frequency_name = self.model.target, self.model.options.frequency
        convert_label = self.convert_label
        row = None
        frequency = 1
        for row in rows:
            if not isinstance(row, dict):
                row = _validate_row(row)
            try:
                label = convert_label(row.get(target))
            except TypeError:
                raise _build_unhashable_error(target, row.get(target)) from None
            if frequency_name is not None:
                try:
                    frequency = _parse_frequency(row.get(frequency_name, 1))
                except Error as error:
                    row_number = self.input_count + len(labels) + 1
                    raise _build_frequency_error(frequency_name, row_number, error) from None
            if frequency and (label is not None or include_unlabeled):
                labels.append(label)
                if frequency_name is not None:
                    frequencies.append(frequency)
                yield row
            else:
                self.input_count += 1
                self.skipped_count += frequency
        if row is not None and not labels and not include_unlabeled and target not in row:
            raise _build_unknown_column_error(target, row.keys())

    def add_labels(
        self,
        labels: Sequence[Any],
        nodes: Sequence[_TreeNode],
        frequencies: Sequence[int],
        groups: Sequence[int] = (),
    ) -> None:
        """Count rows with these `labels` and terminal `nodes`. The other lists may be empty."""
        for (label, node), row_count in _count_items(zip(labels, nodes), frequencies).items():
            counts = self.unlabeled_counts if label is None else self.counts_by_label[label]
            counts[node] = counts.get(node, 0) + row_count
        self.group_counts.update(_count_items(zip(groups, labels, nodes), frequencies))

    def check_labels(self) -> None:
        """Raise an error if no label is a class of the model, as their spelling must differ."""
        classes = self.model.classes
        if self.counts_by_label and not self.counts_by_label.keys() & classes:
            raise Error(
                f"no label in {self.model.target!r} is one of the tree's classes, which are"
                f" {_format_list(classes)}; write the labels as in training"
            )

    def count_labeled_rows(self) -> Counter[_TreeNode]:
        totals: Counter[_TreeNode] = Counter()
        for counts in self.counts_by_label.values():
            totals.update(counts)
        return totals

    def compute_mean_auc(self) -> float:
        """Return the one-vs-rest AUC, averaged over the two or more labels that occur."""
        totals = self.count_labeled_rows()
        probabilities = {node: self.model.map_probabilities(node) for node in totals}
        aucs = []
        for label, positive_counts in self.counts_by_label.items():
            scores = {node: by_class.get(label, 0) for node, by_class in probabilities.items()}
            aucs.append(_compute_auc(positive_counts, totals, scores))
        return _compute_mean(aucs)


def _build_label_converter(model: _Model) -> Callable[[Hashable], Any]:
    """Return a function from a target cell to the matching class, or to None if it is missing."""
    matcher = _build_class_matcher(model.classes)
    is_numeric = _are_plain_numbers(model.classes)

    @lru_cache(_MAX_CLASSES)
    def convert_label(cell: Hashable) -> Any:
        value = _normalize_cell(cell, model.markers)
        return None if is_numeric and _is_na_token(value) else matcher.find_category(value)

    return convert_label


def _compute_auc(
    positive_counts: dict[_TreeNode, int],
    total_counts: Counter[_TreeNode],
    scores: dict[_TreeNode, float],
) -> float:
    """Return the probability that a positive row outscores a negative one; a tie counts half."""
    positives: dict[float, int] = defaultdict(int)  # by score
    totals: dict[float, int] = defaultdict(int)
    for node, score in scores.items():
        positives[score] += positive_counts.get(node, 0)
        totals[score] += total_counts[node]
    concordant_pairs = lower_negatives = 0.0
    for score in sorted(totals):
        negatives = totals[score] - positives[score]
        concordant_pairs += positives[score] * (lower_negatives + negatives / 2)
        lower_negatives += negatives
    return concordant_pairs / (sum(positive_counts.values()) * lower_negatives)


def _compute_proportion(part: int, total: int) -> float | None:
    return part / total if total else None


type _GroupTotals = dict[int, list[int]]  # group -> [successes, trials]


def _compute_interval(successes: int, trials: int, groups: _GroupTotals) -> tuple[float, float]:
    """Return Wilson's 95% interval for a proportion, allowing for correlation within `groups`.

    With groups, the sample size is that of independent rows whose proportion would have the same
    variance as the cluster-robust estimate. If that variance is zero, it is the number of groups.
    """
    proportion = successes / trials
    sample_size: float = len(groups) or trials
    # These residuals are scaled by `trials`, so that they are exact integers.
    if squares := sum((s * trials - successes * n) ** 2 for s, n in groups.values()):
        variance = squares / trials**4 * len(groups) / (len(groups) - 1)
        sample_size = min(trials, proportion * (1 - proportion) / variance)
    return _compute_wilson_interval(proportion * sample_size, sample_size, _Z_95)


def _add_trials(groups: _GroupTotals, group: int, is_success: bool, row_count: int) -> None:
    totals = groups.setdefault(group, [0, 0])
    totals[0] += is_success * row_count
    totals[1] += row_count


def _format_interval(interval: tuple[float, float]) -> str:
    return " to ".join(map(_format_score, interval))


class _LeafStatistics(NamedTuple):
    """The training and test counts of a leaf, or of the test rows that reached no leaf."""

    leaf: int | None
    label: Any
    training_count: int
    training_rate: float | None
    conditions: Collection[str]
    test_count: int
    labeled_count: int  # the test rows that count toward the rate
    positive_count: int  # those of them that have the class of the rate
    groups: _GroupTotals  # the same two counts by group, if the rows have groups

    def convert_to_dict(self, has_test_rows: bool) -> dict[str, Any]:
        """Return an item of `Tree.by_leaf`."""
        result = {
            "leaf": self.leaf,
            "label": self.label,
            "rows": self.training_count,
            "rate": self.training_rate,
            "rule": _format_rule(self.conditions),
        }
        if has_test_rows:
            result["new_rows"] = self.test_count
            result["new_rate"] = _compute_proportion(self.positive_count, self.labeled_count)
        return result


def _list_leaf_statistics(
    counts: _PredictionCounts, positive_class: int | None
) -> Iterator[_LeafStatistics]:
    """Yield the statistics of each leaf, and then of any rows in `counts` that reached none."""
    model = counts.model
    paths = _PathCache(model)
    labeled = counts.count_labeled_rows()
    routed = labeled + counts.unlabeled_counts
    groups_by_node = defaultdict(list)
    for (group, label, node), row_count in counts.group_counts.items():
        groups_by_node[node].append((group, label, row_count))

    def count_test_rows(
        nodes: list[_TreeNode], class_index: int | None
    ) -> tuple[int, int, int, _GroupTotals]:
        test_count = sum([routed[node] for node in nodes])
        if class_index is None:  # without a class there is no rate
            return test_count, 0, 0, {}
        positive_label = model.classes[class_index]
        positives = counts.counts_by_label.get(positive_label, Counter())
        groups: _GroupTotals = {}
        for node in nodes:
            for group, label, row_count in groups_by_node.get(node, ()):
                _add_trials(groups, group, label == positive_label, row_count)
        labeled_count = sum([labeled[node] for node in nodes])
        return test_count, labeled_count, sum([positives[node] for node in nodes]), groups

    for leaf in _rank_leaves(model, positive_class):
        class_index = model.get_majority_class(leaf) if positive_class is None else positive_class
        yield _LeafStatistics(
            model.leaf_numbers[leaf],
            model.get_label(leaf),
            leaf.row_count,
            _compute_rate(leaf, class_index),
            paths.get_conditions(leaf),
            *count_test_rows([leaf], class_index),
        )
    if internal := [node for node in routed if node.split]:
        test_counts = count_test_rows(internal, positive_class)
        yield _LeafStatistics(None, None, 0, None, ["no branch"], *test_counts)


class _FoldScores(NamedTuple):
    """What a `Report` needs from one test set. It holds no tree, so a worker can return it."""

    confusion: Counter[tuple[Any, Any]]
    skipped_count: int
    groups: _GroupTotals  # of correct predictions
    auc: float | None
    pair_count: int  # of rows with different labels
    leaf_count: int
    training_majority: Any
    costs: Mapping[Hashable, float]


def _compute_scores(counts: _PredictionCounts) -> _FoldScores:
    model, labels = counts.model, counts.predictor.labels
    confusion: Counter[tuple[Any, Any]] = Counter()
    for actual, node_counts in counts.counts_by_label.items():
        for node, row_count in node_counts.items():
            confusion[actual, labels[node]] += row_count
    groups: _GroupTotals = {}
    for (group, actual, node), row_count in counts.group_counts.items():
        _add_trials(groups, group, actual == labels[node], row_count)
    sizes = [node_counts.total() for node_counts in counts.counts_by_label.values()]
    return _FoldScores(
        confusion,
        counts.skipped_count,
        groups,
        auc=counts.compute_mean_auc() if len(sizes) > 1 else None,
        pair_count=(sum(sizes) ** 2 - sum(size**2 for size in sizes)) // 2,
        leaf_count=len(model.leaf_numbers),
        training_majority=model.classes[_find_argmax(model.root.counts)],
        costs=model.options.costs,
    )


class Report:
    """The scores of a tree on test rows. Print it for a summary and the confusion matrix.

    accuracy   the proportion of correct predictions
    interval   both ends of Wilson's 95% interval for the accuracy; with `group`, it uses the
               effective sample size
    margin     half the width of that interval
    baseline   the accuracy of always predicting the majority class of the training set or, in
               cross-validation, of the whole table
    auc        the one-vs-rest area under the ROC curve, averaged over classes and folds; None if
               there is only one class, or the folds are too small
    leaves     the number of leaves, or its mean over the folds
    confusion  a Counter of (actual, predicted)
    precision  a dict by label; None for a label that was never predicted
    recall     a dict by label; None for a label that never occurred
    """

    def __init__(self, folds: Iterable[Any]) -> None:
        """Do not call this; use `cross_validate` or `Tree.evaluate`."""
        scores: list[_FoldScores] = list(folds)
        self._skipped_count = sum(fold.skipped_count for fold in scores)
        self.confusion: Counter[tuple[Any, Any]] = Counter()
        groups: _GroupTotals = {}
        for fold in scores:
            self.confusion.update(fold.confusion)
            groups |= fold.groups  # no group is in two folds

        self._actual: Counter[Any] = Counter()  # row counts by label
        predicted: Counter[Any] = Counter()
        for (actual, label), row_count in self.confusion.items():
            self._actual[actual] += row_count
            predicted[label] += row_count
        self._row_count = self._actual.total()
        if not self._row_count:
            raise Error("there are no rows with a label to test on")
        self._costs = scores[0].costs

        labels = sorted(self._actual | predicted, key=str)
        correct = {label: self.confusion[label, label] for label in labels}
        self.precision = {c: _compute_proportion(correct[c], predicted[c]) for c in labels}
        self.recall = {c: _compute_proportion(correct[c], self._actual[c]) for c in labels}
        self.accuracy = sum(correct.values()) / self._row_count
        self.interval = _compute_interval(sum(correct.values()), self._row_count, groups)
        self.margin = (self.interval[1] - self.interval[0]) / 2
        has_folds = len(scores) > 1
        leaf_counts = [fold.leaf_count for fold in scores]
        self.leaves = _compute_mean(leaf_counts) if has_folds else leaf_counts[0]
        majority = _find_argmax(self._actual) if has_folds else scores[0].training_majority
        self.baseline = self._actual[majority] / self._row_count
        has_auc = sum(fold.pair_count for fold in scores) >= (_MIN_AUC_PAIRS if has_folds else 1)
        aucs = [fold.auc for fold in scores if fold.auc is not None]
        self.auc = _compute_mean(aucs) if has_auc else None

    def __repr__(self) -> str:
        accuracy, baseline = _format_score(self.accuracy), _format_score(self.baseline)
        return f"<id3.Report: accuracy {accuracy}, baseline {baseline}>"

    def __str__(self) -> str:
        size = _format_count(self._row_count, "row")
        accuracy = f"Accuracy {_format_score(self.accuracy)} on {size}"
        if self._skipped_count:
            accuracy += f", skipping {self._skipped_count:,} with no label"
        lines = [
            f"{accuracy} (95% confidence interval: {_format_interval(self.interval)})",
            f"Baseline {_format_score(self.baseline)}, always predicting the majority class",
            f"Leaves {_format_number(round(self.leaves, 1))}",
        ]
        if self.auc is not None:
            lines.append(f"AUC {self.auc:.3f}, where 0.5 is a random ranking and 1 is perfect")
        elif len(self._actual) > 1:
            lines.append("No AUC, as too few folds had two classes; use fewer folds, shuffled")
        else:
            lines.append("The target has one class in these rows, so the accuracy says little")
        if self._costs:
            lines.append(self._format_cost())
        return "\n".join([*lines, "", *_align_columns(self._build_confusion_grid())])

    def _format_cost(self) -> str:
        """Compare the misclassification cost with that of the best constant prediction."""
        class_costs = {}  # of misclassifying every row of a class
        total_cost = 0.0
        for label in sorted(self._actual, key=str):
            cost = self._costs.get(label, 1)
            class_costs[label] = cost * self._actual[label]
            total_cost += cost * (self._actual[label] - self.confusion[label, label])
        best = _find_argmax(class_costs)
        del class_costs[best]
        return (
            f"Cost {total_cost / self._row_count:.3f} per row, against"
            f" {fsum(class_costs.values()) / self._row_count:.3f} for always predicting"
            f" {_format_value(best)}"
        )

    def _build_confusion_grid(self) -> list[list[str]]:
        columns = list(self.precision)
        if len(columns) > _MAX_CONFUSION_COLUMNS:
            columns = [label for label in columns if self.precision[label] is not None]
        grid = [["actual \\ predicted", *map(_format_label, columns), "precision", "recall"]]
        for label in self.precision:
            counts = [str(self.confusion[label, other]) for other in columns]
            rates = self.precision[label], self.recall[label]
            percentages = ["-" if rate is None else _format_score(rate) for rate in rates]
            grid.append([_format_label(label), *counts, *percentages])
        return grid


# === Evaluation: cross-validation ===

_GC_THRESHOLD = 100_000  # allocations between collections; trees have no reference cycles

type _Fold = Sequence[int]  # for each row, the number of its observations that are tested


class _FoldSplitter:
    """Divides a dataset into folds. The constructor validates the options."""

    def __init__(self, folds: int, shuffle: bool, seed: int, group: Hashable) -> None:
        self.fold_count = _validate_integer("folds", folds, minimum=2)
        self.shuffle = _validate_boolean("shuffle", shuffle)
        self.seed = _validate_integer("seed", seed, minimum=0)
        self.group = _validate_name("group", group)
        if group is not None and not self.shuffle:
            raise Error(
                t"{_Option('group')} is incompatible with {_Option('shuffle', False)}, because"
                t" consecutive blocks would divide the groups"
            )

    def list_proportions(self) -> list[float]:
        """Return the relative size of each fold."""
        return [1.0] * self.fold_count

    def check_size(self, size: int, unit: str, owner: str = "the table") -> None:
        if size < self.fold_count:
            raise Error(
                f"{self.fold_count} folds need as many {unit}, but {owner} has {size}; use fewer"
                " folds"
            )

    def split_dataset(self, dataset: _Dataset) -> list[_Fold]:
        frequencies = dataset.frequencies
        if dataset.groups:
            assignments = self.assign_groups(dataset)
        elif frequencies and self.shuffle:
            return self.divide_frequencies(frequencies)
        else:
            self.check_size(len(dataset.labels.codes), "rows")
            assignments = self.assign_rows(dataset.labels.codes)
        folds = [bytes(map(index.__eq__, assignments)) for index in range(self.fold_count)]
        return [list(map(mul, fold, frequencies)) if frequencies else fold for fold in folds]

    def shuffle_items(self, items: Sequence[int]) -> list[int]:
        return Random(self.seed).sample(items, len(items))

    def assign_rows(self, labels: Sequence[int]) -> list[int]:
        """Return each row's fold: consecutive blocks or, if shuffled, round-robin by class."""
        row_count = len(labels)
        if not self.shuffle:
            return [self.choose_block(index, row_count) for index in range(row_count)]
        assignments = [0] * row_count
        by_class = sorted(self.shuffle_items(range(row_count)), key=labels.__getitem__)
        for rank, index in enumerate(by_class):
            assignments[index] = self.choose_fold(rank)
        return assignments

    def choose_block(self, index: int, row_count: int) -> int:
        return index * self.fold_count // row_count

    def choose_fold(self, rank: int) -> int:
        return rank % self.fold_count

    def assign_groups(self, dataset: _Dataset) -> list[int]:
        """Return each row's fold, after assigning each group in turn to the least full one.

        Large groups go first, so that small ones balance the folds. Groups of similar size are
        ordered by class, which approximates stratification.
        """
        sizes = _count_items(dataset.groups, dataset.frequencies)
        self.check_size(len(sizes), "groups", repr(self.group))
        label_by_group = dict(zip(dataset.groups, dataset.labels.codes))
        order = self.shuffle_items(list(sizes))
        order.sort(key=lambda group: (-sizes[group].bit_length(), label_by_group[group]))
        proportions = self.list_proportions()
        heap = [(0.0, fold) for fold in range(self.fold_count)]  # of (fullness, fold index)
        fold_by_group = {}
        for group in order:
            fullness, fold = heap[0]
            fold_by_group[group] = fold
            heapreplace(heap, (fullness + sizes[group] / proportions[fold], fold))
        return [fold_by_group[group] for group in dataset.groups]

    def divide_frequencies(self, frequencies: Sequence[int]) -> list[_Fold]:
        """Divide each row's count among the folds at random.

        Whole rows would not do: a contingency table's held-out row would be a cell with no training
        rows of its class, so the accuracy would be below chance.
        """
        self.check_size(sum(frequencies), "observations")
        draw_binomial = Random(self.seed).binomialvariate
        proportions = self.list_proportions()
        folds: list[_Fold] = []
        remaining = frequencies
        for index, proportion in enumerate(proportions):
            probability = proportion / sum(proportions[index:])
            folds.append([draw_binomial(n, probability) for n in remaining])
            remaining = list(map(sub, remaining, folds[-1]))
        folds = list(filter(any, folds))
        if len(folds) < 2:
            raise Error(f"{sum(frequencies)} observations are too few to divide at random")
        return folds


class _HoldoutSplitter(_FoldSplitter):
    """Divides a dataset into a training fold and a test fold with `fraction` of the rows."""

    def __init__(self, fraction: float, shuffle: bool, seed: int, group: Hashable) -> None:
        super().__init__(2, shuffle, seed, group)
        if not 0 < fraction < 1:
            raise _build_option_error(
                "holdout", "a fraction between 0 and 1, such as 0.3", fraction
            )
        self.fraction = fraction

    def list_proportions(self) -> list[float]:
        return [1 - self.fraction, self.fraction]

    def check_size(self, size: int, unit: str, owner: str = "the table") -> None:
        if not 0 < round(size * self.fraction) < size:
            raise Error(
                t"{_Option('holdout', str(self.fraction))} leaves no {unit} for training or for"
                t" testing, as {owner} has {size}; use a fraction nearer to 0.5"
            )

    def choose_block(self, index: int, row_count: int) -> int:
        return int(index >= row_count - round(row_count * self.fraction))

    def choose_fold(self, rank: int) -> int:
        """Test a row whenever the expected number of test rows reaches the next integer."""
        return round((rank + 1) * self.fraction) - round(rank * self.fraction)


def _evaluate_fold(
    dataset: _Dataset, fold: _Fold, progress: _ProgressCallback = _ignore_progress
) -> _PredictionCounts:
    """Train a tree on the rest of `dataset`, and count its predictions for `fold`."""
    model = _train_model(dataset.exclude_rows(fold), progress)
    tested = [c for c in dataset.columns if model.attributes[c.name] in model.tested_attributes]
    columns = {column.name: list(compress(column, fold)) for column in tested}
    labels = list(compress(dataset.labels, fold))
    counts = _PredictionCounts(_Predictor(model))
    nodes = counts.route_batch(_Batch(columns, len(labels)))
    frequencies = dataset.frequencies and list(filter(None, fold))
    counts.add_labels(labels, nodes, frequencies, list(compress(dataset.groups, fold)))
    return counts


def _score_fold(dataset: _Dataset, fold: _Fold) -> _FoldScores:
    return _compute_scores(_evaluate_fold(dataset, fold))


def _tune_garbage_collector() -> None:
    """Collect less often, in a process that id3 owns."""
    if sys.implementation.name == "cpython":
        gc.freeze()
        gc.set_threshold(_GC_THRESHOLD)


def _initialize_worker() -> None:
    """Leave Ctrl-C to the parent process, and exit if the parent is killed."""

    def exit_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=exit_with_parent, daemon=True).start()
    _tune_garbage_collector()


@contextmanager
def _open_workers(worker_count: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """Provide a `map` that runs in `worker_count` processes. Any exception stops them."""
    if worker_count <= 1:
        yield map
        return
    with ProcessPoolExecutor(worker_count, initializer=_initialize_worker) as pool:
        try:
            yield pool.map
        except (BrokenExecutor, ConnectionError, EOFError) as error:
            raise Error(
                t"a process for {_Option('jobs')} ended early. It may have run out of memory, or a"
                t" script may lack `if __name__ == '__main__':` above its call of cross_validate"
            ) from error
        except BaseException:
            pool.terminate_workers()
            raise


# === Public API: export requests ===

_FORMATS = get_args(Format)
_SQL_FORMATS = "sql", "mysql", "spark"
_COMPLETE_FORMATS = "json", "python", "c"  # these contain the probability of every class
_FORMAT_BY_EXTENSION = {
    ".txt": "text",
    ".json": "json",
    ".py": "python",
    ".c": "c",
    ".h": "c",
    ".sql": "sql",
    ".dot": "dot",
    ".svg": "svg",
}

# The core's only link to the tools, which register themselves here by name.
_TOOLS: dict[str, Callable[..., Any]] = {}


def _get_tool(name: str) -> Callable[..., Iterable[Any]]:
    if name not in _TOOLS:
        raise Error(f"{name} needs the whole of id3.py, but this copy has only its core")
    return _TOOLS[name]


class _ExportRequest(NamedTuple):
    format: str
    probability: Hashable
    leaf: bool
    stem: str  # of the output file's name


def _validate_export(
    format: str, probability: Hashable, leaf: bool, path: FilePath = "id3"
) -> _ExportRequest:
    if format not in _FORMATS:
        raise Error(f"there is no format {format!r}; use one of {', '.join(_FORMATS)}")
    if probability is not None and format in _COMPLETE_FORMATS:
        raise Error(t"the format {format} has every probability; omit {_Option('probability')}")
    if _validate_boolean("leaf", leaf) and format not in _SQL_FORMATS:
        raise Error(t"{_Option('leaf')} is only for the formats {', '.join(_SQL_FORMATS)}")
    if leaf and probability is not None:
        raise Error(
            t"SQL returns one value per row; use {_Option('leaf')} or {_Option('probability')},"
            t" not both"
        )
    stem, _ = os.path.splitext(os.path.basename(path))
    return _ExportRequest(format, probability, leaf, stem)


def _get_extension(path: FilePath) -> str:
    return os.path.splitext(path)[1].lower()


def _resolve_format(path: FilePath, format: str | None) -> str:
    """Return `format` or, if it is None, the format that the extension of `path` implies."""
    extension = _get_extension(path)
    if format is None:
        if extension not in _FORMAT_BY_EXTENSION:
            raise Error(
                t"the extension {extension!r} implies no format; use one of"
                t" {' '.join(_FORMAT_BY_EXTENSION)}, or pass {_Option('format', ...)}"
            )
        return _FORMAT_BY_EXTENSION[extension]
    if extension == ".json" and format != "json":
        raise Error(f"a .json file is read as a model; use another extension for {format}")
    return format


def _export_model(model: _Model, request: _ExportRequest) -> Iterable[str]:
    """Return the lines of an export."""
    positive_class = _find_positive_class(request.probability, model.classes)
    match request.format:
        case "text":
            return _export_text(model, positive_class)
        case "rules":
            return _export_rules(model, positive_class)
        case "json":
            return _export_json(model)
    return _get_tool(request.format)(model, request, positive_class)


def _check_regular_file(path: FilePath) -> None:
    if os.path.exists(path) and not os.path.isfile(path):
        raise Error(f"path {os.fspath(path)!r} is not a regular file")


def _write_atomically(path: FilePath, lines: Iterable[str]) -> None:
    """Write `lines` to a temporary file, and then rename it to `path`."""
    _check_regular_file(path)
    real_path = os.path.realpath(path)
    temporary_path = f"{real_path}.{os.urandom(4).hex()}.tmp"
    try:
        with open(
            temporary_path, "x", encoding="utf-8", errors="backslashreplace", newline="\n"
        ) as file:
            if os.path.exists(real_path):
                os.chmod(temporary_path, os.stat(real_path).st_mode)
            file.writelines(line + "\n" for line in lines)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary_path, real_path)
    finally:
        if os.path.exists(temporary_path):
            os.remove(temporary_path)


# === Public API ===


def fit(
    rows: Rows,
    target: Hashable = None,
    *,
    attributes: Iterable[Hashable] | None = None,
    ignore: Iterable[Hashable] = (),
    keep: Iterable[Hashable] = (),
    categorical: Iterable[Hashable] = (),
    ordered: Mapping[Any, Iterable[Hashable]] | None = None,
    dates: Iterable[Hashable] | Mapping[Any, str | None] = (),
    missing: Iterable[Hashable] = (),
    frequency: Hashable = None,
    max_depth: int | None = None,
    min_split: int = 2,
    prune: bool = False,
    balance: bool = False,
    lookahead: int = 1,
    max_leaves: int | None = None,
    costs: Mapping[Any, float] | None = None,
    criterion: Criterion = "gain",
    min_leaf: int | None = None,
) -> Tree:
    """Learn a tree from an iterable of dicts or a DataFrame. `rows` is read once and not modified.

    The default is exact ID3, with thresholds for numbers and a branch for missing values. A warning
    lists any columns that are excluded as identifiers or dates.

    attributes   the only columns to use; this disables the exclusion of identifiers and dates
    ignore       columns to omit
    keep         columns never to exclude as identifiers or dates
    categorical  columns whose numbers are codes, not quantities
    ordered      the levels of ordinal columns, lowest first, such as {'size': ['S', 'M', 'L']}
    dates        columns of dates or ISO text, or their formats, such as {'signup': '%d/%m/%Y'}
    missing      missing-value markers, in addition to None, NaN, a blank and '?'
    frequency    a column with the number of observations that each row stands for
    max_depth    the maximum number of splits on a path
    min_split    the minimum number of rows in a node that is split
    prune        for noisy data: grow a different, binary tree by minimum description length, and
                 prune it by pessimistic error
    balance      give every class the same total weight
    lookahead    at each node, grow this many of the best splits, and keep the best subtree
    max_leaves   the maximum number of leaves; implies `prune`
    min_leaf     the minimum number of rows in a leaf; implies `prune`
    costs        the cost of misclassifying a row of each class, such as {'Yes': 5}; others cost 1
    criterion    'gain', or 'gain_ratio', which does not favor columns with many values

    >>> fit({"hours": hours, "passed": hours > 6} for hours in range(10)).to_dict()
    {'hours': {'<= 6.5': False, '> 6.5': True}}
    """
    arguments = locals()
    options = _validate_options(**{name: arguments[name] for name in _FitOptions._fields})
    dataset = _encode_dataset(options.read_table(rows, target), options)
    _emit_warnings(dataset.list_warnings())
    return Tree(_train_model(dataset))


def cross_validate(
    rows: Rows,
    target: Hashable = None,
    *,
    folds: int = 10,
    shuffle: bool = True,
    seed: int = 0,
    group: Hashable = None,
    jobs: int = 1,
    **fit_options: Any,
) -> Report:
    """Estimate the accuracy of `fit` by testing each fold on a tree learned from the other folds.

    Folds are stratified, and reproducible for a given `seed`. With `shuffle=False` they are
    consecutive blocks, which is the fair test for a log whose adjacent rows are similar.

    `group` names a column, such as a patient id, whose rows with equal values stay in one fold. It
    is not an attribute. A row in which it is missing is a group of its own.

    `jobs` is the number of processes that run the folds. Each imports the calling script, so with
    more than one, the call must be under `if __name__ == "__main__":`.

    >>> cross_validate({"sky": sky, "rain": sky == "grey"} for sky in ["blue", "grey"] * 10)
    <id3.Report: accuracy 100.0%, baseline 50.0%>
    """
    if unknown := fit_options.keys() - _FitOptions._fields:
        raise TypeError(f"cross_validate() got an unexpected keyword argument {min(unknown)!r}")
    splitter = _FoldSplitter(folds, shuffle, seed, group)
    jobs = _validate_integer("jobs", jobs, minimum=1)
    options = _validate_options(**fit_options)
    dataset = _encode_dataset(options.read_table(rows, target, group), options, group)
    test_folds = splitter.split_dataset(dataset)
    _emit_warnings(dataset.list_warnings())
    with _open_workers(min(jobs, len(test_folds))) as map_function:
        return Report(map_function(_score_fold, repeat(dataset), test_folds))


def _emit_warnings(messages: Iterable[str]) -> None:
    """Issue `messages` as warnings, attributed to the caller of the public function."""
    for message in messages:
        warn(message, stacklevel=3)


class Tree:
    """A decision tree, as `fit` and `load` return it. Trees compare by value and can be pickled.

    target      the column that it predicts
    classes     the labels, in text order
    attributes  the columns that it could split on
    notes       sentences on what was skipped, excluded or parsed unusually
    """

    def __init__(self, model: object) -> None:
        """Do not call this; use `fit`, `load` or `loads`."""
        if not isinstance(model, _Model):
            raise Error("a Tree cannot be constructed directly; use fit or load")
        self._model = model
        self._predictor = _Predictor(model)
        self._paths = _PathCache(model)
        self.target: Any = model.target
        self.classes = list(model.classes)
        self.attributes: list[Any] = list(model.attributes)
        self.notes = list(model.notes)

    @property
    def root(self) -> Node:
        """The root `Node`."""
        return Node(self, self._model.root)

    @property
    def leaves(self) -> int:
        """The number of leaves."""
        return len(self._model.leaf_numbers)

    @property
    def depth(self) -> int:
        """The maximum number of splits on a path."""
        return self._model.depth

    def predict(self, row: Row) -> Any:
        """Return the label for `row`. An unseen value gets the label of the node that tests it.

        A missing value with no branch follows the node's `default` child, if it has one.
        It is an error if a split reads an absent key, or an invalid cell in a numeric column.
        """
        if not isinstance(row, dict):
            row = _validate_row(row)
        predictor = self._predictor
        return predictor.labels[predictor.find_terminal_node(row)]

    def predict_many(self, rows: Rows, *, probability: Hashable = None) -> list[Any]:
        """Return each row's label or, if `probability` names a class, the probability of that.

        A warning is issued for each column with values, even missing ones, that have no branch.
        """
        predictor = self._predictor
        class_index = _find_positive_class(probability, self._model.classes)
        results = predictor.labels if class_index is None else predictor.probabilities[class_index]
        counts = _PredictionCounts(predictor)
        nodes = counts.route_table(rows)
        _emit_warnings(counts.list_warnings())
        return list(map(results.__getitem__, nodes))

    def predict_proba(self, row: Row) -> dict[Any, float]:
        """Return each class's probability: `(count + 1/classes) / (rows + 1)` at the row's node.

        >>> fit([{"x": 1, "y": "no"}, {"x": 2, "y": "yes"}]).predict_proba({"x": 2})
        {'no': 0.25, 'yes': 0.75}
        """
        predictor = self._predictor
        return predictor.map_probabilities(predictor.find_terminal_node(_validate_row(row))).copy()

    def explain(self, row: Row) -> str:
        """Return one line with the label for `row`, its conditions, and the training counts."""
        return _explain_prediction(self._predictor, self._paths, _validate_row(row))

    def apply(self, rows: Rows) -> list[int | None]:
        """Return each row's leaf number, or None for a row with an unseen value.

        Leaves are numbered from 1, in the order of the printed tree.
        """
        nodes = _PredictionCounts(self._predictor).route_table(rows)
        return list(map(self._model.leaf_numbers.get, nodes))

    def by_leaf(
        self, rows: Rows | None = None, *, probability: Hashable = None
    ) -> list[dict[str, Any]]:
        """Return a dict for each leaf: its `leaf` number, `label`, `rows`, `rate` and `rule`.

        The rate is the proportion of training rows that have the leaf's label. If `probability`
        names a class, it is the proportion of that class, and the leaves are ranked by it.

        Given test `rows`, each dict also has `new_rows` and `new_rate`, which is None if none of
        those rows has a label. Rows that reach no leaf are in a last dict, "no branch".

        >>> tree = fit([{"x": 1, "y": "no"}, {"x": 2, "y": "yes"}])
        >>> tree.by_leaf(probability="yes")[0]
        {'leaf': 2, 'label': 'yes', 'rows': 1, 'rate': 1.0, 'rule': 'x > 1.5'}
        """
        positive_class = _find_positive_class(probability, self._model.classes)
        counts = _PredictionCounts(self._predictor)
        if rows is not None:
            counts.score_rows(self._predictor.read_rows(rows), include_unlabeled=True)
            counts.check_labels()
            _emit_warnings(counts.list_label_warnings())
        statistics = _list_leaf_statistics(counts, positive_class)
        return [leaf.convert_to_dict(rows is not None) for leaf in statistics]

    def evaluate(self, rows: Rows) -> Report:
        """Score the tree on labeled `rows`, which should not be its training rows.

        If the tree was learned with `frequency`, rows that have that column are weighted by it.

        Warnings are issued as by `predict_many`, and for labels that match no class.
        """
        counts = _PredictionCounts(self._predictor)
        counts.score_rows(self._predictor.read_rows(rows))
        counts.check_labels()
        report = Report([_compute_scores(counts)])
        _emit_warnings([*counts.list_warnings(), *counts.list_label_warnings()])
        return report

    def importances(self) -> dict[Any, float]:
        """Return each attribute's proportion of the total information gain, largest first."""
        return self._model.compute_importances()

    def steps(self, rows: Rows) -> str:
        """Return a trace of the candidate splits at every node, given the training `rows`."""
        return "\n".join(_get_tool("steps")(self._model, rows))

    def to_dict(self) -> Any:
        """Return the tree as nested dicts: `{attribute: {value: subtree or label}}`."""
        return _convert_to_dict(self._model)

    def export(self, format: Format, *, probability: Hashable = None, leaf: bool = False) -> str:
        """Return the tree as text, rules, json, python, c, sql, mysql, spark, dot or svg.

        If `probability` names a class, SQL returns its probability, text and diagrams show its rate
        at every node, and rules are ranked by it. With `leaf`, SQL returns the leaf number.
        """
        return "\n".join(_export_model(self._model, _validate_export(format, probability, leaf)))

    def save(
        self,
        path: FilePath,
        format: Format | None = None,
        *,
        probability: Hashable = None,
        leaf: bool = False,
    ) -> None:
        """Export to `path` atomically. By default, its extension selects the format."""
        request = _validate_export(_resolve_format(path, format), probability, leaf, path)
        _write_atomically(path, _export_model(self._model, request))

    def __str__(self) -> str:
        return self.export("text")

    def __repr__(self) -> str:
        size = f"{_format_count(self.leaves, 'leaf')}, depth {self.depth}"
        return f"<id3.Tree for {self.target!r}: {size}>"

    def _repr_svg_(self) -> str | None:
        return self.export("svg") if _TOOLS else None

    def __eq__(self, other: object) -> bool:
        """Compare the models, ignoring how their training files were written."""
        if not isinstance(other, Tree):
            return NotImplemented
        ignored = dict.fromkeys(["notes", "notation", "missing", "date_formats", "frequency"])
        return _serialize_model(self._model) | ignored == _serialize_model(other._model) | ignored

    def __reduce__(self) -> tuple[object, ...]:
        return _tree_from, (_serialize_model(self._model),)


def _tree_from(document: _Document) -> Tree:
    """Unpickle a tree. Stored pickles refer to this function, so its name must not change."""
    return Tree(_deserialize_model(document))


class Node:
    """A read-only node of a tree, as `tree.root` and `node.children` return it.

    >>> root = fit([{"x": 1, "y": "no"}, {"x": 2, "y": "yes"}]).root
    >>> root.attribute, root.threshold, root.counts
    ('x', 1.5, {'no': 1, 'yes': 1})
    >>> [(child.leaf, child.rule, child.label) for child in root.children]
    [(1, 'x <= 1.5', 'no'), (2, 'x > 1.5', 'yes')]
    """

    __slots__ = ("_tree", "_model", "_node")

    def __init__(self, tree: Tree, node: Any) -> None:
        """Do not call this; start from `tree.root`."""
        self._tree = tree
        self._model = tree._model
        self._node: _TreeNode = node

    @property
    def leaf(self) -> int | None:
        """The leaf number, from 1, or None for an internal node."""
        return self._model.leaf_numbers.get(self._node)

    @property
    def label(self) -> Any:
        """The prediction for a row that ends at this node."""
        return self._model.get_label(self._node)

    @property
    def rows(self) -> int:
        """The number of training rows."""
        return self._node.row_count

    @property
    def counts(self) -> dict[Any, int]:
        """The number of training rows of each class that has any."""
        return {self._model.classes[index]: n for index, n in self._node.counts.items()}

    @property
    def attribute(self) -> Any:
        """The name of the column that it splits on, or None for a leaf."""
        return self._node.split.name if self._node.split else None

    @property
    def threshold(self) -> Any:
        """The threshold, or None for a leaf or categories. An "is missing" split ignores it."""
        return self._node.split.threshold if self._node.split else None

    @property
    def children(self) -> tuple[Node, ...]:
        """A node for each branch, in the order of the printed tree."""
        return tuple(Node(self._tree, child) for child in self._node.children)

    @property
    def default(self) -> Node | None:
        """The child that a missing value follows if it has no branch of its own, or None."""
        index = self._node.default_index
        return None if index is None else Node(self._tree, self._node.children[index])

    @property
    def branch(self) -> tuple[Any, ...]:
        """The outcomes that lead here: categories, comparison operators, or None for missing."""
        edge = self._model.edge_by_child.get(self._node)
        return edge.branch if edge else ()

    @property
    def rule(self) -> str:
        """The conditions on the path from the root, as in the `rules` export."""
        return _format_rule(self._tree._paths.get_conditions(self._node))

    def __repr__(self) -> str:
        role = f"leaf {self.leaf}, {self.label!r}" if self.leaf else f"tests {self.attribute!r}"
        return f"<id3.Node: {role}, {_format_count(self.rows, 'row')}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self._node is other._node

    def __hash__(self) -> int:
        return hash(self._node)

    def __reduce__(self) -> tuple[object, ...]:
        return _restore_node, (self._tree, _list_nodes(self._model.root).index(self._node))


def _restore_node(tree: Tree, preorder_index: int) -> Node:
    """Unpickle a node. Stored pickles refer to this function, so its name must not change."""
    return Node(tree, _list_nodes(tree._model.root)[preorder_index])


def load(path: FilePath) -> Tree:
    """Load a model from a `.json` file. Loading never executes code."""
    if os.path.getsize(path) > _MAX_MODEL_BYTES:
        raise Error(f"the file is too large for a model: the limit is {_MAX_MODEL_BYTES >> 20} MiB")
    with open(path, "rb") as file:
        return loads(file.read())


def loads(text: str | bytes) -> Tree:
    """Load a model from the `text` of its `json` export. Loading never executes code."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError, TypeError) as error:
        raise Error(f"cannot load the model: it is not JSON ({error})") from None
    try:
        _check_document(document)
        return Tree(_deserialize_model(document))
    except Error as error:  # an f-string, so that the model's keys are never rendered as flags
        raise Error(f"cannot load the model: {error}") from None


def read_csv(
    source: FilePath | TextIO,
    *,
    delimiter: str | None = None,
    encoding: str = "utf-8-sig",
    header: bool = True,
    decimal: str | None = None,
    missing: Iterable[Hashable] = (),
    as_is: bool = False,
) -> list[dict[str, str | None]]:
    """Read a path or an open text file as dicts of text, with None for a blank or '?'.

    Text is trimmed and NFC-normalized. Numbers such as `5,1`, `$29.85` or `1.200 kg` are rewritten
    in plain notation, keeping any unit but a currency. A model learned from these rows also stores
    the file's decimal separator, currencies and `missing`, and applies them to new rows.

    delimiter  by default, it is detected among comma, tab, semicolon and bar
    header     if False, the columns are named column1, column2 and so on
    decimal    '.' or ',', for a file in which `1,234` or `1.234` is ambiguous
    missing    more markers to read as None
    as_is      disable the checks for a missing header, a second header and a totals row

    >>> import io
    >>> read_csv(io.StringIO("price;sold\\n5,10 €;yes\\n;no"))
    [{'price': '5.10', 'sold': 'yes'}, {'price': None, 'sold': 'no'}]
    """
    read_rows = _get_tool("read_csv")
    header, as_is = _validate_boolean("header", header), _validate_boolean("as_is", as_is)
    dialect = _CsvDialect(delimiter, encoding, header, decimal, as_is)
    return list(read_rows(source, dialect, _validate_list("missing", missing)))


# === Tools ===
#
# Nothing above this heading depends on anything below it. A program that only learns, predicts,
# explains, scores, saves and loads may delete this heading and all that follows.

from enum import auto
from errno import EINVAL, EPIPE
from keyword import kwlist
from math import frexp, isclose, ulp
from time import monotonic

lazy import csv
lazy from argparse import ArgumentError, ArgumentParser, Namespace, RawDescriptionHelpFormatter
lazy from binascii import crc32
lazy from textwrap import wrap

# === File readers ===
#
# First come heuristics that detect a missing header, a second header and a totals row. They only
# ever reject a file, and the option `as_is` disables them.

_MAX_HEADER_LINES = 3  # a survey export may have this many lines of questions and ids
_YEARS = range(1900, 2100)
_MIN_SERIES_LENGTH = 8  # this many sorted numbers are unlikely to be one row of measurements
_MIN_ROWS_FOR_REPEATS = 8  # in a shorter table, a category may occur only once
_MAX_ROUNDING_DECIMALS = 9  # a spreadsheet rounds a sum or a mean to fewer decimals
_MIN_ROWS_FOR_TOTAL = 3  # two numbers and their sum
_TAIL_LENGTH = 8  # rows that suffice to rule out a totals row in most tables
_SUM_TOLERANCE = 0.001  # relative difference between a total and the sum of the rounded cells
_TOTAL_WORDS = {"total", "grand total", "sum", "mean", "average", "all", "summe", "gesamt", "somme"}
_TOTAL_WORDS |= {"suma", "totale", "totaal", "итого", "合计", "合計"}


def _has_undetected_delimiter(header: str, column: _Column) -> bool:
    """Return whether every line of a one-column file contains a space or a colon."""
    lines = [header.strip(), *column.values[1:]]
    return column.count_present() > 0 and all(re.search(r"[\s:]", line) for line in lines)


def _is_header_data(columns: list[_Column]) -> bool:
    """Return whether most names resemble their columns: a number over numbers, or a repeat."""
    numbers = []
    repeat_count = 0
    for column in columns:
        name = str(column.name)
        values = [value for value in column.values[1:_CHUNK_SIZE] if not _is_na_token(value)]
        if not values or any(_guess_number(value) is None for value in values):
            repeat_count += name in column.values
        elif (number := _guess_number(name)) is not None:
            numbers.append(number)
        elif _normalize_cell(name) is not None and not _is_na_token(name):
            return False  # a word above numbers is a name
    is_label = columns[-1].name in columns[-1].values
    if _is_series(numbers) and (not is_label or numbers == list(range(len(columns)))):
        return False
    return len(numbers) + repeat_count > len(columns) / 2 or bool(numbers and is_label)


def _is_series(numbers: list[float]) -> bool:
    """Return whether `numbers` are plausible column names, such as 0, 1, 2 or years."""
    differences = _list_differences(numbers)
    if not differences or not (min(differences) > 0 or max(differences) < 0):
        return False
    if len(numbers) >= _MIN_SERIES_LENGTH or all(number in _YEARS for number in numbers):
        return True
    is_arithmetic = differences == [1] or (len(differences) > 1 and len(set(differences)) == 1)
    return is_arithmetic and all(number.is_integer() for number in numbers)


def _has_second_header(columns: list[_Column]) -> bool:
    """Return whether the first data row is a line of names, questions or types.

    None of its cells may repeat, and one must be a word above numbers, or two above categories.
    """
    numeric_count = categorical_count = 0
    for column in columns:
        first = column.values[column.codes[0]] if column.codes else None
        if first is None or _is_na_token(first):
            continue
        is_number = _guess_number(first) is not None or _find_unit(first) is not None
        if is_number or column.codes.count(column.codes[0]) > 1:
            return False
        values = column.list_non_na_values()
        words = {value for value in values if _guess_number(value) is None}
        top_values = {column.values[code] for code in column.codes[:_MAX_HEADER_LINES]}
        if words <= top_values and len(values) - len(words) > 1:
            numeric_count += 1
        elif len(column.codes) > _MIN_ROWS_FOR_REPEATS and 2 < len(values) <= len(column.codes) / 2:
            categorical_count += 1
    return numeric_count > 0 or categorical_count > 1


def _has_totals_row(columns: list[_Column], separator: str, is_complete: bool) -> bool:
    """Return whether the last row summarizes the others. `is_complete` is False for a file's tail.

    With a word such as 'Total', the row needs one sum, mean or count, no other cell, or another
    such word above it. Without one, at least two numeric columns, and most, must add up.
    """
    if len(columns[0].codes) < _MIN_ROWS_FOR_TOTAL:
        return False
    nonblank = [column for column in columns if column.codes[-1]]
    for column in nonblank:
        code = column.codes[-1]
        if _is_total_word(column.values[code]) and column.codes.count(code) == 1:
            if len(nonblank) == 1 or _is_total_word(column.values[code - 1] or ""):
                return True
            if any(map(_ends_in_lone_number, nonblank)):
                return True
            return any(
                _is_summarized(_extract_numbers(c, separator), is_complete) for c in nonblank
            )

    numeric = [column for column in columns if _extract_numbers(column.values[1:3], separator)]
    required_count = max(2, len(numeric) // 2 + 1)
    candidates = []  # testing only the tail first rules out nearly every table
    for column in numeric:
        tail = [column.values[code] for code in column.codes[-_TAIL_LENGTH:]]
        if _is_summed(_extract_numbers(tail, separator), is_complete=False):
            candidates.append(column)
    if len(candidates) < required_count:
        return False
    are_summed = [_is_summed(_extract_numbers(c, separator), is_complete) for c in candidates]
    return sum(are_summed) >= required_count


def _ends_in_lone_number(column: _Column) -> bool:
    """Return whether the last cell is the only number in `column`, as a count of text cells is."""
    numbers = [value for value in column.values[1:] if _parse_plain_number(value) is not None]
    return numbers == [column.values[column.codes[-1]]] and column.count_rows(numbers) == 1


def _is_total_word(cell: str) -> bool:
    return cell.lower().removesuffix(":").removesuffix("s") in _TOTAL_WORDS


def _extract_numbers(cells: Iterable[Any], separator: str) -> list[float]:
    """Return the numbers among the normalized `cells`."""
    texts = [cell for cell in cells if cell]
    if separator == "." and (numbers := _parse_plain_numbers(texts)):
        return numbers
    return [float(n.get_digits(separator)) for n in map(_parse_formatted_number, texts) if n]


def _is_plausible_sum(last: float, others: list[float], is_complete: bool) -> bool:
    """Return whether `last` is the sum of `others` or, if they are only a tail, exceeds it."""
    total = sum(others)
    return isclose(last, total, rel_tol=_SUM_TOLERANCE) or (last > total and not is_complete)


def _is_summed(numbers: list[float], is_complete: bool) -> bool:
    """Return whether the last of `numbers` is the sum of the others, and exceeds each of them."""
    if len(numbers) < _MIN_ROWS_FOR_TOTAL:
        return False
    *others, last = numbers
    return last > max(others) and _is_plausible_sum(last, others, is_complete)


def _is_summarized(numbers: list[float], is_complete: bool) -> bool:
    """Return whether the last of `numbers` is the sum, mean or count of the others."""
    if len(numbers) < _MIN_ROWS_FOR_TOTAL:
        return False
    *others, last = numbers
    total = sum(others)
    mean = total / len(others)
    if last in others:  # then it is data, unless it is the exact mean of numbers that vary
        return last == mean and last > min(others)
    rounded = [round(x, n) for x in (total, mean) for n in range(_MAX_ROUNDING_DECIMALS)]
    return last in (mean, len(others), *rounded) or _is_plausible_sum(last, others, is_complete)


def _raise_unless_as_is(dialect: _CsvDialect, message: str | Template) -> None:
    if not dialect.as_is:
        raise Error(t"{message}, or pass {_Option('as_is', True)} to read every line as data")


def _check_last_row(columns: list[_Column], dialect: _CsvDialect, is_complete: bool) -> None:
    separator = dialect.decimal or _SEPARATOR_BY_DELIMITER.get(dialect.delimiter or "", ".")
    if _has_totals_row(columns, separator, is_complete):
        _raise_unless_as_is(dialect, "the last row looks like totals; delete it")


def _check_first_row(columns: list[_Column], dialect: _CsvDialect) -> None:
    """Reject a second header, judging by the training `columns` whose type is to be inferred."""
    if _has_second_header(columns):
        cells = _format_list([c.values[c.codes[0]] for c in columns if c.codes[0]])
        hint: str | Template = "delete a title or a second header"
        if not dialect.header:
            hint = t"omit {_Option('header', False)}"
        _raise_unless_as_is(dialect, t"the first data row ({cells}) is unlike the rest; {hint}")


# === File readers: CSV ===

_MAX_LINE_LENGTH = 4_000_000  # characters
_BLOCK_SIZE = 128  # lines that are read and checked at a time
_DETECTION_LINES = 10  # lines that are used to detect the delimiter
_DELIMITERS = ",\t;|"
_COMMON_ENCODINGS = (
    "utf-16, cp1252 (Western Europe), cp1250 (Central Europe), cp1251 (Cyrillic),"
    " cp932 (Japanese), cp949 (Korean) and gb18030 (Chinese)"
)
_UNSUPPORTED_EXTENSIONS = (".xlsx", ".xls", ".ods", ".arff", ".parquet")
# A blank line, or one that starts with its only quoted number.
_QUOTED_ROW_NUMBER = r'(?s)\s*("\d+"(?!.*"[-+.,\d]+").*)?'

type _Record = list[str]  # the cells of one row, as the file has them


@contextmanager
def _open_text(source: Any, encoding: str) -> Iterator[TextIO]:
    """Open a path or a descriptor, or pass an open file through, and translate decoding errors."""
    if not isinstance(encoding, str):
        raise _build_option_error("encoding", "a name such as 'utf-8'", encoding)
    try:
        if hasattr(source, "readline"):
            yield source
            return
        if str(source).lower().endswith(_UNSUPPORTED_EXTENSIONS):
            raise Error("this file type is not supported; save it as CSV")
        with open(source, encoding=encoding, newline="") as file:
            yield file
    except LookupError:
        raise Error(f"unknown encoding {encoding!r}; try utf-8, cp1252 or utf-16") from None
    except UnicodeError:
        raise Error(
            t"the file is not {encoding.removesuffix('-sig').upper()} text; save it as CSV in"
            t" UTF-8, or name its encoding with {_Option('encoding', ...)}. Common ones are"
            t" {_COMMON_ENCODINGS}"
        ) from None


def _read_line_blocks(source: Any, encoding: str) -> Iterator[list[str]]:
    with _open_text(source, encoding) as file:
        lines = iter(partial(file.readline, _MAX_LINE_LENGTH), "")
        while block := list(islice(lines, _BLOCK_SIZE)):
            text = "".join(block) if isinstance(block[0], str) else "\0"
            if "\0" in text:
                raise UnicodeError
            if max(map(len, block)) == _MAX_LINE_LENGTH:
                raise Error(f"a line exceeds the limit of {_MAX_LINE_LENGTH:,} characters")
            if "\ufeff" in text:  # concatenated files each start with a byte order mark
                block = [line.lstrip("\ufeff") for line in block]
            yield block


def _is_blank(record: _Record) -> bool:
    return not any(map(str.strip, record))


def _detect_delimiter(lines: list[str]) -> str:
    """Return the delimiter that gives the first two records equal widths, or the widest header."""

    def score_delimiter(delimiter: str) -> tuple[int, ...]:
        try:
            records = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            widths = [len(record) for record in records if not _is_blank(record)] or [0]
        except csv.Error:  # parsing will raise it again, with a line number
            widths = [0]
        is_consistent = min(widths[:2]) == max(widths[:2]) > 1
        is_semicolon = is_consistent and delimiter == ";"  # preferred to the commas of 5,1;3,5
        is_not_comma = is_consistent and delimiter != ","
        return is_consistent, is_semicolon, widths[0], max(widths), is_not_comma

    return max(_DELIMITERS, key=score_delimiter)


class _Chunk(NamedTuple):
    """Consecutive records of a file."""

    first_line_number: int
    records: list[_Record]

    def compute_line_number(self, index: int) -> int:
        """Return the line on which record `index` starts. A quoted cell may contain line breaks."""
        cells = ",".join(chain.from_iterable(self.records[:index]))
        return self.first_line_number + index + len(re.findall(r"\r\n|\r|\n", cells))


def _parse_chunks(lines: Iterable[str], delimiter: str) -> Iterator[_Chunk]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        chunk = _Chunk(reader.line_num + 1, [])
        try:
            chunk.records.extend(islice(reader, _CHUNK_SIZE))
        except csv.Error as error:
            raise Error(
                t"line {chunk.compute_line_number(len(chunk.records))} is not CSV ({error}); look"
                t" for an unclosed quote or text after one, or pass another {_Option('delimiter')}"
            ) from None
        if not chunk.records:
            return
        yield chunk


def _read_first_record(chunks: Iterator[_Chunk]) -> tuple[int, _Record, _Chunk]:
    """Return the first non-blank record's line number, the record, and the rest of its chunk."""
    for chunk in chunks:
        for index, record in enumerate(chunk.records):
            if not _is_blank(record):
                rest = _Chunk(chunk.compute_line_number(index + 1), chunk.records[index + 1 :])
                return chunk.compute_line_number(index), record, rest
    raise Error("the file is empty")


def _are_row_names(cells: list[str], lines: list[str]) -> bool:
    """Return whether the first `cells` are R's row names: text, consecutive or uniquely quoted."""
    if len(cells) < _MIN_ROWS_FOR_UNIQUE or len(set(cells)) < len(cells):
        return False
    numbers = [number for cell in cells if (number := _guess_number(cell.strip())) is not None]
    if len(numbers) < len(cells) / 2 or set(_list_differences(numbers)) == {1}:
        return True
    return all(re.fullmatch(_QUOTED_ROW_NUMBER, line) for line in lines)


class _CsvReader:
    """Reads a CSV file as a header and chunks of records, which all have one cell for each name."""

    def __init__(self, source: Any, dialect: _CsvDialect) -> None:
        if dialect.decimal not in (None, ".", ","):
            raise _build_option_error("decimal", "'.' or ','", dialect.decimal)
        lines = chain.from_iterable(_read_line_blocks(source, dialect.encoding))
        head = [next(lines, ""), *islice(lines, _DETECTION_LINES - 1)]
        delimiter = dialect.delimiter
        self.is_delimiter_detected = delimiter is None
        first_line = head[0].rstrip("\r\n")
        if first_line[:-1].lower() == "sep=":  # Excel's declaration of the delimiter
            delimiter = delimiter or first_line[-1]
            head[0] = "\n"
        if delimiter is None:
            delimiter = _detect_delimiter(head)
        if not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in '"\r\n':
            raise _build_option_error("delimiter", "one character", delimiter)
        self.dialect = dialect._replace(delimiter=delimiter)

        chunks = _parse_chunks(chain(head, lines), delimiter)
        self.first_line_number, self.first_record, body = _read_first_record(chunks)
        self.max_width = len(self.first_record)  # including trailing blank cells
        _check_column_count(self.max_width)
        if dialect.header:
            self.names = [_normalize_text(name) for name in self.first_record]
            while not self.names[-1]:
                self.names.pop()
        else:
            self.names = [f"column{number}" for number in range(1, self.max_width + 1)]
            body = _Chunk(self.first_line_number, [self.first_record, *body.records])
        self.chunks = chain([body], chunks)
        self.preview = _Chunk(body.first_line_number, body.records[:_DETECTION_LINES])
        self.notes: list[str] = []
        self.has_row_names = False
        records = [record for record in body.records if not _is_blank(record)]
        if len(self.names) > 1 and set(map(len, records)) == {self.max_width + 1}:
            self.detect_extra_cell(records, head[self.first_line_number :])

    def detect_extra_cell(self, records: list[_Record], lines: list[str]) -> None:
        """Accept `records` one wider than the header if they have a trailing comma or row names."""
        if not any(record[-1].strip() for record in records):
            self.max_width += 1
        elif _are_row_names([record[0] for record in records], lines):
            self.has_row_names = True
            self.notes = ["Omitted the first cell of each row, which is an R row name."]
            self.names.insert(0, "")
            self.max_width += 1

    def read_chunks(self, skip_empty: bool) -> Iterator[list[_Record]]:
        """Yield the data records. `skip_empty` drops those whose cells are all blank."""
        for chunk in self.chunks:
            records = chunk.records
            if not self.are_regular(records):
                records = self.normalize_records(chunk, skip_empty)
            if records:
                yield records

    def are_regular(self, records: list[_Record]) -> bool:
        """Return True only if `normalize_records` would change nothing. This is a fast path."""
        if set(map(len, records)) != {len(self.names)} or self.first_record in records:
            return False
        return all([record[0].strip() for record in records])

    def normalize_records(self, chunk: _Chunk, skip_empty: bool) -> list[_Record]:
        """Drop blank lines and trailing blank cells, and reject records of the wrong width."""
        width = len(self.names)
        records = []
        for index, record in enumerate(chunk.records):
            record = record or [""]
            if _is_blank(record) and (skip_empty or len(record) < width):
                continue
            if self.dialect.header and record == self.first_record:
                message = f"line {chunk.compute_line_number(index)} repeats the header; delete it"
                _raise_unless_as_is(self.dialect, message)
            if not width <= len(record) <= self.max_width or not _is_blank(record[width:]):
                raise self.build_width_error(chunk.compute_line_number(index), len(record))
            records.append(record[:width])
        return records

    def build_width_error(self, line_number: int, cell_count: int) -> Error:
        name_count = len(self.names) - self.has_row_names
        hint: str | Template
        if cell_count <= name_count:
            hint = "give every row a cell for each column"
        elif cell_count == name_count + 1 and name_count > 1:
            hint = t"quote any cell that contains {self.dialect.delimiter!r}, or add a missing name"
        else:
            hint = t"delete any title above the header, or pass another {_Option('delimiter')}"
        return Error(
            t"line {line_number} has {_format_count(cell_count, 'cell')}, but line"
            t" {self.first_line_number} names {_format_count(name_count, 'column')}; {hint}"
        )


def _encode_records(
    names: list[str], chunks: Iterable[list[_Record]], progress: _ProgressCallback
) -> list[_Column]:
    """Return `chunks` of records as normalized columns."""
    builders = [_ColumnBuilder(name) for name in names]
    row_count = 0
    for records in chunks:
        for builder, cells in zip(builders, zip(*records)):
            builder.add_cells(row_count, cells)
        row_count += len(records)
        progress(len(records))
    return [builder.build_column(row_count).normalize_values() for builder in builders]


def _read_csv_table(
    reader: _CsvReader,
    target: Hashable,
    options: _FitOptions,
    group: Hashable = None,
    progress: _ProgressCallback = _ignore_progress,
) -> _Table:
    """Read the rest of a CSV file as a table, and check that its lines are data."""
    dialect = reader.dialect
    columns = _encode_records(reader.names, reader.read_chunks(skip_empty=True), progress)
    marked_values = {}
    if markers := _build_markers(options.missing):
        for index, column in enumerate(columns):
            columns[index] = column.normalize_values(markers)
            marked_values[column.name] = column.list_removed_values(columns[index])
    if reader.has_row_names and not columns.pop(0).is_unique():
        raise reader.build_width_error(reader.first_line_number + 1, len(reader.names))
    columns = [column for column in columns if column.name or column.count_present()]
    while not dialect.header and len(columns) > 1 and not columns[-1].count_present():
        columns.pop()

    has_default_target = not target
    target = _choose_target(target or None, [column.name for column in columns], options.frequency)
    _check_layout(reader, columns)
    is_first_row_labeled = all(any(c.codes[:1]) for c in columns if c.name == target)
    if is_first_row_labeled:
        used = [c for c in columns if c.name == target or options.is_candidate(c.name)]
        declared = {*options.categorical, *options.ordered, group}
        inferred = [column for column in used if column.name not in declared]
        _check_first_row(inferred, dialect)
    names = _validate_names(
        (column.name for column in columns),
        t"rename them in line {reader.first_line_number}, delete a title, or pass"
        t" {_Option('header', False)}",
    )
    hint = _SchemaHint(reader.notes, options.missing, marked_values)
    return _Table(dict(zip(names, columns)), target, has_default_target, hint, dialect)


def _check_layout(reader: _CsvReader, columns: list[_Column]) -> None:
    """Reject a file with an undetected delimiter, a totals row, or data in place of a header."""
    is_single = len(columns) == 1 and reader.is_delimiter_detected
    if is_single and _has_undetected_delimiter(reader.first_record[0], columns[0]):
        raise Error(
            t"the file seems to have only one column; pass {_Option('delimiter', ...)} with the"
            t" character between cells, such as ' '"
        )
    _check_last_row(columns, reader.dialect, is_complete=True)
    if reader.dialect.header and _is_header_data(columns):
        _raise_unless_as_is(
            reader.dialect,
            t"line {reader.first_line_number} looks like data; add a header, pass"
            t" {_Option('header', False)}",
        )


def _read_csv_rows(
    source: Any, dialect: _CsvDialect, missing: Collection[Hashable]
) -> Iterator[_CsvRow]:
    """Implement `read_csv`: resolve the decimal separator, and canonicalize formatted numbers."""
    table = _read_csv_table(_CsvReader(source, dialect), None, _FitOptions(missing=missing))
    profiles = [_ColumnProfile(column, table.dialect) for column in table.columns.values()]
    for profile in profiles:
        if not profile.is_numeric:
            profile.parsed_numbers = _select_unresolvable_numbers(profile, table.dialect)
    detector = _detect_separators(profiles, table)
    markers = _build_markers(missing)
    columns = []
    marked_values = dict(table.hint.marked_values)
    number_formats = {}
    for profile in profiles:
        column, numbers = profile.column, profile.parsed_numbers
        separator = detector.get_separator(column.name)
        number_format = profile.infer_number_format(detector)
        if any(parsed.template != "{}" for parsed in numbers.values()):
            number_format = number_format._replace(unit="")  # the cells keep their unit
        number_formats[column.name] = number_format
        texts: dict[str, Any] = {
            text: n.canonicalize_text(separator) for text, n in numbers.items()
        }
        if markers:  # '-999,0' may be a marker, now that it can be parsed
            marked = [t for t, n in numbers.items() if float(n.get_digits(separator)) in markers]
            marked_values[column.name] = marked_values[column.name] + marked
            texts.update(dict.fromkeys(marked))
        if texts:
            column = column.replace_values([texts.get(value, value) for value in column.values])
        columns.append(column)

    hint = _SchemaHint(
        table.hint.notes, missing, marked_values, number_formats, detector.find_assumptions()
    )
    names = list(table.columns)
    for cells in zip(*columns):
        row = _CsvRow(zip(names, cells))
        row.hint = hint
        yield row


def _select_unresolvable_numbers(
    profile: _ColumnProfile, dialect: _CsvDialect
) -> dict[str, _ParsedNumber]:
    """Return the numbers of a text column that `read_csv` must canonicalize anyway.

    `fit(missing=...)` may make the column numeric, when the file's dialect is no longer known.
    """
    numbers = profile.parsed_numbers
    is_majority = len(numbers) > max(_MAX_CATEGORY_NUMBERS, len(profile.non_numeric_values))
    if is_majority and any(parsed.is_ambiguous for parsed in numbers.values()):
        return numbers
    if not dialect.decimal:
        return {}
    texts = [text for text in profile.column.list_texts() if "." in text or "," in text]
    return {text: n for text, n in _parse_formatted_numbers(texts).items() if n.is_ambiguous}


_TOOLS["read_csv"] = _read_csv_rows


# === File readers: JSON ===

_JSON_LINES_EXTENSIONS = (".jsonl", ".ndjson")
_PEEK_SIZE = 4096  # bytes that suffice to find a file's first bracket


def _is_json_path(path: str) -> bool:
    return _get_extension(path) in (".json", *_JSON_LINES_EXTENSIONS)


def _is_model_file(path: str) -> bool:
    """Return whether `path` is a .json file that does not contain an array."""
    if _get_extension(path) != ".json":
        return False
    with open(path, "rb") as file:
        return not re.match(rb"[^{]*\[", file.read(_PEEK_SIZE))


class _JsonReader:
    """Reads a JSON array of objects, or JSON Lines, with the interface of `_CsvReader`."""

    dialect = _CsvDialect()
    preview = _Chunk(1, [])
    notes: Sequence[str] = ()

    def __init__(self, path: str, encoding: str) -> None:
        with _open_text(path, encoding) as file:
            if _get_extension(path) in _JSON_LINES_EXTENSIONS:
                rows = [_decode_json(line, i) for i, line in enumerate(file) if line.strip()]
            else:
                rows = _decode_json(file.read(), 0)
        if not isinstance(rows, list):
            raise Error("a JSON table must be an array of objects; this file may be a model")
        for number, row in enumerate(rows, 1):
            if not isinstance(row, dict):
                raise Error(f'row {number} is not an object, such as {{"age": 20, "city": "Rome"}}')
        self.rows = rows
        self.names = _merge_unique(rows)

    def read_chunks(self, skip_empty: bool) -> Iterator[list[_Record]]:
        """Yield the rows as CSV records, in which an absent key is a blank cell."""
        records = ([_format_json_cell(row.get(name)) for name in self.names] for row in self.rows)
        while chunk := list(islice(records, _CHUNK_SIZE)):
            yield chunk


def _decode_json(text: str, line_offset: int) -> Any:
    """Decode `text`, which starts after `line_offset` lines of its file."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        last_line = text.rstrip().count("\n") + 1
        line_number = line_offset + min(getattr(error, "lineno", 1), last_line)
        raise Error(f"line {line_number} is not JSON: {getattr(error, 'msg', error)}") from None


def _format_json_cell(value: object) -> str:
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    return repr(value) if type(value) in (int, float) else json.dumps(value, ensure_ascii=False)


# === File readers: batches for a model ===

type _Reader = _CsvReader | _JsonReader


def _match_name(name: str, names: list[str]) -> str:
    """Return `name`, or else the only one of `names` that differs from it in case or spacing."""
    if name in names:
        return name
    key = _normalize_text(name).casefold()
    matches = {other for other in names if _normalize_text(other).casefold() == key}
    return matches.pop() if len(matches) == 1 else _normalize_text(name)


def _locate_columns(attributes: list[_Attribute], reader: _Reader) -> dict[_Attribute, int]:
    """Map each of `attributes` to the index of its column in a file."""
    names = reader.names
    indices = {}
    for attribute in attributes:
        name = _match_name(str(attribute.name), names)
        if _validate_names(other for other in names if other == name):
            indices[attribute] = names.index(name)
        elif names and not attribute.is_optional:
            for index, record in enumerate(reader.preview.records if reader.dialect.header else ()):
                if _match_name(name, record) in record:
                    raise Error(
                        f"line {reader.preview.compute_line_number(index)} looks like the header;"
                        " delete the title above it"
                    )
            raise Error(
                t"{_build_unknown_column_error(attribute.name, names)}. If a CSV file has no"
                t" header, add one or pass {_Option('header', False)}"
            )
    return indices


def _read_batches(
    model: _Model, reader: _Reader, indices: dict[_Attribute, int], skip_empty: bool
) -> Iterator[tuple[list[_Record], _Batch]]:
    """Yield each chunk of the file's records, and its columns at `indices`."""
    numeric = [attribute for attribute in indices if isinstance(attribute, _NumericAttribute)]
    unchecked = [attribute for attribute in model.percentage_attributes if attribute in indices]
    detector = _DecimalSeparatorDetector(reader.dialect, {a.name: a.number_format for a in numeric})
    caches: dict[_Attribute, dict[str, Any]] = {attribute: {} for attribute in numeric}  # by cell
    for records in reader.read_chunks(skip_empty):
        columns: dict[Hashable, Sequence[Any]] = {
            attribute.name: [record[index] for record in records]
            for attribute, index in indices.items()
        }
        unchecked = [a for a in unchecked if not a.check_percentages(columns[a.name])]
        uncached = {}
        for attribute in numeric:
            name, cells = attribute.name, columns[attribute.name]
            try:  # most columns repeat a few numbers, and a lookup is faster than parsing
                columns[name] = _build_getter(cells)(caches[attribute])
            except KeyError:
                uncached[attribute] = cells
                detector.observe_cells(name, _find_new_evidence(detector, attribute, cells))
        detector.resolve_separators()
        for attribute, cells in uncached.items():
            name = attribute.name
            columns[name] = attribute.convert_column(cells, detector.get_separator(name))
            if len(caches[attribute]) < _CACHE_SIZE:
                caches[attribute].update(zip(cells, columns[name]))
        yield records, _Batch(columns, len(records))


def _find_new_evidence(
    detector: _DecimalSeparatorDetector, attribute: _NumericAttribute, cells: Sequence[str]
) -> dict[str, _ParsedNumber]:
    """Parse enough of a numeric column's `cells` to give all the evidence that they add."""
    joined = "".join(cells)
    may_group = detector.dialect.decimal == "," or attribute.number_format.thousands == "."
    is_resolved = list(detector.observed_separators[attribute.name]) == ["."] and not may_group
    if "," not in joined and ("." not in joined or is_resolved):
        return {}
    texts = list(dict.fromkeys(cells))
    if attribute.markers or not _parse_plain_numbers(texts):
        values = (_normalize_cell(text, attribute.markers) for text in texts)
        texts = [text for text in values if text and not _is_na_token(text)]
    if _parse_plain_numbers(texts):
        return _select_evidence(texts)
    return _parse_formatted_numbers(texts)


# === Exporters ===
#
# Each exporter is a generator of lines that only reads the model. The first is the split trace.

_WRONG_ROWS_MESSAGE = "these rows give a different tree; pass the rows that it was learned from"


def _trace_rows(model: _Model, rows: Rows) -> Iterator[str]:
    """Implement `Tree.steps`: encode `rows` with the model's attributes and types, and trace."""
    attributes = model.attributes.values()
    options = model.options._replace(
        attributes=model.attributes,
        ignore=(),
        keep=(),
        categorical=model.schema.list_nominal_names(),
        ordered={a.name: a.levels for a in attributes if isinstance(a, _OrdinalAttribute)},
        dates={a.name: a.date_format for a in attributes if isinstance(a, _DateAttribute)},
    )
    table = options.read_table(rows, model.target)
    if options.frequency not in table.columns:
        options = options._replace(frequency=None)
    return _trace_splits(model, _encode_dataset(table, options))


def _trace_splits(model: _Model, dataset: _Dataset) -> Iterator[str]:
    """Route `dataset` through the tree, and rank the candidate splits again at every node."""
    if dataset.classes != model.classes:
        raise Error(_WRONG_ROWS_MESSAGE)
    yield from _format_trace_header(model, dataset)
    builder = _compose_builder(dataset)
    paths = _PathCache(model)
    unlimited = model.root  # the corresponding node of the tree without `max_leaves`
    if model.options.max_leaves:
        options = dataset.options._replace(max_leaves=None)
        unlimited = _train_model(dataset._replace(options=options)).root
    pending = {model.root: (_BitsetIndex(dataset).build_root_sample(), unlimited)}
    for node in _list_nodes(model.root):
        sample, unlimited = pending.pop(node)
        if sample.counts != node.counts or len(unlimited.children) < len(node.children):
            raise Error(_WRONG_ROWS_MESSAGE)
        title = " and ".join(paths.get_conditions(node)) or "Root"
        yield f"\n{title} ({_format_class_counts(model, node.counts)})"
        yield f"  entropy {_convert_to_bits(sample, sample.compute_impurity()):.4f}"
        if not node.split:
            reason = f", as max_leaves ({model.options.max_leaves}) removed its subtree"
            if not unlimited.split:
                reason = _find_leaf_reason(builder, model.options, sample)
            yield _describe_leaf(model, node, reason)
            continue
        sample = sample.compact_masks()
        candidates = builder.splitter.rank_candidates(sample)
        selected = next((c for c in candidates if c.column.name == node.split.name), None)
        if selected is None:
            raise Error(_WRONG_ROWS_MESSAGE)
        split, children = sample.partition_rows(selected)
        outcomes = split.threshold, split.branch_index_by_outcome
        if outcomes != (node.split.threshold, node.split.branch_index_by_outcome):
            raise Error(_WRONG_ROWS_MESSAGE)
        costs = _list_rollout_costs(builder.splitter, sample, candidates)
        yield from _format_candidates(model, sample, candidates, costs, selected)
        pending.update(zip(node.children, zip(children, unlimited.children)))


def _list_rollout_costs(
    splitter: object, sample: _BitsetSample, candidates: list[_SplitCandidate]
) -> dict[Hashable, float]:
    """Return the lookahead cost, by column name, of each candidate that gets a rollout."""
    if not isinstance(splitter, _LookaheadSplitter):
        return {}
    return {
        candidate.column.name: splitter.evaluate_rollout(splitter.grow_rollout(sample, candidate))
        for candidate in candidates[: splitter.candidate_count]
    }


def _format_trace_header(model: _Model, dataset: _Dataset) -> Iterator[str]:
    options = model.options
    numeric = [a for a in model.attributes.values() if isinstance(a, _NumericAttribute)]
    yield f"Numeric columns: {', '.join(_format_value(a.name) for a in numeric) or 'none'}."
    integer_names = {a.name for a in numeric if not a.has_fractions and not options.prune}
    for column in dataset.columns:
        if column.name in integer_names and 1 < column.distinct_count <= _MAX_CATEGORY_NUMBERS:
            yield (
                f"{_format_value(column.name)} has {column.distinct_count} distinct integers, and"
                " is split at a threshold. For a branch per value, make it categorical."
            )
    yield from model.notes
    if options.criterion == "gain_ratio":
        yield "Of the splits with at least the average gain, the highest gain ratio is selected."
    if options.balance:
        yield "Rows are weighted so that every class has the same total."
    if options.costs:
        yield "Rows are weighted by their misclassification cost."
    if options.prune:
        yield "A split's penalized gain is gain times rows, minus the bits that describe the split."
        yield "Its score is the penalized gain, plus a bonus if its column did well at ancestors,"
        yield "divided by the square root of its split information times rows. The highest score"
        yield "is selected. A split whose penalized gain is small or not significant has no score."
    if options.lookahead > 1:
        unit = "estimated errors" if options.prune else "leaves"
        yield f"Of the best few splits, the one with the lowest cost, in {unit}, is selected."


def _describe_leaf(model: _Model, node: _TreeNode, reason: str) -> str:
    label = _format_value(model.get_label(node))
    return ", ".join([f"  leaf: {label}", *_list_weight_remarks(model, node)]) + reason


def _find_leaf_reason(
    builder: _TreeBuilder[_BitsetSample], options: _FitOptions, sample: _BitsetSample
) -> str:
    """Return a clause on why `sample` is a leaf, for any rule but `max_leaves`."""
    min_leaf = options.min_leaf or 1
    match builder.find_stopping_rule(sample):
        case "pure":
            return ""
        case "max_depth":
            return f", as it is at max_depth ({options.max_depth})"
        case "min_split" if sample.row_count < options.min_split:
            return f", as it has fewer rows than min_split ({options.min_split})"
        case "min_split":
            return f", as it has too few rows for two leaves of min_leaf ({min_leaf})"
    candidates = builder.splitter.rank_candidates(sample.compact_masks())
    if not candidates and min_leaf > 1:
        return f", as no split gives both children min_leaf ({min_leaf}) rows"
    if not candidates:
        return ", as its rows are equal in every attribute"
    if not candidates[0].score and options.lookahead == 1:
        return ", as no split is significant"
    return ", as pruning removed its subtree"


def _convert_to_bits(sample: _BitsetSample, impurity: float) -> float:
    """Return `impurity` as entropy, in bits per row of `sample`."""
    return max(0.0, impurity) / sample.weighted_count


def _format_candidates(
    model: _Model,
    sample: _BitsetSample,
    candidates: list[_SplitCandidate],
    costs: dict[Hashable, float],
    selected: _SplitCandidate,
) -> Iterator[str]:
    """Yield the measures and the branches of each candidate, and then the selected column."""
    uses_gain_ratio = model.options.criterion == "gain_ratio"
    gains = [_convert_to_bits(sample, sample.compute_impurity() - c.impurity) for c in candidates]
    impurity_limit = _compute_impurity_limit(sample, candidates)
    selected_rank = selected.score, costs.get(selected.column.name)
    tied_names = []
    for candidate, gain in zip(candidates, gains):
        split, children = sample.partition_rows(candidate)
        line = f"  gain {gain:.4f}  {_format_value(split.name)}"
        if isinstance(split, _ThresholdSplit):
            line += f" at {_format_number(split.threshold)}"
        line += f", conditional entropy {_convert_to_bits(sample, candidate.impurity):.4f}"
        if uses_gain_ratio:
            information = _convert_to_bits(sample, _compute_split_information(sample, candidate))
            line += f", split information {information:.4f}, ratio {gain / information:.4f}"
            line += ", but under the average gain" if candidate.impurity > impurity_limit else ""
        elif model.options.prune:
            line += f", penalized gain {candidate.penalized_gain:.2f}"
            line += f", score {candidate.score:.3f}" if candidate.score else ""
        if split.name in costs:
            line += f", cost {costs[split.name]:g}"
        yield line
        for branch, child in zip(split.branches, children):
            counts = _format_class_counts(model, child.counts)
            bits = _convert_to_bits(child, child.compute_impurity())
            yield f"      {_format_branch(split, branch)} ({counts}), entropy {bits:.4f}"
        is_tied = abs(candidate.impurity - selected.impurity) < sample.tolerance
        if is_tied and (candidate.score, costs.get(split.name)) == selected_rank:
            tied_names += [] if candidate is selected else [_format_value(split.name)]
    if uses_gain_ratio:
        yield f"  average gain {_compute_mean(gains):.4f}"
    tie = f", the first column in a tie with {', '.join(tied_names)}" if tied_names else ""
    yield f"  split on {_format_value(selected.column.name)}{tie}"


_TOOLS["steps"] = _trace_rows


# === Exporters: leaf table ===

_TERMINAL_WIDTH = 80

type _Grid = list[list[str]]


def _format_leaf_table(
    counts: _PredictionCounts, positive_class: int | None, test_name: str | None
) -> Iterator[str]:
    """Yield a line of statistics for each leaf, and then the rules, which are too long to fit."""
    model = counts.model
    leaves = list(_list_leaf_statistics(counts, positive_class))
    numbers = [str(leaf.leaf or "none") for leaf in leaves]
    labels = [_format_value(leaf.label) if leaf.leaf else "-" for leaf in leaves]
    grids = {
        "": [["leaf", "label"], *map(list, zip(numbers, labels))],
        "training": _build_training_grid(leaves, with_proportions=not test_name),
    }
    label = "the leaf's label"
    if positive_class is not None:
        label = _format_value(model.classes[positive_class])
    yield f"The rate is the proportion of rows whose {_format_value(model.target)} is {label}."
    if test_name:
        grids["test"] = _build_test_grid(leaves)
        yield f"The test rows are from {_format_value(test_name)}."
    if test_name and positive_class is not None:
        grids["cumulative"] = _build_cumulative_grid(leaves)
        yield f"Recall is the proportion of all {label} test rows that are in the leaves so far."
    yield ""
    yield from _join_grids(grids)
    yield ""
    width = max(map(len, numbers)) + 2
    for number, leaf in zip(numbers, leaves):
        yield from _wrap_rule(number.ljust(width), leaf.conditions)


def _format_ratio(part: int, total: int) -> str:
    return _format_percent(part / total) if total else "-"


def _build_training_grid(leaves: list[_LeafStatistics], with_proportions: bool) -> _Grid:
    total = sum(leaf.training_count for leaf in leaves)
    grid = [["rows", "%", "rate"]]
    for leaf in leaves:
        rate = "-" if leaf.training_rate is None else _format_score(leaf.training_rate)
        grid.append([f"{leaf.training_count:,}", _format_ratio(leaf.training_count, total), rate])
    return grid if with_proportions else [[size, rate] for size, _, rate in grid]


def _build_test_grid(leaves: list[_LeafStatistics]) -> _Grid:
    grid = [["rows", "rate", "95% interval"]]
    for leaf in leaves:
        rate = interval = "-"
        if leaf.labeled_count:
            rate = _format_score(leaf.positive_count / leaf.labeled_count)
            ends = _compute_interval(leaf.positive_count, leaf.labeled_count, leaf.groups)
            interval = _format_interval(ends)
        grid.append([f"{leaf.test_count:,}", rate, interval])
    return grid


def _build_cumulative_grid(leaves: list[_LeafStatistics]) -> _Grid:
    total = sum(leaf.test_count for leaf in leaves)
    positive_total = sum(leaf.positive_count for leaf in leaves)
    grid = [["rows", "%", "recall"]]
    row_count = positive_count = 0
    for leaf in leaves:
        row_count += leaf.test_count
        positive_count += leaf.positive_count
        recall = _format_ratio(positive_count, positive_total)
        grid.append([f"{row_count:,}", _format_ratio(row_count, total), recall])
    return grid


def _join_grids(grids: dict[str, _Grid]) -> Iterator[str]:
    """Yield `grids` of equal height side by side, each under its title."""
    blocks = []
    for title, grid in grids.items():
        lines = list(_align_columns(grid, left_count=0 if title else len(grid[0])))
        lines = [line.rjust(len(f"- {title} -")) for line in lines] if title else lines
        width = _measure_width(lines[0])
        blocks.append([f" {title} ".center(width, "-") if title else " " * width, *lines])
    return map("  ".join, zip(*blocks))


def _wrap_rule(prefix: str, conditions: Collection[str]) -> list[str]:
    """Return a rule after `prefix`, with line breaks only between `conditions`."""
    first, *others = conditions or [_format_rule([])]
    lines = [prefix + first]
    for condition in others:
        if _measure_width(f"{lines[-1]} AND {condition}") > _TERMINAL_WIDTH:
            lines.append(" " * (len(prefix) - 1))
        lines[-1] += f" AND {condition}"
    return lines


# === Exporters: code ===
#
# Generated code follows the printed tree line for line, and has only the helpers, guards and
# comments that its tree needs. The exception is a large tree in C, which becomes lookup tables.

_FLOAT32_DIGITS = 7
_FLOAT32_MAX_EXPONENT = 37  # decimal
_INDENT = "    "
_COMMENT_WIDTH = 88
_MAX_IDENTIFIER_LENGTH = 48
_SYMBOL_NAMES = {"<": " lt ", ">": " gt ", "=": " eq ", "+": " plus ", "%": " percent "}


class _CodeGenerator:
    """Writes a model's branches as conditions. A subclass supplies one language's syntax."""

    or_operator: str
    and_operator: str
    format_membership: Callable[[_Attribute, list[Any]], str]  # takes categories
    format_comparison: Callable[[_Attribute, str, Any], str]  # takes an operator and a threshold
    format_is_missing: Callable[[_Attribute], str]
    format_is_present: Callable[[_Attribute], str]  # never for categories

    def __init__(self, model: _Model) -> None:
        self.model = model
        tested = model.tested_attributes
        self.numeric = [a for a in tested if isinstance(a, _NumericAttribute)]
        self.dates = [a for a in tested if isinstance(a, _DateAttribute)]
        self.categories = {a: tested[a] for a in tested if isinstance(a, _CategoricalAttribute)}
        self.collisions = {a.name: _find_alias_collisions(tested[a]) for a in self.categories}
        self.expanded_branches = _Memo(self.expand_branches)  # by split

        markers = _build_markers(map(_convert_to_json_scalar, model.options.missing))
        numbers = [marker for marker in markers if isinstance(marker, int | float)]
        self.numeric_markers = sorted({float(n) for n in numbers if abs(n) <= sys.float_info.max})
        aliases = [alias for number in self.numeric_markers for alias in _list_aliases(number)]
        texts = [text for text in (*_BLANK_TOKENS, *markers, *aliases) if isinstance(text, str)]
        self.text_markers = sorted(set(texts))
        self.date_markers = sorted(marker for marker in markers if isinstance(marker, date))

    def expand_branches(self, split: _Split) -> Sequence[_Branch]:
        """Return the branches of `split`, adding other categories that `predict` would match."""
        if not self.collisions.get(split.name):
            return split.branches
        matcher = _build_matcher(self.model, split)
        branches = list(split.branches)
        for category in self.collisions[split.name]:
            index = split.find_branch(matcher.find_category(category))
            if index is not None and split.find_branch(category) is None:
                branches[index] += (category,)
        return branches

    def list_branches(self, node: _TreeNode, may_be_missing: bool) -> Sequence[_Branch]:
        """Return the branches of `node`. If its value `may_be_missing`, the default takes None."""
        branches = list(self.expanded_branches[node.split])
        if may_be_missing and node.default_index is not None:
            branches[node.default_index] += (None,)
        return branches

    def format_condition(self, split: _Split, branch: _Branch) -> str:
        attribute = self.model.attributes[split.name]
        outcomes = [outcome for outcome in branch if outcome is not None]
        if not outcomes:
            return self.format_is_missing(attribute)
        match split:
            case _CategorySplit():
                condition = self.format_membership(attribute, outcomes)
            case _PresenceSplit():
                condition = self.format_is_present(attribute)
            case _:
                condition = self.format_comparison(attribute, outcomes[0], split.threshold)
                if None not in branch and self.has_marker_in(split, branch):
                    condition += self.and_operator + self.format_is_present(attribute)
        if None in branch and None in split.branch_index_by_outcome:
            condition += self.or_operator + self.format_is_missing(attribute)
        elif None in branch:
            condition += self.or_operator + self.format_takes_default(attribute)
        return condition

    def format_takes_default(self, attribute: _Attribute) -> str:
        return self.format_is_missing(attribute)

    def has_marker_in(self, split: _Split, branch: _Branch) -> bool:
        """Return whether a marker such as -999 would satisfy the comparison of `branch`."""
        index = split.branch_index_by_outcome[branch[0]]
        return index in map(split.find_branch, self.list_comparable_markers(split))

    def list_comparable_markers(self, split: _Split) -> Sequence[object]:
        """Return the missing values that the generated code would compare with a threshold."""
        return self.date_markers if isinstance(split, _DateSplit) else self.numeric_markers


def _find_alias_collisions(categories: list[Any]) -> list[Any]:
    """Return the `categories` that share an alias, as 'True' and 'true' do.

    At a split where only one of them has a branch, `predict` sends the other there too.
    """
    counts = Counter(alias for category in categories for alias in set(_list_aliases(category)))
    return [c for c in categories if any(counts[alias] > 1 for alias in _list_aliases(c))]


type _ReturnFormatter = Callable[[_TreeNode], list[str]]  # the lines for a row that ends at a node


class _NestedIfGenerator(_CodeGenerator):
    """Writes a tree as nested `if` statements, each of which ends in `return`."""

    variables: dict[Hashable, str]  # the identifier of each column
    format_if: Callable[[str, str], str]  # takes the indent and the condition
    else_template: str  # for a last branch that takes all the remaining rows; {} is its condition
    not_template: str  # negates a comparison
    comment_prefix: str
    block_end = ""

    def format_block(
        self,
        node: _TreeNode,
        format_return: _ReturnFormatter,
        indent: str,
        may_be_missing: dict[Hashable, bool],
    ) -> list[str]:
        """Return the lines of a subtree. `may_be_missing` has each column tested on the path."""
        split = node.split
        if split is None:
            return [indent + line for line in format_return(node)]
        is_nullable = may_be_missing.get(split.name, True)
        branches = self.list_branches(node, is_nullable)
        has_missing_branch = any(None in branch for branch in branches)
        may_end_here = type(split) is _CategorySplit or (is_nullable and not has_missing_branch)
        lines = []
        for branch, child in zip(branches, node.children):
            if may_end_here or child is not node.children[-1]:
                lines.append(self.format_branch_start(split, branches, branch, indent))
            else:
                if self.block_end:  # the `else` line closes the previous block itself
                    lines.pop()
                lines.append(
                    indent + self.else_template.format(self.describe_branch(split, branch))
                )
            below = may_be_missing | {split.name: None in branch}
            lines += self.format_block(child, format_return, indent + _INDENT, below)
            if self.block_end:
                lines.append(indent + self.block_end)
        if may_end_here:
            lines += [indent + line for line in format_return(node)]
        return lines

    def format_branch_start(
        self, split: _Split, branches: Sequence[_Branch], branch: _Branch, indent: str
    ) -> str:
        """Return an `if`. NaN fails any comparison, so `x <= t or missing` is just `not x > t`."""
        if isinstance(split, _ThresholdSplit) and None in branch and len(branches) == 2:
            other = branches[1]
            if other is not branch and not self.has_marker_in(split, other):
                condition = self.not_template.format(self.format_condition(split, other))
                comment = self.comment_prefix + self.describe_branch(split, branch)
                return self.format_if(indent, condition) + comment
        return self.format_if(indent, self.format_condition(split, branch))

    def describe_branch(self, split: _Split, branch: _Branch) -> str:
        """Return the condition of a threshold's `branch`, as text for a comment."""
        return f"{self.variables[split.name]} {_format_branch(split, branch)}"


def _describe_node(model: _Model, node: _TreeNode) -> str:
    return "no branch" if node.split else f"leaf {model.leaf_numbers[node]}"


def _describe_class_count(model: _Model, node: _TreeNode, class_index: int) -> str:
    """Return a comment such as 'leaf 2: 3 of 4', which counts one class's training rows."""
    return f"{_describe_node(model, node)}: {node.counts.get(class_index, 0)} of {node.row_count}"


def _round_probability(model: _Model, node: _TreeNode, class_index: int) -> float:
    """Return a class's probability, with enough digits to distinguish float32 values."""
    (probability,) = model.compute_probabilities(node, [class_index])
    return float(f"{probability:.9g}")


@lru_cache(_CACHE_SIZE, typed=True)
def _format_literal(value: object) -> str:
    """Return `value` as a one-line Python literal, quoted as `black` would quote it."""
    value = _unwrap_scalar(value)
    if not isinstance(value, str):
        return _format_value(value).replace("e+", "e")
    quote = "'" if value.count('"') > value.count("'") else '"'
    escaped = ["\\" + char if char == quote else repr(char)[1:-1] for char in value]
    return quote + "".join(escaped) + quote


def _describe_input(attribute: _Attribute) -> str:
    """Return text such as '"rate": a number, in "%"', for a header comment."""
    match attribute:
        case _NumericAttribute(number_format=_NumberFormat(unit=unit)):
            description = f"a number, in {_format_literal(unit)}" if unit else "a number"
        case _DateAttribute():
            description = "a date"
        case _:
            description = "a category"
    return f"{_format_literal(attribute.name)}: {description}"


def _describe_precision(model: _Model) -> str:
    """Return sentences on whether float32 represents the thresholds, or "" if there are none."""
    thresholds = {s.threshold for s in model.splits if type(s) is _ThresholdSplit} - {0}
    if not thresholds:
        return ""
    digits = 1
    for threshold in thresholds:
        while float(f"{threshold:.{digits}g}") != threshold:
            digits += 1
    need = f"Thresholds need {_format_count(digits, 'significant digit')}"
    exponent = max(abs(log10(abs(threshold))) for threshold in thresholds)
    if digits >= _FLOAT32_DIGITS or exponent > _FLOAT32_MAX_EXPONENT:
        return f"{need}: use 64-bit floats, since 32-bit ones lack the precision or the range."
    return (
        f"{need}, which 32-bit floats have. With those, an input that equals a threshold to"
        f" about {_FLOAT32_DIGITS} digits may take the other branch."
    )


def _wrap_comment(prefix: str, *sentences: str) -> list[str]:
    """Wrap `sentences` into comment lines. They must not contain user text, which could break."""
    text = " ".join(filter(None, sentences))
    return [prefix + line for line in wrap(text, _COMMENT_WIDTH - len(prefix))]


def _convert_to_identifier(value: object) -> str:
    """Return `value` as lowercase ASCII words, with other letters as their code points."""
    text = normalize("NFKD", str(_unwrap_scalar(value)))
    text = re.sub(r"^-|(?<=\w)-(?!\w)", " minus ", text)
    for symbol, name in _SYMBOL_NAMES.items():
        text = text.replace(symbol, name)
    text = re.sub(r"[^\0-\x7f\W]", lambda match: f"u{ord(match[0]):x}", text)
    words = text.encode("ascii", "ignore").decode().lower()[:_MAX_IDENTIFIER_LENGTH]
    return "_".join(re.findall("[a-z0-9]+", words)) or "x"


def _reserve_name(name: str, used_names: Counter[str]) -> str:
    """Return `name`, with a numeric suffix if it is in `used_names`, and add the result to them."""
    used_names[name] += 1
    if used_names[name] == 1:
        return name
    return _reserve_name(f"{name}_{used_names[name]}", used_names)


# === Exporters: Python ===

# A subtree becomes a separate function if its block would exceed one of these limits.
_PYTHON_MAX_NESTING = 24  # levels, because parsers limit nesting
_PYTHON_MAX_BLOCK_SIZE = 1500  # operands, because MicroPython limits the length of a jump
_OPERANDS_PER_NODE = 4  # in addition to its counts: a column, an outcome, a label and a dict
_BLACK_LINE_LENGTH = 88

_PYTHON_READERS = {
    _CategoricalAttribute: "_read_category",
    _OrdinalAttribute: "_read_category",
    _NumericAttribute: "_read_number",
    _DateAttribute: "_read_date",
}
_PYTHON_PREDICT = '''\
def predict(row):
    """Return the label for one row."""
    return _find_leaf(row)[0]


def predict_proba(row):
    """Return each class's smoothed probability."""
    counts = _find_leaf(row)[1]{weighting}
    total = sum(counts.values()) + 1
    prior = 1 / len(CLASSES)
    return {{label: (counts.get(label, 0) + prior) / total for label in CLASSES}}'''
_PYTHON_WEIGHTING = """
    counts = {label: count * _WEIGHTS[label] for label, count in counts.items()}"""
_PYTHON_FIND_LEAF = '''\
def _find_leaf(row):
    """Return the label and class counts of the row's node."""'''
_PYTHON_READ_CATEGORY = '''\
def _read_category(row, name):
    """Return a cell's category, or None if it is missing."""
    cell = {cell}
    if cell in _CATEGORIES[name]:
        return cell
    if isinstance(cell, str):
        text = cell.strip()
        key = {key}
        return None if text in _MISSING else _ALIASES[name].get(key, text)
    return None if _is_missing(cell) else _ALIASES[name].get(cell, str(cell))'''
_PYTHON_READ_NUMBER = '''\
def _read_number(row, name):
    """Return a cell as a float, or NaN if it is missing."""
    cell = {cell}
    if isinstance(cell, str):
        text = cell.strip()
        cell = None if text in _MISSING or text.lower() in _NA_TOKENS else float({number})
    return float("nan") if _is_missing(cell) else float(cell)'''
_PYTHON_READ_DATE = '''\
def _read_date(row, name):
    """Return a date or ISO text as YYYY-MM-DD, or "" if it is missing."""
    cell = {cell}
    text = "" if not isinstance(cell, str) and _is_missing(cell) else str(cell).strip()
    day = text[:10]
    if text in _MISSING or day in _MISSING or text.lower() in _NA_TOKENS:
        return ""
    shape = "".join("9" if char.isdigit() else char for char in text[:11])
    if shape.rstrip("T ") != "9999-99-99" or day[5:7] > "12":
        raise ValueError(text + " is not an ISO date")
    return day'''
_PYTHON_REMOVE_UNIT = '''\
def _remove_unit(text, name):
    """Return a number without its column's unit."""
    for unit in _UNITS.get(name, ()):
        if text.endswith(unit):
            number = text[: -len(unit)].strip(){check}
            return number
    return text'''
_PYTHON_AMBIGUITY_CHECK = """
            integer, _, fraction = number.lstrip("+-0").partition(".")
            if name in _NO_DECIMAL_POINT and 0 < len(integer) <= len(fraction) == 3:
                raise ValueError(text + " may have a thousands separator")"""
_PYTHON_IS_MISSING = """\
def _is_missing(cell):
    try:
        if cell is None or cell != cell:  # noqa: PLR0124 (only NaN differs from itself)
            return True
    except TypeError:  # from comparing pandas.NA
        return True
{is_marker}"""
_PYTHON_IS_MARKER = """\
    try:
        return float(cell) in _MISSING
    except TypeError:  # not a number
        return False"""


class _PythonGenerator(_NestedIfGenerator):
    """Writes a module without imports, for CPython 3.9 or later and MicroPython."""

    or_operator = " or "
    and_operator = " and "
    else_template = "else:  # {}"
    not_template = "not {}"
    comment_prefix = "  # "

    def __init__(self, model: _Model) -> None:
        super().__init__(model)
        categories = list(chain(*self.categories.values()))
        for value in model.target, *model.classes, *categories:
            _convert_to_json_scalar(value)  # rejects a value that has no literal
        used_names = Counter(["row", *kwlist])
        self.variables = {}
        for attribute in model.tested_attributes:
            name = _convert_to_identifier(_convert_to_json_scalar(attribute.name))
            name = re.sub(r"^(?=\d)", "column_", name)
            self.variables[attribute.name] = _reserve_name(name, used_names)
        self.labels = [_format_literal(label) for label in model.classes]
        self.optional_names = [a.name for a in model.tested_attributes if a.is_optional]
        self.exact_names = [a.name for a in self.categories if a.is_exact]
        self.has_codes = any(str(category)[:1].isdigit() for category in categories)
        self.units = {a.name: units for a in self.numeric if (units := _list_unit_suffixes(a))}
        self.no_point_names = [
            a.name for a in self.numeric if a.name in self.units and a.number_format.decimal != "."
        ]
        self.function_names = _assign_function_names(model.root)

    def format_membership(self, attribute: _Attribute, categories: list[Any]) -> str:
        if len(categories) == 1:
            return f"{self.variables[attribute.name]} == {_format_literal(categories[0])}"
        return f"{self.variables[attribute.name]} in {_format_tuple(categories)}"

    def format_condition(self, split: _Split, branch: _Branch) -> str:
        if type(split) is _CategorySplit and len(branch) > 1:  # None is one more item of the tuple
            return self.format_membership(self.model.attributes[split.name], list(branch))
        return super().format_condition(split, branch)

    def format_comparison(self, attribute: _Attribute, operator: str, threshold: Any) -> str:
        literal = _format_literal(threshold).removesuffix(".0")
        if attribute in self.dates:
            literal = f'"{literal}"'
        return f"{self.variables[attribute.name]} {operator} {literal}"

    def format_is_missing(self, attribute: _Attribute) -> str:
        variable = self.variables[attribute.name]
        if attribute in self.dates:
            return f'{variable} == ""'
        return f"{variable} is None" if attribute in self.categories else f"_is_missing({variable})"

    def format_is_present(self, attribute: _Attribute) -> str:
        if attribute in self.dates:
            return f'{self.variables[attribute.name]} != ""'
        return f"not {self.format_is_missing(attribute)}"

    def list_comparable_markers(self, split: _Split) -> Sequence[object]:
        """A missing number is NaN, and a missing date is "", which precedes every date."""
        return [date.min] if isinstance(split, _DateSplit) else []

    def format_if(self, indent: str, condition: str) -> str:
        return f"{indent}if {condition}:"

    def format_return(self, node: _TreeNode) -> list[str]:
        label = self.labels[self.model.get_majority_class(node)]
        counts = ", ".join([f"{self.labels[index]}: {n}" for index, n in node.counts.items()])
        return [f"return {label}, {{{counts}}}  # {_describe_node(self.model, node)}"]

    def format_block(
        self,
        node: _TreeNode,
        format_return: _ReturnFormatter,
        indent: str,
        may_be_missing: dict[Hashable, bool],
    ) -> list[str]:
        """Read a cell where it is first tested, so that a row may lack the keys of other paths."""
        if may_be_missing and node in self.function_names:
            return [f"{indent}return {self.function_names[node]}(row)"]
        lines = super().format_block(node, format_return, indent, may_be_missing)
        if (split := node.split) and split.name not in may_be_missing:
            function = _PYTHON_READERS[type(self.model.attributes[split.name])]
            call = f"{function}(row, {_format_literal(split.name)})"
            lines.insert(0, f"{indent}{self.variables[split.name]} = {call}")
        return lines

    def format_docstring(self) -> str:
        model = self.model
        lines = [f"Predicts {_format_literal(model.target)}. A decision tree exported by id3."]
        if model.tested_attributes:
            lines += ["", "Pass `predict` or `predict_proba` a dict with these keys:", ""]
            lines += [_INDENT + _describe_input(a) for a in model.tested_attributes]
            missing = "Give a missing value as None, NaN or one of _MISSING."
            dates = "Give a date as an object or as ISO text." if self.dates else ""
            lines += ["", *_wrap_comment("", missing, dates, _describe_precision(model))]
        lines += ["", "It runs on CPython and MicroPython, and imports nothing."]
        text = "\n".join(lines).replace("\\", "\\\\").replace('"""', '""\\"')
        return f'"""{text}\n"""'

    def build_alias_table(self, attribute: _CategoricalAttribute) -> dict[Any, Any]:
        """Map each lookup key that `_read_category` may compute to its category."""
        matcher = _CategoryMatcher(self.categories[attribute], attribute.is_exact)
        table = {}
        for category in self.categories[attribute]:
            for alias in *_list_aliases(category), *_list_aliases(_compute_match_key(category)):
                if alias in (inf, -inf) or matcher.find_category(alias) != category:
                    continue
                if isinstance(alias, str) and not attribute.is_exact:
                    alias = alias.casefold().lstrip("0") if self.has_codes else alias.casefold()
                table[alias] = category
        return table

    def format_constants(self) -> Iterator[str]:
        model = self.model
        yield f"CLASSES = {_format_tuple(model.classes)}"
        if model.options.balance:
            weights = dict(zip(model.classes, model.weights.list_row_weights()))
            yield f"_WEIGHTS = {_format_dict(weights)}"
        if model.tested_attributes:
            yield f"_MISSING = {_format_tuple([*self.text_markers, *self.numeric_markers])}"
        if self.numeric or self.dates:
            yield f"_NA_TOKENS = {_format_tuple(_NA_TOKENS)}"
        if self.units:
            items = [f"{_format_literal(k)}: {_format_tuple(v)}" for k, v in self.units.items()]
            yield f"_UNITS = {{{', '.join(items)}}}"
        if self.no_point_names:
            yield f"_NO_DECIMAL_POINT = {_format_tuple(self.no_point_names)}  # in training"
        if self.optional_names:
            yield f"_OPTIONAL = {_format_tuple(self.optional_names)}  # a row may lack these keys"
        if self.exact_names:
            yield f"_EXACT = {_format_tuple(self.exact_names)}  # case and leading zeros matter"
        if self.categories:
            yield "_ALIASES: dict = {"
            for attribute in self.categories:
                table = _format_dict(self.build_alias_table(attribute))
                yield f"    {_format_literal(attribute.name)}: {table},"
            yield "}"
            yield "_CATEGORIES = {name: set(_ALIASES[name].values()) for name in _ALIASES}"
            yield '_casefold = getattr(str, "casefold", str.lower)  # MicroPython has only lower'

    def format_functions(self) -> Iterator[str]:
        weighting = _PYTHON_WEIGHTING if self.model.options.balance else ""
        yield _PYTHON_PREDICT.format(weighting=weighting)
        for node, name in self.function_names.items():
            header = _PYTHON_FIND_LEAF if node is self.model.root else f"def {name}(row):"
            yield "\n".join([header, *self.format_block(node, self.format_return, _INDENT, {})])

        cell = "row[name]"
        if self.optional_names:
            cell = f"row.get(name) if name in _OPTIONAL else {cell}"
        if self.categories:
            key = '_casefold(text).lstrip("0")' if self.has_codes else "_casefold(text)"
            if self.exact_names:
                key = f"text if name in _EXACT else {key}"
            yield _PYTHON_READ_CATEGORY.format(cell=cell, key=key)
        if self.numeric:
            number = "_remove_unit(text, name)" if self.units else "text"
            yield _PYTHON_READ_NUMBER.format(cell=cell, number=number)
        if self.dates:
            yield _PYTHON_READ_DATE.format(cell=cell)
        if self.units:
            check = _PYTHON_AMBIGUITY_CHECK if self.no_point_names else ""
            yield _PYTHON_REMOVE_UNIT.format(check=check)
        if self.model.tested_attributes:
            is_marker = _PYTHON_IS_MARKER if self.numeric_markers else "    return False"
            yield _PYTHON_IS_MISSING.format(is_marker=is_marker)


def _list_unit_suffixes(attribute: _NumericAttribute) -> list[str]:
    """Return the forms of the unit that `read_csv` leaves in the cells: any but a currency."""
    unit = attribute.number_format.unit
    if not unit or (unit != "%" and re.fullmatch(_UNIT_SYMBOL, unit)):
        return []
    return [unit + "s", unit] if len(unit) > 1 and unit[-1].isalpha() else [unit]


def _assign_function_names(root: _TreeNode) -> dict[_TreeNode, str]:
    """Name the subtrees that become functions, in preorder. Most trees need only the root."""
    function_roots = {root}

    def measure_block(node: _TreeNode, children: list[tuple[int, int]]) -> tuple[int, int]:
        """Return the depth and the size of the code that `node` adds to its parent's block."""
        depth = 1 + max([depth for depth, _ in children], default=0)
        size = _OPERANDS_PER_NODE + len(node.counts) + sum([size for _, size in children])
        if children and (depth > _PYTHON_MAX_NESTING or size > _PYTHON_MAX_BLOCK_SIZE):
            function_roots.add(node)
            return 1, 1
        return depth, size

    _reduce_tree(root, measure_block)
    nodes = [node for node in _list_nodes(root) if node in function_roots]
    return {node: f"_find_leaf_{n}" if n > 1 else "_find_leaf" for n, node in enumerate(nodes, 1)}


def _format_tuple(values: Sequence[object]) -> str:
    items = ", ".join(map(_format_literal, values))
    return f"({items},)" if len(values) == 1 else f"({items})"


def _format_dict(mapping: dict[Any, Any]) -> str:
    items = ", ".join(f"{_format_literal(k)}: {_format_literal(v)}" for k, v in mapping.items())
    return f"{{{items}}}"


def _export_python(model: _Model, *_: object) -> Iterator[str]:
    generator = _PythonGenerator(model)
    code = "\n\n\n".join(["\n".join(generator.format_constants()), *generator.format_functions()])
    yield generator.format_docstring() + "\n"
    if max(map(len, code.encode().splitlines())) > _BLACK_LINE_LENGTH:
        yield "# fmt: off"
    yield code


_TOOLS["python"] = _export_python


# === Exporters: SQL ===
#
# Each line of the printed tree becomes a WHEN, and there is no ELSE. Every additional cast or guard
# prevents a silently wrong result on some database.

_SQL_MAX_NESTING = 8  # levels of CASE; SQLite 3.37 allows about 15, including the enclosing query
_FLOAT64_DIGITS = 15  # a float represents every integer with this many digits
_MAX_SHIFT = 60  # bits; every database's integers hold this power of two
_MAX_SAFE_ERROR = 0.499  # in ulps; see `_SqlGenerator.format_threshold`
_SQL_DATE_ADVICE = (
    "Store dates as DATE, TIMESTAMP or ISO text. A database reads a timestamp with a time zone in"
    " the time zone of its connection."
)
_AMBIGUOUS_DATE = r"\d\d?[-/.]\d\d?[-/.]\d"  # the day or the month comes first


def _quote_sql(quote: str, text: str) -> str:
    if "\0" in text:
        raise Error(f"SQL cannot represent the NUL character in {text!r:.60}; remove it")
    return quote + text.replace(quote, quote * 2) + quote


def _check_sql_names(model: _Model) -> None:
    """Reject a tested column that a case-insensitive database could confuse with another."""
    names_by_key = defaultdict(list)
    for name in *model.attributes, model.target:
        names_by_key[str(name).casefold()].append(name)
    for attribute in model.tested_attributes:
        if len(names := names_by_key[str(attribute.name).casefold()]) > 1:
            raise Error(f"SQL cannot distinguish the columns {_format_list(names)}; rename one")


def _format_sql_comment(text: str) -> str:
    """Escape `text`: even in a comment, drivers expand % and Spark expands ${name}."""
    text = text.replace('in "%"', "in percent").replace("%", " percent").replace("${", "$ {")
    return f"-- {_format_value(text)}"


class _SqlType(Enum):
    """The content of a column, which determines how SQL may compare it."""

    TEXT = auto()
    INTEGER_TEXT = auto()  # categories such as '7'
    DECIMAL_TEXT = auto()  # categories such as '0.5'
    NUMBER = auto()  # a numeric attribute, or categories that were numbers in training
    BOOLEAN = auto()  # which SQLite and MySQL store as 1 and 0
    EXACT_TEXT = auto()  # categories that a typed column could merge
    DATE = auto()


class _SqlGenerator(_CodeGenerator):
    """Writes a CASE expression for SQLite, PostgreSQL and DuckDB."""

    databases = "SQLite, PostgreSQL and DuckDB"
    or_operator = " OR "
    and_operator = " AND "
    identifier_quote = '"'
    text_cast = "CAST({} AS VARCHAR)"
    float_cast = "CAST({} AS DOUBLE PRECISION)"
    ranking_order = "DESC NULLS LAST"
    # NaN sorts above every number. In SQLite so does text, once unary + removes type affinity.
    non_number_test = "+{} > 1e308"

    def __init__(self, model: _Model) -> None:
        super().__init__(model)
        tested = model.tested_attributes
        _check_sql_names(model)
        self.columns = {attribute.name: self.format_column(attribute.name) for attribute in tested}
        self.types = {attribute.name: self.infer_type(attribute) for attribute in tested}
        self.thresholds = _Memo(self.format_threshold)

    def format_column(self, name: Hashable) -> str:
        """Qualify `name`, or SQLite would read an unknown column as a string."""
        return "t." + _quote_sql(self.identifier_quote, str(_unwrap_scalar(name)))

    def format_string(self, text: str) -> str:
        return _quote_sql("'", text)

    def format_number(self, number: float) -> str:
        return _format_number(number)

    def format_threshold(self, number: float) -> str:
        """Write `number` as arithmetic if SQLite or DuckDB could parse its literal one ulp off.

        That happens with many digits, or with a literal almost halfway between two floats.
        """
        for decimals in range(_FLOAT64_DIGITS + 1):
            scale = 10**decimals
            scaled = number * scale
            if abs(scaled) < 10 ** _FLOAT64_DIGITS and round(scaled) / scale == number:
                numerator, denominator = number.as_integer_ratio()
                error = abs(round(scaled) * denominator - numerator * scale) / (denominator * scale)
                if error / ulp(number) < _MAX_SAFE_ERROR:
                    return self.format_number(number)
                return f"{round(scaled)} / 1e{decimals}"

        # Every float is a 53-bit integer times a power of two.
        mantissa, exponent = frexp(number)
        shift = exponent - sys.float_info.mant_dig
        full_shifts, last_shift = divmod(abs(shift), _MAX_SHIFT)
        operator = "*" if shift > 0 else "/"
        factors = f" {operator} {2**_MAX_SHIFT}" * full_shifts + f" {operator} {2**last_shift}"
        return self.float_cast.format(f"{mantissa * _MAX_EXACT_INTEGER:.0f}") + factors

    def format_literal(self, value: object) -> str:
        value = _convert_to_json_scalar(value)
        return self.format_string(value) if isinstance(value, str) else str(value).upper()

    def format_in(self, expression: str, literals: Sequence[str]) -> str:
        if len(literals) == 1:
            return f"{expression} = {literals[0]}"
        return f"{expression} IN ({', '.join(literals)})"

    def format_text_match(self, column: str, texts: list[str]) -> str:
        """Compare the text of `column` with `texts` exactly, whatever the column's type."""
        return self.format_in(self.text_cast.format(column), list(map(self.format_string, texts)))

    def infer_type(self, attribute: _Attribute) -> _SqlType:
        """Classify a column by the categories that have branches."""
        if attribute in self.dates:
            return _SqlType.DATE
        scalars = list(map(_convert_to_json_scalar, self.model.tested_attributes[attribute]))
        if all(type(scalar) in (int, float) for scalar in scalars):
            return _SqlType.NUMBER
        texts = list(map(str, scalars))
        numbers = [number for number in map(_parse_plain_number, texts) if number is not None]
        if len(set(map(_compute_match_key, texts))) < len(texts):
            return _SqlType.EXACT_TEXT  # a typed column may merge 07 and 7,
        if len(set(numbers)) < len(numbers):
            return _SqlType.EXACT_TEXT  # merge 1.1 and 1.10,
        if any(re.match(_AMBIGUOUS_DATE, text) for text in texts):
            return _SqlType.EXACT_TEXT  # or swap a day and a month
        if all(text.lower() in _BOOLEAN_LITERALS for text in texts):
            return _SqlType.BOOLEAN
        has_fractions = any(number % 1 for number in numbers)
        if len(numbers) == len(texts):
            return _SqlType.DECIMAL_TEXT if has_fractions else _SqlType.INTEGER_TEXT
        return _SqlType.EXACT_TEXT if has_fractions else _SqlType.TEXT

    def format_membership(self, attribute: _Attribute, categories: list[Any]) -> str:
        """Quote categories: a database converts them to the column's type, or raises an error."""
        column = self.columns[attribute.name]
        sql_type = self.types[attribute.name]
        if sql_type is _SqlType.NUMBER:
            numbers = map(_convert_to_json_scalar, categories)
            literals = [str(n) if type(n) is int else self.format_number(n) for n in numbers]
            return self.format_in(column, literals)
        texts = [str(_convert_to_json_scalar(category)) for category in categories]
        if sql_type is _SqlType.BOOLEAN:
            column = f"LOWER({self.text_cast.format(column)})"
            texts = [t for text in map(str.lower, texts) for t in (text, _BOOLEAN_LITERALS[text])]
        elif sql_type is _SqlType.EXACT_TEXT:
            return self.format_text_match(column, texts)
        condition = self.format_in(column, list(map(self.format_string, texts)))
        if sql_type is _SqlType.DECIMAL_TEXT:  # DuckDB would round '0.5' to the column's scale
            is_equal = self.format_in(self.float_cast.format(column), texts)
            return f"CASE WHEN {condition} THEN {is_equal} END"
        return condition

    def format_comparison(self, attribute: _Attribute, operator: str, threshold: Any) -> str:
        literal = f"'{threshold}'" if attribute in self.dates else self.thresholds[threshold]
        return f"{self.columns[attribute.name]} {operator} {literal}"

    def format_day(self, name: Hashable) -> str:
        """Return the first ten characters of a column: its day, if it is a date or ISO text."""
        return f"SUBSTR({self.text_cast.format(self.columns[name])}, 1, 10)"

    def format_is_marker(self, attribute: _Attribute) -> str | None:
        """Return a test for the markers of a column of numbers or dates, if there are any."""
        expression = self.columns[attribute.name]
        markers = list(map(self.format_number, self.numeric_markers))
        if attribute in self.dates:
            expression = self.format_day(attribute.name)
            markers = [f"'{day}'" for day in self.date_markers]
        return self.format_in(expression, markers) if markers else None

    def format_is_missing(self, attribute: _Attribute) -> str:
        column = self.columns[attribute.name]
        sql_type = self.types[attribute.name]
        conditions = [f"{column} IS NULL"]
        if sql_type in (_SqlType.NUMBER, _SqlType.DATE):
            conditions += filter(None, [self.format_is_marker(attribute)])
        else:
            conditions.append(self.format_text_match(column, self.text_markers))
        if self.numeric_markers and sql_type in (_SqlType.INTEGER_TEXT, _SqlType.DECIMAL_TEXT):
            markers = list(map(_format_number, self.numeric_markers))
            conditions.append(self.format_membership(attribute, markers))
        return self.or_operator.join(conditions)

    def format_takes_default(self, attribute: _Attribute) -> str:
        """Test only NULL unless the user has markers: a cast on every branch would be slow."""
        if self.model.markers:
            return self.format_is_missing(attribute)
        return f"{self.columns[attribute.name]} IS NULL"

    def format_is_present(self, attribute: _Attribute) -> str:
        if is_marker := self.format_is_marker(attribute):
            return f"NOT ({is_marker})"
        return f"{self.columns[attribute.name]} IS NOT NULL"

    def format_clauses(self, format_result: Callable[[_TreeNode], str]) -> Iterator[str]:
        """Yield a WHEN for each branch, and a nested CASE for each subtree.

        Where that would nest too deeply, the deepest subtree comes last and continues in the same
        CASE, after a WHEN that rejects all other rows.
        """
        root = self.model.root
        if not root.split:
            yield f"    WHEN 1 = 1 THEN {format_result(root)}"
        min_nesting = _compute_min_nesting(root)
        limit = max(_SQL_MAX_NESTING, min_nesting[root])
        # An item is a line, or a node with its nesting level and each column tested on its path,
        # mapped to whether it may be missing.
        stack: list[str | tuple[_TreeNode, int, dict[Hashable, bool]]] = [(root, 1, {})]
        while stack:
            item = stack.pop()
            if isinstance(item, str):
                yield item
                continue
            node, level, may_be_missing = item
            if not (split := node.split):
                continue
            indent = _INDENT * level
            if split.name not in may_be_missing and (guard := self.format_guard(split.name)):
                yield f"{indent}WHEN {guard}"
            items: list[Any] = []
            continuation: list[Any] = []
            branches = self.list_branches(node, may_be_missing.get(split.name, True))
            for branch, child in zip(branches, node.children):
                condition = self.format_condition(split, branch)
                if not child.split:
                    items.append(f"{indent}WHEN {condition} THEN {format_result(child)}")
                    continue
                below = may_be_missing | {split.name: None in branch}
                if level + min_nesting[child] <= limit:
                    items += f"{indent}WHEN {condition} THEN CASE", (child, level + 1, below)
                    items.append(f"{indent}END")
                else:
                    rejection = f"{indent}WHEN ({condition}) IS NOT TRUE THEN NULL"
                    continuation = [rejection, (child, level, below)]
            stack += reversed(items + continuation)

    def format_guard(self, name: Hashable) -> str | None:
        """Return the rest of a WHEN for values that would be compared wrongly, if there are any."""
        if self.types[name] is _SqlType.NUMBER:
            return f"{self.non_number_test.format(self.columns[name])} THEN NULL -- not a number"
        if self.types[name] is _SqlType.DATE:  # 12/1/2024 and integers would compare silently
            return f"{self.format_day(name)} NOT LIKE '____-__-__' THEN NULL -- not a date"
        return None

    def format_header(self, summary: str, fallback: str) -> Iterator[str]:
        tested = self.model.tested_attributes
        yield _format_sql_comment(summary)
        yield f"-- A decision tree exported by id3, for {self.databases}."
        yield "-- Use it as SELECT <this> FROM <table> AS t" + (", with:" if tested else ".")
        for attribute in tested:
            yield _format_sql_comment(_INDENT + _describe_input(attribute))
        yield from _wrap_comment(
            "-- ",
            "Categories must be trimmed, and written as in training." if self.categories else "",
            "Store numbers as numbers." if self.numeric else "",
            _SQL_DATE_ADVICE if self.dates else "",
            "A missing value is NULL.",
            "A leaf's comment counts its training rows of that class, out of all its rows.",
            _describe_precision(self.model),
        )
        if _format_sql_comment(fallback) != f"-- {fallback}":  # a comment cannot contain it
            fallback = "<a label>"
        yield f"-- An unseen value gives NULL. For a fallback, use COALESCE(<this>, {fallback})."


def _compute_min_nesting(root: _TreeNode) -> dict[_TreeNode, int]:
    """Return the levels of CASE that each subtree needs, if one child may share its parent's.

    This is the Strahler number, so n levels suffice for any tree with under 2**(n + 1) leaves.
    """
    levels = {}

    def compute_levels(node: _TreeNode, children: list[int]) -> int:
        deepest = sorted(children)[-2:]
        levels[node] = max(deepest[0] + 1, deepest[1]) if children else 0
        return levels[node]

    _reduce_tree(root, compute_levels)
    return levels


class _MySqlGenerator(_SqlGenerator):
    """MySQL treats backslashes as escapes, and converts types implicitly."""

    databases = "MySQL (tested on MariaDB)"
    identifier_quote = "`"
    text_cast = "CAST({} AS CHAR)"
    float_cast = "CAST({} AS DOUBLE)"
    ranking_order = "DESC"
    non_number_test = "CHARSET({}) <> 'binary'"  # rejects every text column, since 'NA' equals 0

    def format_string(self, text: str) -> str:
        return super().format_string(text.replace("\\", "\\\\"))

    def format_threshold(self, number: float) -> str:
        return self.format_number(number)

    def format_text_match(self, column: str, texts: list[str]) -> str:
        """Compare bytes for ASCII, which is fastest, and otherwise convert the character set."""
        cast = f"CAST({column} AS BINARY)"
        if not all(map(str.isascii, texts)):
            cast = f"CONVERT({column} USING utf8mb4) COLLATE utf8mb4_bin"
        return self.format_in(cast, list(map(self.format_string, texts)))

    def infer_type(self, attribute: _Attribute) -> _SqlType:
        """Compare words exactly: collations ignore case and accents, and any word equals 0."""
        sql_type = super().infer_type(attribute)
        return _SqlType.EXACT_TEXT if sql_type is _SqlType.TEXT else sql_type


class _SparkGenerator(_SqlGenerator):
    """Spark treats backslashes as escapes, and ${name} as a variable."""

    databases = "Spark"
    identifier_quote = "`"
    text_cast = "CAST({} AS STRING)"
    float_cast = "CAST({} AS DOUBLE)"
    non_number_test = "{} > 1e308"
    escapes = str.maketrans({"\\": "\\\\", "'": "\\'", "$": "\\u0024", "\0": "\\u0000"})

    def format_column(self, name: Hashable) -> str:
        if "${" in str(name):
            raise Error(f"Spark would expand the name {name!r} as a variable; rename the column")
        return super().format_column(name)

    def format_string(self, text: str) -> str:
        return f"'{text.translate(self.escapes)}'"

    def format_number(self, number: float) -> str:
        """Write a double. Spark may round other literals, or the column, to a common type."""
        return f"{number!r}D"

    def format_threshold(self, number: float) -> str:
        return self.format_number(number)


def _export_sql(
    generator_type: type[_SqlGenerator],
    model: _Model,
    request: _ExportRequest,
    positive_class: int | None,
) -> Iterator[str]:
    """Yield an expression for the label, the probability of `positive_class` or the leaf number."""
    generator = generator_type(model)
    labels = _Memo(lambda class_index: generator.format_literal(model.classes[class_index]))

    def format_value(node: _TreeNode) -> str:
        if request.leaf:
            return str(model.leaf_numbers.get(node, 0))
        if positive_class is not None:
            return repr(_round_probability(model, node, positive_class))
        return str(labels[model.get_majority_class(node)])

    def format_result(leaf: _TreeNode) -> str:
        class_index = model.get_majority_class(leaf) if positive_class is None else positive_class
        comment = _describe_class_count(model, leaf, class_index)
        if request.leaf:
            comment += f" are {_format_literal(model.get_label(leaf))}"
            return f"{format_value(leaf)} {_format_sql_comment(comment)}"
        return f"{format_value(leaf)} -- {comment}"

    target = _format_literal(model.target)
    expression = "\n".join(["CASE", *generator.format_clauses(format_result), "END"])
    summary = f"The leaf number in a tree for {target}." if request.leaf else f"Predicts {target}."
    if positive_class is not None:
        label = _format_literal(model.classes[positive_class])
        summary = f"The probability that {target} is {label}."
        ranking = f"-- To rank rows, use ORDER BY <this> {generator.ranking_order}.\n"
        expression = ranking + generator.float_cast.format(expression)
    yield from generator.format_header(summary, format_value(model.root))
    yield expression


_TOOLS["sql"] = partial(_export_sql, _SqlGenerator)
_TOOLS["mysql"] = partial(_export_sql, _MySqlGenerator)
_TOOLS["spark"] = partial(_export_sql, _SparkGenerator)


# === Exporters: C ===
#
# In these templates, {p} is the prefix of the header's names, and {P} is the same in uppercase.
# An object-like macro has one word after the prefix, so that no enum constant can collide with it.

_MAX_IF_LEAVES = 32  # a larger tree needs much less flash as lookup tables
_C_LINE_LENGTH = 100
_INT32_LIMIT = 2**31
_C_MISSING_DAY = 1 - _INT32_LIMIT

_C_HEADER = """\
// Predicts {target}.
// A decision tree exported by id3, for C99 or C++. #include it, then:
//
//     struct {p}_row row;
//     {example}
//     enum {p}_class prediction = {p}_predict(&row);
//     const char *text = {p}_label(prediction);
//
{usage}

#if defined({P}_TREE_H) && {P}_TREE_H != {checksum}
#error "another tree is named {p}; save each tree under its own file name"
#elif !defined({P}_TREE_H)
#define {P}_TREE_H {checksum}

{body}
#endif"""
_C_NUMBER_TYPE = """\
#ifndef {P}_NUMBER
#define {P}_NUMBER double
#endif

// {P}_MAXIMUM is the largest value of an integer type, and 1 for floating point.
#define {P}_MAXIMUM_double 1
#define {P}_MAXIMUM_float 1
#define {P}_MAXIMUM_uint8_t 255
#define {P}_MAXIMUM_int16_t 32767
#define {P}_MAXIMUM_uint16_t 65535
#define {P}_MAXIMUM_int32_t 2147483647
#define {P}_PASTE(type) {P}_MAXIMUM_##type
#define {P}_EXPAND(type) {P}_PASTE(type)
#define {P}_MAXIMUM {P}_EXPAND({P}_NUMBER)

// Each constant has two values: exact for floating point, and rounded down for integers.
#if !{P}_MAXIMUM
#error "{P}_NUMBER must be double, float, uint8_t, int16_t, uint16_t or int32_t"
#elif {P}_MAXIMUM > 1{rounding}
#include <stdint.h>
// This call suppresses warnings about constants outside the range of the type.
static inline long long {p}_widen(long long value) {{ return value; }}
#define {P}_VALUE(exact, rounded) {p}_widen(rounded)
#else
#define {P}_VALUE(exact, rounded) ({P}_NUMBER)(exact)
#if !defined({P}_NAN) && defined(_MSC_VER)
#include <math.h>
#define {P}_NAN NAN
#elif !defined({P}_NAN)
#define {P}_NAN (0.0f / 0.0f)
#endif
#endif
{is_missing}"""
_C_ROUNDING_CHECK = """
#ifndef {P}_ROUNDED
#error {message}
#endif"""
_C_DECLARATIONS = """\
enum {{ {P}_MISSING = 0, {P}_UNKNOWN = -1 }};
{enums}
struct {p}_row {{
    {fields}
}};

static inline const char *{p}_label(enum {p}_class label)
{{
    static const char *const names[] = {{{labels}}};
    return names[label];
}}
"""
_C_IF_FUNCTIONS = """\
// Each comment counts the node's training rows with its label, out of all.
static inline enum {p}_class {p}_predict(const struct {p}_row *row)
{{
{predict}
}}

static inline float {p}_probability(const struct {p}_row *row, enum {p}_class label)
{{
{probability}
}}
"""


def _format_c_string(value: object) -> str:
    """Return `value` as a C string literal that is also safe inside a comment."""
    escaped = ""
    for char in str(_unwrap_scalar(value)):
        if char in '\\"' or char == escaped[-1:] == "?":  # ?? would start a trigraph
            escaped += "\\" + char
        elif char.isprintable():
            escaped += char
        else:
            escaped += "".join(f"\\{byte:03o}" for byte in char.encode(errors="replace"))
    return f'"{escaped}"'


def _format_c_constant(number: float) -> str:
    """Return `number` exactly, and then rounded down and clamped to just beyond 32 bits."""
    return f"{number!r}, {min(max(floor(number), -_INT32_LIMIT - 1), _INT32_LIMIT)}"


def _format_c_enum(declaration: str, constants: dict[Hashable, str], start: int) -> str:
    """Return an enum of `constants`, with each one's original value in a comment."""
    items = enumerate(constants.items(), start)
    lines = [f"    {name} = {n}, // {_format_c_string(value)}\n" for n, (value, name) in items]
    return f"\n{declaration} {{\n{''.join(lines)}}};\n"


class _CGenerator(_NestedIfGenerator):
    """Writes a C header whose functions are nested `if` statements."""

    or_operator = " || "
    and_operator = " && "
    else_template = "}} else {{ // {}"
    not_template = "!({})"
    comment_prefix = " // "
    block_end = "}"

    def __init__(self, model: _Model, stem: str) -> None:
        super().__init__(model)
        self.prefix = re.sub(r"^(?=\d)", "tree_", _convert_to_identifier(stem))
        if self.prefix == "fp":
            raise Error("names that start with FP_ conflict with <math.h>; rename the file")
        self.macro_prefix = self.prefix.upper()
        self.used_names = Counter([f"{self.macro_prefix}_TREE_H"])
        self.class_constants = self.name_constants(model.target, model.classes)
        self.class_names = list(self.class_constants.values())
        self.constants = {}  # by column, then category
        self.variables = {}
        for attribute, categories in model.tested_attributes.items():
            self.constants[attribute.name] = self.name_constants(attribute.name, categories)
            field = f"in_{_convert_to_identifier(attribute.name)}"
            self.variables[attribute.name] = _reserve_name(field, self.used_names)

    def name_constants(self, column: Hashable, values: list[Any]) -> dict[Hashable, str]:
        stem = f"{self.prefix}_{_convert_to_identifier(column)}"
        return {
            value: _reserve_name(f"{stem}_{_convert_to_identifier(value)}".upper(), self.used_names)
            for value in values
        }

    def fill_template(self, template: str, **fields: object) -> str:
        return template.format(p=self.prefix, P=self.macro_prefix, **fields)

    def format_membership(self, attribute: _Attribute, categories: list[Any]) -> str:
        field = self.variables[attribute.name]
        constants = self.constants[attribute.name]
        return self.or_operator.join([f"row->{field} == {constants[c]}" for c in categories])

    def format_comparison(self, attribute: _Attribute, operator: str, threshold: Any) -> str:
        if isinstance(attribute, _DateAttribute):
            constant = f"{(threshold - attribute.zero).days} /* {threshold} */"
        else:
            constant = f"{self.macro_prefix}_VALUE({_format_c_constant(threshold)})"
        return f"row->{self.variables[attribute.name]} {operator} {constant}"

    def format_is_missing(self, attribute: _Attribute) -> str:
        field = f"row->{self.variables[attribute.name]}"
        if attribute in self.categories:
            return f"{field} == {self.macro_prefix}_MISSING"
        if attribute in self.dates:
            return f"{field} == {self.macro_prefix}_UNDATED"
        return f"{self.macro_prefix}_IS_MISSING({field})"

    def format_is_present(self, attribute: _Attribute) -> str:
        if attribute in self.dates:
            return f"row->{self.variables[attribute.name]} != {self.macro_prefix}_UNDATED"
        return f"!{self.format_is_missing(attribute)}"

    def list_comparable_markers(self, split: _Split) -> Sequence[object]:
        """A missing date is `_C_MISSING_DAY`, which precedes every date."""
        return [date.min] if isinstance(split, _DateSplit) else self.numeric_markers

    def format_if(self, indent: str, condition: str) -> str:
        """Break a long condition into one line for each alternative."""
        line = f"{indent}if ({condition}) {{"
        if len(line) > _C_LINE_LENGTH:
            return line.replace(self.or_operator, f"\n{indent}   {self.or_operator}")
        return line

    def compute_probabilities(self, node: _TreeNode) -> tuple[dict[int, float], float]:
        """Return the probabilities of the classes at `node`, and the one that all others share."""
        present = {index: _round_probability(self.model, node, index) for index in node.counts}
        if len(present) == len(self.class_names):
            _, last = present.popitem()
            return present, last
        absent_index = len(self.class_names)  # like the other classes, it has no rows at `node`
        return present, _round_probability(self.model, node, absent_index)

    def format_label_return(self, node: _TreeNode) -> list[str]:
        class_index = self.model.get_majority_class(node)
        comment = _describe_class_count(self.model, node, class_index)
        return [f"return {self.class_names[class_index]}; // {comment}"]

    def format_probability_return(self, node: _TreeNode) -> list[str]:
        present, other = self.compute_probabilities(node)
        choices = [f"label == {self.class_names[index]} ? {p}f" for index, p in present.items()]
        choices.append(f"{other}f; // {_describe_node(self.model, node)}")
        if len(present) <= 1:
            return ["return " + " : ".join(choices)]
        return [f"return {choices[0]}", *(f"     : {choice}" for choice in choices[1:])]

    def format_functions(self) -> str:
        root = self.model.root
        predict = self.format_block(root, self.format_label_return, _INDENT, {})
        probability = self.format_block(root, self.format_probability_return, _INDENT, {})
        if not root.split:
            predict.insert(0, "    (void)row;")
        if not root.split or len(self.class_names) == 1:
            probability[:0] = "    (void)row;", "    (void)label;"
        return self.fill_template(
            _C_IF_FUNCTIONS, predict="\n".join(predict), probability="\n".join(probability)
        )

    def format_number_type(self, functions: str) -> str:
        """Return the macros for numbers that the code of `functions` needs."""
        conditions = ["(x) != (x)"]
        for marker in self.numeric_markers:  # no integer equals a fractional marker
            pair = _format_c_constant(marker) if marker % 1 == 0 else f"{marker!r}, {_INT32_LIMIT}"
            conditions.append(f"(x) == {self.macro_prefix}_VALUE({pair})")
        rounding = ""
        if fractional := [attribute.name for attribute in self.numeric if attribute.has_fractions]:
            message = (
                f"{_format_list(fractional)} had fractions in training, which an integer type would"
                f" truncate; use float, train on integers, or #define {self.macro_prefix}_ROUNDED"
            )
            rounding = self.fill_template(_C_ROUNDING_CHECK, message=_format_c_string(message))
        is_missing = ""
        if (macro := f"{self.macro_prefix}_IS_MISSING(") in functions:
            is_missing = f"#define {macro}x) ({self.or_operator.join(conditions)})\n"
        return self.fill_template(_C_NUMBER_TYPE, rounding=rounding, is_missing=is_missing)

    def format_declarations(self) -> str:
        enums = [_format_c_enum(f"enum {self.prefix}_class", self.class_constants, start=0)]
        if self.dates:
            enums.insert(0, f"#define {self.macro_prefix}_UNDATED ({_C_MISSING_DAY}L)\n")
        fields = []
        for name, constants in self.constants.items():
            c_type = "int" if constants else f"{self.macro_prefix}_NUMBER"
            if self.model.attributes[name] in self.dates:
                c_type = "long"
            fields.append(f"{c_type} {self.variables[name]}; // {_format_c_string(name)}")
            if constants:
                enums.append(_format_c_enum("enum", constants, start=1))
        return self.fill_template(
            _C_DECLARATIONS,
            enums="".join(enums),
            fields="\n    ".join(fields) or "char unused;",
            labels=", ".join(map(_format_c_string, self.model.classes)),
        )

    def format_example(self) -> Iterator[str]:
        """Yield statements that assign every field of a row."""
        for attribute in self.model.tested_attributes:
            value = next(iter(self.constants[attribute.name].values()), 1)
            yield f"row.{self.variables[attribute.name]} = {value}; // {_describe_input(attribute)}"

    def format_usage(self) -> Iterator[list[str]]:
        """Yield the paragraphs of the header comment."""
        prefix = self.macro_prefix
        if self.numeric:
            markers = " or ".join(map(_format_number, self.numeric_markers))
            yield _wrap_comment(
                "// ",
                f"Numbers are doubles, unless you #define {prefix}_NUMBER as float, uint8_t,",
                "int16_t, uint16_t or int32_t before the #include. Give a missing number as",
                f"{prefix}_NAN, which you may define yourself, and build without -ffast-math.",
                f"In any type, {markers} is missing." if markers else "No integer is missing.",
                _describe_precision(self.model),
                "On AVR, a double also has 32 bits.",
            )
        if self.dates:
            yield _wrap_comment(
                "// ", f"Give a date as days since 1970-01-01, or as {prefix}_UNDATED if missing."
            )
        if self.categories:
            yield _wrap_comment(
                "// ",
                f"Give a category as one of its constants, as {prefix}_MISSING, or as",
                f"{prefix}_UNKNOWN for any other value.",
            )
        yield _wrap_comment(
            "// ",
            f"{self.prefix}_probability(&row, label) returns any class's probability, and uses no",
            "flash unless it is called. Refer to constants by name, as their values may change.",
        )


# === Exporters: C lookup tables ===
#
# A large tree becomes tables of tests and a loop that follows them, which needs about half the
# flash. A test compares a number with a `threshold`, compares a `date`, or matches one `category`.

_C_MAX_FIELD_SIZE = 8  # bytes

_C_TABLE_FUNCTIONS = """\
#ifdef __GNUC__
#define {P}_OFFSET(name) __builtin_offsetof(struct {p}_row, name)
#else
#include <stddef.h>
#define {P}_OFFSET(name) offsetof(struct {p}_row, name)
#endif
#define {P}_READ(type, offset) (*(const type *)(const void *)((const char *)row + (offset)))
{threshold_macro}
// AVR would copy the tables into RAM, so there they are read from flash. The linker places a
// section with this name before other data, within the 64 kB that lpm can address.
#ifdef __AVR_HAVE_LPMX__
#define {P}_FLASH __attribute__((__section__(".progmem.gcc_{p}")))
static inline const void *{p}_load(void *copy, const void *item, unsigned char size)
{{
    unsigned char *target = (unsigned char *)copy;
    while (size--) {{
        __asm__("lpm %0, Z+" : "=r"(*target++), "+z"(item));
    }}
    return copy;
}}
#else
#define {P}_FLASH
#define {p}_load(copy, item, size) ((void)(copy), (item))
#endif

{predict}
// Return the index of the row's first probability. Its last has class {class_count}: any other.
{find_index}
static inline float {p}_probability(const struct {p}_row *row, enum {p}_class label)
{{
    static const {class_type} classes[] {P}_FLASH = {{{classes}
    }};
    static const float probabilities[] {P}_FLASH = {{{probabilities}
    }};
    unsigned long i = {p}_find_index(row);
    float probability;
    for (;; i++) {{
        {class_type} copy;
        long entry = *(const {class_type} *){p}_load(&copy, &classes[i], sizeof copy);
        if (entry == (long)label || entry == {class_count}) {{
            return *(const float *){p}_load(&probability, &probabilities[i], sizeof probability);
        }}
    }}
}}
"""
_C_THRESHOLD_MACRO = """
// An integer threshold is clamped to its type. Below the type's minimum, every value goes right.
#if {P}_MAXIMUM > 1
#define {P}_MINIMUM ({P}_MAXIMUM == 255 || {P}_MAXIMUM == 65535 ? 0 : -{P}_MAXIMUM - 1)
#define {P}_TEST(name, exact, rounded, left, right, missing) \\
    {{({P}_NUMBER)((rounded) < {P}_MAXIMUM ? (rounded) : {P}_MAXIMUM), {P}_OFFSET(name), \\
     (rounded) >= {P}_MINIMUM ? left : right, right, missing}}
#else
#define {P}_TEST(name, exact, rounded, left, right, missing) \\
    {{({P}_NUMBER)(exact), {P}_OFFSET(name), left, right, missing}}
#endif
"""
_C_LOOKUP_FUNCTION = """\
static inline {return_type} {p}_{name}(const struct {p}_row *row)
{{
    // A state is a result, or the index of a test plus its table's base.
    enum {{
        threshold0 = {result_count},
        date0 = threshold0 + {threshold_count},
        category0 = date0 + {date_count}
    }};
    {state_type} state = {start};
    (void)row;
    while (state >= threshold0) {{{tests}
    }}
    return ({return_type})state;
}}
"""
_C_TESTS = {  # for each kind of test, its table and the code that applies one entry
    "threshold": """
        if (state < date0) {{
            static const struct threshold {{
                {P}_NUMBER value;
                {offset_type} offset;
                {state_type} left, right, missing;
            }} thresholds[] {P}_FLASH = {{{entries}
            }};
            struct threshold copy;
            const struct threshold *test = (const struct threshold *)
                {p}_load(&copy, &thresholds[state - threshold0], sizeof copy);
            {P}_NUMBER x = {P}_READ({P}_NUMBER, test->offset);
            state = {P}_IS_MISSING(x) ? test->missing : x <= test->value ? test->left : test->right;
        }}""",
    "date": """
        if (state >= date0 && state < category0) {{
            static const struct date {{
                long day;
                {offset_type} offset;
                {state_type} left, right, missing;
            }} dates[] {P}_FLASH = {{{entries}
            }};
            struct date copy;
            const struct date *test =
                (const struct date *){p}_load(&copy, &dates[state - date0], sizeof copy);
            long day = {P}_READ(long, test->offset);
            state = day == {P}_UNDATED ? test->missing : day < test->day ? test->left : test->right;
        }}""",
    "category": """
        if (state >= category0) {{
            static const struct category {{
                {offset_type} offset;
                {code_type} value;
                {state_type} equal, other;
            }} categories[] {P}_FLASH = {{{entries}
            }};
            struct category copy;
            const struct category *test = (const struct category *)
                {p}_load(&copy, &categories[state - category0], sizeof copy);
            state = {P}_READ(int, test->offset) == (int)test->value ? test->equal : test->other;
        }}""",
}


def _choose_c_type(value_count: int) -> str:
    """Return the smallest unsigned type with `value_count` values."""
    if value_count < 2**8:
        return "unsigned char"
    return "unsigned short" if value_count < 2**16 else "unsigned long"


class _CTableGenerator(_CGenerator):
    """Writes a C header with lookup tables. A state is an expression such as `threshold0 + 5`."""

    tables: dict[str, dict[str, int]]  # of the current function: kind -> entry -> index

    def add_test(self, kind: str, template: str, next_states: list[str]) -> str:
        """Return the state of a test, reusing an equal entry and skipping a redundant one."""
        if len(set(next_states)) == 1:
            return next_states[0]
        table = self.tables[kind]
        return f"{kind}0 + {table.setdefault(template % ', '.join(next_states), len(table))}"

    def add_threshold_test(self, split: _Split, states: dict[Any, str], unmatched: str) -> str:
        """Add the test of `split`, given the next state of each outcome and of any other value."""
        missing = states.pop(None, unmatched)
        left, right = [states[operator] for operator in sorted(states)]
        attribute = self.model.attributes[split.name]
        if isinstance(attribute, _DateAttribute):
            offset = f"{self.macro_prefix}_OFFSET({self.variables[split.name]})"
            template = f"{{{(split.threshold - attribute.zero).days}, {offset}, %s}}"
            return self.add_test("date", template, [left, right, missing])
        constant = _format_c_constant(split.threshold)
        template = f"{self.macro_prefix}_TEST({self.variables[split.name]}, {constant}, %s)"
        return self.add_test("threshold", template, [left, right, missing])

    def add_category_tests(self, split: _Split, states: dict[Any, str], unmatched: str) -> str:
        """Chain one test for each category, last first, so that each can refer to the next."""
        offset = f"{self.macro_prefix}_OFFSET({self.variables[split.name]})"
        state = unmatched
        for outcome, child in reversed(states.items()):
            if child != unmatched:
                constant = self.constants[split.name].get(outcome, f"{self.macro_prefix}_MISSING")
                state = self.add_test("category", f"{{{offset}, {constant}, %s}}", [child, state])
        return state

    def format_lookup(self, name: str, return_type: str, results: dict[_TreeNode, int]) -> str:
        """Return a function that looks up the item of `results` for a row's terminal node."""

        def add_node(node: _TreeNode, children: list[str]) -> str:
            result = str(results[node])
            if node.split is None:
                return result
            branches = zip(self.list_branches(node, may_be_missing=True), children)
            states = {outcome: child for branch, child in branches for outcome in branch}
            if type(node.split) is _CategorySplit:
                return self.add_category_tests(node.split, states, result)
            return self.add_threshold_test(node.split, states, result)

        self.tables = {kind: {} for kind in _C_TESTS}
        start = _reduce_tree(self.model.root, add_node)
        result_count = max(results.values()) + 1
        types = {
            "offset_type": _choose_c_type(_C_MAX_FIELD_SIZE * len(self.variables)),
            "code_type": _choose_c_type(max(map(len, self.constants.values()))),
            "state_type": _choose_c_type(result_count + sum(map(len, self.tables.values()))),
        }
        tests = ""
        for kind, table in self.tables.items():
            if entries := "".join(f"\n{4 * _INDENT}{entry}, // {i}" for entry, i in table.items()):
                tests += self.fill_template(_C_TESTS[kind], entries=entries, **types)
        return self.fill_template(
            _C_LOOKUP_FUNCTION,
            name=name,
            return_type=return_type,
            result_count=result_count,
            threshold_count=len(self.tables["threshold"]),
            date_count=len(self.tables["date"]),
            start=start,
            tests=tests,
            **types,
        )

    def format_functions(self) -> str:
        """Nodes with equal class counts share their entries in the probability table."""
        class_count = len(self.class_names)
        index_by_counts: dict[Hashable, int] = {}
        indices = {}  # by node, of its first entry
        classes = probabilities = ""
        size = 0
        for node in _list_nodes(self.model.root):
            indices[node] = index_by_counts.setdefault(tuple(node.counts.items()), size)
            if indices[node] == size:
                entries, entries[class_count] = self.compute_probabilities(node)
                classes += "\n        " + " ".join([f"{index}," for index in entries])
                probabilities += "\n        " + " ".join([f"{p}f," for p in entries.values()])
                size += len(entries)
        labels = {node: self.model.get_majority_class(node) for node in indices}
        return self.fill_template(
            _C_TABLE_FUNCTIONS,
            threshold_macro=self.fill_template(_C_THRESHOLD_MACRO) if self.numeric else "",
            predict=self.format_lookup("predict", f"enum {self.prefix}_class", labels),
            find_index=self.format_lookup("find_index", "unsigned long", indices),
            class_count=class_count,
            class_type=_choose_c_type(class_count),
            classes=classes,
            probabilities=probabilities,
        )


def _export_c(model: _Model, request: _ExportRequest, *_: object) -> Iterator[str]:
    """Yield a header. Its checksum rejects a different tree with the same name, but not itself."""
    generator_type = _CGenerator if len(model.leaf_numbers) <= _MAX_IF_LEAVES else _CTableGenerator
    generator = generator_type(model, request.stem)
    functions = generator.format_functions()
    parts = [generator.format_number_type(functions)] if generator.numeric else []
    body = "\n".join([*parts, generator.format_declarations(), functions])
    yield generator.fill_template(
        _C_HEADER,
        target=_format_c_string(model.target),
        example="\n//     ".join(generator.format_example()) or "row.unused = 0;",
        usage="\n//\n".join(map("\n".join, generator.format_usage())),
        checksum=hex(crc32(body.encode())),
        body=body,
    )


_TOOLS["c"] = _export_c


# === Exporters: diagrams ===
#
# A `_Diagram` selects the nodes and text for both formats. Graphviz lays out `dot`, and the SVG
# section lays out `svg`. Lengths are in pixels.

_MAX_TERMINAL_NODES = 40  # drawn leaves and collapsed subtrees
_MAX_DIAGRAM_DEPTH = 12  # for a tree that fits in those
_MAX_OVERVIEW_DEPTH = 6  # for a larger tree
_MAX_TEXT_LINES = 4  # of one name or edge label
_LEAF_WIDTH = 134  # of a leaf's text, so that eight leaves fit across a slide
_SPLIT_WIDTH = 280  # of an internal node's text, which spans at least two leaves
_MAX_LINE_CHARACTERS = 64  # more than fit in a line, even of the narrowest character
_TITLE_FONT_SIZE = 15
_EDGE_FONT_SIZE = 14
_DETAIL_FONT_SIZE = 12
_BOLD_FONT_SIZE = 1.07 * _TITLE_FONT_SIZE  # regular text of this size is as wide as a bold title
_BAR_HEIGHT = 6  # of a leaf's class distribution

# The first seven are from Okabe and Ito's palette for color-blind readers.
_PALETTE = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442"]
_PALETTE += ["#332288", "#999933", "#882255", "#44aa99", "#8c564b", "#aa4499", "#117733"]
_PALETTE += ["#ffaabb", "#99ddcc", "#b8a1e3", "#4d4d4d", "#ddcc77", "#b2df8a"]
# For red, green and blue: the level of the lightest shade, its range, and its gamma.
_GRADIENT = (254, 124, 2.5), (235, 215, 1.1), (215, 205, 0.6)
_LUMA_WEIGHTS = 0.002, 0.0067, 0.0007  # a weighted sum over 1 needs black text
_LEGEND_INTENSITIES = 0, 0.25, 0.5, 0.75, 1
_OTHER_CLASS_COLOR = "#bbbbbb"
_TEXT_COLOR = "#1f2328"
_LINE_COLOR = "#8c959f"
_PANEL_COLOR = "#eef1f4"

# Upper estimates of character widths in a sans-serif font, in ems.
_NARROW_CHARACTERS = " !'(),-./:;I[]fijlrt|"
_WIDE_CHARACTERS = "%@MWmw…"
_NARROW_EM, _LOWERCASE_EM, _UPPERCASE_EM, _WIDE_EM, _EMOJI_EM = 0.38, 0.6, 0.76, 1.0, 1.3


class _DiagramNode(NamedTuple):
    """A box for an internal node, a leaf, or a placeholder for omitted nodes."""

    edge_label: list[str]  # the lines on the edge from its parent
    title: list[str]
    details: list[str]
    tooltip: str  # its text without truncation
    color: str = _PANEL_COLOR  # behind the title
    distribution: Sequence[tuple[str, float]] = ()  # a leaf's classes, as colors and proportions
    children: Sequence[_DiagramNode] = ()


@lru_cache(_CACHE_SIZE)
def _measure_character(char: str) -> float:
    """Return the width of `char` in ems."""
    if east_asian_width(char) in "WF":
        return _WIDE_EM if char.isalpha() else _EMOJI_EM
    if char in _WIDE_CHARACTERS:
        return _WIDE_EM
    if char in _NARROW_CHARACTERS:
        return _NARROW_EM
    return _LOWERCASE_EM if char.isascii() and not char.isupper() else _UPPERCASE_EM


def _count_fitting_characters(text: str, font_size: float, width: float) -> int:
    """Return the length of the longest prefix of `text` that fits in `width`."""
    available = width / font_size
    used = 0.0
    for index, char in enumerate(text[:_MAX_LINE_CHARACTERS]):
        used += _measure_character(char)
        if used > available:
            return index
    return min(len(text), _MAX_LINE_CHARACTERS)


def _wrap_text(text: str, font_size: float, width: float, max_lines: int) -> list[str]:
    """Wrap `text`. The last line is elided in the middle, since names often differ at the end."""
    end = _count_fitting_characters(text, font_size, width)
    if end == len(text):
        return [text]
    if max_lines == 1:
        half_width = (width - _WIDE_EM * font_size) / 2
        head = text[: _count_fitting_characters(text, font_size, half_width)]
        return [f"{head}…{text[-_count_fitting_characters(text[::-1], font_size, half_width) :]}"]
    if text[end] != " " and (words := re.match(r".+[ _/-]", text[:end])):
        end = words.end()
    return [text[:end].rstrip(), *_wrap_text(text[end:].lstrip(), font_size, width, max_lines - 1)]


def _format_edge_label(split: _Split, branch: _Branch, width: float, max_lines: int) -> list[str]:
    """Return the lines on an edge. A long list of categories ends with the number omitted."""
    values = [_format_value(outcome) for outcome in branch if outcome is not None]
    if type(split) is not _CategorySplit or not values:
        text = _format_branch(split, branch).removeprefix("is ")
        text = text.replace("<=", "≤").replace(">=", "≥")
        return _wrap_text(text, _EDGE_FONT_SIZE, width, max(max_lines, 2))
    if len(values) > 1:
        values = list(map(_quote_list_item, values))
    for shown_count in range(min(len(values), _MAX_TERMINAL_NODES), 0, -1):
        text = ", ".join(values[:shown_count])
        if shown_count < len(values):
            text += f" +{len(values) - shown_count:,} more"
        if None in branch:
            text += " or missing"
        if len(_wrap_text(text, _EDGE_FONT_SIZE, width, max_lines + 1)) <= max_lines:
            break
    return _wrap_text(text, _EDGE_FONT_SIZE, width, max_lines)


def _select_expanded_nodes(model: _Model) -> set[_TreeNode]:
    """Return the nodes whose children are drawn: level by level, the largest ones that fit."""
    expanded = {model.root}
    terminal = list(model.root.children[:_MAX_TERMINAL_NODES])
    is_small = len(model.leaf_numbers) <= _MAX_TERMINAL_NODES
    for _ in range((_MAX_DIAGRAM_DEPTH if is_small else _MAX_OVERVIEW_DEPTH) - 1):
        for node in sorted(terminal, key=lambda node: -node.row_count):
            if node.children and len(terminal) + len(node.children) - 1 <= _MAX_TERMINAL_NODES:
                expanded.add(node)
                terminal.remove(node)
                terminal += node.children
    return expanded


def _compute_shade(intensity: float) -> str:
    """Return a color from light at 0 to dark at 1, which is also readable in grayscale."""
    levels = [round(light - extent * intensity**gamma) for light, extent, gamma in _GRADIENT]
    return "#" + bytes(levels).hex()


def _choose_text_color(background: str) -> str:
    levels = bytes.fromhex(background[1:])
    is_light = sum(level * weight for level, weight in zip(levels, _LUMA_WEIGHTS)) > 1
    return "#000000" if is_light else "#ffffff"


def _escape_xml(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


class _Diagram:
    """A tree of boxes and a legend. Leaves are colored by label, or shaded by one class's rate."""

    def __init__(
        self, model: _Model, positive_class: int | None, max_lines: int = _MAX_TEXT_LINES
    ) -> None:
        root = model.root
        if positive_class is None and len(model.classes) == 2:
            if any(len(leaf.counts) > 1 for leaf in model.leaf_numbers):
                positive_class = _rank_keys(root.counts)[1]  # the minority class
        self.model = model
        self.positive_class = positive_class
        self.max_lines = max_lines
        self.expanded_nodes = _select_expanded_nodes(model)
        children = (node.children[:_MAX_TERMINAL_NODES] for node in self.expanded_nodes)
        leaves = [node for node in chain([root], *children) if not node.split]
        self.heading = f"{self.elide_text(_format_value(model.target))}:"
        if positive_class is None:
            # If the palette is too small, the labels of the drawn leaves take precedence.
            labels = {model.get_majority_class(leaf) for leaf in leaves}
            ranked = sorted(_rank_keys(root.counts), key=lambda index: index not in labels)
            colors = dict(zip(sorted(ranked[: len(_PALETTE)]), _PALETTE))
            self.colors = [colors.get(index, _OTHER_CLASS_COLOR) for index in root.counts]
            self.legend = [
                (color, self.elide_text(_format_value(model.classes[index])))
                for index, color in colors.items()
            ]
            if other_count := len(ranked) - len(colors):
                self.legend.append((_OTHER_CLASS_COLOR, _format_count(other_count, "other")))
        else:
            self.max_rate = max(_compute_rate(node, positive_class) for node in [root, *leaves])
            self.heading += f" rate of {self.elide_text(model.class_names[positive_class])}"
            self.legend = [
                (_compute_shade(intensity), _format_percent(intensity * self.max_rate))
                for intensity in _LEGEND_INTENSITIES
            ]
        self.root = self.build_node(root, [], "")

    def elide_text(self, text: str) -> str:
        width = _SPLIT_WIDTH if self.max_lines > 1 else _LEAF_WIDTH
        return _wrap_text(text, _EDGE_FONT_SIZE, width, 1)[0]

    def build_node(self, node: _TreeNode, edge_label: list[str], condition: str) -> _DiagramNode:
        """Return the box of `node`. `condition` is the start of its tooltip."""
        model = self.model
        wrap_text = partial(_wrap_text, max_lines=self.max_lines)
        tooltip = condition + _format_prediction(model, node, None)
        class_index = self.positive_class
        rate_text = ""
        if class_index is None:
            class_index = model.get_majority_class(node)
        else:
            rate_text = _format_rate(model, node, class_index)
        rate = _compute_rate(node, class_index)
        details = []
        if rate_text and node.split:  # without the target's name, it would read as the attribute's
            text = f"{_format_value(model.target)} = {rate_text}"
            details = wrap_text(text, _DETAIL_FONT_SIZE, _SPLIT_WIDTH)
        if node.split and node in self.expanded_nodes:
            question = _format_value(node.split.name).removesuffix("?") + "?"
            if rate_text and self.max_lines == 1:  # a deep tree has no space for a second line
                question += f" {_format_percent(rate)}"
                details = []
            title = wrap_text(question, _BOLD_FONT_SIZE, _SPLIT_WIDTH)
            children = self.build_children(node, node.split)
            return _DiagramNode(edge_label, title, details, tooltip, children=children)
        coverage = f"{_format_percent(node.row_count / model.root.row_count)} of all rows"
        if node.split:
            details += [f"{len(_list_leaves(node)):,} leaves not shown", coverage]
            return _DiagramNode(edge_label, [], details, tooltip)
        label = _format_value(model.get_label(node))
        size = _format_count(node.row_count, "row")
        if rate_text:
            details = wrap_text(f"predicts {label}", _DETAIL_FONT_SIZE, _LEAF_WIDTH)
            details.append(f"leaf {model.leaf_numbers[node]}: {size}")
            color = _compute_shade(rate / self.max_rate)
            distribution = [(_compute_shade(1), rate), (_PANEL_COLOR, 1 - rate)]
        else:
            details = [f"{_format_percent(rate)} of {size}"]
            color = self.colors[class_index]
            distribution = [(self.colors[i], _compute_rate(node, i)) for i in node.counts]
        details += [coverage, *_list_weight_remarks(model, node)]
        title = wrap_text(rate_text or label, _BOLD_FONT_SIZE, _LEAF_WIDTH)
        return _DiagramNode(edge_label, title, details, tooltip, color, distribution)

    def build_children(self, node: _TreeNode, split: _Split) -> list[_DiagramNode]:
        boxes = []
        for branch, child in zip(split.branches[:_MAX_TERMINAL_NODES], node.children):
            width = _SPLIT_WIDTH if child in self.expanded_nodes else _LEAF_WIDTH
            edge_label = _format_edge_label(split, branch, width, self.max_lines)
            condition = f"{_format_value(split.name)} {_format_branch(split, branch)}: "
            boxes.append(self.build_node(child, edge_label, condition))
        if omitted_count := len(node.children[_MAX_TERMINAL_NODES:]):
            text = f"{omitted_count:,} more branches not shown"
            boxes.append(_DiagramNode(["…"], [], [text], text))
        return boxes


# === Exporters: dot ===

_DOT_LEGEND_COLUMNS = 8


def _format_dot_text(lines: list[str]) -> str:
    return "<br/>".join(
        _escape_xml(line or " ").replace("\\", "\\\\").replace("]", "&#93;") for line in lines
    )


def _format_dot_node(box: _DiagramNode) -> str:
    details = f'<font point-size="{_DETAIL_FONT_SIZE}">{_format_dot_text(box.details)}</font>'
    title = f"<b>{_format_dot_text(box.title)}</b>"
    if box.children:
        colors = f'fillcolor="{_PANEL_COLOR}", color="{_LINE_COLOR}"'
        label = f"{title}<br/>{details}" if box.details else title
        return f'shape=box, style="rounded,filled", {colors}, label=<{label}>'
    if not box.distribution:
        return f'shape=box, style=dashed, color="{_LINE_COLOR}", label=<{details}>'
    title = f'<font color="{_choose_text_color(box.color)}">{title}</font>'
    bar = ""
    for color, proportion in box.distribution:
        size = f'width="{_LEAF_WIDTH * proportion:.0f}" height="{_BAR_HEIGHT}"'
        bar += f'<td bgcolor="{color}" {size} cellpadding="0"></td>'
    return f"""shape=plain, label=<
    <table color="{box.color}" cellborder="0" cellspacing="0" cellpadding="4">
      <tr><td colspan="{len(box.distribution)}" bgcolor="{box.color}">{title}</td></tr>
      <tr><td colspan="{len(box.distribution)}">{details}</td></tr>
      <tr>{bar}</tr>
    </table>>"""


def _export_dot(model: _Model, _: _ExportRequest, positive_class: int | None) -> Iterator[str]:
    diagram = _Diagram(model, positive_class)
    legend = f"<td><b>{_format_dot_text([diagram.heading])}</b></td>"
    for index, (color, label) in enumerate(diagram.legend):
        if index and index % _DOT_LEGEND_COLUMNS == 0:
            legend += "</tr><tr><td></td>"
        legend += f'<td bgcolor="{color}" width="16"></td>'
        legend += f'<td align="left">{_format_dot_text([label])}</td>'
    yield f"""digraph tree {{
  graph [fontname="Helvetica", bgcolor="white", ordering=out, labelloc=t, pad=0.2];
  label=<<table border="0" cellspacing="6"><tr>{legend}</tr></table>>;
  node [fontname="Helvetica"];
  edge [fontname="Helvetica", color="{_LINE_COLOR}", arrowhead=none];"""
    queue = [diagram.root]
    for index, box in enumerate(queue):  # the queue grows during the loop
        yield f"  n{index} [{_format_dot_node(box)}];"
        for child in box.children:
            yield f"  n{index} -> n{len(queue)} [label=<{_format_dot_text(child.edge_label)}>];"
            queue.append(child)
    yield "}"


_TOOLS["dot"] = _export_dot


# === Exporters: SVG ===

_SLIDE_WIDTH = 1280
_SLIDE_HEIGHT = 720
_MAX_SLIDE_LEAVES = 8  # a tree with at most this many always fits a slide
_PAGE_MARGIN = 12
_PADDING = 8  # between shapes, and around a box's text
_VERTICAL_SPACING = 11  # between a box, its horizontal connector, an edge label and the next box
_LINE_HEIGHT = 1.25  # ems
_BASELINE_OFFSET = 0.97  # ems, from the top of a line
_SWATCH_SIZE = 14
_STROKE_WIDTH = 1.5


class _Shape(NamedTuple):
    """A rectangle or a line of text, with its bounding box."""

    left: float
    top: float
    width: float
    height: float
    fill: str
    style: str = ""  # additional SVG attributes
    text: str = ""  # for a rectangle, its tooltip
    font_size: int = 0  # 0 for a rectangle

    @property
    def right(self) -> float:
        return self.left + self.width

    @property
    def bottom(self) -> float:
        return self.top + self.height

    def translate(self, dx: float, dy: float) -> _Shape:
        return _Shape(self.left + dx, self.top + dy, *self[2:])

    def format_element(self) -> str:
        style = f'fill="{self.fill}"{self.style}'
        text = _escape_xml(self.text)
        if self.font_size:
            x, y = self.left + self.width / 2, self.top + _BASELINE_OFFSET * self.font_size
            font = f'font-size="{self.font_size}" text-anchor="middle" pointer-events="none"'
            return f'<text x="{x:.1f}" y="{y:.1f}" {font} {style}>{text}</text>'
        position = f'x="{self.left:.1f}" y="{self.top:.1f}"'
        size = f'width="{self.width:.1f}" height="{self.height:.1f}"'
        tooltip = text and f"<title>{text}</title>"
        return f"<rect {position} {size} {style}>{tooltip}</rect>"


def _export_svg(model: _Model, _: _ExportRequest, positive_class: int | None) -> Iterator[str]:
    """Yield the diagram. For a small tree, text is shortened until it fits a slide."""
    for max_lines in range(_MAX_TEXT_LINES, 0, -1):
        shapes = _lay_out_page(_Diagram(model, positive_class, max_lines))
        width = ceil(max(shape.right for shape in shapes)) + _PAGE_MARGIN
        height = ceil(max(shape.bottom for shape in shapes)) + _PAGE_MARGIN
        fits_slide = width <= _SLIDE_WIDTH and height <= _SLIDE_HEIGHT
        if fits_slide or len(model.leaf_numbers) > _MAX_SLIDE_LEAVES:
            break
    size = f'width="{width}" height="{height}"'
    yield f"""<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width} {height}"
  font-family="Helvetica, Arial, sans-serif" xml:space="preserve">
<rect {size} rx="{_PADDING}" fill="#ffffff"/>"""
    yield from map(_Shape.format_element, shapes)
    yield "</svg>"


def _lay_out_page(diagram: _Diagram) -> list[_Shape]:
    """Center the tree under its legend."""
    tree = _lay_out_subtree(diagram.root)
    left = min(shape.left for shape in tree)
    width = max(shape.right for shape in tree) - left
    legend = _lay_out_legend(diagram, max(width, _SLIDE_WIDTH - 2 * _PAGE_MARGIN))
    extra_width = max(0, max(shape.right for shape in legend) - width)
    top = max(shape.bottom for shape in legend) + _VERTICAL_SPACING
    tree = [shape.translate(extra_width / 2 - left, top) for shape in tree]
    return [shape.translate(_PAGE_MARGIN, _PAGE_MARGIN) for shape in legend + tree]


def _lay_out_legend(diagram: _Diagram, width: float) -> list[_Shape]:
    """Place the heading, then a swatch and a name for each entry, wrapping at `width`."""
    (heading,) = _lay_out_text([diagram.heading], 0, _TITLE_FONT_SIZE)
    shapes = [heading._replace(left=0)]
    for color, label in diagram.legend:
        (name,) = _lay_out_text([label], 0, _EDGE_FONT_SIZE)
        left = shapes[-1].right + 2 * _PADDING
        top = shapes[-1].top
        if left + _SWATCH_SIZE + _PADDING / 2 + name.width > width:
            left = 0
            top = shapes[-1].bottom + _PADDING / 2
        shapes.append(_Shape(left, top + 1, _SWATCH_SIZE, _SWATCH_SIZE, color))
        shapes.append(name._replace(left=left + _SWATCH_SIZE + _PADDING / 2, top=top))
    return shapes


def _lay_out_text(
    lines: list[str], top: float, font_size: int, color: str = _TEXT_COLOR
) -> list[_Shape]:
    """Stack `lines` from `top`, centered on x = 0. Titles are bold."""
    is_title = font_size == _TITLE_FONT_SIZE
    style, em_width = (' font-weight="bold"', _BOLD_FONT_SIZE) if is_title else ("", font_size)
    height = _LINE_HEIGHT * font_size
    shapes = []
    for line in lines:
        width = em_width * sum(map(_measure_character, line))
        shapes.append(_Shape(-width / 2, top, width, height, color, style, line, font_size))
        top += height
    return shapes


def _lay_out_box(box: _DiagramNode) -> list[_Shape]:
    """Place one box with its top center at (0, 0). The first shape is its outline."""
    title = _lay_out_text(box.title, _PADDING / 2, _TITLE_FONT_SIZE, _choose_text_color(box.color))
    title_height = title[-1].bottom + _PADDING / 2 if title else 0
    details = _lay_out_text(box.details, title_height + _PADDING / 2, _DETAIL_FONT_SIZE)
    height = details[-1].bottom + _PADDING / 2 if details else title_height
    width = max(line.width for line in title + details) + 1.5 * _PADDING
    outline = _Shape(-width / 2, 0, width, height, "#ffffff", text=box.tooltip)
    if box.children:
        border = f' stroke="{_LINE_COLOR}" rx="{_VERTICAL_SPACING}"'
        return [outline._replace(fill=_PANEL_COLOR, style=border), *title, *details]
    if not box.distribution:
        return [outline._replace(style=f' stroke="{_LINE_COLOR}" stroke-dasharray="4"'), *details]
    shapes = [outline._replace(height=height + _BAR_HEIGHT, style=f' stroke="{box.color}"')]
    shapes.append(outline._replace(height=title_height, fill=box.color))
    left = outline.left
    for color, proportion in box.distribution:
        shapes.append(_Shape(left, height, width * proportion, _BAR_HEIGHT, color))
        left += width * proportion
    return shapes + title + details


def _build_connector(top: float, height: float = _VERTICAL_SPACING, width: float = 0) -> _Shape:
    """Return a line centered on x = 0: vertical, unless it has a `width`."""
    width += _STROKE_WIDTH
    return _Shape(-width / 2, top, width, height, _LINE_COLOR)


def _lay_out_subtree(box: _DiagramNode) -> list[_Shape]:
    """Place `box` with its top center at (0, 0), and its descendants below it.

    Each branch is laid out separately, and then shifted right until it clears the earlier ones.
    """
    shapes = _lay_out_box(box)
    if not box.children:
        return shapes
    line_count = max(len(child.edge_label) for child in box.children)
    edge_height = 2 * _VERTICAL_SPACING + line_count * _LINE_HEIGHT * _EDGE_FONT_SIZE
    placed: list[_Shape] = []
    for child in box.children:
        label = _lay_out_text(child.edge_label, _VERTICAL_SPACING, _EDGE_FONT_SIZE)
        bottom = label[-1].bottom
        branch = [_build_connector(0), *label, _build_connector(bottom, edge_height - bottom)]
        branch += [shape.translate(0, edge_height) for shape in _lay_out_subtree(child)]
        offset = _compute_clearance(placed, branch)  # finally, from the first branch to the last
        placed += [shape.translate(offset, 0) for shape in branch]

    top = shapes[0].bottom + _VERTICAL_SPACING
    shapes += _build_connector(shapes[0].bottom), _build_connector(top, _STROKE_WIDTH, offset)
    return shapes + [shape.translate(-offset / 2, top) for shape in placed]


def _compute_clearance(placed: list[_Shape], new_shapes: list[_Shape]) -> float:
    """Return the shift that puts `new_shapes` right of all `placed` shapes at their height."""
    shift = 0.0
    for other in placed:
        top = other.top - _PADDING
        bottom = other.bottom + _PADDING
        lefts = [shape.left for shape in new_shapes if shape.top < bottom and top < shape.bottom]
        if lefts:
            spacing = 2 * _PADDING if other.font_size else _PADDING  # keeps edge labels distinct
            shift = max(shift, other.right + spacing - min(lefts))
    return shift


_TOOLS["svg"] = _export_svg


# === Command line ===

_USAGE_EXAMPLES = """examples:
  id3 table.csv --steps                         learn a tree and trace its splits
  id3 table.csv --target Churn --prune --cv 10  estimate its accuracy
  id3 table.csv --prune -o model.json           save it
  id3 model.json --predict new.csv --explain    predict with it
  id3 model.json -o tree.svg                    draw it, or export .c, .py or .sql"""

# These flags apply only to some sources. They have the names that argparse gives them.
_TRAINING_FLAGS = *_FitOptions._fields, "target", "steps", "cv", "holdout", "in_order", "group"
_CSV_FLAGS = "delimiter", "decimal", "no_header", "as_is"
_FLAG_BY_OPTION = {"folds": "--cv", "shuffle": "--in-order", "header": "--no-header"}
_DELIMITER_NAMES = {"\\t": "\t", "tab": "\t", "space": " "}


def _format_error(error: Error) -> str:
    """Return the message of `error`, with each option written as its flag."""
    return "".join(_format_flag(*p) if isinstance(p, _Option) else p for p in error._parts)


def _format_flag(name: str, value: object = None) -> str:
    flag = _FLAG_BY_OPTION.get(name, "--" + name.replace("_", "-"))
    if isinstance(value, dict):
        value = ",".join(f"{key}={item}" for key, item in value.items())
    return f"{flag} {value}" if isinstance(value, str) else flag


def _parse_arguments(argv: Sequence[str]) -> Namespace:
    """Parse `argv`. A flag that was not given is None or False."""
    parser = ArgumentParser(
        prog="id3",
        usage="id3 SOURCE [flags]",
        description="Learn and apply decision trees. With no arguments, trace an example.",
        epilog=_USAGE_EXAMPLES,
        formatter_class=lambda prog: RawDescriptionHelpFormatter(prog, width=_TERMINAL_WIDTH),
        allow_abbrev=False,
        exit_on_error=False,
    )
    parser.add_argument("source", help="a table (CSV, .json, .jsonl, or - for stdin) or a model")
    parser.add_argument("--version", action="version", version=f"id3 {__version__}")
    _add_training_flags(parser)
    _add_output_flags(parser)
    _add_csv_flags(parser)

    words = list(argv)
    for index in reversed(range(len(words) - 1)):  # argparse would read the value -,NA as a flag
        has_value = not words[index + 1].startswith(("--", "-o"))
        if words[index] in ("--missing", "--costs") and has_value:
            words[index] += "=" + words.pop(index + 1)
    try:
        return parser.parse_args(words)
    except ArgumentError as error:
        raise Error(f"{error}; see --help") from None


def _add_training_flags(parser: ArgumentParser) -> None:
    add_flag = parser.add_argument_group("learning from a table").add_argument
    add_list = partial(add_flag, metavar="A,B", action="append")
    add_count = partial(add_flag, metavar="N", type=int)
    add_switch = partial(add_flag, action="store_true")
    add_flag("--target", metavar="COLUMN", help="the column to predict (default: the last)")
    add_list("--attributes", help="use only these columns, even identifiers")
    add_list("--ignore", help="omit these columns")
    add_list("--keep", help="never exclude these columns as identifiers or dates")
    add_list("--categorical", help="treat these columns' numbers as categories")
    add_list("--ordered", metavar="A=X,Y,Z", help="an ordinal column and its levels, lowest first")
    add_list(
        "--dates", metavar="A[=FORMAT]", help="a date column: ISO, or a format like %%d/%%m/%%Y"
    )
    add_flag("--frequency", metavar="COLUMN", help="a column of counts, as in a contingency table")
    add_list("--missing", help="more missing-value markers")
    add_count("--max-depth", help="allow at most N splits on a path")
    add_count("--min-split", help="split only nodes with at least N rows")
    add_switch("--prune", help="learn a small tree that generalizes on noisy data")
    add_count("--max-leaves", help="prune to at most N leaves")
    add_count("--min-leaf", help="prune, with at least N rows in each leaf")
    add_list("--costs", metavar="A=N,B=N", help="each class's misclassification cost (default: 1)")
    add_switch("--balance", help="give every class the same total weight")
    add_count("--lookahead", help="grow the N best splits at each node, and compare")
    add_flag("--criterion", metavar="NAME", help="gain (the default) or gain_ratio")
    add_switch("--steps", help="print the entropy and gains at each node")
    add_count("--cv", help="estimate accuracy by N-fold cross-validation")
    add_count("--jobs", help="run the folds of --cv in N processes")
    add_flag("--holdout", metavar="FRACTION", type=float, help="test on this fraction of the rows")
    add_switch("--in-order", help="test on consecutive rows, not shuffled ones")
    add_flag("--group", metavar="COLUMN", help="keep rows with equal values in one fold")


def _add_output_flags(parser: ArgumentParser) -> None:
    add_flag = parser.add_argument_group("using a tree").add_argument
    add_switch = partial(add_flag, action="store_true")
    add_flag("--test", metavar="FILE", help="score the tree on labeled rows")
    add_switch("--by-leaf", help="print each leaf's rows and rate, also for test rows")
    add_flag("--predict", metavar="FILE", help="print these rows as CSV, with predictions")
    add_switch("--explain", help="with --predict, add each row's conditions")
    add_switch("--importances", help="print each attribute's proportion of the gain")
    add_flag("--format", metavar="NAME", help=f"one of {', '.join(_FORMATS)}")
    add_flag("--probability", metavar="CLASS", help="show and rank by this class's probability")
    add_switch("--leaf", help="make SQL return the leaf number")
    add_flag("-o", "--output", metavar="FILE", help=f"save as {' '.join(_FORMAT_BY_EXTENSION)}")
    add_switch("--quiet", help="print no notes")


def _add_csv_flags(parser: ArgumentParser) -> None:
    add_flag = parser.add_argument_group("reading CSV").add_argument
    add_flag("--encoding", metavar="NAME", help="the file's encoding (default: UTF-8)")
    add_flag("--delimiter", metavar="CHAR", help="the delimiter, if it is not , tab ; or |")
    add_flag("--decimal", metavar="CHAR", help="the decimal separator, if 1,234 is ambiguous")
    add_flag("--no-header", action="store_true", help="name the columns column1, column2 and so on")
    add_flag("--as-is", action="store_true", help="do not check for a missing header or totals")


def _list_given_flags(arguments: Namespace, names: Iterable[str]) -> list[str]:
    """Return those of `names` that the user gave, including any with the value 0."""
    values = vars(arguments)
    return [name for name in names if values[name] is not None and values[name] is not False]


def _reject_flags(arguments: Namespace, names: Iterable[str], purpose: str) -> None:
    if given := _list_given_flags(arguments, names):
        raise Error(f"{_format_flag(given[0])} is only for {purpose}")


def _check_flags(arguments: Namespace, has_model: bool) -> None:
    """Reject a flag that would have no effect, or that conflicts with another."""
    table_paths = [path for path in (arguments.test, arguments.predict) if path]
    if has_model:
        _reject_flags(arguments, _TRAINING_FLAGS, "learning from a table, but this is a model")
    else:
        table_paths.append(arguments.source)
    if not table_paths:
        _reject_flags(arguments, ["encoding", *_CSV_FLAGS], "reading a table, but none is given")
    if all(map(_is_json_path, table_paths)):
        _reject_flags(arguments, _CSV_FLAGS, "reading CSV, but this is JSON")
    if arguments.holdout is not None:
        if given := _list_given_flags(arguments, ["cv", "test"]):
            raise Error(f"--holdout is incompatible with {_format_flag(given[0])}; use one of them")
    elif arguments.cv is None:
        _reject_flags(arguments, ["in_order", "group"], "choosing test rows; add --cv or --holdout")
    if arguments.cv is None:
        _reject_flags(arguments, ["jobs"], "cross-validation; add --cv")
    _validate_limit("jobs", arguments.jobs, minimum=1)
    if not arguments.predict:
        _reject_flags(arguments, ["explain"], "predictions; add --predict")

    reports = _list_given_flags(
        arguments, ["steps", "cv", "holdout", "test", "by_leaf", "importances"]
    )
    others = _list_given_flags(
        arguments, ["predict"] if arguments.output else ["predict", "format"]
    )
    if len(printers := reports[:1] + others) > 1:
        first, second = map(_format_flag, printers[:2])
        hint = "save the tree with -o" if second == "--format" else "run them separately"
        raise Error(f"{first} and {second} would both write to standard output; {hint}")
    writes_tree = arguments.output or not (reports or arguments.predict)
    if not writes_tree and not arguments.by_leaf:
        _reject_flags(arguments, ["probability"], "--by-leaf, or a tree that is printed or saved")


def _check_paths(arguments: Namespace) -> None:
    """Reject reading standard input twice, and an output path that would destroy an input."""
    inputs = [p for p in (arguments.source, arguments.test, arguments.predict) if p is not None]
    output = arguments.output
    if "" in (*inputs, output):
        raise Error("a file name is empty")
    if inputs.count("-") > 1:
        raise Error("standard input can be read only once; use - for one file")
    if output and arguments.predict and _get_extension(output) in (".csv", ".tsv", ".txt"):
        raise Error(f"-o saves the tree; for the predictions, use > {output}")
    if output and any(_is_same_file(path, output) for path in inputs):
        raise Error(f"-o would overwrite {output}, which is an input; use another name")
    if output:
        _check_regular_file(output)
        if not os.access(os.path.dirname(os.path.realpath(output)), os.W_OK):
            raise Error(f"{output}: its directory does not exist, or is not writable")


def _is_same_file(first: str, second: str) -> bool:
    """Return whether two paths, or a path and redirected standard input, are the same file."""
    try:
        return os.path.samestat(*[os.stat(0 if path == "-" else path) for path in (first, second)])
    except OSError:
        return False


def _parse_fit_options(arguments: Namespace, names: list[str]) -> _FitOptions:
    """Return the options of `fit` from their flags, for a table with the column `names`."""
    values = {}
    for option in _list_given_flags(arguments, _FitOptions._fields):
        value = getattr(arguments, option)
        if option == "costs":
            value = _parse_costs(",".join(value))
        elif option == "frequency":
            value = _match_name(value, names)
        elif option == "ordered":
            value = dict(_parse_levels(text, names) for text in value)
        elif option == "dates":
            value = {name: v for text in value for name, v in _parse_dates(text, names).items()}
        elif option in _LIST_OPTIONS:
            value = _parse_list(value, [] if option == "missing" else names)
        values[option] = value
    return _validate_options(**values)


def _parse_costs(text: str) -> dict[str, float | None]:
    """Parse the value of --costs. A label may contain a comma or an equals sign, as <=50K does."""
    pattern = r"(.+?)=\s*([-+]?[\d.]+(?:[eE][-+]?\d+)?)\s*(?:,|$)"
    if re.sub(pattern, "", text):
        raise _build_option_error("costs", "like Yes=5,Maybe=2", text)
    pairs = re.findall(pattern, text)
    costs = {_normalize_text(label): _parse_plain_number(cost) for label, cost in pairs}
    if len(costs) < len(pairs):
        raise Error("--costs names a class twice; give each class one cost")
    return costs


def _split_assignment(text: str, names: list[str]) -> tuple[str, str]:
    """Split NAME=VALUE. The name may contain an equals sign if it is one of `names`."""
    for match in re.finditer("=|$", text):
        if (name := _match_name(text[: match.start()], names)) in names:
            return name, text[match.end() :]
    name, _, value = text.partition("=")
    return name, value


def _parse_levels(text: str, names: list[str]) -> tuple[str, list[str]]:
    """Parse a value of --ordered. Its levels are one CSV record."""
    name, record = _split_assignment(text, names)
    with suppress(csv.Error):
        if levels := next(csv.reader([record], skipinitialspace=True, strict=True)):
            return name, levels
    raise _build_option_error("ordered", "a column and its levels, like size=S,M,L", text)


def _parse_dates(text: str, names: list[str]) -> dict[str, str | None]:
    """Parse a value of --dates: a column and its format, or a list of columns."""
    name, date_format = _split_assignment(text, names)
    return {name: date_format} if date_format else dict.fromkeys(_parse_list([name], names))


def _parse_list(texts: list[str], names: list[str]) -> list[str]:
    """Split the values of an A,B flag at commas, except a value that is one of `names`."""
    items = []
    for text in texts:
        if (name := _match_name(text, names)) in names:
            items.append(name)
            continue
        parts = [_match_name(part, names) for part in text.split(",")]
        for name in names if not set(parts) <= set(names) else ():
            if "," in name and name.casefold() in text.casefold():
                raise Error(f"the name {name!r} has a comma; repeat the flag to give it separately")
        items += parts
    return items


# === Command line: output ===

_PROGRESS_DELAY = 1.0  # seconds before the first update
_PROGRESS_INTERVAL = 0.2  # seconds
_PROGRESS_WIDTH = 40  # characters
# A cell that starts with a minus sign, but is not a negative number such as -0.5 or -1e-05.
_NON_NUMERIC_MINUS = r",-(?![0-9.]*,|[0-9]+\.?[0-9]*[eE][-+]?[0-9]+,)"


class _Console:
    """Writes results to standard output, and notes, errors and progress to standard error."""

    def __init__(self, is_quiet: bool = False) -> None:
        self.is_quiet = is_quiet

    def print_results(self, lines: Iterable[str]) -> None:
        if not sys.stdout:
            raise Error("standard output is closed")
        self.clear_progress()
        try:
            sys.stdout.writelines(line + "\n" for line in lines)
            sys.stdout.flush()
        except OSError as error:
            with suppress(OSError):  # otherwise the flush at exit would report the error again
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if error.errno in (EPIPE, EINVAL):  # Windows reports a closed pipe as EINVAL
                raise BrokenPipeError from None
            raise Error(f"standard output: {error.strerror}") from None

    def print_diagnostic(self, message: str, end: str = "\n") -> None:
        self.clear_progress()
        print(_format_value(message), end=end, file=sys.stderr, flush=True)

    def print_notes(self, *notes: str) -> None:
        for note in () if self.is_quiet else notes:
            self.print_diagnostic(note)

    def clear_progress(self) -> None:
        if sys.stderr.isatty():
            print("\r" + " " * _PROGRESS_WIDTH, end="\r", file=sys.stderr, flush=True)

    def start_progress(self, activity: str) -> _ProgressCallback:
        """Return a callback that shows a running count on a terminal, if the work is slow."""
        if self.is_quiet or not sys.stderr.isatty():
            return _ignore_progress
        total = 0
        next_update = monotonic() + _PROGRESS_DELAY

        def report_progress(amount: int) -> None:
            nonlocal total, next_update
            total += amount
            if monotonic() > next_update:
                next_update = monotonic() + _PROGRESS_INTERVAL
                self.print_diagnostic(f"{activity} {total:,}", end="\r")

        return report_progress


def _format_csv_lines(records: list[_Record]) -> list[str]:
    """Return `records` as CSV lines. One check of all of them usually avoids any escaping."""
    lines = [",".join(record) for record in records]
    if _is_safe_csv(",".join(lines), sum(map(len, records))):
        return lines
    return [
        line if _is_safe_csv(line, len(record)) else ",".join(map(_format_csv_cell, record))
        for line, record in zip(lines, records)
    ]


def _is_safe_csv(joined: str, cell_count: int) -> bool:
    """Return True only if no cell in the comma-`joined` text needs `_format_csv_cell`."""
    if joined.count(",") != cell_count - 1 or any(char in joined for char in '";\t\r\n'):
        return False
    text = f",{joined},"
    if any(char in text and "," + char in text for char in " =@+"):
        return False
    return "-" not in text or not re.search(_NON_NUMERIC_MINUS, text)


@lru_cache(_CACHE_SIZE)
def _format_csv_cell(cell: str) -> str:
    """Quote `cell`, and escape formulas, even for a spreadsheet that splits it at semicolons."""
    cell = "".join(map(_escape_formula, re.split(r"(?<=[;\t])", cell)))
    if any(char in cell for char in ',"\r\n'):
        return '"' + cell.replace('"', '""') + '"'
    return cell


def _escape_formula(text: str) -> str:
    """Prefix `text` with ' if a spreadsheet would evaluate it, except a (phone) number."""
    stripped = text.strip(' ";\t\r\n')
    if not stripped.startswith(("=", "@", "+", "-")):
        return text
    is_numeric = not stripped[1:].strip("0123456789 .,()-%$€£")
    is_numeric = is_numeric or _parse_plain_number(stripped) is not None
    return text if stripped[0] in "+-" and is_numeric else "'" + text


class _PredictionFormatter:
    """Formats the output of --predict: each record, followed by its prediction."""

    def __init__(self, predictor: _Predictor, explain: bool) -> None:
        self.predictor = predictor
        self.model = predictor.model
        self.explain = explain
        self.paths = _PathCache(self.model)
        self.suffixes = _Memo(self.format_suffix)  # by node
        self.explanations: dict[_TreeNode, str] = {}  # by leaf

    def format_header(self, names: list[str]) -> str:
        added = ["prediction", "support", *(f"p_{label}" for label in self.model.classes)]
        added.append("leaf_number" if "leaf" in names else "leaf")
        if self.explain:
            added.append("why")
        used_names = Counter(set(names))
        added = [_reserve_name(name, used_names) for name in added]
        return ",".join(map(_format_csv_cell, names + added))

    def format_suffix(self, node: _TreeNode) -> str:
        model = self.model
        probabilities = [f"{p:.6g}" for p in model.compute_probabilities(node)]
        leaf_number = model.leaf_numbers.get(node, "")
        cells = [model.get_label(node), node.row_count, *probabilities, leaf_number]
        return "," + ",".join([_format_csv_cell(str(cell)) for cell in cells])

    def format_lines(
        self, records: list[_Record], batch: _Batch, counts: _PredictionCounts
    ) -> list[str]:
        leaves = self.predictor.find_leaves(batch)
        nodes = counts.route_batch(batch, leaves)
        suffixes = self.suffixes
        lines = [line + suffixes[node] for line, node in zip(_format_csv_lines(records), nodes)]
        if self.explain:
            for index, leaf in enumerate(leaves):
                if not (text := self.explanations.get(leaf)):
                    row = batch.get_row(index)
                    text = _format_csv_cell(_explain_prediction(self.predictor, self.paths, row))
                    if leaf:  # every value had a branch, so the text depends only on the leaf
                        self.explanations[leaf] = text
                lines[index] += "," + text
        return lines


# === Command line: actions ===

_TENNIS_CSV = """\
Outlook,Temperature,Humidity,Wind,Play
Sunny,Hot,High,Weak,No
Sunny,Hot,High,Strong,No
Overcast,Hot,High,Weak,Yes
Rain,Mild,High,Weak,Yes
Rain,Cool,Normal,Weak,Yes
Rain,Cool,Normal,Strong,No
Overcast,Cool,Normal,Strong,Yes
Sunny,Mild,High,Weak,No
Sunny,Cool,Normal,Weak,Yes
Rain,Mild,Normal,Weak,Yes
Sunny,Mild,Normal,Strong,Yes
Overcast,Mild,High,Strong,Yes
Overcast,Hot,Normal,Weak,Yes
Rain,Mild,High,Strong,No"""
_TOP_ATTRIBUTE_COUNT = 3
_LARGE_TREE_LEAVES = 50  # with more, a note suggests --prune
_EXIT_BROKEN_PIPE = 141  # as a shell reports SIGPIPE
_EXIT_INTERRUPTED = 130  # and SIGINT


def _describe_path(path: str) -> str:
    return "standard input" if path == "-" else path


@contextmanager
def _prefix_errors(path: str) -> Iterator[None]:
    """Prefix any error from the block with `path`."""
    try:
        yield
    except (Error, OSError) as error:
        raise Error(
            t"{_describe_path(path)}: {getattr(error, 'strerror', None) or error}"
        ) from None


def _open_reader(path: str, arguments: Namespace) -> _Reader:
    encoding = arguments.encoding or "utf-8-sig"
    if _is_json_path(path):
        return _JsonReader(path, encoding)
    delimiter = _DELIMITER_NAMES.get(arguments.delimiter, arguments.delimiter)
    header = not arguments.no_header
    dialect = _CsvDialect(delimiter, encoding, header, arguments.decimal, arguments.as_is)
    return _CsvReader(0 if path == "-" else path, dialect)


def _build_export_request(arguments: Namespace) -> _ExportRequest:
    if not arguments.output:
        format = "text" if arguments.format is None else arguments.format
        return _validate_export(format, arguments.probability, arguments.leaf)
    with _prefix_errors(arguments.output):
        format = _resolve_format(arguments.output, arguments.format)
        is_for_leaf_table = arguments.by_leaf and format in _COMPLETE_FORMATS
        probability = None if is_for_leaf_table else arguments.probability
        return _validate_export(format, probability, arguments.leaf, arguments.output)


def _load_model(path: str) -> _Model:
    try:
        return load(path)._model
    except Error as error:
        with open(path, "rb") as file:
            if b'"format"' in file.read(_PEEK_SIZE):
                raise
        raise Error(
            f"{error}. A JSON table must be an array of objects, or a .jsonl file"
        ) from None


def _read_dataset(arguments: Namespace, console: _Console) -> tuple[_Dataset, list[_Fold]]:
    """Return the source table as a dataset, and its folds for --cv or --holdout."""
    reader = _open_reader(arguments.source, arguments)
    options = _parse_fit_options(arguments, reader.names)
    target, group = [
        None if name is None else _match_name(name, reader.names)
        for name in (arguments.target, arguments.group)
    ]
    splitter = None
    if arguments.cv is not None:
        splitter = _FoldSplitter(arguments.cv, not arguments.in_order, 0, group)
    elif arguments.holdout is not None:
        splitter = _HoldoutSplitter(arguments.holdout, not arguments.in_order, 0, group)
    if isinstance(reader, _JsonReader):
        table = options.read_table(reader.rows, target, group)
    else:
        progress = console.start_progress("reading, at row")
        table = _read_csv_table(reader, target, options, group, progress)
    dataset = _encode_dataset(table, options, group)
    folds = splitter.split_dataset(dataset) if splitter else []
    _find_positive_class(arguments.probability, dataset.classes)  # fails before any training
    if target is None:
        position = "last column" if options.frequency is None else "last other column"
        console.print_notes(
            f"The target is {table.target!r}, the {position} (--target chooses another)."
        )
    return dataset, folds


def _train_from_file(
    arguments: Namespace, console: _Console
) -> tuple[_PredictionCounts, list[str]]:
    """Train on the source table.

    Return the model's counts, which are empty without --holdout, and the reports that need the
    training rows.
    """
    dataset, folds = _read_dataset(arguments, console)
    cv_folds = folds if arguments.cv else []
    with _open_workers(min(arguments.jobs or 1, len(cv_folds))) as map_function:
        pending_scores = map_function(_score_fold, repeat(dataset), cv_folds)  # workers start now
        counts, reports = _train_main_model(dataset, folds, arguments, console)
        progress = console.start_progress("cross-validating, after fold")
        scores = []
        for fold_scores in pending_scores:
            scores.append(fold_scores)
            progress(1)
    if scores:
        title = f"Cross-validated in {len(scores)} folds{_describe_grouping(arguments)}"
        reports += [f"{title}\n{Report(scores)}", *_list_top_attributes(counts.model)]
    return counts, reports


def _train_main_model(
    dataset: _Dataset, folds: list[_Fold], arguments: Namespace, console: _Console
) -> tuple[_PredictionCounts, list[str]]:
    """Train the model that is printed or saved. Return its counts, and any split trace."""
    progress = console.start_progress("learning, at split")
    if arguments.holdout:
        counts = _evaluate_fold(dataset, folds[1], progress)
    else:
        counts = _PredictionCounts(_Predictor(_train_model(dataset, progress)))
    model = counts.model
    reports = []
    if arguments.steps:  # the trace includes the notes
        training_set = dataset.exclude_rows(folds[1]) if arguments.holdout else dataset
        trace = _trace_splits(model, training_set)
        reports.append("\n".join([*trace, "", *_export_text(model, None)]))
    else:
        console.print_notes(*model.notes)
    console.print_notes(*counts.list_warnings(), *counts.list_label_warnings())
    return counts, reports


def _describe_grouping(arguments: Namespace) -> str:
    return "" if arguments.group is None else f", grouped by {_format_value(arguments.group)}"


def _stream_batches(
    reader: _Reader, counts: _PredictionCounts, console: _Console, target: _Attribute | None = None
) -> Iterator[tuple[list[_Record], _Batch]]:
    """Yield batches to predict or, given `target`, to score. Then print the notes of `counts`."""
    is_scoring = target is not None
    attributes = [*counts.model.tested_attributes, *filter(None, [target])]
    indices = _locate_columns(attributes, reader)
    if is_scoring and (frequency := counts.model.options.frequency) is not None:
        located = _locate_columns([_NumericAttribute(frequency, frozenset(), True)], reader)
        indices |= located
        if not located:
            console.print_notes(f"The file has no column {frequency!r}, so each row counts once.")
    progress = console.start_progress("predicting, at row")
    tail: list[_Record] = []
    for records, batch in _read_batches(counts.model, reader, indices, skip_empty=is_scoring):
        yield records, batch
        tail = tail[-_CHUNK_SIZE:] + records
        if is_scoring or not sys.stdout.isatty():
            progress(len(records))
    if is_scoring and isinstance(reader, _CsvReader):
        columns = _encode_records(reader.names, [tail], _ignore_progress)
        _check_last_row(columns, reader.dialect, is_complete=len(tail) == counts.input_count)
    console.clear_progress()
    console.print_notes(*reader.notes, *counts.list_warnings())
    if absent := [attribute.name for attribute in attributes if attribute not in indices]:
        console.print_notes(
            f"The file has no column {_format_list(absent)}, so its values are missing."
        )


def _score_test_file(counts: _PredictionCounts, arguments: Namespace, console: _Console) -> None:
    """Add the rows of --test to `counts`. With --by-leaf, labels are optional."""
    target = _Attribute(counts.model.target, counts.model.markers, is_optional=arguments.by_leaf)
    with _prefix_errors(arguments.test):
        reader = _open_reader(arguments.test, arguments)
        for _, batch in _stream_batches(reader, counts, console, target):
            counts.score_rows(_iterate_rows(*batch), include_unlabeled=arguments.by_leaf)
        counts.check_labels()
        if not counts.counts_by_label and not arguments.by_leaf:
            raise Error("there are no rows with a label to test on")
    console.print_notes(*counts.list_label_warnings())


def _describe_test_rows(arguments: Namespace) -> str | None:
    """Return the source of the test rows, or None if there are none."""
    if arguments.holdout:
        part = "the last" if arguments.in_order else "a held-out"
        source = f"{_describe_path(arguments.source)}{_describe_grouping(arguments)}"
        return f"{part} {100 * arguments.holdout:g}% of {source}"
    if arguments.test and _is_same_file(arguments.test, arguments.source):
        return f"{_describe_path(arguments.test)}, the training rows, so no estimate for new ones"
    return _describe_path(arguments.test) if arguments.test else None


def _report_test(counts: _PredictionCounts, arguments: Namespace) -> list[str]:
    """Return the leaf table or the report that `arguments` ask for, if any."""
    source = _describe_test_rows(arguments)
    if arguments.by_leaf:
        positive_class = _find_positive_class(arguments.probability, counts.model.classes)
        return ["\n".join(_format_leaf_table(counts, positive_class, source))]
    return [f"Tested on {source}\n{Report([_compute_scores(counts)])}"] if source else []


def _list_top_attributes(model: _Model) -> list[str]:
    """Return a line with the most important attributes, which exposes one that leaks the label."""
    top = islice(model.compute_importances().items(), _TOP_ATTRIBUTE_COUNT)
    items = [f"{_format_value(name)} {_format_score(p)}" for name, p in top if p]
    return [f"Most important attributes: {', '.join(items)}"] if items else []


def _report_importances(model: _Model) -> str:
    rows = [
        [_format_value(name), _format_score(p)] for name, p in model.compute_importances().items()
    ]
    return "\n".join(_align_columns([["attribute", "importance"], *rows]))


def _predict_file(model: _Model, arguments: Namespace, console: _Console) -> Iterator[str]:
    """Yield the output of --predict, one batch at a time."""
    counts = _PredictionCounts(_Predictor(model))
    formatter = _PredictionFormatter(counts.predictor, arguments.explain)
    with _prefix_errors(arguments.predict):
        reader = _open_reader(arguments.predict, arguments)
        # The header is written with the first batch, so that a rejected file produces no output.
        header = [formatter.format_header(reader.names)]
        for records, batch in _stream_batches(reader, counts, console):
            yield "\n".join(header + formatter.format_lines(records, batch, counts))
            header = []
        yield from header


def _run_command(arguments: Namespace) -> None:
    """Validate `arguments`, load or train a model, and perform each requested action."""
    console = _Console(arguments.quiet)
    _check_paths(arguments)
    with _prefix_errors(arguments.source):
        model = _load_model(arguments.source) if _is_model_file(arguments.source) else None
    _check_flags(arguments, has_model=model is not None)
    request = _build_export_request(arguments)
    for path in () if model else (arguments.test, arguments.predict):  # training may be slow
        if path and path != "-" and not os.path.exists(path):
            raise Error(f"{path}: there is no such file")

    reports: list[str] = []
    with _prefix_errors(arguments.source):
        if model:
            _find_positive_class(arguments.probability, model.classes)
            counts = _PredictionCounts(_Predictor(model))
        else:
            counts, reports = _train_from_file(arguments, console)
    model = counts.model
    if arguments.test:
        _score_test_file(counts, arguments, console)
    reports += _report_test(counts, arguments)
    if arguments.importances:
        reports.append(_report_importances(model))
    leaves = _format_count(len(model.leaf_numbers), "leaf")
    if arguments.output:
        with _prefix_errors(arguments.output):
            _write_atomically(arguments.output, _export_model(model, request))
        console.print_notes(f"Saved {arguments.output}: {leaves}, depth {model.depth}.")

    if arguments.predict:
        console.print_results(_predict_file(model, arguments, console))
    elif reports or not arguments.output:
        console.print_results(["\n\n".join(reports)] if reports else _export_model(model, request))
        if len(model.leaf_numbers) > _LARGE_TREE_LEAVES and not model.options.prune:
            console.print_notes(f"The tree has {leaves}; --prune learns a smaller one.")


def _format_demo() -> Iterator[str]:
    """Yield the output of the command without arguments."""
    lines = _TENNIS_CSV.splitlines()
    rows = list(csv.DictReader(lines))
    tree = fit(rows)
    yield "Will we play tennis? ID3 on 14 days from Quinlan (1986).\n"
    yield from _align_columns(list(csv.reader(lines)))
    yield f"\n{tree.steps(rows)}\n\n{tree}\n"
    yield "For your own table: python -m id3 table.csv --target COLUMN (see --help)"


def _main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    if argv is None:
        argv = sys.argv[1:]
        _tune_garbage_collector()
    sys.stderr = sys.stderr or open(os.devnull, "w")
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    console = _Console()
    try:
        if argv:
            _run_command(_parse_arguments(argv))
        else:
            console.print_results(_format_demo())
    except BrokenPipeError:
        return _EXIT_BROKEN_PIPE
    except KeyboardInterrupt:
        console.clear_progress()
        return _EXIT_INTERRUPTED
    except Error as error:
        console.print_diagnostic(f"id3: {_format_error(error)}")
        return 1
    except MemoryError:
        console.print_diagnostic("id3: out of memory; use fewer rows or columns")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(_main())
