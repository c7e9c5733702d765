"""Tests for id3.py.

The first section tests two core properties: entropy is bounded, and an unpruned tree classifies
consistent training rows correctly. Shared helpers follow, then one section per component. The last
section tests the module's structure and the README's examples.

Tests that require an unavailable compiler, database or library are skipped. Environment variables:

    ID3_TEST_THOROUGH    If set, use the full Hypothesis example counts and every C compiler.
    ID3_TEST_OLD_PYTHON  Path of a CPython 3.9 interpreter, which runs exported Python.
    ID3_TEST_OLD_SQLITE  Path of the SQLite 3.37 shell.
    ID3_TEST_POSTGRES    Directory that contains a PostgreSQL server's Unix socket.
    ID3_TEST_MARIADB     Path of a MariaDB server's Unix socket.

.ci/run sets all of them.
"""

import contextlib
import copy
import csv
import dataclasses
import datetime
import doctest
import enum
import errno
import functools
import importlib.util
import io
import itertools
import json
import math
import multiprocessing.connection
import os
import pickle
import platform
import pydoc
import random
import re
import runpy
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
import types
import typing
import unicodedata
from collections import Counter, defaultdict, namedtuple
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import id3

IS_THOROUGH = "ID3_TEST_THOROUGH" in os.environ


def scale_example_count(full_count):
    """Return `full_count` if ID3_TEST_THOROUGH is set, otherwise one fifth of it."""
    return full_count if IS_THOROUGH else full_count // 5


settings.register_profile(
    "seeded",
    max_examples=scale_example_count(100),
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


# === Core properties ===


@settings(max_examples=100)
@given(st.lists(st.integers(0, 20), min_size=1))
def test_entropy_is_between_zero_and_log2_of_class_count(labels):
    rows = [{"y": label} for label in labels]
    assert 0 <= id3.entropy(rows) <= math.log2(len(set(labels)))


@settings(max_examples=100)
@given(st.integers(1, 40), st.integers(1, 40))
def test_entropy_equals_bounds_for_pure_and_uniform_labels(class_count, repeat_count):
    pure_rows = [{"y": "a"}] * repeat_count
    uniform_rows = [{"y": label} for label in range(class_count)] * repeat_count
    assert repr(id3.entropy(pure_rows)) == "0.0"
    assert id3.entropy(uniform_rows) == math.log2(class_count)


@st.composite
def tables(draw, text=st.sampled_from("abcd"), numbers=st.integers(0, 6), is_consistent=False):
    """Generate rows of categorical, numeric and missing cells, with the target "y" last.

    `text` supplies column names, categories and labels; `numbers` supplies numeric cells. If
    `is_consistent` is true, no two rows have the same attribute values.
    """
    names = draw(st.lists(text, min_size=1, max_size=4, unique_by=str.lower))
    cell_strategies = {name: draw(st.sampled_from([text, numbers])) for name in names}
    cell_strategies = {
        name: strategy | st.none() if draw(st.booleans()) else strategy
        for name, strategy in cell_strategies.items()
    }
    labels = st.sampled_from(draw(st.lists(text, min_size=2, max_size=4, unique=True)))
    row_count = draw(st.integers(1, 30))
    rows = [
        {**{name: draw(strategy) for name, strategy in cell_strategies.items()}, "y": draw(labels)}
        for _ in range(row_count)
    ]
    if is_consistent:
        return list({tuple(row.values())[:-1]: row for row in rows}.values())
    return rows


def build_rows(**columns):
    """Transpose `columns`, one iterable per column name, into a list of row dicts."""
    return [dict(zip(columns, row)) for row in zip(*columns.values())]


DOUBLES = st.floats(allow_nan=False).filter(lambda x: x != -sys.float_info.max)


@settings(max_examples=100)
@given(tables(numbers=DOUBLES, is_consistent=True), st.booleans())
@example(build_rows(x=[-math.inf, -1e308, 5e-324, 1e-323, 1.7e308, math.inf], y="NYNYNY"), False)
@example(build_rows(x=[-math.inf, math.inf], y="NY"), False)
@example(build_rows(x=[-(10**400), 0, 10**400], y="NYN"), False)
@example(build_rows(x=[math.nextafter(sys.float_info.max, 0), sys.float_info.max], y="NY"), False)
def test_tree_classifies_consistent_training_rows_correctly(rows, balance):
    tree = id3.fit(rows, balance=balance)
    assert tree.predict_many(rows) == [row["y"] for row in rows]
    assert "inf" not in str(tree)


# === Helpers ===

TIMEOUT_SECONDS = 120  # Applies to every subprocess that a test starts.
PROJECT_DIRECTORY = Path(__file__).parent
TENNIS_CSV = PROJECT_DIRECTORY / "data" / "tennis.csv"
PENGUINS_CSV = PROJECT_DIRECTORY / "data" / "penguins.csv"
TENNIS, PENGUINS = id3.read_csv(TENNIS_CSV), id3.read_csv(PENGUINS_CSV)
README = (PROJECT_DIRECTORY / "README.md").read_text("utf-8")
TENNIS_TREE = {
    "Outlook": {
        "Overcast": "Yes",
        "Rain": {"Wind": {"Strong": "No", "Weak": "Yes"}},
        "Sunny": {"Humidity": {"High": "No", "Normal": "Yes"}},
    }
}
EXPORT_FORMATS = "text rules json python c sql mysql spark dot svg".split()
SPECIAL_STRINGS = [
    "it's",
    '6"',
    "a\\b",
    "*/",
    "??/",
    "R&D",
    "<script>",
    "a,b",
    "order",
    "home town",
]
SPECIAL_STRINGS += [
    "é",
    "two\nlines",
    "颜色",
    "{0}",
    "%s",
    "end\\",
    "-- x",
    "'''",
    '"""',
    "\\N",
    "None",
]
SPECIAL_STRINGS += ["]", "]]"]


def parse_rows(text):
    """Parse the CSV string `text` with the csv module, independently of id3's reader."""
    return list(csv.DictReader(text.split("\n")))


def walk_nodes(node, row):
    """Return the leaf number of `row`, and whether it took a default, using only `Node`."""
    takes_default = False
    while node.children:
        outcome = row[node.attribute]
        if outcome is not None and node.threshold is not None:
            outcome = "<=" if outcome <= node.threshold else ">"
        child = next((child for child in node.children if outcome in child.branch), None)
        if child is None and outcome is None and node.default:
            child, takes_default = node.default, True
        if child is None:
            break
        node = child
    return node.leaf, takes_default


def compute_accuracy(tree, rows):
    """Return the proportion of `rows` whose label `tree` predicts correctly."""
    return sum(tree.predict(row) == row[tree.target] for row in rows) / len(rows)


def get_split_attributes(tree):
    """Return the set of attributes that `tree` splits on."""
    return {node.get("attribute") for node in json.loads(tree.export("json"))["nodes"]} - {None}


def expect_error(pattern):
    """Return a context manager that expects an id3.Error whose message matches `pattern`."""
    return pytest.raises(id3.Error, match=pattern)


def require_executable(name):
    """Return a mark that skips a test unless the executable `name` is on PATH."""
    return pytest.mark.skipif(not shutil.which(name), reason=f"{name} is not installed")


STRICT_COMPILER_FLAGS = "-Wall -Wextra -pedantic -Werror".split()
COMPILERS = [
    pytest.param(
        command.split(), marks=require_executable(command.split()[0]), id=command.split()[0]
    )
    for command in ("gcc -std=c99", "g++ -std=c++11", "clang -std=c99", "clang++ -std=c++11 -xc++")
]


def generate_bit_rows(row_count, bit_count, compute_label, seed=0, flip_probability=0.0):
    """Generate rows of random bits, encoded as "f" and "t", labeled by `compute_label(bits)`.

    Each label is inverted with probability `flip_probability`.
    """
    rng, rows = random.Random(seed), []
    for _ in range(row_count):
        bits = [rng.randrange(2) for _ in range(bit_count)]
        row = {f"b{i}": "ft"[bit] for i, bit in enumerate(bits)}
        rows.append({**row, "y": "NY"[compute_label(bits) ^ (rng.random() < flip_probability)]})
    return rows


def generate_noisy_rows(row_count, class_count, seed):
    """Generate numeric and categorical columns with 4% missing cells and 20% label noise."""
    rng, rows = random.Random(seed), []
    for _ in range(row_count):
        x, step, kind, shop = rng.random(), rng.randrange(6), rng.randrange(3), rng.randrange(90)
        label = (
            int(x * class_count) + (kind == 1) * (step > 2) if rng.random() < 0.8 else shop * step
        )
        row = {"x": round(x * 300), "step": step, "kind": "abc"[kind], "shop": f"s{shop}x"}
        row = {name: None if rng.random() < 0.04 else cell for name, cell in row.items()}
        rows.append({**row, "y": f"c{label % class_count}"})
    return rows


def generate_graded_rows(row_count, class_count, seed):
    """Generate 12 attributes with geometrically decreasing influence on a noisy label."""
    rng, rows = random.Random(seed), []
    for _ in range(row_count):
        values = [rng.gauss(0, 1) for _ in range(12)]
        score = sum(value * 0.7**index for index, value in enumerate(values)) + rng.gauss(0, 0.6)
        cells = [
            f"v{round(value)}" if index % 3 == 1 else round(value, 1)
            for index, value in enumerate(values)
        ]
        label = int(class_count / (1 + math.exp(-1.2 * score)))
        rows.append({**dict(zip("abcdefghijkl", cells)), "y": label})
    return rows


FIT_OPTIONS = st.fixed_dictionaries(
    {"prune": st.booleans(), "balance": st.booleans(), "lookahead": st.integers(1, 3)}
)


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Return a function that runs the CLI in a temporary directory containing tennis.csv.

    The function takes `command`, the arguments in shell syntax, and `files`, a dict from file name
    to text or bytes that it writes first. Its result has the attributes `status`, `out` and `err`.
    """
    monkeypatch.chdir(tmp_path)

    def run_command(command, files=None):
        for name, content in (files or {}).items():
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        status = id3._main(shlex.split(command))
        return types.SimpleNamespace(status=status, **capsys.readouterr()._asdict())

    shutil.copy(TENNIS_CSV, tmp_path)
    return run_command


def assert_cli_error(result, *substrings):
    """Assert exit status 1, empty stdout, and a last stderr line containing all `substrings`."""
    assert (result.status, result.out) == (1, "")
    *_, line = result.err.splitlines()
    assert line.startswith("id3: ")
    for substring in substrings:
        assert substring in line


def get_predictions(result):
    """Return the "prediction" column from the `result` of a successful --predict command."""
    assert result.status == 0, result.err
    return [row["prediction"] for row in csv.DictReader(io.StringIO(result.out))]


def join_lines(*parts):
    """Join `parts`, each a line or an iterable of lines, with newlines."""
    return "\n".join(part if isinstance(part, str) else "\n".join(part) for part in parts)


def run_process(command, **options):
    """Run `command` with a timeout and capture stdout. `options` override subprocess.run's."""
    options = {"check": True, "stdout": subprocess.PIPE, "encoding": "utf-8", **options}
    return subprocess.run(command, timeout=TIMEOUT_SECONDS, **options)


def run_script(*args, **options):
    """Run id3.py with `args` in a subprocess, capturing stdout and stderr."""
    options = {"check": False, "stderr": subprocess.PIPE, **options}
    return run_process([sys.executable, PROJECT_DIRECTORY / "id3.py", *args], **options)


# === Entropy and information gain ===


def test_entropy_and_information_gain_match_textbook_values():
    assert id3.entropy(TENNIS) == 0.9402859586706311
    conditional_entropies = [id3.conditional_entropy(TENNIS, name) for name in list(TENNIS[0])[:-1]]
    expected = [0.693536138896191, 0.911063393011676, 0.788450457308289, 0.892158928262361]
    assert conditional_entropies == pytest.approx(expected, abs=1e-14)
    assert id3.information_gain(iter(TENNIS), "Outlook") == pytest.approx(0.246749819774439)
    assert id3.best_attribute(TENNIS) == "Outlook"
    assert id3.entropy(TENNIS, "Humidity") == 1


def test_gain_ratio_matches_textbook_values():
    ratios = [round(id3.gain_ratio(TENNIS, name), 4) for name in list(TENNIS[0])[:-1]]
    assert ratios == [0.1564, 0.0188, 0.1518, 0.0488]
    assert repr(id3.gain_ratio(build_rows(a="pp", y="NY"), "a")) == "0.0"


@given(tables())
def test_information_gain_is_between_zero_and_entropy(rows):
    gains = {name: id3.information_gain(rows, name) for name in list(rows[0])[:-1]}
    assert all(0 <= gain <= id3.entropy(rows) for gain in gains.values())
    assert gains[id3.best_attribute(rows)] == pytest.approx(max(gains.values()))


def test_formulas_treat_numeric_values_as_categories():
    rows = [{"id": number, **row} for number, row in enumerate(TENNIS)]
    assert id3.best_attribute(rows) == "id"
    assert id3.conditional_entropy(rows, "id") == 0


def test_formulas_reject_unknown_or_absent_attributes():
    with expect_error("nearest is 'Outlook'"):
        id3.information_gain(TENNIS, "outlok")
    with expect_error("no column but the target"):
        id3.best_attribute(build_rows(y="NY"))


# === Tree API and prediction ===


def test_tree_exposes_size_schema_and_repr():
    tree = id3.fit(TENNIS)
    assert (tree.leaves, tree.depth, tree.target, tree.classes) == (5, 2, "Play", ["No", "Yes"])
    assert (tree.attributes, tree.notes) == (["Outlook", "Temperature", "Humidity", "Wind"], [])
    assert repr(tree) == "<id3.Tree for 'Play': 5 leaves, depth 2>"


def test_tree_compares_by_value_after_pickle_and_deepcopy():
    tree = id3.fit(TENNIS)
    assert tree == id3.fit(TENNIS[::-1]) == pickle.loads(pickle.dumps(tree)) == copy.deepcopy(tree)
    assert tree != id3.fit(TENNIS[1:])
    assert tree != TENNIS_TREE


@pytest.mark.parametrize("value", ["z", None, 7])
def test_predict_returns_majority_class_for_unseen_value(value):
    assert id3.fit(parse_rows("a,y\np,Y\np,Y\nq,N")).predict({"a": value}) == "Y"


def test_predict_distinguishes_none_from_string_none():
    assert id3.fit(parse_rows("a,y\np,Y\np,Y\nNone,N")).predict({"a": None}) == "Y"


def test_predict_raises_when_required_key_is_absent():
    tree = id3.fit(parse_rows("Age,b,y\n1,p,N\n9,p,Y\n,p,Y"))
    assert tree.predict({"Age": 1}) == "N"
    with expect_error("'Age'.*'age'"):
        tree.predict({"age": 1})


@pytest.mark.parametrize(
    "row, message", [({"x": "12 kg"}, "'x'.*12 kg"), ({"x": [1]}, "'x'"), ([1], "not a list")]
)
def test_predict_rejects_invalid_rows(row, message):
    with expect_error(message):
        id3.fit(parse_rows("x,y\n1,N\n9,Y")).predict(row)


@pytest.mark.parametrize(
    "training_value, test_value",
    [(7, "7"), ("7", 7), ("7", 7.0), (7.0, "7.0"), (True, "TRUE"), ("TRUE", True)],
)
def test_predict_matches_categories_across_types(training_value, test_value):
    tree = id3.fit(build_rows(code=[training_value, "x", "x"], y="YNN"))
    assert tree.predict({"code": test_value}) == "Y"
    assert id3.fit(build_rows(code=[training_value, test_value, "x"], y="YYN")).leaves == 2


@pytest.mark.parametrize(
    "training_value, test_value",
    [("Month-to-month", "Month-to-Month"), ("03", "3"), ("03", 3), ("03", 3.0), (7, "007")],
)
def test_predict_ignores_case_and_leading_zeros_in_categories(run_cli, training_value, test_value):
    rows = build_rows(code=[training_value, "x", "x"], y="YNN")
    id3.fit(rows).save("m.json")
    for tree in id3.fit(rows), id3.load("m.json"):
        assert tree.predict_many([{"code": test_value}]) == ["Y"]
        assert tree.explain({"code": test_value}).startswith(
            f"Y, because code = {training_value} ("
        )
    result = run_cli("m.json --predict n.csv", {"n.csv": f"code\n{test_value}"})
    assert get_predictions(result) == ["Y"]
    assert result.err == ""


@pytest.mark.parametrize(
    "colliding_values, unseen_value", [(["AA", "Aa", "aa"], "aA"), (["07", "7"], "007")]
)
def test_predict_distinguishes_categories_that_differ_by_case_or_leading_zeros(
    colliding_values, unseen_value
):
    rows = build_rows(code=[*colliding_values, "x", "x"], y=[*colliding_values, "N", "N"])
    tree = id3.loads(id3.fit(rows).export("json"))
    assert compute_accuracy(tree, rows) == 1
    assert "no branch" in tree.explain({"code": unseen_value})


def test_predict_is_case_sensitive_when_categories_differ_by_case():
    tree = id3.fit(parse_rows("g,a,y\np,AA,1\np,x,2\np,x,2\nq,aa,3\nq,AA,3\nq,x,3"))
    assert tree.predict({"g": "p", "a": "aa"}) == "2"


def test_predict_many_warns_once_per_column_with_unseen_values():
    tree = id3.fit(TENNIS)
    rows = [{"Outlook": "Fog"}, {"Outlook": "Hail"}, {"Outlook": "Rain", "Wind": "Gale"}]
    with pytest.warns(UserWarning) as recorded_warnings:
        assert tree.predict_many(rows) == ["Yes"] * 3
    first, second = (str(warning.message) for warning in recorded_warnings)
    assert re.search("2 rows.*'Outlook'.*'Fog'", first)
    assert re.search("1 row.*'Wind'", second)
    assert recorded_warnings[0].filename == __file__


def test_predict_proba_applies_additive_smoothing():
    row = {"Outlook": "Overcast"}
    assert id3.fit(TENNIS).predict_proba(row) == {"No": 0.1, "Yes": 0.9}


def test_predict_proba_result_can_be_mutated_without_affecting_later_calls():
    tree, row = id3.fit(TENNIS), {"Outlook": "Overcast"}
    tree.predict_proba(row).update(No=1.0, Yes=0.0)
    assert tree.predict_proba(row) == {"No": 0.1, "Yes": 0.9}
    assert tree.predict_many([row], probability="Yes") == [0.9]


@given(tables(), FIT_OPTIONS)
def test_predict_returns_argmax_of_predict_proba(rows, options):
    tree = id3.fit(rows, **options)
    for row in rows:
        probabilities = tree.predict_proba(row)
        assert max(probabilities, key=probabilities.get) == tree.predict(row)
        assert sum(probabilities.values()) == pytest.approx(1)


def test_importances_are_normalized_information_gains():
    importances = id3.fit(TENNIS).importances()
    assert list(importances) == ["Humidity", "Wind", "Outlook", "Temperature"]
    assert importances["Outlook"] == pytest.approx(0.246749819774439 / 0.9402859586706311)
    assert sum(importances.values()) == pytest.approx(1)
    assert id3.fit(TENNIS, max_depth=0).importances() == {}


def test_importances_apply_class_weights():
    rows = generate_graded_rows(200, 2, 1)
    copies = rows + [row for row in rows if row["y"] == 1] * 3
    importances = id3.fit(rows, costs={1: 4}, max_depth=3).importances()
    assert importances == pytest.approx(id3.fit(copies, max_depth=3).importances())


FLOWERS = build_rows(
    width=[0.2] * 10 + [1.3] * 20,
    length=[1.4] * 5 + [6] * 5 + [4.3] * 10 + [6] * 10,
    y=["setosa"] * 10 + ["versicolor"] * 10 + ["virginica"] * 10,
)


@pytest.mark.parametrize("cell", [None, math.nan, "", "NA", -9])
def test_missing_value_follows_default_branch_and_keeps_rest_of_row(cell):
    tree, row = id3.fit(FLOWERS, max_leaves=4, missing=[-9]), {"width": cell, "length": 6.7}
    assert tree.root.attribute == "width"
    assert tree.root.default == tree.root.children[1]
    assert (tree.predict(row), tree.apply([row])) == ("virginica", [3])
    assert tree.explain(row).startswith(
        "virginica, because width is missing (default branch: width > 0.75) and length > 5.15 ("
    )
    assert "missing" not in str(tree) + tree.export("rules") + str(tree.to_dict())
    with expect_error("no column named 'width'"):
        tree.predict({"length": 6.7})


def test_default_branch_is_first_in_tie_and_absent_where_specified():
    assert id3.fit(build_rows(x=[1, 2], y="YN")).root.default.label == "Y"
    assert id3.fit(build_rows(a="pqq" * 9, y="YNN" * 9), prune=True).root.default.label == "N"
    assert id3.fit(build_rows(a="pqq", y="YNN")).root.default is None
    assert id3.fit(build_rows(x=[1, 2, None], y="YNM")).root.default is None
    assert id3.fit(build_rows(y="Y")).root.default is None


def test_one_warning_per_column_counts_default_branches_and_unseen_values():
    tree = id3.fit(build_rows(a="pqq" * 9, y="YNN" * 9), prune=True)
    for method in tree.predict_many, tree.evaluate:
        with pytest.warns(UserWarning) as records:
            method(build_rows(a=[None, "", "z"], y="NNN"))
        (message,) = [str(record.message) for record in records]
        assert re.search("1 row, 'a' had an unseen value.*2 rows, 'a' .*default branch", message)


def test_cli_explains_default_branch_for_each_row(run_cli):
    id3.fit(FLOWERS).save("m.json")
    text = "width,length\n1.3,6\n,6\n1.3,6"
    result = run_cli("m.json --predict n.csv --explain", {"n.csv": text})
    reasons = [row["why"] for row in csv.DictReader(io.StringIO(result.out))]
    assert ["default branch" in reason for reason in reasons] == [False, True, False]
    assert "default branch" in result.err


# === Nodes and leaves ===


def iterate_nodes(node):
    """Yield `node` and its descendants in preorder."""
    yield node
    for child in node.children:
        yield from iterate_nodes(child)


def test_nodes_expose_structure_and_class_counts():
    def compute_entropy(node):
        return -sum(n / node.rows * math.log2(n / node.rows) for n in node.counts.values())

    root = id3.fit(TENNIS).root
    assert [(n.leaf, n.branch, n.attribute, n.label, n.rows) for n in iterate_nodes(root)][:5] == [
        (None, (), "Outlook", "Yes", 14),
        (1, ("Overcast",), None, "Yes", 4),
        (None, ("Rain",), "Wind", "Yes", 5),
        (2, ("Strong",), None, "No", 2),
        (3, ("Weak",), None, "Yes", 3),
    ]
    assert [round(compute_entropy(node), 3) for node in (root, *root.children)] == [
        0.94,
        0,
        0.971,
        0.971,
    ]
    assert (root.counts, root.threshold) == ({"No": 5, "Yes": 9}, None)
    assert root.children[1].children[0].rule == "Outlook = Rain AND Wind = Strong"
    assert repr(root) == "<id3.Node: tests 'Outlook', 14 rows>"
    assert repr(root.children[0]) == "<id3.Node: leaf 1, 'Yes', 4 rows>"


def test_node_branch_matches_model_file_representation():
    root = id3.fit(build_rows(x=[1, 9, None] * 10, y="NYN" * 10), prune=True).root
    assert root.threshold == 5
    assert [child.branch for child in root.children] == [("<=", None), (">",)]


def test_node_is_immutable_and_hashable():
    tree = id3.fit(TENNIS)
    tree.root.counts.clear()
    for name in "label", "children", "other":
        with pytest.raises(AttributeError):
            setattr(tree.root, name, None)
    assert tree == id3.fit(TENNIS)
    assert len({tree.root, tree.root, *tree.root.children}) == 4


def test_node_api_supports_deep_trees(deep_tree_and_rows):
    tree, rows = deep_tree_and_rows
    node = tree.root
    while node.children:
        node = node.children[-1]
    assert (node.leaf, node.rule) == (1500, "x > 1499")
    assert tree.apply(rows[-1:]) == [tree.by_leaf()[-1]["leaf"]] == [1500]


def test_tree_constructor_rejects_dict():
    with expect_error("fit.*load"):
        id3.Tree(TENNIS_TREE)


@settings(max_examples=scale_example_count(40))
@given(rows=tables(), options=FIT_OPTIONS, is_reloaded=st.booleans())
def test_leaf_numbers_are_consistent_across_views_and_exports(run_cli, rows, options, is_reloaded):
    tree = id3.fit(rows * 8, **options)
    tree.save("m.json")
    tree = id3.load("m.json") if is_reloaded else tree
    leaves = [node for node in iterate_nodes(tree.root) if not node.children]
    assert [leaf.leaf for leaf in leaves] == list(range(1, tree.leaves + 1))
    text_leaves = re.findall(r"(\w) \((\d+) rows", str(tree))
    assert text_leaves == [(leaf.label, str(leaf.rows)) for leaf in leaves]

    assert Counter(tree.apply(rows * 8)) == {leaf.leaf: leaf.rows for leaf in leaves}
    test_rows = generate_boundary_rows(tree, rows)
    leaf_numbers = tree.apply(test_rows)
    for row, leaf_number in zip(test_rows, leaf_numbers):
        matching_leaves = [
            n.leaf
            for n in leaves
            if all(is_condition_satisfied(condition, row) for condition in n.rule.split(" AND "))
        ]
        expected_leaf, takes_default = walk_nodes(tree.root, row)
        assert leaf_number == expected_leaf
        assert matching_leaves == ([leaf_number] if leaf_number and not takes_default else [])
    assert [
        (record["leaf"], record["rule"], record["new_rows"]) for record in tree.by_leaf(rows)
    ] == [(leaf.leaf, leaf.rule, leaf.rows // 8) for leaf in leaves]

    Path("t.json").write_text(json.dumps(test_rows))
    predicted = csv.DictReader(io.StringIO(run_cli("m.json --predict t.json").out))
    assert [row["leaf"] for row in predicted] == [
        str(leaf_number or "") for leaf_number in leaf_numbers
    ]
    assert [
        leaf for leaf, in query_sqlite(tree.export("sql", leaf=True), test_rows)
    ] == leaf_numbers

    leaf_sizes = {str(leaf.leaf): leaf.rows for leaf in leaves}
    first_class = tree.classes[0]
    rules = re.findall(r"IF (.*) THEN.*; leaf (\d+)", tree.export("rules", probability=first_class))
    assert sorted(rules) == sorted((leaf.rule, str(leaf.leaf)) for leaf in leaves)
    for format, pattern, probability in [
        ("svg", r"leaf (\d+): (\d+) rows", first_class),
        ("dot", r"leaf (\d+): (\d+) rows", first_class),
        ("sql", r"leaf (\d+): \d+ of (\d+)", None),
        ("c", r"leaf (\d+): \d+ of (\d+)", None),
    ]:
        matches = re.findall(pattern, tree.export(format, probability=probability))
        assert {leaf_number: int(row_count) for leaf_number, row_count in matches} == leaf_sizes
    python_returns = re.findall(r"return (.*)  # leaf (\d+)", tree.export("python"))
    assert [(eval(return_value), int(n)) for return_value, n in python_returns] == [
        ((leaf.label, leaf.counts), leaf.leaf) for leaf in leaves
    ]


CHURN_TEST_CSV = "plan,new,y\nb,t,Yes\nb,t,No\nb,t,\nb,f,No\nc,f,Yes\nb,x,No"


def test_by_leaf_returns_training_rate_per_leaf():
    assert id3.fit(CHURN_ROWS).by_leaf() == [
        {"leaf": 1, "label": "No", "rows": 500, "rate": 0.964, "rule": "plan = a"},
        {"leaf": 2, "label": "No", "rows": 300, "rate": 0.59, "rule": "plan = b AND new = f"},
        {"leaf": 3, "label": "Yes", "rows": 200, "rate": 0.795, "rule": "plan = b AND new = t"},
    ]


def test_by_leaf_sorts_by_class_probability_and_counts_test_rows():
    tree = id3.fit(CHURN_ROWS)
    records = tree.by_leaf(iter(parse_rows(CHURN_TEST_CSV)), probability="Yes")
    assert [list(leaf.values()) for leaf in records] == [
        [3, "Yes", 200, 0.795, "plan = b AND new = t", 3, 0.5],
        [2, "No", 300, 0.41, "plan = b AND new = f", 1, 0.0],
        [1, "No", 500, 0.036, "plan = a", 0, None],
        [None, None, 0, None, "no branch", 2, 0.5],
    ]
    assert list(records[0]) == ["leaf", "label", "rows", "rate", "rule", "new_rows", "new_rate"]
    assert [leaf["new_rate"] for leaf in tree.by_leaf(parse_rows(CHURN_TEST_CSV))] == [
        None,
        1,
        0.5,
        None,
    ]


def test_by_leaf_accepts_unlabeled_rows_and_rejects_unknown_labels():
    tree = id3.fit(CHURN_ROWS)
    records = tree.by_leaf([{"plan": "a"}])
    assert [(leaf["new_rows"], leaf["new_rate"]) for leaf in records] == [
        (1, None),
        (0, None),
        (0, None),
    ]
    assert [leaf["new_rows"] for leaf in tree.by_leaf([])] == [0, 0, 0]
    with expect_error("'No', 'Yes'"):
        tree.by_leaf([{"plan": "a", "y": 1}])


def test_cli_by_leaf_prints_proportions_margins_and_cumulative_totals(run_cli):
    id3.fit(CHURN_ROWS).save("m.json")
    output = run_cli(
        "m.json --by-leaf --probability Yes --test n.csv", {"n.csv": CHURN_TEST_CSV}
    ).out
    assert output.splitlines()[4:] == [
        "             - training -  ---------- test ----------  --- cumulative ---",
        "leaf  label   rows   rate  rows   rate   95% interval  rows     %  recall",
        "3     Yes      200  79.5%     3  50.0%  9.5% to 90.5%     3   50%     50%",
        "2     No       300  41.0%     1   0.0%  0.0% to 79.3%     4   67%     50%",
        "1     No       500   3.6%     0      -              -     4   67%     50%",
        "none  -          0      -     2  50.0%  9.5% to 90.5%     6  100%    100%",
        "",
        "3     plan = b AND new = t",
        "2     plan = b AND new = f",
        "1     plan = a",
        "none  no branch",
    ]
    unlabeled_output = run_cli("m.json --by-leaf --test n.csv", {"n.csv": "plan,new\na,t"}).out
    assert re.search(r"^1 +No +500 +96.4% +1 +- +-$", unlabeled_output, re.MULTILINE)


def test_cli_by_leaf_fits_80_columns_and_combines_with_output_flag(run_cli):
    shutil.copy(PENGUINS_CSV, "p.csv")
    flags = "--target sex --missing NA --max-leaves 8 --by-leaf --probability male"
    output = run_cli(f"p.csv {flags} --test p.csv -o m.json").out
    assert max(map(len, output.splitlines())) <= 80
    assert "Accuracy" not in output
    assert id3.load("m.json").leaves == 8


def test_leaf_option_applies_only_to_sql_formats_in_api_and_cli(run_cli):
    tree = id3.fit(TENNIS)
    tree.save("a.sql", leaf=True)
    assert Path("a.sql").read_text() == run_cli("tennis.csv --format sql --leaf").out
    for format in set(EXPORT_FORMATS) - {"sql", "mysql", "spark"}:
        with expect_error("only for the formats sql"):
            tree.export(format, leaf=True)
    with expect_error("not both"):
        tree.export("sql", leaf=True, probability="Yes")


def test_cli_predict_renames_leaf_output_column_on_collision(run_cli):
    output = run_cli("t.csv --predict t.csv", {"t.csv": "leaf,y\noval,a\nround,b"}).out
    row = next(csv.DictReader(io.StringIO(output)))
    assert (row["leaf"], row["leaf_number"]) == ("oval", "1")


@pytest.mark.parametrize("classes", [[0, 1], ["0", "1"]])
def test_boolean_probability_argument_matches_only_boolean_classes(classes):
    for boolean in False, "true":
        with expect_error("probability must be one of the classes"):
            id3.fit(build_rows(a="pq", y=classes)).predict_many([{"a": "p"}], probability=boolean)
    tree = id3.fit(build_rows(a="pq", y=[False, True]))
    assert tree.predict_many([{"a": "p"}], probability=False) == [0.75]


def test_node_is_picklable():
    node = pickle.loads(pickle.dumps(id3.fit(TENNIS).root.children[1]))
    assert (node.rule, node.attribute, node.children[0].leaf) == ("Outlook = Rain", "Wind", 2)


def test_cli_by_leaf_prints_both_ends_of_wilson_interval(run_cli):
    files = {"t.csv": "a,y\np,Y\nq,N", "n.csv": join_lines("a,y", ["p,Y"] * 42, ["p,N"] * 2)}
    assert "95.5%  84.9% to 98.7%" in run_cli("t.csv --by-leaf --test n.csv", files).out


# === Tree induction ===


def build_reference_tree(rows, weights):
    """Build a tree with textbook ID3, as an oracle for `fit`. `weights` maps class to weight.

    Return a label for a leaf, or (attribute, interval, subtrees) for a split. `interval` is the
    pair of adjacent values around a numeric threshold, or None if there is no threshold.
    """

    def compute_weighted_counts(subset):
        return {y: n * weights[y] for y, n in Counter(row["y"] for row in subset).items()}

    def compute_total_entropy(subset):
        weighted_counts = compute_weighted_counts(subset).values()
        return sum(count * math.log2(sum(weighted_counts) / count) for count in weighted_counts)

    best_split, minimum_impurity = None, math.inf
    for name in list(rows[0])[:-1] if len(compute_weighted_counts(rows)) > 1 else ():
        non_missing_rows = [row for row in rows if row[name] is not None]
        missing_rows = [row for row in rows if row[name] is None]
        values = sorted({row[name] for row in non_missing_rows})
        candidates = [(None, [[row for row in non_missing_rows if row[name] == v] for v in values])]
        if len(values) > 1 and not isinstance(values[0], str):
            candidates = [
                (
                    interval,
                    [
                        [r for r in non_missing_rows if (r[name] > interval[0]) == side]
                        for side in (False, True)
                    ],
                )
                for interval in itertools.pairwise(values)
            ]
        for interval, subsets in candidates:
            subsets += [missing_rows] * bool(missing_rows)
            if (
                len(subsets) > 1
                and (impurity := sum(map(compute_total_entropy, subsets))) < minimum_impurity - 1e-9
            ):
                best_split, minimum_impurity = (name, interval, subsets), impurity
    if best_split is None:
        return max(
            sorted(compute_weighted_counts(rows), key=str),
            key=lambda y: round(compute_weighted_counts(rows)[y], 9),
        )
    return (
        best_split[0],
        best_split[1],
        [build_reference_tree(subset, weights) for subset in best_split[2]],
    )


def assert_trees_equal(tree, reference):
    """Assert that `tree`, from `Tree.to_dict`, has the same splits and labels as `reference`."""
    if not isinstance(reference, tuple):
        assert tree == reference
        return
    name, interval, reference_subtrees = reference
    assert list(tree) == [name]
    assert len(tree[name]) == len(reference_subtrees)
    if interval:
        assert interval[0] <= float(next(iter(tree[name])).removeprefix("<= ")) < interval[1]
    for subtree, reference_subtree in zip(tree[name].values(), reference_subtrees):
        assert_trees_equal(subtree, reference_subtree)


def assert_matches_reference_id3(rows, balance=False):
    """Assert that `fit` and `build_reference_tree` build the same tree from `rows`."""
    counts = Counter(row["y"] for row in rows)
    weights = {y: len(rows) / n / len(counts) if balance else 1 for y, n in counts.items()}
    tree = id3.fit(rows, attributes=list(rows[0])[:-1], balance=balance)
    assert_trees_equal(tree.to_dict(), build_reference_tree(rows, weights))


@settings(max_examples=scale_example_count(300))
@given(tables(), st.booleans())
def test_fit_matches_reference_id3(rows, balance):
    assert_matches_reference_id3(rows, balance)


@settings(max_examples=scale_example_count(300))
@given(tables(numbers=st.sampled_from("pq")))
def test_textbook_id3_docstring_example_matches_fit(rows):
    definition = doctest.DocTestParser().get_examples(id3.best_attribute.__doc__)[0].source
    exec(definition, namespace := {"best_attribute": id3.best_attribute})
    assert namespace["textbook_id3"](rows, "y") == id3.fit(rows).to_dict()


@pytest.mark.parametrize(
    "row_count, class_count, excluded_column",
    [(1600, 2, "shop"), (1600, 3, None), (500, 70, "shop")],
)
@pytest.mark.parametrize("balance", [False, True])
def test_fit_matches_reference_id3_on_large_tables(
    row_count, class_count, excluded_column, balance
):
    """Cover bitset compaction, two-byte codes, and high-cardinality attributes and targets."""
    rows = [
        {k: v for k, v in row.items() if k != excluded_column}
        for row in generate_noisy_rows(row_count, class_count, 1)
    ]
    assert_matches_reference_id3(rows, balance)


def test_fit_matches_reference_id3_with_compact_n_log_n_table(monkeypatch):
    monkeypatch.setattr(id3, "_MAX_LIST_SIZE", 100)
    assert_matches_reference_id3(generate_noisy_rows(200, 2, 1))


def test_fit_matches_reference_id3_when_scanning_reindexed_rows():
    rng, rows = random.Random(0), []
    for n in range(1600):  # The tree splits on "part", then "half", then high-cardinality "shop".
        shop = f"s{n % 8 * 10 + rng.randrange(10)}" if n % 2 else f"s{rng.randrange(10)}"
        label = f"{n % 8}{n < 800}{rng.random() < 0.2}"
        rows.append({"part": "abcdefgh"[n % 8], "half": "pq"[n < 800], "shop": shop, "y": label})
    assert_matches_reference_id3(
        rows + [{**rows[0], "part": "z", "shop": f"t{n}"} for n in range(30)]
    )


@pytest.mark.parametrize("balance", [False, True])
def test_fit_matches_reference_id3_on_sparse_columns(balance):
    rng, rows = random.Random(0), []
    for _ in range(300):
        counts = {word: rng.randrange(1, 4) for word in rng.sample(range(60), 2)}
        label = sum(word * count for word, count in counts.items()) % 7 // 3
        rows.append({**dict.fromkeys(range(60)), **counts, "y": label})
    assert_matches_reference_id3(rows, balance)


def count_calls(function, function_name):
    """Call `function`, and return the number of calls that it makes to `function_name`."""
    names = Counter()
    sys.setprofile(lambda frame, event, _: names.update([frame.f_code.co_name] * (event == "call")))
    try:
        function()
    finally:
        sys.setprofile(None)
    return names[function_name]


@pytest.mark.parametrize("class_count, max_fraction", [(2, 0.05), (3, 0.25)])
def test_threshold_search_skips_most_split_points(class_count, max_fraction):
    rng = random.Random(0)
    rows = [{"x": x, "y": int((x + rng.gauss(0, 300)) // 700 % class_count)} for x in range(2000)]
    call_count = count_calls(lambda: id3.fit(rows, max_depth=1), "score_split")
    assert 0 < call_count < max_fraction * len(rows)


def test_samples_are_compacted_when_their_masks_become_sparse():
    rows = generate_noisy_rows(3000, 3, 1)
    assert count_calls(lambda: id3.fit(rows, ignore=["shop"]), "build_sample") > 1


def test_changing_tree_notes_does_not_change_saved_model():
    tree = id3.fit(TENNIS)
    tree.notes.append("A user's note.")
    assert id3.loads(tree.export("json")).notes == []


@pytest.mark.parametrize("prune", [False, True])
def test_lookahead_result_is_independent_of_subtree_reuse(monkeypatch, prune):
    rows = generate_graded_rows(300, 3, 1)
    tree = id3.fit(rows, prune=prune, lookahead=3)

    def select_without_reuse(splitter, sample):
        candidates = splitter.rank_candidates(sample)[:3]
        rollouts = [splitter.grow_rollout(sample, candidate) for candidate in candidates]
        return min(rollouts, key=splitter.evaluate_rollout, default=None)

    monkeypatch.setattr(id3._LookaheadSplitter, "select_split", select_without_reuse)
    assert id3.fit(rows, prune=prune, lookahead=3) == tree


def test_threshold_search_is_exact_when_bounds_exclude_no_interval():
    rng = random.Random(0)
    assert_matches_reference_id3(
        [{"x": rng.randrange(150), "y": rng.randrange(20)} for _ in range(250)]
    )


@given(tables(st.sampled_from([f"name {n}x" for n in range(60)]), is_consistent=True))
@example(build_rows(name=[f"{n}x" for n in range(9)], b="k" * 9, y="NYNYNYNYN"))
def test_tree_classifies_training_rows_using_retained_attributes(rows):
    assert compute_accuracy(id3.fit(rows, attributes=list(rows[0])[:-1]), rows) == 1
    tree, labels = id3.fit(rows), defaultdict(set)
    for row in rows:
        labels[tuple(map(row.get, tree.attributes))].add(row["y"])
    assert all(tree.predict(row) in labels[tuple(map(row.get, tree.attributes))] for row in rows)


@given(tables(), FIT_OPTIONS, st.randoms())
def test_fit_is_independent_of_row_order_and_does_not_mutate_rows(rows, options, rng):
    before = copy.deepcopy(rows)
    model = id3.fit(rows, **options).export("json")
    assert rows == before
    assert id3.fit(rng.sample(rows, len(rows)), **options).export("json") == model


def test_fit_is_independent_of_hash_seed():
    args = PENGUINS_CSV, "--target", "sex", "--prune", "--format", "json"
    runs = [run_script(*args, env={**os.environ, "PYTHONHASHSEED": seed}).stdout for seed in "12"]
    assert runs[0] == runs[1] != ""


@pytest.mark.parametrize(
    "text, expected",
    [
        ("a,y\np,Y\np,Y\np,N", "Y"),
        ("a,y\np,Y\np,N", "N"),
        ("a,y\np,Y\nq,Y", "Y"),
        ("a,y\np,Y", "Y"),
        ("y\nY", "Y"),
        ("blank,a,y\n,p,Y\n,q,N", {"a": {"p": "Y", "q": "N"}}),
        ("x,y\n1.9,N\n3.0,Y", {"x": {"<= 2.45": "N", "> 2.45": "Y"}}),
        ("x,y\n0.1,N\n0.2,Y", {"x": {"<= 0.15": "N", "> 0.15": "Y"}}),
        (
            "x,y\n1,N\n2,Y\n3,N",
            {"x": {"<= 1.5": "N", "> 1.5": {"x": {"<= 2.5": "Y", "> 2.5": "N"}}}},
        ),
        ("x,y\n1,N\n2,N\n,Y\n,Y", {"x": {"<= 1.5": "N", "> 1.5": "N", None: "Y"}}),
        ("x,y\n1,N\n,Y", {"x": {"is not missing": "N", None: "Y"}}),
    ],
)
def test_fit_builds_expected_tree_for_small_tables(text, expected):
    assert id3.fit(parse_rows(text)).to_dict() == expected


def test_fit_breaks_ties_by_column_order_for_every_row_permutation():
    for rows in itertools.permutations(parse_rows("a,b,y\nq,p,Y\nr,q,N\nr,r,N")):
        assert list(id3.fit(rows).to_dict()) == ["a"]


@pytest.mark.parametrize("bit_count", [2, 3])
def test_fit_learns_parity_despite_zero_information_gain(bit_count):
    cases = itertools.product("ft", repeat=bit_count)
    rows = [{"k": "c", **dict(zip("abc", bits)), "y": bits.count("t") % 2} for bits in cases]
    assert compute_accuracy(id3.fit(rows), rows) == 1
    assert "k" not in get_split_attributes(id3.fit(rows))


def test_fit_selects_optimal_threshold():
    tree = id3.fit({"x": x, "y": "NY"[x <= 3]} for x in range(1, 101))
    assert tree.to_dict() == {"x": {"<= 3.5": "Y", "> 3.5": "N"}}


@settings(max_examples=scale_example_count(300))
@given(tables(numbers=st.sampled_from("pq")))
def test_gain_ratio_criterion_considers_only_attributes_with_at_least_mean_gain(rows):
    names = [name for name in list(rows[0])[:-1] if len({row[name] for row in rows}) > 1]
    tree = id3.fit(rows, attributes=names, criterion="gain_ratio")
    if names and len(tree.classes) > 1:
        gains = {name: id3.information_gain(rows, name) for name in names}
        candidates = [
            name for name in names if gains[name] >= sum(gains.values()) / len(names) - 1e-9
        ]
        assert list(tree.to_dict()) == [
            max(candidates, key=lambda n: round(id3.gain_ratio(rows, n), 9))
        ]


def test_gain_ratio_criterion_penalizes_high_cardinality():
    rows = build_rows(many="aabbccdd", two="ppppqqqq", y="NNNNYYYY")
    tree = id3.fit(rows, criterion="gain_ratio")
    assert get_split_attributes(id3.fit(rows)) == {"many"}
    assert get_split_attributes(tree) == {"two"}
    assert "split information 2.0000, ratio 0.5000" in id3.loads(tree.export("json")).steps(rows)


def test_max_depth_and_min_split_limit_leaf_count():
    assert [id3.fit(TENNIS, max_depth=depth).leaves for depth in range(4)] == [1, 3, 5, 5]
    assert [id3.fit(TENNIS, min_split=count).leaves for count in (5, 6, 14, 15)] == [5, 3, 3, 1]


@pytest.fixture(scope="module")
def deep_tree_and_rows():
    """Return a tree of depth 1,499 and its training rows."""
    rows = [{"x": n + 0.5, "y": "NY"[n % 2]} for n in range(1500)]
    return id3.fit(rows), rows


def test_deep_tree_operations_do_not_exceed_recursion_limit(deep_tree_and_rows):
    tree, rows = deep_tree_and_rows
    assert tree.depth == 1499
    assert compute_accuracy(tree, rows[::7]) == 1
    assert tree.to_dict()
    assert tree == id3.loads(tree.export("json")) == pickle.loads(pickle.dumps(tree))
    assert all(tree.export(format) for format in EXPORT_FORMATS)
    assert max(map(len, str(tree).splitlines())) < 500
    assert "(level 1,499) x" in str(tree)
    assert tree.explain(rows[-1]).startswith("Y, because x > 1499 (")


@pytest.mark.parametrize("prune", [False, True])
def test_fit_supports_high_cardinality_column(prune):
    rows = [{"shop": f"s{n % 3000}", "b": n % 2, "y": n % 3000 % 7 < 3} for n in range(15000)]
    tree = id3.fit(rows, prune=prune)
    assert compute_accuracy(tree, rows) == 1
    assert tree.leaves == (2 if prune else 3000)


# === Pruning, class weights and lookahead ===


def test_pruning_reduces_leaf_count_and_improves_test_accuracy():
    rows, test_rows = generate_noisy_rows(2000, 3, 1), generate_noisy_rows(2000, 3, 2)
    unpruned, pruned = id3.fit(rows), id3.fit(rows, prune=True)
    assert pruned.leaves < unpruned.leaves / 10
    assert compute_accuracy(pruned, test_rows) > compute_accuracy(unpruned, test_rows) + 0.05


# (row count, class count, seed, options), (leaf count, depth, correct predictions per 1,000 rows)
PRUNING_SNAPSHOTS = [
    ((600, 2, 1, {}), (19, 8, 783)),
    ((2000, 3, 2, {}), (56, 11, 665)),
    ((300, 5, 3, {}), (19, 6, 403)),
    ((1000, 4, 4, {"balance": True}), (40, 9, 531)),
    ((400, 3, 5, {"lookahead": 2}), (44, 11, 612)),
]


def compute_pruning_metrics(row_count, class_count, seed, options):
    tree = id3.fit(generate_graded_rows(row_count, class_count, seed), prune=True, **options)
    return (
        tree.leaves,
        tree.depth,
        round(1000 * compute_accuracy(tree, generate_graded_rows(1000, class_count, 0))),
    )


@pytest.mark.parametrize("parameters, expected", PRUNING_SNAPSHOTS)
def test_pruned_trees_match_snapshots(parameters, expected):
    """Detect any change in pruning. Run the benchmark before updating PRUNING_SNAPSHOTS."""
    assert compute_pruning_metrics(*parameters) == expected


@pytest.mark.parametrize(
    "constant_name",
    ["_MAX_BONUS", "_SPLIT_ERROR_PENALTY", "_STRONG_EVIDENCE", "_ROWS_PER_SIGNIFICANCE_BIT"],
)
def test_pruning_snapshots_depend_on_each_pruning_constant(monkeypatch, constant_name):
    monkeypatch.setattr(
        id3, constant_name, 0 if "COST" in constant_name or "CREDIT" in constant_name else 1e9
    )
    assert any(
        compute_pruning_metrics(*parameters) != expected
        for parameters, expected in PRUNING_SNAPSHOTS
    )


def test_steps_is_repeatable_and_does_not_mutate_pruned_tree():
    tree = id3.fit(PENGUINS, "species", prune=True)
    steps = tree.steps(PENGUINS)
    assert "split on" in steps
    assert tree.steps(PENGUINS) == steps
    refitted = id3.fit(PENGUINS, "species", prune=True)
    assert tree == refitted
    assert tree.export("json") == refitted.export("json")
    assert refitted.steps(PENGUINS) == steps


@pytest.mark.parametrize("bit_count", [5, 10, 40])
@pytest.mark.parametrize("class_count", [2, 5])
@pytest.mark.parametrize("row_count", [200, 1000])
def test_pruning_reduces_random_labels_to_at_most_three_leaves(bit_count, class_count, row_count):
    rng = random.Random(bit_count)
    rows = [
        row | {"y": rng.randrange(class_count)}
        for row in generate_bit_rows(row_count, bit_count, max)
    ]
    assert id3.fit(rows, prune=True).leaves <= 3


def test_pruning_groups_categories_and_merges_missing_values_into_branch():
    categorical_rows = build_rows(c=["red", "pink", "blue", None] * 10, y="YYNN" * 10)
    expected = {"c": {"= blue or missing": "N", "in {pink, red}": "Y"}}
    assert id3.fit(categorical_rows, prune=True).to_dict() == expected
    numeric_rows = build_rows(x=[1, 9, None] * 10, y="NYN" * 10)
    assert id3.fit(numeric_rows, prune=True).to_dict() == {
        "x": {"<= 5 or missing": "N", "> 5": "Y"}
    }


@pytest.mark.parametrize("seed", range(4))
def test_pruning_keeps_same_label_split_only_if_class_rates_differ_significantly(seed):
    rng = random.Random(seed)
    for positive_rate, expected_leaf_count in (0.3, 2), (0.03, 1):
        probabilities = [positive_rate] * 200 + [0.025] * 2800
        rows = [
            {"a": "pq"[n < 200], "y": "NY"[rng.random() < p]} for n, p in enumerate(probabilities)
        ]
        tree = id3.fit(rows, prune=True)
        assert tree.leaves == expected_leaf_count
        assert {tree.predict({"a": a}) for a in "pq"} == {"N"}


def enumerate_subtree_losses(nodes):
    """Consume one binary subtree from `nodes`, a preorder iterator over serialized nodes.

    Return its class counts and the set of (leaf count, loss) pairs of all its prunings.
    """
    node = next(nodes)
    counts, prunings = Counter(dict(node.get("counts", ()))), set()
    if "attribute" in node:
        (left_counts, left_prunings), (right_counts, right_prunings) = enumerate_subtree_losses(
            nodes
        ), enumerate_subtree_losses(nodes)
        counts, prunings = left_counts + right_counts, {
            (m + n, x + y) for m, x in left_prunings for n, y in right_prunings
        }
    row_count = sum(counts.values())
    loss = (
        row_count
        - max(counts.values())
        + sum(n * math.log2(row_count / n) for n in counts.values())
    )
    return counts, prunings | {(1, loss)}


@pytest.mark.parametrize("max_leaves", [1, 2, 3, 5, 8])
def test_max_leaves_selects_minimum_loss_subtree_of_pruned_tree(max_leaves):
    def get_prunings(tree):
        return enumerate_subtree_losses(iter(json.loads(tree.export("json"))["nodes"]))[1]

    rows = generate_graded_rows(600, 2, 1)
    tree, pruned = id3.fit(rows, max_leaves=max_leaves), id3.fit(rows, prune=True)
    minimum_loss = min(
        loss for leaf_count, loss in get_prunings(pruned) if leaf_count <= max_leaves
    )
    assert tree.leaves <= max_leaves < pruned.leaves
    assert max(get_prunings(tree))[1] == pytest.approx(minimum_loss)
    assert id3.fit(rows, max_leaves=1000).to_dict() == pruned.to_dict()


@given(tables(), FIT_OPTIONS, st.integers(1, 4))
def test_max_leaves_is_enforced_with_other_options(rows, options, max_leaves):
    assert id3.fit(rows * 9, max_leaves=max_leaves, **options).leaves <= max_leaves


def get_leaf_sizes(tree):
    """Return the unweighted training row count of each leaf of `tree`."""
    nodes = json.loads(tree.export("json"))["nodes"]
    return [sum(count for _, count in node["counts"]) for node in nodes if "counts" in node]


@given(tables(), FIT_OPTIONS, st.integers(1, 40), st.sampled_from([None, 3]))
def test_min_leaf_is_enforced_on_unweighted_counts_with_other_options(
    rows, options, min_leaf, max_leaves
):
    tree = id3.fit(rows * 9, min_leaf=min_leaf, max_leaves=max_leaves, **options)
    assert min(get_leaf_sizes(tree)) >= min(min_leaf, 9 * len(rows))


def test_min_leaf_implies_prune_and_is_serialized():
    rows = generate_graded_rows(600, 2, 1)
    pruned, tree = id3.fit(rows, prune=True), id3.fit(rows, min_leaf=25, costs={0: 3})
    assert min(get_leaf_sizes(pruned)) < 25 <= min(get_leaf_sizes(tree))
    assert tree.leaves > 4
    assert id3.fit(rows, min_leaf=1).to_dict() == pruned.to_dict()
    assert id3.loads(tree.export("json")).steps(rows) == tree.steps(rows)


@pytest.mark.parametrize("is_upper_tail", [True, False])
def test_min_leaf_shifts_threshold_to_satisfy_minimum(is_upper_tail):
    rows = [{"amount": 3 * n, "y": "bad" if n > 954 else "good"} for n in range(1, 1001)]
    rows = rows if is_upper_tail else [{**row, "amount": -row["amount"]} for row in rows]
    tree = id3.fit(rows, min_leaf=50)
    assert sorted(get_leaf_sizes(tree)) == [50, 950]
    assert compute_accuracy(tree, rows) == 0.996


def test_min_leaf_extends_undersized_category_group():
    rows = build_rows(a="p" * 46 + "q" * 900 + "r" * 10 + "s" * 44, y="Y" * 46 + "N" * 954)
    assert id3.fit(rows, min_leaf=50).to_dict() == {"a": {"in {p, r}": "Y", "in {q, s}": "N"}}


def test_min_leaf_counts_missing_values_in_assigned_branch():
    rows = build_rows(x=[*range(970), *[None] * 30], y="N" * 955 + "Y" * 45)
    tree = id3.fit(rows, min_leaf=50)
    assert tree.to_dict() == {"x": {"<= 949.5": "N", "> 949.5 or missing": "Y"}}


@given(
    st.lists(st.tuples(st.integers(0, 12) | st.none(), st.sampled_from("abc")), min_size=2),
    st.integers(2, 6),
    st.booleans(),
)
@settings(max_examples=scale_example_count(300))
def test_constrained_threshold_search_matches_exhaustive_search(pairs, min_leaf, balance):
    pairs += [(0, "a"), (12, "b")]
    options = id3._FitOptions(balance=balance)
    rows = [{"x": x, "y": y} for x, y in pairs]
    dataset = id3._encode_dataset(id3._read_table(rows, "y", options.is_candidate), options)
    sample = id3._BitsetIndex(dataset).build_root_sample()
    class_counts = Counter(y for _, y in pairs)

    def compute_impurity(labels):
        weights = {
            y: len(pairs) / n / len(class_counts) if balance else 1 for y, n in class_counts.items()
        }
        return id3._compute_impurity([n * weights[y] for y, n in Counter(labels).items()])

    minimum_impurity = math.inf
    for threshold, imputed_value in itertools.product(range(12), [-1, 99]):
        left_labels = [y for x, y in pairs if (imputed_value if x is None else x) <= threshold]
        right_labels = [y for x, y in pairs if (imputed_value if x is None else x) > threshold]
        if min(len(left_labels), len(right_labels)) >= min_leaf:
            minimum_impurity = min(
                minimum_impurity, compute_impurity(left_labels) + compute_impurity(right_labels)
            )
    impurity, _ = sample.columns[0].find_constrained_split(sample, min_leaf)
    assert impurity == pytest.approx(minimum_impurity, abs=1e-9)


def test_single_leaf_pruned_tree_notes_that_no_split_is_significant():
    (note,) = id3.fit(TENNIS, max_leaves=5).notes
    assert re.search("No split is significant in 14 rows.*limit its depth", note)
    assert id3.fit(TENNIS, min_leaf=2).notes == [note]
    for limit in {"max_leaves": 1}, {"min_leaf": 200}, {"prune": True, "min_split": 400}:
        assert "significant" not in id3.fit(PENGUINS, "species", **limit).notes[-1]


def test_single_leaf_note_cites_min_leaf_when_it_prevents_splitting():
    (note,) = id3.fit(build_rows(a="m" * 900 + "z" * 46, y="N" * 900 + "Y" * 46), min_leaf=50).notes
    assert "50 rows in each leaf" in note


@pytest.mark.parametrize("prune", [False, True])
def test_costs_affect_labels_but_not_probabilities(prune):
    rows = build_rows(a="p" * 900 + "q" * 100, y="N" * 970 + "Y" * 30)
    tree = id3.fit(rows, costs={"Y": 5}, prune=prune)
    assert str(tree).endswith("a = q: Y (100 rows: N 70%, Y 30%; chosen by costs)")
    assert tree.explain({"a": "q"}).endswith("N 70 = 70%, Y 30 = 30%; chosen by costs)")
    assert tree.predict_proba({"a": "q"})["Y"] == pytest.approx(30.5 / 101)
    assert id3.fit(rows, costs={"Y": 2}, prune=prune).predict({"a": "q"}) == "N"
    assert "Cost 0.070 per row, against 0.150 for always predicting N" in str(tree.evaluate(rows))
    assert id3.loads(tree.export("json")) == tree != id3.fit(rows, prune=prune)


def test_costs_equal_row_duplication_and_are_scale_invariant():
    rows = generate_graded_rows(300, 3, 1)
    copies = rows + [row for row in rows if row["y"] == 2] * 3
    assert id3.fit(rows, costs={"2": 4}).to_dict() == id3.fit(copies).to_dict()
    scaled = id3.fit(rows, costs={0: 100, 1: 100, 2: 400}, prune=True)
    assert scaled.to_dict() == id3.fit(rows, costs={2: 4}, prune=True).to_dict()


def test_costs_affect_split_selection_when_pruning():
    """Attribute "a" isolates class A; attribute "b" isolates the minority class B."""
    rows = parse_rows("a,b,y\nt,f,A\nt,f,A\nf,t,B\nf,f,C\nf,f,C\nf,f,C") * 30
    assert get_split_attributes(id3.fit(rows, prune=True, max_depth=1)) == {"a"}
    assert get_split_attributes(id3.fit(rows, prune=True, max_depth=1, costs={"B": 5})) == {"b"}
    assert "gain 1.0000  b" in id3.fit(rows, prune=True, costs={"B": 5}).steps(rows)


@pytest.mark.parametrize("options", [{}, {"prune": True}, {"criterion": "gain_ratio"}])
def test_costs_support_extreme_ratios(options):
    tree = id3.fit(build_rows(x=[1, 2, 3, 4] * 9, y="abab" * 9), costs={"a": 1e18}, **options)
    assert tree.predict({"x": 1}) == tree.predict({"x": 3}) == "a"


def test_cross_validate_accepts_cost_for_class_absent_from_fold():
    rows = build_rows(a="p" * 9 + "q", y="N" * 9 + "Y")
    assert "Cost 0.500" in str(id3.cross_validate(rows, folds=2, costs={"Y": 5}))


def test_balance_predicts_minority_class():
    rows = build_rows(a="p" * 900 + "q" * 100, y="N" * 980 + "Y" * 20)
    assert re.search("'Y'.*balance", id3.fit(rows, prune=True).notes[0])
    tree = id3.fit(rows, prune=True, balance=True)
    assert str(tree) == "a = p: N (900 rows)\na = q: Y (100 rows: N 80%, Y 20%; chosen by balance)"
    assert tree.predict_proba({"a": "q"})["Y"] > 0.9
    assert tree.notes == []


def test_balance_does_not_overfit_noisy_minority_class():
    rows = generate_bit_rows(3000, 10, lambda bits: 0, flip_probability=0.03)
    assert id3.fit(rows, prune=True, balance=True).leaves <= 3


@given(tables(is_consistent=True), st.integers(2, 4))
def test_lookahead_tree_has_no_more_leaves_than_greedy_tree(rows, lookahead):
    tree = id3.fit(rows, lookahead=lookahead)
    assert tree.leaves <= id3.fit(rows).leaves
    assert compute_accuracy(tree, rows) == 1


def test_lookahead_finds_minimal_multiplexer_tree():
    rows = [
        {**dict(enumerate(bits)), "y": bits[3 + int("".join(bits[:3]), 2)]}
        for bits in itertools.product("01", repeat=11)
    ]
    assert (id3.fit(rows).leaves, id3.fit(rows, lookahead=11).leaves) == (54, 16)


def test_lookahead_with_pruning_learns_xor():
    rows = parse_rows("a,b,y\nf,f,N\nf,t,Y\nt,f,Y\nt,t,N") * 25
    assert [id3.fit(rows, prune=True, lookahead=k).leaves for k in (1, 2)] == [1, 4]

    def compute_xor(bits):
        return bits[3] ^ bits[8]

    tree = id3.fit(
        generate_bit_rows(500, 12, compute_xor, flip_probability=0.05), prune=True, lookahead=12
    )
    assert compute_accuracy(tree, generate_bit_rows(500, 12, compute_xor, seed=1)) >= 0.98


# === Input tables and cell types ===


def test_fit_accepts_any_iterable_of_mappings():
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    database.execute(f"create table t ({','.join(TENNIS[0])})")
    database.executemany("insert into t values (?,?,?,?,?)", [[*row.values()] for row in TENNIS])
    sources = [
        (row for row in TENNIS),
        csv.DictReader(TENNIS_CSV.read_text().splitlines()),
        database.execute("select * from t"),
        map(types.MappingProxyType, TENNIS),
        [TENNIS[0], *(dict(reversed(row.items())) for row in TENNIS[1:])],
    ]
    assert [id3.fit(rows).to_dict() for rows in sources] == [TENNIS_TREE] * len(sources)
    tree, rows = id3.fit(TENNIS), database.execute("select * from t").fetchall()
    assert tree.predict_many(rows) == [row["Play"] for row in rows]
    assert tree.explain(rows[0]) == tree.explain(TENNIS[0])
    assert tree.evaluate(rows).accuracy == 1


@dataclasses.dataclass
class DataclassRow:
    a: str
    y: str


@pytest.mark.parametrize(
    "row",
    [
        DataclassRow("p", "Y"),
        namedtuple("Day", "a y")("p", "Y"),
        types.SimpleNamespace(a="p", y="Y"),
        ["p", "Y"],
    ],
)
def test_unsupported_row_type_error_suggests_valid_conversion(row):
    with expect_error("convert each with") as error:
        id3.fit([row])
    conversion = str(error.value).split(" with ")[1]
    assert eval(conversion, {"row": row, "names": "ay", "dataclasses": dataclasses}) == {
        "a": "p",
        "y": "Y",
    }


def test_predict_suggests_predict_many_when_given_table():
    with expect_error("predict_many"):
        id3.fit(TENNIS).predict(TENNIS)


@pytest.fixture(params=["pandas", "polars"])
def frame_library(request):
    return pytest.importorskip(request.param)


def test_data_frame_is_accepted_wherever_rows_are(frame_library):
    rows = generate_noisy_rows(300, 3, 1)
    frame, tree = frame_library.DataFrame(rows), id3.fit(rows, prune=True)
    assert id3.fit(frame, prune=True) == tree
    assert tree.steps(frame) == tree.steps(rows)
    assert tree.predict_many(frame) == list(map(tree.predict, rows))
    assert str(tree.evaluate(frame)) == str(tree.evaluate(rows))
    assert str(id3.cross_validate(frame, "kind")) == str(id3.cross_validate(rows, "kind"))
    assert id3.gain_ratio(frame, "kind") == id3.gain_ratio(rows, "kind")
    assert (
        id3.fit(frame, max_depth=0).predict_many(frame)
        == [id3.fit(rows, max_depth=0).to_dict()] * 300
    )
    with expect_error("predict_many"):
        tree.predict(frame)
    with expect_error("no rows"):
        id3.fit(frame[:0])
    with expect_error("nearest is 'X'"):
        tree.predict_many(frame_library.DataFrame(build_rows(X=[1])))


def test_fit_supports_pandas_dtypes():
    pandas = pytest.importorskip("pandas")
    cases_by_dtype = {
        "Int64": ([1, 9, None], {"<= 5": "A", "> 5": "B", None: "C"}),
        "Float64": ([1, 9, None], {"<= 5": "A", "> 5": "B", None: "C"}),
        "boolean": ([False, True, None], {False: "A", True: "B", None: "C"}),
        "string": (["p", "q", None], {"p": "A", "q": "B", None: "C"}),
        "category": ([1, 9, None], {1: "A", 9: "B", None: "C"}),
    }
    for dtype, (cells, expected) in cases_by_dtype.items():
        frame = pandas.DataFrame({"x": pandas.Series(cells, dtype=dtype), "y": list("ABC")})
        tree = id3.loads(id3.fit(frame).export("json"))
        assert tree.to_dict() == {"x": expected}
        assert tree.predict_many(frame) == list("ABC")
        assert tree.predict(frame.iloc[2]) == "C"
    days = pandas.date_range("2024-01-01", periods=20).repeat(2)
    frame = pandas.DataFrame({"day": days, "x": pandas.cut(range(40), 2), "y": [0] * 20 + [1] * 20})
    tree = id3.loads(id3.fit(frame).export("json"))
    assert tree.attributes == ["x"]
    assert tree.evaluate(frame).accuracy == 1
    with expect_error("2 columns are named 'x'"):
        id3.fit(frame.rename(columns={"day": "x"}))


def test_fit_supports_polars_dtypes():
    polars = pytest.importorskip("polars")
    codes = polars.Series(["1", "9", None] * 4, dtype=polars.Categorical)
    frame = polars.DataFrame({"day": DATETIMES[:12], "x": codes, "y": list("ABC") * 4})
    assert id3.fit(frame).to_dict() == {"x": {"1": "A", "9": "B", None: "C"}}
    with expect_error("collect"):
        id3.fit(frame.lazy())


def test_fit_accepts_generator_that_reuses_one_dict():
    shared = {}
    assert id3.fit(shared.update(row) or shared for row in TENNIS).to_dict() == TENNIS_TREE


def test_fit_treats_absent_keys_as_missing_and_new_keys_as_columns():
    rows = [{"a": "p", "y": "N"}] * 600 + [{"b": 1, "y": "N"}, {"y": "Y", "b": 9}]
    tree = id3.fit(rows)
    assert (tree.target, tree.attributes, compute_accuracy(tree, rows)) == ("y", ["a", "b"], 1)


def test_fit_and_predict_do_not_mutate_defaultdict():
    rows = [{"a": "p", "y": "N"}, defaultdict(str, b="q", y="Y")]
    id3.fit(rows).predict(rows[1])
    assert rows[1] == {"b": "q", "y": "Y"}


@pytest.mark.parametrize(
    "rows, message",
    [
        ([], "no rows"),
        ([{}], "no rows"),
        (None, "iterable of dicts"),
        ("data.csv", "read_csv"),
        ({"a": [1, 2]}, "iterable of dicts"),
        ([["p", "Y"]], "not a list"),
        ([{"a": ["p"], "y": "Y"}], "column 'a'.*list"),
        ([{"a": "p", "y": None}], "no row has a label"),
        ([dict.fromkeys(range(20_001), 1)], "20,000 columns"),
    ],
)
def test_fit_rejects_invalid_rows(rows, message):
    with expect_error(message):
        id3.fit(rows)


@pytest.mark.parametrize("cell", [2, 2.0, "2", " 2 ", "+2.", "0.2e1", Decimal(2), Fraction(2)])
def test_numeric_cell_is_parsed_as_number(cell):
    tree = id3.fit(build_rows(x=[1, cell, 4], y="NNY"))
    assert tree.to_dict() == {"x": {"<= 3": "N", "> 3": "Y"}}
    assert tree.predict({"x": cell}) == "N"


@pytest.mark.parametrize("cell", [True, "007", "1_000", "٢", "0x10", "info", "1-2", "e", 2j])
def test_non_numeric_cell_makes_column_categorical(cell):
    assert cell in id3.fit(build_rows(x=[5, cell, 4], y="NNY")).to_dict()["x"]


class NotAvailable:
    """A stub for pandas.NA, whose comparison result cannot be converted to bool."""

    def __ne__(self, other):
        raise TypeError("boolean value of NA is ambiguous")


@pytest.mark.parametrize(
    "cell",
    [None, math.nan, Decimal("NaN"), NotAvailable(), "", "  ", "?", "NA", "n/a", "NaN", "NULL"]
    + ["#N/A", "-", "."],
)
def test_na_token_is_missing_in_numeric_column(cell):
    tree = id3.fit(build_rows(x=[1, 2, 3, cell], y="NNYM"))
    assert tree.to_dict() == {"x": {"<= 2.5": "N", "> 2.5": "Y", None: "M"}}
    assert tree.predict({"x": cell}) == "M"


def test_na_token_is_category_in_text_column():
    tree = id3.fit(parse_rows("region,y\nNA,Y\nEU,N\n,N"))
    assert tree.to_dict() == {"region": {"EU": "N", "NA": "Y", None: "N"}}
    assert re.search("'region'.*NA.*the option missing", tree.notes[0])


def test_missing_value_markers_are_serialized():
    tree = id3.fit(build_rows(x=[1, 2, "-999.0", "n.a."], y="NYMM"), missing=[-999, "n.a."])
    for model in tree, id3.loads(tree.export("json")):
        assert [model.predict({"x": x}) for x in (-999.0, "-999", "n.a.", -998)] == list("MMMN")


def test_excluded_column_is_not_validated():
    rows = [{"tags": ["a"], **row} for row in TENNIS]
    assert id3.fit(rows, ignore=["tags"]).to_dict() == TENNIS_TREE
    assert id3.fit(rows, attributes=["Wind"]).attributes == ["Wind"]
    assert id3.information_gain(rows, "Wind") == id3.information_gain(TENNIS, "Wind")


def test_attributes_are_ordered_by_first_occurrence():
    rows = [{"good": 1, "fine": 1, "y": "p"}, {"bad": 1, "y": "n"}]
    assert id3.fit(rows).attributes == ["good", "fine", "bad"]
    assert id3.fit(rows[::-1]).attributes == ["bad", "good", "fine"]


@given(st.lists(st.dictionaries(st.sampled_from("abcdefgh"), st.integers(0, 3)), min_size=1))
def test_sparse_and_dense_rows_build_same_tree(sparse_rows):
    sparse_rows = [{"y": len(row) % 3, **row} for row in sparse_rows]
    names = list({name: None for row in sparse_rows for name in row})
    dense_rows = [{name: row.get(name) for name in names} for row in sparse_rows]
    assert id3.fit(sparse_rows, "y").to_dict() == id3.fit(dense_rows, "y").to_dict()


def test_text_cells_are_stripped_and_unicode_normalized():
    tree = id3.fit(build_rows(city=["Paris", "Zürich ", "Rome", "Rome"], y="ABCC"))
    cities = [" Paris", unicodedata.normalize("NFD", "Zürich")]
    assert [tree.predict({"city": city}) for city in cities] == ["A", "B"]
    label_tree = id3.fit(build_rows(a="pqr", y=["N ", "Y ", "Y"]))
    assert label_tree.classes == ["N ", "Y"]
    assert label_tree.evaluate(parse_rows("a,y\np,N")).accuracy == 1


def test_integer_categories_are_canonicalized():
    cells = ["0", "0.0", "1.0", "1", "1.1", "1.10"]
    tree = id3.fit(build_rows(a=cells, y=cells), categorical=["a"])
    assert tree.classes == list(tree.to_dict()["a"]) == ["0", "1", "1.1", "1.10"]


def test_infinity_is_parsed_as_number():
    tree = id3.fit(build_rows(x=["0.5", "1.5", "2.5", "7", "9", "inf"], y="LLLHHH"))
    assert tree.to_dict() == {"x": {"<= 4.75": "L", "> 4.75": "H"}}
    assert [tree.predict({"x": x}) for x in (1, "-Inf", "Infinity")] == list("LLH")


def test_sqlite_rows_with_duplicate_names_are_rejected():
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        with expect_error("2 columns are named 'id'"):
            id3.fit(database.execute("select 1 id, 2 id, 'Y' y"))
        assert id3.fit(database.execute("select 1 y, 2 Y")).classes == [2]


def test_duckdb_relation_and_narwhals_frame_get_conversion_hints():
    relation = pytest.importorskip("duckdb").sql("select 1 x, 'Y' y")
    frame = pytest.importorskip("narwhals").from_native(relation.df())
    for table, hint in (relation, r"df\(\)"), (frame, r"to_native\(\)"):
        for function in id3.fit, id3.fit(relation.df()).predict_many:
            with expect_error(hint):
                function(table)


def test_timestamp_categories_are_saved_as_iso_text():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"day": pandas.date_range("2024-01-01", periods=3), "y": [*"ABC"]})
    tree = id3.fit(frame, attributes=["day"], categorical=["day"])
    loaded = id3.loads(tree.export("json"))
    assert loaded == tree
    assert list(loaded.to_dict()["day"])[0] == "2024-01-01 00:00:00"
    assert loaded.predict_many(frame) == list("ABC")
    assert get_labels(run_python(loaded, frame.to_dict("records"))) == list("ABC")


@pytest.mark.parametrize("options", [{}, {"attributes": ["a"]}])
def test_dict_reader_row_with_extra_cells_is_rejected(options):
    with expect_error("data row 2 has more cells than the header"):
        id3.fit(parse_rows("a,y\np,N\nq,r,Y"), **options)


@given(tables(), FIT_OPTIONS, st.randoms(use_true_random=True))
def test_batch_prediction_matches_row_prediction(tmp_path_factory, rows, options, rng):
    tree = id3.fit(rows * 8, missing=[-9, "n.a."], **options)
    variants = [None, "?", "n.a.", -9, "same", "same", "padded"]
    test_rows = []
    for row in generate_boundary_rows(tree, rows):
        name, variant = rng.choice(list(row)), rng.choice(variants)
        cell = {"same": row[name], "padded": row[name] and f"{row[name]} ".upper()}
        test_rows.append(row | {name: cell.get(variant, variant)})
    expected = [tree.predict(row) for row in test_rows]
    frame = pytest.importorskip("pandas").DataFrame(test_rows)
    assert tree.predict_many(frame) == expected
    assert tree.apply(frame) == tree.apply(test_rows)

    directory = tmp_path_factory.mktemp("batch")
    tree.save(directory / "m.json")
    (directory / "t.csv").write_text(format_csv([{"row": "r", **row} for row in test_rows]))
    with contextlib.redirect_stdout(io.StringIO()) as output:
        id3._main([f"{directory}/m.json", "--predict", f"{directory}/t.csv", "--explain"])
    explanations = [row["why"] for row in parse_rows(output.getvalue())]
    assert explanations == [tree.explain(row) for row in test_rows]


def test_invalid_cell_in_a_frame_is_an_error_only_if_a_split_reads_it():
    tree = id3.fit(parse_rows("g,x,y\np,1,A\np,1,A\np,9,B\nq,1,C\nq,9,C"))
    pandas = pytest.importorskip("pandas")
    assert tree.predict_many(pandas.DataFrame({"g": list("pq"), "x": [9, "many"]})) == list("BC")
    with expect_error("data row 3: column 'x' is numeric.*'many'"):
        tree.predict_many(pandas.DataFrame({"g": list("zpp"), "x": [1, 9, "many"]}))


# === Number parsing ===


@pytest.mark.parametrize("na_token", ["#N/A", "-", "."])
@pytest.mark.parametrize("na_count", [1, 30, 400])
def test_na_tokens_are_missing_in_numeric_column_at_any_frequency(na_token, na_count):
    rows = [{"x": f"{n}.5", "b": "k", "y": n > 49} for n in range(100)]
    tree = id3.fit(rows + [{"x": na_token, "b": "k", "y": True}] * na_count)
    assert tree.to_dict() == {"x": {"<= 50": False, "> 50": True, None: True}}


@pytest.mark.parametrize(
    "template",
    [
        "{}kg",
        "{} mm",
        "R$ {}",
        "{} kr",
        "${}",
        "{}%",
        "{} °C",
        "EUR {}",
        "{} km/h",
        "{} m2",
        "{} sq ft",
        "Rp{}",
    ],
)
def test_numbers_with_uniform_unit_build_same_tree_as_unitless_numbers(run_cli, template):
    unitless_rows = [{"x": f"{n}.25", "b": "k", "y": "NY"[n > 30]} for n in range(60)]
    rows = [{**row, "x": template.format(row["x"])} for row in unitless_rows]
    tree = id3.fit(rows)
    assert tree == id3.fit(unitless_rows)
    assert compute_accuracy(tree, rows) == compute_accuracy(tree, unitless_rows) == 1
    text = join_lines("x,b,y", [",".join(row.values()) for row in rows])
    assert id3.loads(run_cli("t.csv --format json", {"t.csv": text}).out) == tree
    with expect_error("'5 lb'"):
        tree.predict({"x": "5 lb"})


@pytest.mark.parametrize(
    "cells",
    [
        [f"{n}.5" for n in range(200)] + ["<0.1"] * 245,
        [f"{n}.5" for n in range(200)] + [f"see note {n}" for n in range(60)],
        ["5%", "0.8", "7%"],
        [f"{n}{unit}" for n in range(1, 30) for unit in ("kg", "lb")],
        [f"{unit}{n}" for n in range(1, 30) for unit in "$€"],
        [*range(7), "oops"],
    ],
    ids=["censored values", "free text", "mixed scales", "mixed units", "mixed currencies", "typo"],
)
def test_fit_rejects_numeric_column_with_inconsistent_values(cells):
    rows = [{"x": cell, "b": n % 2, "y": n % 2} for n, cell in enumerate(cells)]
    with expect_error("'x' is numeric.*missing=.*categorical="):
        id3.fit(rows)
    assert id3.fit(rows, categorical=["x"]).leaves > 1


@pytest.mark.parametrize("value_count", [3, 30])
def test_fit_rejects_timedelta_unless_categorical(value_count):
    rows = [{"x": datetime.timedelta(hours=n), "y": n % 2} for n in range(value_count)]
    with expect_error("'x' contains timedeltas.*convert them to numbers"):
        id3.fit(rows)
    assert id3.fit(rows, categorical=["x"]).leaves == value_count


def test_fit_rejects_numpy_timedelta():
    numpy = pytest.importorskip("numpy")
    with expect_error("timedeltas"):
        id3.fit({"x": numpy.timedelta64(n, "D"), "y": n % 2} for n in range(30))


def test_predict_converts_booleans_only_for_binary_numeric_column(run_cli):
    tree = id3.fit(build_rows(x=[0, 1], y="NY"))
    assert tree.predict_many(build_rows(x=[True, False, "TRUE"])) == list("YNY")
    tree.save("m.json")
    assert get_predictions(run_cli("m.json --predict n.json", {"n.json": '[{"x": true}]'})) == ["Y"]
    for numbers in [0.5, 1.5], [20, 60]:
        with expect_error("is numeric"):
            id3.fit(build_rows(x=numbers, y="NY")).predict({"x": True})


@pytest.mark.parametrize("template", ["{} kg", "${}"])
def test_categorical_values_with_units_keep_original_text(run_cli, template):
    rows = build_rows(
        x=[*map(template.format, range(1, 12)), "unknown", "unknown"], y="aaaaabbbbbbbb"
    )
    tree = id3.fit(rows)
    assert compute_accuracy(tree, rows) == 1
    assert template.format(1) in tree.to_dict()["x"]
    text = join_lines("x,y", [",".join(row.values()) for row in rows])
    assert parse_csv(text) == rows
    assert "Accuracy 100.0%" in run_cli("t.csv --test t.csv", {"t.csv": text}).out


def test_predict_validates_unit_of_read_csv_rows():
    def parse_rows_with_unit(unit):
        return parse_csv(
            join_lines(
                "x;y", [f"{n}.000,5 {unit};{n > 5}" for n in range(1, 12)], f"1.125 {unit};False"
            )
        )

    tree = id3.fit(parse_rows_with_unit("kg"))
    assert list(tree.to_dict()["x"]) == ["<= 5500", "> 5500"]
    assert compute_accuracy(tree, parse_rows_with_unit("kg")) == 1
    with expect_error(" g'"):
        tree.predict_many(parse_rows_with_unit("g"))


def test_unit_detection_ignores_plurals_and_zero_values():
    years = build_rows(
        x=["1 year", *(f"{n} years" for n in range(2, 13)), "0 days"], y="N" * 6 + "Y" * 6 + "N"
    )
    assert id3.fit(years).leaves == 2
    assert compute_accuracy(id3.fit(years), years[:-1]) == 1
    assert id3.fit(build_rows(x=["$5", "$6", "€0"], y="aba")).predict({"x": "$6"}) == "b"


def test_fit_notes_percentage_scale():
    assert "12% is 12" in id3.fit(build_rows(x=["5%", "9%"], y="NY")).notes[0]


def test_fit_rejects_missing_marker_that_leaves_one_class(run_cli):
    text, pattern = "x,y\n0,0\n5,0\n6,1\n7,1", "'0' means missing.*blank.*in words"
    for rows, options in (parse_rows(text), {"missing": [0]}), (parse_csv(text, missing=[0]), {}):
        for train_function in id3.fit, id3.cross_validate:
            with expect_error(pattern):
                train_function(rows, **options)
    assert_cli_error(run_cli("t.csv --missing 0 --cv 2", {"t.csv": text}), "one class", "in words")
    with expect_error("'0,0' means missing"):
        id3.fit(parse_csv("x;y\n1;0,0\n2;1,0", missing=[0]))
    assert id3.fit(parse_csv("x,y\n0,1\n5,\n6,1", missing=[0])).classes == ["1"]


def test_fit_notes_missing_marker_that_removes_class(run_cli):
    text = "x,y\n4,0\n5,1\n6,2"
    note = "Skipped 1 row with no label, since '0' means missing in every column."
    assert id3.fit(parse_rows(text), missing=[0]).notes == [note]
    assert id3.fit(parse_csv(text, missing=[0])).notes == [note]
    assert note in run_cli("t.csv --missing 0", {"t.csv": text}).err


def test_leading_zero_does_not_make_fractional_column_categorical():
    rows = [{"x": f"{n}.5", "b": "k", "y": n > 999} for n in range(2000)]
    tree = id3.fit([*rows, {"x": "05", "b": "k", "y": False}])
    assert tree.to_dict() == {"x": {"<= 1000": False, "> 1000": True}}


@pytest.mark.parametrize(
    "values",
    [
        ["2", "3", "4", "5more"],
        ["36 months", "60 months"],
        [f"{n}{c}" for n in range(6) for c in "ABCD"],
    ],
)
def test_low_cardinality_alphanumeric_column_is_categorical(values):
    tree = id3.fit({"a": value, "y": value} for value in values * 5)
    assert set(tree.to_dict()["a"]) == set(values)


def test_ticket_number_column_is_excluded_without_error():
    tickets = [f"B/7 {30000 + n}" if n % 4 == 0 else str(204000 + n) for n in range(400)]
    assert id3.fit(build_rows(ticket=tickets, a="pq" * 200, y="NY" * 200)).attributes == ["a"]


@pytest.mark.parametrize("error_value", ["#VALUE!", "#DIV/0!", "#REF!", "#NAME?", "#NUM!"])
def test_spreadsheet_error_is_missing_in_numeric_column(error_value):
    rows = [{"x": str(1 + n % 9), "y": "NY"[n % 9 > 4]} for n in range(270)]
    rows.append({"x": error_value, "y": "M"})
    tree = id3.fit(rows)
    assert tree.to_dict() == {"x": {"<= 5.5": "N", "> 5.5": "Y", None: "M"}}
    assert get_labels(run_python(tree, rows[-1:])) == ["M"]


# === Options and schema inference ===


@pytest.mark.parametrize(
    "options, message",
    [
        ({"target": "Paly"}, "nearest is 'Play'"),
        ({"target": ["No", "Yes"]}, "name of one of the columns"),
        ({"ignore": ["wind"]}, "nearest is 'Wind'"),
        ({"categorical": ["Humid"]}, "nearest is 'Humidity'"),
        ({"attributes": ["zzz"]}, "'zzz'.*'Outlook'"),
        ({"attributes": ["Play"]}, "both"),
        ({"missing": [["a"]]}, "missing"),
        ({"max_depth": -1}, "max_depth"),
        ({"max_depth": "3"}, "max_depth"),
        ({"min_split": 0}, "min_split"),
        ({"lookahead": 1.5}, "lookahead"),
        ({"balance": {"Yes": 5}}, "balance.*costs"),
        ({"max_leaves": 0}, "max_leaves"),
        *[({"min_leaf": min_leaf}, "min_leaf") for min_leaf in (0, 0.05, "5", True)],
        ({"criterion": "gain_ratio", "min_leaf": 3}, "incompatible with"),
        ({"criterion": "gini"}, "'gain' or 'gain_ratio'"),
        ({"criterion": "gain_ratio", "prune": True}, "incompatible with"),
        ({"criterion": "gain_ratio", "max_leaves": 3}, "incompatible with"),
        ({"costs": 5}, "costs must be a dict"),
        ({"costs": {"Y": 5}}, "'Y'.*'No', 'Yes'"),
        ({"costs": {"Yes": 5}, "balance": True}, "both"),
        *[({"costs": {"Yes": c}}, "positive") for c in (0, -1, math.inf, math.nan, "5", True)],
        ({"prune": 0.01}, "prune must be True or False"),
        ({"prune": "false"}, "prune must be True or False"),
        ({"categorical": True}, "categorical must be a list"),
    ],
)
def test_fit_rejects_invalid_options(options, message):
    with expect_error(message):
        id3.fit(TENNIS, **options)


def test_column_options_select_target_attributes_and_types():
    assert "Outlook" not in get_split_attributes(id3.fit(TENNIS, ignore="Outlook"))
    assert get_split_attributes(id3.fit(TENNIS, attributes=["Wind"])) == {"Wind"}
    assert id3.fit(TENNIS, "Wind").classes == ["Strong", "Weak"]
    categorical_tree = id3.fit(build_rows(x=[10, 2, 1], y="ABC"), categorical=["x"])
    assert list(categorical_tree.to_dict()["x"].items()) == [(1, "C"), (2, "B"), (10, "A")]


@pytest.mark.parametrize("missing_label", ["", "?", "NA"])
def test_fit_skips_unlabeled_row_before_type_inference(missing_label):
    tree = id3.fit(build_rows(x=[1, 2, "Total"], y=["0", "1", missing_label]))
    assert tree.to_dict() == {"x": {"<= 1.5": "0", "> 1.5": "1"}}
    assert tree.notes == ["Skipped 1 row with no label."]


@pytest.mark.parametrize("non_numeric_value", ["12 kg", "n.k."])
def test_fit_rejects_non_numeric_value_in_numeric_column(non_numeric_value):
    rows = build_rows(weight=[*range(20), non_numeric_value], y=["", *"NY" * 10])
    with expect_error(f"'weight'.*row 21.*{non_numeric_value}.*missing.*categorical"):
        id3.fit(rows)
    assert id3.fit(rows, missing=[non_numeric_value]).predict({"weight": "2.1"}) == "Y"
    assert non_numeric_value in id3.fit(rows, categorical=["weight"]).to_dict()["weight"]


def test_fit_notes_why_partly_numeric_column_is_categorical():
    tree = id3.fit(build_rows(x=[*range(12), *"abcd"], y="NY" * 8))
    assert tree.notes == ["Read 'x' as categorical: only 75% is numeric."]
    assert "unit" in id3.fit(build_rows(x=[f"{n} mm" for n in range(12)], y="NY" * 6)).notes[0]
    mixed = id3.fit(build_rows(x=[f"{n} kg" for n in range(1, 15)] * 2 + ["3 lb"], y="NY" * 15))
    assert mixed.notes == ["Read 'x' as categorical: its units differ."]
    assert "leading zero" in id3.fit(build_rows(x=["07", *range(10, 21)], y="NY" * 6)).notes[0]


def test_fit_keeps_and_notes_case_insensitive_duplicates():
    tree = id3.fit(parse_rows("a,y\nHigh,Y\nhigh,N"))
    assert tree.leaves == 2
    assert "'High' and 'high'" in tree.notes[0]


def test_continuous_target_produces_note_or_exceeds_class_limit():
    assert "classes" in id3.fit(build_rows(x=range(30), price=range(30))).notes[0]
    with expect_error("limit of 1,000 classes"):
        id3.fit(build_rows(x=range(1001), price=range(1001)))


def test_options_name_a_class_in_any_case():
    assert id3.fit(TENNIS, costs={"no": 3}) == id3.fit(TENNIS, costs={"No": 3})
    assert id3.fit(TENNIS).predict_many(TENNIS[2:3], probability="YES") == [0.9]


# === Identifier detection ===

DATETIMES = [datetime.datetime(2024, 3, day, 9, 5) for day in range(1, 15)]
DATE_FORMATS = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%b %d, %Y", "%d %B %Y", "%d-%b-%y"]
DATE_FORMATS += ["%Y-%m-%dT%H:%M:%SZ", "%a, %d %b %Y %H:%M", "%d:%M", "%Y/%m/%d %I:%M %p"]
IDENTIFIER_NAMES = [
    "",
    "id",
    "PassengerId",
    "index",
    "EmployeeNumber",
    "Unnamed: 0",
    "timestamp",
    "user_ID",
]


@pytest.mark.parametrize(
    "name, cells",
    [("Day", [f"D{n}" for n in range(1, 15)]), ("when", DATETIMES)]
    + [(name, range(14)) for name in IDENTIFIER_NAMES]
    + [("when", [day.strftime(template) for day in DATETIMES]) for template in DATE_FORMATS],
)
def test_identifier_column_is_excluded_unless_selected_or_only_attribute(name, cells):
    rows = [{name: cell, **row} for cell, row in zip(cells, TENNIS)]
    tree = id3.fit(rows)
    assert tree.to_dict() == TENNIS_TREE
    assert repr(name) in tree.notes[0]
    assert id3.fit(rows, attributes=[name]).attributes == [name]
    assert id3.fit({name: row[name], "Play": row["Play"]} for row in rows).attributes == [name]


@pytest.mark.parametrize("name", ["RID", "Day", "Nr", "编号"])
def test_sequential_first_column_is_excluded(name):
    tree = id3.fit({name: number, **row} for number, row in enumerate(TENNIS, 1))
    assert tree.to_dict() == TENNIS_TREE
    assert repr(name) in tree.notes[0]


@pytest.mark.parametrize(
    "rows",
    [
        [{"x": n, "b": n % 3, "y": n > 50} for n in range(100)],
        [{"b": n % 2, "x": n, "y": n % 2} for n in range(1, 13)],
        [{"x": n, "b": n % 2, "y": n > 5} for n in range(1, 11)],
        [{"x": name, "b": "k", "y": name < "e"} for name in "abcdefg"],
        [{"x": n * 37 % 645, "b": n % 2, "y": n % 2} for n in range(699)],
        [{"x": f"{8 + n % 12:02}:00", "b": n % 2, "y": n % 2} for n in range(2000)],
        [{"x": f"{1 + n % 17}:20", "b": n % 2, "y": n % 2} for n in range(2000)],
        [{"x": f"c{n % 80 if n > 20 else n + 80}x", "b": n % 2, "y": n % 2} for n in range(1000)],
    ],
    ids=[
        "zero-based sequence",
        "sequence in second column",
        "predictive sequence",
        "few distinct strings",
        "permuted integers",
        "hourly times",
        "ratios",
        "long tail",
    ],
)
def test_column_that_only_resembles_identifier_is_retained(rows):
    assert "x" in id3.fit(rows).attributes


@pytest.mark.parametrize(
    "name, cells",
    [
        ("", [f"Car {a}{b}" for a in "abcd" for b in "stuvwxyz"]),
        ("who", "Ann Bo Cy Di Ed Flo Gus Hal".split()),
        (
            "Nachname",
            [f"N{n if n < 1600 else n % 1300}x" for n in range(10_000)][::-1][:8400]
            + [f"L{n}x" for n in range(1600)],
        ),
        ("surname", [f"S{n % 50}x" for n in range(53)]),
        ("surname", [f"S{n % 19}x" for n in range(20)]),
        *[(name, random.Random(0).sample(range(10**6), 300)) for name in ("LEADID", "Lead Number")],
        ("ID", [1000 + n % 645 * 37 for n in range(699)]),
        ("at", [f"{n % 60 // 6 + 8}:{n % 6}0" for n in range(300)]),
        ("when", [f"2024-04-{1 + n % 30:02}" for n in range(300)] + ["unknown"]),
    ],
    ids=[
        "unnamed column",
        "all distinct",
        "many singletons",
        "high cardinality",
        "mostly singletons",
        "LEADID",
        "Lead Number",
        "repeated ID",
        "times",
        "dates",
    ],
)
def test_identifier_is_detected_from_value_distribution(name, cells):
    tree = id3.fit({name: cell, "b": n % 2, "y": n % 2} for n, cell in enumerate(cells))
    assert tree.attributes == ["b"]
    assert f"Excluded column {name!r}" in tree.notes[0]


@pytest.mark.parametrize(
    "singleton_count, is_retained", [(59, True), (60, True), (61, False), (119, False)]
)
def test_text_column_is_excluded_when_singletons_exceed_6_percent_of_rows(
    singleton_count, is_retained
):
    cells = [f"s{n}x" if n < singleton_count else f"c{n % 100}x" for n in range(1000)]
    tree = id3.fit({"x": cell, "b": n % 2, "y": n % 2} for n, cell in enumerate(cells))
    assert ("x" in tree.attributes) == is_retained


@pytest.mark.parametrize(
    "name", ["patient_id", "PatientID", "patientid", "Subject No.", "id of patient", "SUBJID"]
)
@pytest.mark.parametrize("template", ["P{:02}", "{}"])
def test_repeated_identifier_is_excluded_with_note_suggesting_group(name, template):
    rows = [{"b": n % 2, name: template.format(1 + n // 3), "y": n // 3 % 2} for n in range(90)]
    tree = id3.fit(rows)
    assert tree.attributes == ["b"]
    assert re.search(f"{name}.*group", tree.notes[0])


@pytest.mark.parametrize("name", ["rownames", "Obs", "Nr"])
def test_row_number_column_is_excluded_in_shuffled_subset(name):
    rows = [{name: number, **row} for number, row in enumerate(PENGUINS, 1)]
    random.Random(0).shuffle(rows)
    assert name not in id3.fit(rows[:275], "species").attributes


@pytest.mark.parametrize(
    "name, cells, is_retained",
    [
        ("RESPID", random.Random(0).sample(range(10_000, 60_000), 2000), False),
        ("Patient File No.", range(1, 200), False),
        ("timestamp", [n + 0.5 for n in range(20)], False),
        ("x", range(100), True),
        ("age", range(100), True),
        ("amount_paid", random.Random(0).sample(range(100_000), 200), True),
        ("amount_paid", random.Random(0).sample(range(5000), 500), True),
        ("uric_acid", [n % 40 for n in range(100)], True),
        ("store_id", [n % 12 for n in range(1000)], True),
        ("id", [n + 0.5 for n in range(100)], True),
        ("id", [n % 30 + 0.5 for n in range(100)], True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_numeric_identifier_detection_requires_matching_name_and_distribution(
    name, cells, is_retained
):
    tree = id3.fit({"b": n % 2, name: cell, "y": n % 3} for n, cell in enumerate(cells))
    assert (name in tree.attributes) == is_retained


@pytest.mark.parametrize("row_count, is_retained", [(49, True), (50, False)])
def test_predictive_sequential_first_column_is_excluded_from_50_rows(row_count, is_retained):
    tree = id3.fit({"x": n, "b": n % 2, "y": n > 20} for n in range(1, row_count + 1))
    assert ("x" in tree.attributes) == is_retained


def test_excluded_names_do_not_appear_in_exports():
    rows = [{"name": f"{n}secret", **row} for n, row in enumerate(TENNIS * 4)]
    assert not any("secret" in id3.fit(rows).export(format) for format in EXPORT_FORMATS)


def test_name_column_is_excluded_when_only_other_column_is_row_number():
    rows = [{"name": f"{n}secret", "rownames": n, "y": n % 2} for n in range(20)]
    assert id3.fit(rows).attributes == ["rownames"]


def test_name_column_is_excluded_even_if_remaining_rows_conflict():
    rows = build_rows(name=[f"secret{c}" for c in "abcdefgh"], smoker="yyyynnnn", ill="yyynnnnn")
    tree = id3.fit(rows)
    assert get_split_attributes(tree) == {"smoker"}
    assert not any("secret" in tree.export(f) for f in EXPORT_FORMATS)


def test_repeated_dates_and_sample_numbers_are_excluded():
    hours = [datetime.datetime(2023, 1, 1) + datetime.timedelta(hours=h) for h in range(8760)]
    rows = [{"Date": str(t.date()), "hour": t.hour, "y": t.month > 6} for t in hours]
    assert id3.fit(rows).attributes == ["hour"]
    assert "'Date'" in id3.fit(rows).notes[0]
    assert "Date" in get_split_attributes(id3.fit(rows, attributes=["Date", "hour"]))
    rows = [{"Sample Number": n % 60, **row} for n, row in enumerate(TENNIS * 10)]
    assert id3.fit(rows).to_dict() == TENNIS_TREE


def test_identifier_in_sorted_table_does_not_leak_labels():
    rows = [{"Id": n + 1, "noise": n % 7, "y": "abc"[n // 50]} for n in range(150)]
    assert get_split_attributes(id3.fit(rows)) == {"noise"}
    assert id3.cross_validate(rows).accuracy < 0.5


@pytest.mark.parametrize(
    "name", ["hours", "humid", "body mass index", "Mach number", "time", "SNR", "PAID", "COVID"]
)
def test_measurement_column_is_not_identifier(name):
    rows = [{"noise": "ab"[n % 2], name: n, "y": n > 6} for n in range(1, 13)]
    assert id3.fit(rows).to_dict() == {name: {"<= 6.5": False, "> 6.5": True}}


@pytest.mark.parametrize("name, repeat_count", [("NO", 1), ("NO", 3), ("Index", 3)])
def test_fractional_column_with_identifier_like_name_is_retained(name, repeat_count):
    rows = [{"b": "k", name: n * 1.1, "y": n > 50} for n in range(100)] * repeat_count
    assert get_split_attributes(id3.fit(rows)) == {name}


@pytest.mark.parametrize("template", ["{0}-{0}4", "market {0}", "1.{0}.2"])
def test_ranges_and_versions_are_not_detected_as_dates(template):
    rows = [{"a": template.format(n % 12), "b": "k", "y": n % 2} for n in range(48)]
    assert get_split_attributes(id3.fit(rows)) == {"a"}


@pytest.mark.parametrize("sample_method", ["choices", "sample"])
@pytest.mark.parametrize(
    "name, is_retained",
    [(n, True) for n in "sales_to_date days_to_due_date DAYS_ID_PUBLISH Chlorid resid".split()]
    + [(n, False) for n in "RESPID HHID pupilID userid patient_id subjid".split()],
)
def test_random_integers_are_excluded_only_under_id_name(name, is_retained, sample_method):
    cells = getattr(random.Random(0), sample_method)(range(50_000), k=5000)
    tree = id3.fit({"b": n % 2, name: cell, "y": n % 2} for n, cell in enumerate(cells))
    assert (name in tree.attributes) == is_retained


@pytest.mark.parametrize("frequent_count, is_retained", [(6, True), (1, False)])
def test_text_with_singletons_is_kept_if_several_values_are_frequent(frequent_count, is_retained):
    cells = [f"s{n}x" if n < 51 else f"c{n % frequent_count}x" for n in range(640)]
    tree = id3.fit({"x": cell, "b": n % 2, "y": n % 2} for n, cell in enumerate(cells))
    assert ("x" in tree.attributes) == is_retained


@pytest.mark.parametrize(
    "name, cells",
    [("CASE", random.Random(0).sample(range(462, 1310), 90)), ("rownames", [*range(60), "60a"])],
)
def test_case_numbers_and_irregular_row_names_are_excluded(name, cells):
    tree = id3.fit({"b": n % 2, name: cell, "y": n % 2} for n, cell in enumerate(cells))
    assert tree.attributes == ["b"]
    assert re.search(rf"{name}.*identifier \(.*\).*keep", tree.notes[0])


def test_keep_exempts_only_named_columns_from_exclusion(run_cli):
    rows = [{"n": n, "id": n, "name": f"n{n}x", **row} for n, row in enumerate(TENNIS, 1)]
    assert id3.fit(rows, keep=["n", "id"]).attributes[:3] == ["n", "id", "Outlook"]
    assert id3.fit(rows, keep="id").steps(rows)
    run_cli("t.json --keep ID -o m.json", {"t.json": json.dumps(rows)})
    assert id3.load("m.json").attributes[:2] == ["id", "Outlook"]
    with expect_error("nearest is 'name'"):
        id3.fit(rows, keep=["nam"])


# === Text, rules and explanations ===


def test_export_text_lists_branches():
    assert str(id3.fit(parse_rows("x,a,y\n1,p,N\n1,q,Y\n1,q,Y\n1,q,N\n9,p,Y\n,p,M"))) == (
        "x <= 5\n|   a = p: N (1 row)\n|   a = q: Y (3 rows: N 33%, Y 67%)\n"
        "x > 5: Y (1 row)\nx is missing: M (1 row)"
    )


def test_class_proportions_are_never_rounded_to_0_or_100_percent():
    assert str(id3.fit(build_rows(y="N" * 5000 + "Y"))) == "N (5,001 rows: N 99.980%, Y 0.020%)"
    imbalanced_rows = build_rows(a="p" * 10_000 + "q" * 10_000, y="Y" + "N" * 19_995 + "YYYY")
    assert re.findall(r"Y (\S+)%", str(id3.fit(imbalanced_rows))) == ["0.010", "0.040"]
    assert str(id3.fit(build_rows(y="aaaabbbccd"))) == "a (10 rows: a 40%, b 30%, c 20%, ...)"


def test_export_text_escapes_control_characters():
    assert str(id3.fit(build_rows(y=["\x1b[2J\n"]))) == "\\x1b[2J\\n (1 row)"


def test_export_rules_merges_bounds_on_same_attribute():
    assert id3.fit(parse_rows("x,y\n1,N\n2,Y\n3,N\n4,Y")).export("rules").splitlines() == [
        "IF x <= 1.5 THEN y = N (1 row; leaf 1)",
        "IF 1.5 < x <= 2.5 THEN y = Y (1 row; leaf 2)",
        "IF 2.5 < x <= 3.5 THEN y = N (1 row; leaf 3)",
        "IF x > 3.5 THEN y = Y (1 row; leaf 4)",
    ]


def is_condition_satisfied(condition, row):
    """Return whether `row` satisfies `condition`, one conjunct of an exported rule."""
    if condition == "true":
        return True
    condition = condition.strip("()")
    if match := re.fullmatch(r"(\S+) < (\w+) (<= \S+)(.*)", condition):
        condition = "{1} > {0} and {2}{3}".format(*match.groups())
    name, comparison = condition.split(" ", 1)
    cell, non_missing_comparison = row[name], comparison.removesuffix(" or missing")
    if cell is None or comparison.startswith("is"):
        return (cell is None) == comparison.endswith(("is missing", "or missing"))
    if isinstance(cell, str):
        return cell in non_missing_comparison.split(" ", 1)[1].strip("{}").split(", ")
    return all(eval(f"{cell} {bound}") for bound in non_missing_comparison.split(" and "))


@given(tables(), FIT_OPTIONS, st.sampled_from([1, 8]))
def test_each_row_matches_exactly_one_rule_with_predicted_label(rows, options, repeat_count):
    tree = id3.fit(rows * repeat_count, **options)
    rules = re.findall(r"^IF (.*) THEN y = (\w)", tree.export("rules"), re.MULTILINE)
    assert len(rules) == tree.leaves
    for row in rows:
        labels = [
            y
            for rule, y in rules
            if all(is_condition_satisfied(condition, row) for condition in rule.split(" AND "))
        ]
        assert labels == [tree.predict(row)]


def test_explain_lists_conditions_and_class_counts():
    tree = id3.fit(TENNIS)
    assert tree.explain(TENNIS[0]) == (
        "No, because Outlook = Sunny and Humidity = High (training had 3 rows: No 3)"
    )
    assert tree.explain({"Outlook": "Fog"}) == (
        "Yes, because Outlook is Fog, which has no branch"
        " (training had 14 rows: No 5 = 36%, Yes 9 = 64%)"
    )


def test_numeric_labels_are_quoted_next_to_counts():
    rows = build_rows(a="ppp", y=[0, 1, 1])
    tree = id3.fit(rows)
    assert tree.explain(rows[0]).endswith('3 rows: "0" 1 = 33%, "1" 2 = 67%)')
    assert str(tree) == '1 (3 rows: "0" 33%, "1" 67%)'
    assert '"0" 1, "1" 2' in tree.steps(rows)
    assert re.search(r'predicted +"0" +"1" .*\n"0" +0 +1 ', str(tree.evaluate(rows)))
    assert '"0" 33%' in get_diagram_text(render_svg(tree))


CHURN_ROWS = [
    {"plan": plan, "new": is_new, "y": "Yes" if n < churn_count else "No"}
    for plan, is_new, row_count, churn_count in [
        ("a", "f", 500, 18),
        ("b", "f", 300, 123),
        ("b", "t", 200, 159),
    ]
    for n in range(row_count)
]


def test_export_text_and_rules_show_rate_of_selected_class():
    tree = id3.fit(CHURN_ROWS)
    assert tree.export("text", probability="Yes").splitlines() == [
        "plan = a: No (500 rows: Yes 3.6%)",
        "plan = b (500 rows: Yes 56%)",
        "|   new = f: No (300 rows: Yes 41%)",
        "|   new = t: Yes (200 rows: Yes 80%)",
    ]
    assert tree.export("rules", probability="Yes").splitlines() == [
        "IF plan = b AND new = t THEN y = Yes (200 rows: Yes 80%; leaf 3;"
        " top 20% of rows, 53% of all Yes)",
        "IF plan = b AND new = f THEN y = No (300 rows: Yes 41%; leaf 2;"
        " top 50% of rows, 94.0% of all Yes)",
        "IF plan = a THEN y = No (500 rows: Yes 3.6%; leaf 1; top 100% of rows, 100% of all Yes)",
    ]
    assert tree.export("rules", probability="No").startswith("IF plan = a")


def test_leaves_are_ranked_by_smoothed_probability():
    tree = id3.fit(build_rows(a="p" + "q" * 100, y="Y" + "Y" * 90 + "N" * 10))
    assert tree.export("rules", probability="Y").startswith("IF a = q")
    assert [leaf["rate"] for leaf in tree.by_leaf(probability="Y")] == [0.9, 1]


@given(tables(), FIT_OPTIONS)
def test_predict_many_probability_matches_predict_proba(rows, options):
    tree = id3.fit([{**row, "y": ord(row["y"]) % 3} for row in rows], **options)
    for label in tree.classes:
        expected = [tree.predict_proba(row)[label] for row in rows]
        assert tree.predict_many(rows, probability=label) == expected


def test_invalid_probability_argument_is_rejected_before_reading_or_training(run_cli, monkeypatch):
    tree = id3.fit(TENNIS)
    tree.save("m.json")
    with expect_error("'Maybe'.*'No', 'Yes'"):
        tree.predict_many(
            map(pytest.fail, ["a row was read before validation"]), probability="Maybe"
        )
    for format in "json", "python", "c":
        with expect_error("every probability"):
            tree.export(format, probability="Yes")
    monkeypatch.setattr(
        id3, "_train_model", lambda *_: pytest.fail("training started before validation")
    )
    assert_cli_error(run_cli("tennis.csv --probability Maybe --cv 3 -o t.svg"), "'Maybe'")
    assert_cli_error(run_cli("m.json --probability Maybe --test absent.csv -o t.svg"), "'Maybe'")
    assert_cli_error(run_cli("m.json --probability Yes --predict tennis.csv"), "--probability")


# === Evaluation ===


def test_report_contains_accuracy_baseline_and_confusion_matrix():
    tree = id3.fit(parse_rows("a,y\np,Y\np,Y\nq,N"))
    report = tree.evaluate(parse_rows("a,y\np,Y\np,N\nq,N\nq,N\nq,"))
    assert (report.accuracy, report.baseline) == (0.75, 0.25)
    assert report.confusion == Counter({("Y", "Y"): 1, ("N", "Y"): 1, ("N", "N"): 2})
    assert repr(report) == "<id3.Report: accuracy 75.0%, baseline 25.0%>"
    assert str(report).splitlines()[-3:] == [
        "actual \\ predicted  N  Y  precision  recall",
        "N                   2  1     100.0%   66.7%",
        "Y                   0  1      50.0%  100.0%",
    ]


@given(tables(), FIT_OPTIONS)
def test_auc_equals_pairwise_ranking_probability(rows, options):
    tree, test_classes = id3.fit(rows[::2], **options), {row["y"] for row in rows}

    def compute_auc(label):
        scores = [(row["y"] == label, tree.predict_proba(row).get(label, 0)) for row in rows]
        pairs = [
            (p, q)
            for is_positive, p in scores
            for is_other_positive, q in scores
            if is_positive and not is_other_positive
        ]
        return sum((p > q) + (p == q) / 2 for p, q in pairs) / len(pairs)

    expected = (
        pytest.approx(sum(map(compute_auc, test_classes)) / len(test_classes))
        if len(test_classes) > 1
        else None
    )
    assert tree.evaluate(rows).auc == expected


def test_cross_validation_auc_averages_only_folds_with_two_classes():
    rows = build_rows(a="p" * 16 + "pq" * 8, y="N" * 16 + "NY" * 8)
    report = id3.cross_validate(rows, folds=4, shuffle=False)
    assert report.auc == 1
    assert "AUC 1.000" in str(report)


def test_undersized_folds_omit_auc_and_keep_baseline_unbiased():
    rows = build_rows(a="pqrs" * 3, y="NY" * 6)
    report = id3.cross_validate(rows)
    assert (report.auc, report.baseline) == (None, 0.5)
    assert "fewer folds" in str(report)
    assert id3.cross_validate(rows, folds=2).auc is not None
    assert id3.cross_validate(rows[:4], folds=4).baseline == 0.5
    imbalanced_rows = build_rows(a="p" * 495 + "q" * 5, y="N" * 495 + "Y" * 5)
    assert id3.cross_validate(imbalanced_rows).auc == 1
    assert "AUC" not in str(id3.cross_validate(imbalanced_rows[:20]))


def test_report_contains_leaf_count_and_confidence_margin():
    report = id3.fit(TENNIS).evaluate(TENNIS)
    # The Wilson score interval is [0.7847, 1].
    assert (report.leaves, round(report.margin, 4)) == (5, 0.1077)
    assert "Accuracy 100.0% on 14 rows (95% confidence interval: 78.5% to 100.0%)" in str(report)
    assert "Leaves 5\n" in str(report)
    fold_leaf_counts = [id3.fit(TENNIS[7:]).leaves, id3.fit(TENNIS[:7]).leaves]
    assert id3.cross_validate(TENNIS, folds=2, shuffle=False).leaves == sum(fold_leaf_counts) / 2
    uniform_report = id3.fit(build_rows(y="NY")).evaluate(build_rows(y="NY" * 50))
    assert round(uniform_report.margin, 4) == 0.0962


def test_labels_keep_type_and_evaluate_matches_across_types():
    integer_rows, string_rows = build_rows(a="pq", y=[0, 1]), parse_rows("a,y\np,0\nq,1\nq,NA")
    assert repr(id3.fit(integer_rows).predict({"a": "q"})) == "1"
    assert id3.fit(integer_rows).evaluate(string_rows).accuracy == 1
    assert id3.fit(string_rows).evaluate(integer_rows).accuracy == 1


@pytest.mark.parametrize(
    "rows, message",
    [([], "no rows"), ([{"a": "p"}], "'y'"), (parse_rows("a,y\np,yes"), "no label.*'N', 'Y'")],
)
def test_evaluate_rejects_rows_without_usable_labels(rows, message):
    with expect_error(message):
        id3.fit(parse_rows("a,y\np,Y\nq,N")).evaluate(rows)


@pytest.mark.parametrize(
    "options", [{}, {"prune": True, "balance": True}, {"max_depth": 1, "ignore": ["x"]}]
)
def test_cross_validate_equals_fit_and_evaluate_per_fold(options):
    rows, expected = generate_noisy_rows(300, 3, 1), Counter()
    for start in range(0, 300, 100):
        tree = id3.fit(rows[:start] + rows[start + 100 :], **options)
        expected += tree.evaluate(rows[start : start + 100]).confusion
    assert id3.cross_validate(iter(rows), folds=3, shuffle=False, **options).confusion == expected


def test_folds_are_stratified_and_deterministic():
    rows = build_rows(a="p" * 10 + "q" * 10, y="N" * 10 + "Y" * 10)
    assert id3.cross_validate(rows, folds=2).accuracy == 1
    assert id3.cross_validate(rows, folds=2, shuffle=False).accuracy == 0
    reports = [id3.cross_validate(PENGUINS, "sex", seed=seed).confusion for seed in (0, 0, 1)]
    assert reports[0] == reports[1] != reports[2]


def test_cross_validate_does_not_leak_test_labels():
    rows = generate_bit_rows(400, 16, lambda bits: 0, flip_probability=0.5)
    assert compute_accuracy(id3.fit(rows), rows) > 0.99
    assert id3.cross_validate(rows).accuracy < 0.6


@pytest.mark.parametrize("folds", [1, 15, 2.5])
def test_cross_validate_rejects_invalid_fold_count(folds):
    with expect_error("folds"):
        id3.cross_validate(TENNIS, folds=folds)


def generate_patient_rows(patient_count, get_visit_count):
    """Generate `get_visit_count(patient)` identical rows per patient, with a random label."""
    rng, rows = random.Random(0), []
    for patient in range(patient_count):
        measurement, label = rng.random(), rng.choice("NY")
        rows += [{"who": patient * 7, "x": measurement, "y": label}] * get_visit_count(patient)
    return rows


def assign_grouped_folds(rows, fold_count, seed=0):
    """Return the encoded dataset and each labeled row's fold index, grouping by "who"."""
    table = id3._read_table(rows, "y", lambda name: True)
    data = id3._encode_dataset(table, id3._FitOptions(), "who")
    folds = id3._FoldSplitter(fold_count, True, seed, "who").split_dataset(data)
    return data, [is_tested.index(1) for is_tested in zip(*folds)]


def test_grouped_cross_validation_prevents_leakage_within_groups(run_cli):
    rows = generate_patient_rows(100, lambda patient: 5)
    assert id3.cross_validate(rows, ignore=["who"]).accuracy > 0.95
    report = id3.cross_validate(rows, group="who")
    assert report.accuracy < 0.65
    assert id3.cross_validate(rows, group="who", attributes=["x"]).confusion == report.confusion
    Path("t.json").write_text(json.dumps(rows))
    for source in "t.json", write_csv_table(Path(), rows):
        ignore = "" if source == "t.json" else "--ignore n"
        assert str(report) in run_cli(f"{source} --cv 10 --group WHO {ignore} -o m.json").out
        assert id3.load("m.json").attributes == ["x"]


def test_grouped_folds_keep_groups_intact_and_are_shuffled_and_balanced():
    rows = [{"who": 0, "x": 1, "y": None}, *generate_patient_rows(40, lambda patient: 1 + patient)]
    rows += [{"who": "7", "x": 1, "y": "N"}, *[{"who": None, "x": 1, "y": "N"}] * 30]
    data, fold_indices = assign_grouped_folds(rows, 5)
    group_fold_pairs = {
        (row["who"] and int(row["who"]), fold) for row, fold in zip(rows[1:], fold_indices)
    }
    assert Counter(group for group, _ in group_fold_pairs) == {
        **{7 * n: 1 for n in range(40)},
        None: 5,
    }
    assert set(Counter(fold_indices).values()) <= {170, 171}
    assert (
        fold_indices == assign_grouped_folds(rows, 5)[1] != assign_grouped_folds(rows, 5, seed=1)[1]
    )
    assert [column.name for column in data.columns] == ["x"]


@pytest.mark.parametrize("seed", range(5))
def test_grouped_folds_are_stratified_by_class(seed):
    rows = [{"who": n // 2, "x": 1, "y": "NY"[n < 20]} for n in range(80)]
    _, fold_indices = assign_grouped_folds(rows, 10, seed)
    class_counts = Counter((fold, row["y"]) for fold, row in zip(fold_indices, rows, strict=True))
    assert [(class_counts[fold, "N"], class_counts[fold, "Y"]) for fold in range(10)] == [
        (6, 2)
    ] * 10


@pytest.mark.parametrize(
    "options, message",
    [
        ({"group": "Wind", "shuffle": False}, "shuffle"),
        ({"group": "Wind", "folds": 3}, "3 folds need as many groups.*has 2"),
        ({"group": "Wnd"}, "nearest is 'Wind'"),
        ({"group": "Play", "folds": 2}, "cannot be the target"),
        ({"group": "Wind", "attributes": ["Wind"]}, "remove it from attributes"),
        ({"group": ["Wind"]}, "one column"),
    ],
)
def test_cross_validate_rejects_invalid_group(options, message):
    with expect_error(message):
        id3.cross_validate(TENNIS, **options)


def test_na_token_in_numeric_group_column_is_missing():
    _, fold_indices = assign_grouped_folds(parse_rows("who,x,y\n1,1,a\n1,2,b\nNA,3,a\nNA,4,b"), 3)
    assert sorted(Counter(fold_indices).values()) == [1, 1, 2]


@pytest.mark.parametrize(
    "flags, expected_text",
    [
        ("--group Wind", "--cv"),
        ("--group Wind --cv 2 --in-order", "--in-order"),
        ("--group Wind --cv 3", "groups"),
        ("--group Wnd --cv 2", "'Wind'"),
        ("--cv 15", "rows"),
        ("--by-leaf --probability Maybe", "'Maybe'"),
        ("--by-leaf --test absent.csv", "absent.csv"),
        ("--by-leaf --predict tennis.csv", "--predict"),
        ("--leaf", "sql"),
        ("--leaf -o tree.h", "sql"),
        ("--leaf --format sql --probability Yes", "not both"),
    ],
)
def test_cli_rejects_invalid_class_group_or_flag_before_training(
    run_cli, monkeypatch, flags, expected_text
):
    monkeypatch.setattr(
        id3, "_train_model", lambda *_: pytest.fail("training started before validation")
    )
    result = run_cli(f"tennis.csv {flags}")
    assert_cli_error(result, expected_text)
    assert result.err.count("\n") == 1


def test_report_contains_precision_and_recall_per_class():
    report = id3.fit(parse_rows("a,y\np,Y\nq,N\nr,M")).evaluate(parse_rows("a,y\np,Y\np,N\nr,N"))
    assert report.precision == {"M": 0, "N": None, "Y": 0.5}
    assert report.recall == {"M": None, "N": 0, "Y": 1}


@pytest.mark.parametrize("train_function", [id3.fit, id3.cross_validate])
def test_excluded_columns_emit_single_warning(train_function, recwarn):
    rows = [{"id": n, "name": f"n{n}x", **row} for n, row in enumerate(TENNIS)]
    train_function(rows, ignore=["id", "name"])
    train_function(rows, attributes=["id"])
    train_function(rows)
    (warning,) = recwarn
    assert re.search("'id', 'name'.*keep.*ignore", str(warning.message))
    assert (warning.category, warning.filename) == (UserWarning, __file__)


def test_evaluate_warns_about_unseen_values():
    with pytest.warns(UserWarning, match="1 row.*'Outlook'.*'Fog'") as recorded_warnings:
        id3.fit(TENNIS).evaluate([{"Outlook": "Fog", "Play": "No"}])
    assert recorded_warnings[0].filename == __file__


def test_report_interval_is_wilson_interval():
    report = id3.fit(build_rows(y="Y")).evaluate(build_rows(y="Y" * 42 + "N" * 2))
    assert report.interval == pytest.approx((0.8487, 0.9874), abs=1e-4)
    assert report.margin == (report.interval[1] - report.interval[0]) / 2
    assert "84.9% to 98.7%" in str(report)


@pytest.mark.parametrize("group_count, group_size", [(40, 25), (200, 1)])
def test_interval_covers_true_accuracy_in_at_least_90_of_100_runs(group_count, group_size):
    rng, covered_count = random.Random(0), 0
    for _ in range(100):
        rows = []
        for patient in range(group_count):
            is_ill, is_correct = rng.random() < 0.5, rng.random() < 0.75
            rows += [{"who": patient, "test": "np"[is_ill == is_correct], "y": is_ill}] * group_size
        options = {"group": "who"} if group_size > 1 else {"ignore": "who"}
        low, high = id3.cross_validate(rows, folds=5, **options).interval
        covered_count += low <= 0.75 <= high
    assert 90 <= covered_count < 100


def test_effective_sample_size_is_group_count_at_zero_variance_and_at_most_row_count():
    def compute_interval(labels):
        return id3.fit(build_rows(y="Y")).evaluate(build_rows(y=labels)).interval

    perfect = [{"who": n // 5, "a": "pq"[n % 2], "y": n % 2} for n in range(50)]
    assert id3.cross_validate(perfect, group="who").interval == compute_interval("Y" * 10)
    # Nearly every group has the same accuracy, so the variance is below that of independent rows.
    labels = "YYYYN" * 9 + "YYYYY"
    even = [{"who": n // 5, "y": label} for n, label in enumerate(labels)]
    assert id3.cross_validate(even, group="who").interval == compute_interval(labels)


def test_labels_match_classes_as_categories_do():
    tree, rows = id3.fit(build_rows(a="pq", y=["Yes", "No"])), build_rows(a="pq", y=["yes", "No"])
    assert tree.evaluate(rows).accuracy == 1
    assert [leaf["new_rate"] for leaf in tree.by_leaf(rows)] == [1, 1]
    for method in tree.evaluate, tree.by_leaf:
        with pytest.warns(UserWarning, match="no class 'Maybe'"):
            method([*rows, {"a": "p", "y": "Maybe"}])
    exact_tree = id3.fit(build_rows(a="pq", y=["AA", "aa"]))
    assert exact_tree.evaluate(build_rows(a="pqq", y=["AA", "aa", "Aa"])).accuracy == 2 / 3


def test_report_never_rounds_to_0_or_100_percent():
    report = id3.fit(build_rows(y="Y")).evaluate(build_rows(y="Y" * 2500 + "N"))
    assert "Accuracy 99.960%" in str(report)
    assert repr(report) == "<id3.Report: accuracy 99.960%, baseline 99.960%>"
    assert re.findall(r"100\.0%", str(report)) == ["100.0%"]  # Only the recall of Y is exact.


def test_single_class_target_is_noted(run_cli):
    result = run_cli("t.csv --cv 5", {"t.csv": join_lines("a,y", ["p,Y\nq,Y"] * 5)})
    assert "one class" in result.err
    assert "one class" in result.out


def test_cli_cross_validation_prints_three_most_important_attributes(run_cli):
    output = run_cli("tennis.csv --cv 2").out
    assert "Most important attributes: Humidity 36.9%, Wind 36.9%, Outlook 26.2%\n" in output


@pytest.mark.parametrize(
    "options", [{}, {"prune": True, "costs": {"c1": 3}}, {"group": "shop", "ignore": "step"}]
)
def test_parallel_cross_validation_gives_the_serial_report(options):
    rows = generate_noisy_rows(300, 3, 0)
    assert vars(id3.cross_validate(rows, jobs=3, **options)) == vars(
        id3.cross_validate(rows, **options)
    )


def test_parallel_cross_validation_accepts_a_frame_and_every_attribute_type(frame_library):
    rows = [row | {"n": 3} for row in generate_signup_rows(200)]
    options = {"frequency": "n", **SIGNUP_OPTIONS}
    report = id3.cross_validate(frame_library.DataFrame(rows), jobs=2, **options)
    assert vars(report) == vars(id3.cross_validate(rows, **options))


@pytest.mark.parametrize("command", [["-m", "id3"], ["id3.py"]])
def test_jobs_flag_works_in_a_copied_file(tmp_path, command):
    shutil.copy(PROJECT_DIRECTORY / "id3.py", tmp_path)
    arguments = [sys.executable, *command, PENGUINS_CSV, "--target", "species", "--cv", "5"]
    output = run_process([*arguments, "--jobs", "2"], cwd=tmp_path).stdout
    assert output == run_process(arguments, cwd=tmp_path).stdout


def test_parallel_cross_validation_in_a_script_needs_a_main_guard(tmp_path):
    shutil.copy(PROJECT_DIRECTORY / "id3.py", tmp_path)
    call = f"print(id3.cross_validate({TENNIS!r}, jobs=2))"
    (tmp_path / "guarded.py").write_text(f"import id3\nif __name__ == '__main__': {call}")
    (tmp_path / "unguarded.py").write_text(f"import id3\n{call}")
    output = run_process([sys.executable, tmp_path / "guarded.py"]).stdout
    assert output == f"{id3.cross_validate(TENNIS)}\n"
    command = [sys.executable, tmp_path / "unguarded.py"]
    result = run_process(command, check=False, stderr=subprocess.PIPE)
    assert re.search(r"^id3.Error: .*__name__ == '__main__'", result.stderr, re.MULTILINE)


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, MemoryError])
def test_exception_stops_busy_workers(error_type):
    with pytest.raises(error_type), id3._open_workers(2) as map_function:
        next(map_function(time.sleep, [0, TIMEOUT_SECONDS, TIMEOUT_SECONDS]))
        workers = multiprocessing.active_children()
        raise error_type
    assert workers
    assert all(multiprocessing.connection.wait([w.sentinel], TIMEOUT_SECONDS / 4) for w in workers)


def test_invalid_jobs_is_rejected(run_cli):
    with expect_error("jobs must be an integer of at least 1"):
        id3.cross_validate(TENNIS, jobs=-1)
    assert_cli_error(run_cli("tennis.csv --cv 2 --jobs 0"), "--jobs must be")
    assert_cli_error(run_cli("tennis.csv --jobs 2"), "add --cv")


# === Serialization ===

# Compatibility fixture written by release 1.0.0. Do not edit: later releases must load it.
FORMAT_1_MODEL = """{
"format": 1,
"target": "y",
"classes": [0, true, "é"],
"attributes": ["x", "colour", "code", "z"],
"numeric": ["x", "z"],
"optional": ["z"],
"missing": ["n.a."],
"notes": ["Skipped 1 row with no label."],
"options": {"max_depth": null, "min_split": 2, "prune": true, "balance": true, "lookahead": 1},
"nodes": [
{"attribute": "x", "threshold": 2.5, "branches": [["<="], [">"], [null]]},
{"attribute": "colour", "threshold": null, "branches": [["pink", "red"], ["blue", null]]},
{"counts": [[0, 20]]},
{"counts": [[0, 3], [1, 2]]},
{"attribute": "code", "threshold": null, "branches": [[false], [7], [8.5], [null]]},
{"counts": [[0, 1]]},
{"counts": [[1, 1]]},
{"counts": [[2, 1]]},
{"attribute": "z", "threshold": -0.1, "branches": [["<=", null], [">"]]},
{"counts": [[2, 4]]},
{"counts": [[0, 5]]},
{"attribute": "z", "threshold": 0.0, "branches": [["<=", ">"], [null]]},
{"counts": [[1, 1]]},
{"counts": [[2, 2]]}
]}"""


# Compatibility fixture written by release 2.0.0. Do not edit.
FORMAT_2_MODEL = """{
"format": 2,
"target": "y",
"classes": ["a", "b", "c"],
"attributes": ["kg", "rate", "colour"],
"numeric": ["kg", "rate"],
"optional": ["colour"],
"notation": [{"attribute": "kg", "decimal": ",", "thousands": ".", "unit": ""}, {"attribute": "rate", "decimal": "", "thousands": "", "unit": "%"}],
"missing": [-9],
"notes": ["Read 'kg' as decimals, so 1,2 is 1.2; --categorical keeps such text.", "Read 'rate' as percentages, so 12% is 12, not 0.12.", "In 'colour', 'Red' and 'red' are two values: case matters."],
"options": {"max_depth": null, "min_split": 2, "prune": false, "balance": false, "lookahead": 1, "max_leaves": null, "costs": [["c", 2.0]], "criterion": "gain_ratio"},
"nodes": [
{"attribute": "rate", "threshold": 4.5, "branches": [["<="], [">"]]},
{"attribute": "colour", "threshold": null, "branches": [["Blue"], ["Red"], ["red"], [null]]},
{"counts": [[1, 6]]},
{"counts": [[0, 6]]},
{"counts": [[1, 3]]},
{"counts": [[0, 1]]},
{"counts": [[2, 6]]}
]}"""  # noqa: E501


# Compatibility fixture written by release 3.0.0, with a decimal separator per column. Do not edit.
FORMAT_3_MODEL = """{
"format": 3,
"target": "y",
"classes": ["hi", "lo", "mid", "none"],
"attributes": ["a", "b", "fee", "code"],
"numeric": ["a", "b", "fee"],
"optional": [],
"fractional": ["a", "b"],
"exact": ["code"],
"notation": [{"attribute": "a", "decimal": ",", "thousands": "", "unit": ""}, {"attribute": "b", "decimal": ".", "thousands": "", "unit": ""}, {"attribute": "fee", "decimal": "", "thousands": "", "unit": "$"}],
"missing": [-9],
"notes": ["Read 'a' as decimals, so 1,2 is 1.2; --categorical keeps such text.", "In 'code', '07' and '7' are two: case and zeros matter."],
"options": {"max_depth": null, "min_split": 2, "prune": false, "balance": false, "lookahead": 1, "max_leaves": null, "costs": null, "criterion": "gain", "min_leaf": null},
"nodes": [
{"attribute": "a", "threshold": 451.0, "branches": [["<="], [">"], [null]]},
{"counts": [[1, 2]]},
{"attribute": "b", "threshold": 452.0, "branches": [["<="], [">"]]},
{"counts": [[2, 1]]},
{"counts": [[0, 1]]},
{"counts": [[3, 1]]}
]}"""  # noqa: E501


FORMAT_4_MODEL = """{
"format": 4,
"target": "y",
"classes": ["N", "Y"],
"attributes": ["signup", "size"],
"numeric": [],
"optional": [],
"fractional": [],
"exact": [],
"ordered": [["size", ["S", "M", "L"]]],
"dates": ["signup"],
"date_formats": [["signup", "%d/%m/%Y"]],
"frequency": "n",
"notation": [],
"missing": [],
"notes": [],
"options": {"max_depth": null, "min_split": 2, "prune": false, "balance": false, "lookahead": 1, \
"max_leaves": null, "costs": null, "criterion": "gain", "min_leaf": null},
"nodes": [
{"attribute": "signup", "threshold": "2024-03-01", "branches": [["<"], [">="]], "default": 0},
{"attribute": "size", "threshold": null, "branches": [["S", "M"], ["L"]], "default": 0},
{"counts": [[0, 5]]},
{"counts": [[1, 2]]},
{"counts": [[1, 6]]}
]}"""


def test_format_4_model_round_trips():
    tree = id3.loads(FORMAT_4_MODEL)
    assert tree.export("json") == FORMAT_4_MODEL
    rows = build_rows(signup=["01/03/2024", None, "2024-02-29"], size=["S", "L", None], y="YYN")
    assert tree.predict_many(rows) == list("YYN")
    assert tree.evaluate([row | {"n": 3} for row in rows]).confusion.total() == 9


FORMAT_4_DEFAULTS = {"ordered": [], "dates": [], "date_formats": [], "frequency": None}


def test_format_3_model_round_trips_and_keeps_decimal_separator_per_column(run_cli):
    tree = id3.loads(FORMAT_3_MODEL)
    expected_document = json.loads(FORMAT_3_MODEL) | FORMAT_4_DEFAULTS | {"format": 4}
    assert json.loads(tree.export("json")) == expected_document
    test_csv = "a;b\n1,125;1.125\n900,125;1.125\n900,125;900.125\n-9;0.5"
    expected = ["lo", "mid", "hi", "none"]
    assert (
        get_predictions(
            run_cli("m.json --predict n.csv", {"m.json": FORMAT_3_MODEL, "n.csv": test_csv})
        )
        == expected
    )
    assert tree.predict_many(csv.DictReader(test_csv.split("\n"), delimiter=";")) == expected


def test_format_1_model_loads_without_data_loss():
    tree = id3.loads(FORMAT_1_MODEL)
    z_subtree = {"z": {"<= -0.1 or missing": "é", "> -0.1": 0}}
    assert tree.to_dict() == {
        "x": {
            "<= 2.5": {"colour": {"in {pink, red}": 0, "= blue or missing": True}},
            "> 2.5": {"code": {False: 0, 7: True, 8.5: "é", None: z_subtree}},
            None: {"z": {"is not missing": True, None: "é"}},
        }
    }
    assert tree.predict({"x": "n.a."}) == "é"
    assert tree.notes == ["Skipped 1 row with no label."]
    saved, reexported = json.loads(FORMAT_1_MODEL), json.loads(tree.export("json"))
    assert reexported.pop("options").items() >= saved.pop("options").items()
    assert reexported.items() >= (saved | {"format": 4}).items()
    assert id3.loads(tree.export("json")) == tree
    assert [tree.predict({"x": "1%", "colour": c}) for c in ("blue", "BLUE")] == [True, 0]


def test_format_2_model_loads_without_data_loss():
    saved = json.loads(FORMAT_2_MODEL)
    test_rows = [
        {"kg": "1,125", "rate": "3%", "colour": "red"},
        {"kg": "2.500,5", "rate": "30%", "colour": "Blue"},
        {"kg": -9, "rate": 4, "colour": "Blue"},
        {"kg": 1, "rate": 3, "colour": "BLUE"},
        {"kg": 1, "rate": 3, "colour": "Blue"},
        {"kg": 3000, "rate": 4},
    ]
    for tree in id3.loads(FORMAT_2_MODEL), id3.loads(id3.loads(FORMAT_2_MODEL).export("json")):
        assert [tree.predict(row) for row in test_rows] == list("bcbbba")
        probabilities = [round(tree.predict_proba(row)["b"], 3) for row in test_rows]
        assert probabilities == [0.833, 0.048, 0.905, 0.549, 0.905, 0.167]
        reexported = json.loads(tree.export("json"))
        assert reexported.pop("options").items() >= saved["options"].items()
        assert (reexported.pop("fractional"), reexported.pop("exact")) == (["kg"], ["colour"])
        assert reexported | {"format": 2, "options": saved["options"]} == saved | FORMAT_4_DEFAULTS


# Compatibility fixtures: each release's `pickle.dumps(id3.fit(PICKLED_ROWS, missing=[-9]), 4)`.
# Do not edit. Pickles from release 1.0.0 are unsupported, as the README states.
PICKLED_ROWS = build_rows(
    size=[1, 2, 1, 2, 8, 9, 9, -9],
    color=["red", "blue", "blue", "red", "red", "blue", "red", "red"],
    y="abbacccb",
)
PICKLES_BY_RELEASE = {
    "2.0.0": (
        b"\x80\x04\x95\xdd\x01\x00\x00\x00\x00\x00\x00\x8c\x03id3\x94\x8c\x0a_tree_from\x94\x93\x94"
        b"}\x94(\x8c\x06format\x94K\x02\x8c\x06target\x94\x8c\x01y\x94\x8c\x07classes\x94]\x94(\x8c"
        b"\x01a\x94\x8c\x01b\x94\x8c\x01c\x94e\x8c\x0aattributes\x94]\x94(\x8c\x04size\x94\x8c\x05c"
        b"olor\x94e\x8c\x07numeric\x94]\x94h\x0ea\x8c\x08optional\x94]\x94\x8c\x08notation\x94]\x94"
        b"\x8c\x07missing\x94]\x94J\xf7\xff\xff\xffa\x8c\x05notes\x94]\x94\x8c\x07options\x94}\x94("
        b"\x8c\x09max_depth\x94N\x8c\x09min_split\x94K\x02\x8c\x05prune\x94\x89\x8c\x07balance\x94"
        b"\x89\x8c\x09lookahead\x94K\x01\x8c\x0amax_leaves\x94N\x8c\x05costs\x94N\x8c\x09criterion"
        b"\x94\x8c\x04gain\x94u\x8c\x05nodes\x94]\x94(}\x94(\x8c\x09attribute\x94h\x0e\x8c\x09thres"
        b"hold\x94G@\x14\x00\x00\x00\x00\x00\x00\x8c\x08branches\x94]\x94(\x8c\x02<=\x94\x85\x94"
        b"\x8c\x01>\x94\x85\x94N\x85\x94eu}\x94(h(h\x0fh)Nh*]\x94(\x8c\x04blue\x94\x85\x94\x8c\x03r"
        b"ed\x94\x85\x94eu}\x94\x8c\x06counts\x94]\x94K\x01K\x02\x86\x94as}\x94h8]\x94K\x00K\x02"
        b"\x86\x94as}\x94h8]\x94K\x02K\x03\x86\x94as}\x94h8]\x94K\x01K\x01\x86\x94aseu\x85\x94R\x94"
        b"."
    ),
    "3.0.0": (
        b"\x80\x04\x95\x02\x02\x00\x00\x00\x00\x00\x00\x8c\x03id3\x94\x8c\x0a_tree_from\x94\x93\x94"
        b"}\x94(\x8c\x06format\x94K\x03\x8c\x06target\x94\x8c\x01y\x94\x8c\x07classes\x94]\x94(\x8c"
        b"\x01a\x94\x8c\x01b\x94\x8c\x01c\x94e\x8c\x0aattributes\x94]\x94(\x8c\x04size\x94\x8c\x05c"
        b"olor\x94e\x8c\x07numeric\x94]\x94h\x0ea\x8c\x08optional\x94]\x94\x8c\x0afractional\x94]"
        b"\x94\x8c\x05exact\x94]\x94\x8c\x08notation\x94]\x94\x8c\x07missing\x94]\x94J\xf7\xff\xff"
        b"\xffa\x8c\x05notes\x94]\x94\x8c\x07options\x94}\x94(\x8c\x09max_depth\x94N\x8c\x09min_spl"
        b"it\x94K\x02\x8c\x05prune\x94\x89\x8c\x07balance\x94\x89\x8c\x09lookahead\x94K\x01\x8c\x0a"
        b"max_leaves\x94N\x8c\x05costs\x94N\x8c\x09criterion\x94\x8c\x04gain\x94\x8c\x08min_leaf"
        b"\x94Nu\x8c\x05nodes\x94]\x94(}\x94(\x8c\x09attribute\x94h\x0e\x8c\x09threshold\x94G@\x14"
        b"\x00\x00\x00\x00\x00\x00\x8c\x08branches\x94]\x94(\x8c\x02<=\x94\x85\x94\x8c\x01>\x94\x85"
        b"\x94N\x85\x94eu}\x94(h-h\x0fh.Nh/]\x94(\x8c\x04blue\x94\x85\x94\x8c\x03red\x94\x85\x94eu}"
        b"\x94\x8c\x06counts\x94]\x94K\x01K\x02\x86\x94as}\x94h=]\x94K\x00K\x02\x86\x94as}\x94h=]"
        b"\x94K\x02K\x03\x86\x94as}\x94h=]\x94K\x01K\x01\x86\x94aseu\x85\x94R\x94."
    ),
    "4.0.0": (
        b"\x80\x04\x95\x02\x02\x00\x00\x00\x00\x00\x00\x8c\x03id3\x94\x8c\x0a_tree_from\x94\x93\x94"
        b"}\x94(\x8c\x06format\x94K\x03\x8c\x06target\x94\x8c\x01y\x94\x8c\x07classes\x94]\x94(\x8c"
        b"\x01a\x94\x8c\x01b\x94\x8c\x01c\x94e\x8c\x0aattributes\x94]\x94(\x8c\x04size\x94\x8c\x05c"
        b"olor\x94e\x8c\x07numeric\x94]\x94h\x0ea\x8c\x08optional\x94]\x94\x8c\x0afractional\x94]"
        b"\x94\x8c\x05exact\x94]\x94\x8c\x08notation\x94]\x94\x8c\x07missing\x94]\x94J\xf7\xff\xff"
        b"\xffa\x8c\x05notes\x94]\x94\x8c\x07options\x94}\x94(\x8c\x09max_depth\x94N\x8c\x09min_spl"
        b"it\x94K\x02\x8c\x05prune\x94\x89\x8c\x07balance\x94\x89\x8c\x09lookahead\x94K\x01\x8c\x0a"
        b"max_leaves\x94N\x8c\x05costs\x94N\x8c\x09criterion\x94\x8c\x04gain\x94\x8c\x08min_leaf"
        b"\x94Nu\x8c\x05nodes\x94]\x94(}\x94(\x8c\x09attribute\x94h\x0e\x8c\x09threshold\x94G@\x14"
        b"\x00\x00\x00\x00\x00\x00\x8c\x08branches\x94]\x94(\x8c\x02<=\x94\x85\x94\x8c\x01>\x94\x85"
        b"\x94N\x85\x94eu}\x94(h-h\x0fh.Nh/]\x94(\x8c\x04blue\x94\x85\x94\x8c\x03red\x94\x85\x94eu}"
        b"\x94\x8c\x06counts\x94]\x94K\x01K\x02\x86\x94as}\x94h=]\x94K\x00K\x02\x86\x94as}\x94h=]"
        b"\x94K\x02K\x03\x86\x94as}\x94h=]\x94K\x01K\x01\x86\x94aseu\x85\x94R\x94."
    ),
}


@pytest.mark.parametrize("release", PICKLES_BY_RELEASE)
def test_pickle_from_earlier_release_loads_with_same_predictions(release):
    tree = pickle.loads(PICKLES_BY_RELEASE[release])
    assert isinstance(tree, id3.Tree)
    color_subtree = {"color": {"blue": "b", "red": "a"}}
    assert tree.to_dict() == {"size": {"<= 5": color_subtree, "> 5": "c", None: "b"}}
    assert tree.predict_many(PICKLED_ROWS) == [row["y"] for row in PICKLED_ROWS]
    rows = build_rows(size=[1, 2, 8, -9, 1], color=["red", "blue", "red", "red", "green"])
    assert [tree.predict(row) for row in rows] == list("abcba")
    expected = [7 / 9, 1 / 9, 1 / 12, 1 / 6, 7 / 15]
    assert [tree.predict_proba(row)["a"] for row in rows] == pytest.approx(expected)
    assert pickle.loads(pickle.dumps(tree)) == id3.loads(tree.export("json")) == tree


@pytest.mark.parametrize("extension", "txt json py c h sql dot svg".split())
def test_save_infers_format_from_extension(tmp_path, extension):
    format = {"txt": "text", "py": "python", "h": "c"}.get(extension, extension)
    tree = id3.fit(parse_rows("颜色,y\n红,是\n蓝,否"))
    tree.save(tmp_path / f"id3.{extension}")
    assert (tmp_path / f"id3.{extension}").read_text("utf-8") == tree.export(format) + "\n"


def test_failed_save_preserves_existing_file(tmp_path):
    path = tmp_path / "model.json"
    id3.fit(TENNIS).save(path)
    with expect_error("cannot export"):
        id3.fit(build_rows(a=[(1, 2), (3, 4)], y="NY")).save(path)
    with expect_error(".json"):
        id3.fit(TENNIS).save(tmp_path / "model.png")
    assert id3.load(path) == id3.fit(TENNIS)
    assert os.listdir(tmp_path) == ["model.json"]


def test_save_syncs_complete_temporary_file_before_replacing_destination(tmp_path, monkeypatch):
    path, tree = tmp_path / "model.json", id3.fit(TENNIS)
    path.write_text("previous")
    original_fsync, calls = os.fsync, []

    def record_fsync(descriptor):
        status = os.fstat(descriptor)
        calls.append((status.st_ino, status.st_size, path.read_text("utf-8")))
        original_fsync(descriptor)

    monkeypatch.setattr(os, "fsync", record_fsync)
    tree.save(path)
    assert (path.stat().st_ino, path.stat().st_size, "previous") in calls
    assert id3.load(path) == tree


@pytest.mark.skipif(os.name != "posix", reason="requires POSIX symlinks and file modes")
def test_save_preserves_file_mode_and_follows_symlink(tmp_path):
    (tmp_path / "real.json").touch(0o600)
    (tmp_path / "link.json").symlink_to("real.json")
    id3.fit(TENNIS).save(tmp_path / "link.json")
    assert id3.load(tmp_path / "real.json").leaves == 5
    assert (tmp_path / "real.json").stat().st_mode & 0o777 == 0o600


# Each case is (substring of FORMAT_1_MODEL, replacement, expected error pattern).
INVALID_MODEL_EDITS = {
    "truncated": ("]}\n]}", "", "not JSON"),
    "excessive nesting": (FORMAT_1_MODEL, "[" * 100_000, "not JSON"),
    "top-level array": (FORMAT_1_MODEL, "[]", "no key 'format'"),
    "newer format": ('"format": 1', '"format": 5', "format 5.*newer"),
    "non-integer format": ('"format": 1', '"format": true', "'format'"),
    "misspelled key": ('"classes"', '"clases"', "no key 'classes'"),
    "misspelled option": ('"prune"', '"prun"', "'options' has the unknown key 'prun'"),
    "misspelled split key": ('"threshold": 2.5', '"treshold": 2.5', "node 0.*'threshold'"),
    "misspelled leaf key": ('"counts": [[0, 20]]', '"count": [[0, 20]]', "node 2.*'counts'"),
    "unknown attribute": ('"attribute": "code"', '"attribute": "cod"', "node 4.*'cod'"),
    "misspelled attribute name": ('"optional": ["z"]', '"optional": ["Z"]', "'optional' has 'Z'"),
    "not a list": ('"numeric": ["x", "z"]', '"numeric": "x"', "'numeric' must be a list"),
    "target as attribute": ('"target": "y"', '"target": "x"', "'target' is also"),
    "NaN threshold": ("2.5", "NaN", "node 0.*'threshold'"),
    "fractional count": ("[[0, 20]]", "[[0, 20.5]]", "node 2.*'counts'"),
    "unknown class": ("[[0, 20]]", "[[3, 20]]", "'classes'"),
    "missing subtree": ('{"counts": [[0, 20]]},', "", "node 0.*'x'.*subtree is missing"),
    "extra node": ('"nodes": [', '"nodes": [{"counts": [[0, 1]]},', "node 1.*unreachable"),
}


@pytest.mark.parametrize("case", INVALID_MODEL_EDITS)
def test_loads_reports_key_or_node_of_invalid_model(case):
    old, new, message = INVALID_MODEL_EDITS[case]
    with expect_error(f"cannot load the model: .*{message}"):
        id3.loads(FORMAT_1_MODEL.replace(old, new))


def test_cli_model_error_names_json_key_instead_of_flag(run_cli):
    result = run_cli(
        "m.json", {"m.json": FORMAT_1_MODEL.replace('"min_split": 2', '"min_split": 0')}
    )
    assert_cli_error(result, "min_split must be")
    assert "table" not in result.err


def iterate_json_locations(value):
    """Yield every (container, key) pair in the decoded JSON `value`, recursively."""
    keys = (
        range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
    )
    for key in keys:
        yield value, key
        yield from iterate_json_locations(value[key])


JSON_EDGE_VALUES = [None, True, 0, -1, 2, 10**400, 1.5, math.nan, "", "x", "<=", "\ud800"]
JSON_EDGE_VALUES += [[], {}, [[]], [None], [[0, 1]], {"counts": [[0, 1]]}]


@settings(max_examples=scale_example_count(1000))
@given(st.data())
def test_mutated_model_loads_as_usable_tree_or_raises_error(data):
    texts = [FORMAT_1_MODEL, FORMAT_2_MODEL, FORMAT_3_MODEL, FORMAT_4_MODEL]
    model = json.loads(data.draw(st.sampled_from(texts)))
    container, key = data.draw(st.sampled_from(list(iterate_json_locations(model))))
    replacement = data.draw(st.sampled_from([..., *JSON_EDGE_VALUES]))
    container.pop(key) if replacement is ... else container.__setitem__(key, replacement)
    try:
        tree = id3.loads(json.dumps(model))
    except id3.Error as error:
        assert str(error).startswith("cannot load the model")
        return
    assert all(tree.export(format) for format in EXPORT_FORMATS)
    assert tree.importances() is not None
    row = dict.fromkeys(tree.attributes, 1) | dict.fromkeys(model.get("dates", ()), "2024-03-01")
    assert tree.predict(row) in tree.predict_proba(row)
    assert tree.explain(row)


def test_load_rejects_model_over_size_limit(tmp_path):
    with open(tmp_path / "huge.json", "wb") as file:
        file.truncate(256 * 2**20 + 1)
    with expect_error("limit is 256 MiB"):
        id3.load(tmp_path / "huge.json")


@pytest.mark.parametrize(
    "model, row, expected_counts",
    [
        (FORMAT_1_MODEL, {"x": 3, "code": "other"}, None),
        (FORMAT_2_MODEL, {"rate": None, "colour": "Blue"}, [7, 9, 6]),
        (FORMAT_3_MODEL, {"a": 900, "b": None}, [1, 0, 1, 0]),
    ],
    ids=["format 1", "format 2", "format 3"],
)
def test_model_in_earlier_format_has_no_default_branch(model, row, expected_counts):
    for tree in id3.loads(model), id3.loads(id3.loads(model).export("json")):
        assert {node.default for node in iterate_nodes(tree.root)} == {None}
        assert tree.apply([row]) == [None]
        if expected_counts:
            total, prior = sum(expected_counts) + 1, 1 / len(expected_counts)
            expected = [(count + prior) / total for count in expected_counts]
            assert list(tree.predict_proba(row).values()) == expected
        assert_matches_predict(run_python(tree, [row]), tree, [row])


@pytest.mark.parametrize("default", [-1, 2, True, None, "0"])
def test_loads_rejects_invalid_default_branch(default):
    model = json.loads(id3.fit(build_rows(x=[1, 2], y="NY")).export("json"))
    model["nodes"][0]["default"] = default
    with expect_error("node 0.*'default'"):
        id3.loads(json.dumps(model))


# === Split trace ===


def test_steps_reports_gains_and_ties():
    steps = id3.fit(TENNIS).steps(TENNIS)
    assert all(
        text in steps
        for text in ("0.9403", "0.2467  Outlook, conditional entropy 0.6935", "0.0292  Temperature")
    )
    rows = [{"id": n, "x": n > 4 and 2 or 1, "b": "pq"[n > 4], "y": n > 4} for n in range(10)]
    steps = id3.fit(rows).steps(rows)
    assert all(text in steps for text in ("Numeric columns: x", "'id'", "x at 1.5", "tie with b"))


def test_steps_reports_branches_of_rejected_candidates():
    expected = """  gain 0.0481  Wind, conditional entropy 0.8922
      = Strong (6 rows: No 3, Yes 3), entropy 1.0000
      = Weak (8 rows: No 2, Yes 6), entropy 0.8113"""
    assert expected in id3.fit(TENNIS).steps(TENNIS)


def test_steps_suggests_categorical_for_low_cardinality_integers():
    integer_rows, fractional_rows = build_rows(x=[1, 2, 3], y="NYN"), build_rows(
        x=[1, 2.5, 3], y="NYN"
    )
    assert "categorical" in id3.fit(integer_rows).steps(integer_rows)
    assert "textbook" not in id3.fit(integer_rows).steps(integer_rows)
    assert "categorical" not in id3.fit(fractional_rows).steps(fractional_rows)


@given(tables(), FIT_OPTIONS)
def test_steps_reports_split_of_every_internal_node(rows, options):
    tree = id3.loads(id3.fit(rows * 5, **options).export("json"))
    splits = [n["attribute"] for n in json.loads(tree.export("json"))["nodes"] if "attribute" in n]
    assert re.findall(r"split on (\w)", tree.steps(rows * 5)) == splits


def test_steps_reports_highest_score_for_selected_pruned_split():
    steps = id3.fit(PENGUINS, "species", prune=True).steps(PENGUINS)
    nodes = [block for block in steps.split("\n\n") if "split on" in block]
    for block in nodes:
        scores = {n: float(m) for n, m in re.findall(r"gain \S+  (\w+).*score ([\d.]+)", block)}
        assert f"split on {max(scores, key=scores.get)}" in block
    assert nodes


@pytest.mark.parametrize(
    "training_rows, other_rows",
    [
        (TENNIS, TENNIS[1:]),
        (TENNIS, [{**row, "Outlook": "Fog"} for row in TENNIS]),
        (build_rows(x=[1, 3], y="NY"), build_rows(x=[100, 300], y="NY")),
        (build_rows(a="pq", y="NY"), build_rows(a="rs", y="NY")),
        (build_rows(a="pq", y="NY"), build_rows(a="pq", y="AB")),
    ],
)
def test_steps_rejects_rows_other_than_training_rows(training_rows, other_rows):
    with expect_error("learned from"):
        id3.fit(training_rows).steps(other_rows)


@pytest.mark.parametrize(
    "rows, options, reason",
    [
        (TENNIS, {"max_depth": 1}, "it is at max_depth (1)"),
        (TENNIS, {"min_split": 6}, "fewer rows than min_split (6)"),
        (TENNIS, {"min_leaf": 8}, "too few rows for two leaves of min_leaf (8)"),
        (build_rows(a="p" * 9 + "q", y="N" * 9 + "Y"), {"min_leaf": 2}, "both children min_leaf"),
        (build_rows(a="pp", y="NY"), {}, "rows are equal in every attribute"),
        (TENNIS, {"prune": True}, "no split is significant"),
        (generate_graded_rows(300, 2, 1), {"prune": True}, "pruning removed its subtree"),
        (TENNIS * 20, {"max_leaves": 2}, "max_leaves (2) removed its subtree"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_steps_names_stopping_rule_of_impure_leaf(rows, options, reason):
    assert reason in id3.fit(rows, **options).steps(rows)


def test_steps_blames_max_leaves_only_for_subtrees_that_it_removed():
    rows = generate_graded_rows(300, 2, 1)
    assert "max_leaves" not in id3.fit(rows, max_leaves=1000).steps(rows)


# === Code export ===
#
# A runner takes (tree, rows, directory) and returns (label, class probabilities) for each row.


def run_predict(tree, rows, directory=None):
    return [(tree.predict(row), list(tree.predict_proba(row).values())) for row in rows]


def run_json(tree, rows, directory=None):
    loaded = id3.loads(tree.export("json"))
    assert loaded == tree
    assert loaded.export("json") == tree.export("json")
    return run_predict(loaded, rows)


def run_python(tree, rows, directory=None):
    module = {}
    exec(tree.export("python"), module)
    exported = types.SimpleNamespace(**module)
    assert all(list(exported.predict_proba(row)) == tree.classes for row in rows[:1])
    return run_predict(exported, rows)


def run_interpreter(command, tree, rows, directory):
    """Run the Python export of `tree` on `rows` with the external interpreter `command`."""
    (directory / "tree.py").write_text(tree.export("python"), "utf-8")
    (directory / "main.py").write_text(
        f"from tree import *\ninf = float('inf')\nfor row in {rows!r}:\n"
        "    print(CLASSES.index(predict(row)), *map(predict_proba(row).get, CLASSES))\n",
        "utf-8",
    )
    return run_and_parse_predictions(tree, [*command, "main.py"], directory)


def run_micropython(tree, rows, directory):
    return run_interpreter(["micropython", "-X", "heapsize=64M"], tree, rows, directory)


@functools.cache
def get_old_python():
    """Return the interpreter path in ID3_TEST_OLD_PYTHON, after asserting that it is 3.9."""
    executable = os.environ["ID3_TEST_OLD_PYTHON"]
    assert run_process([executable, "--version"]).stdout.startswith("Python 3.9.")
    return executable


def run_old_python(tree, rows, directory):
    # -B prevents stale bytecode when a test rewrites tree.py within one second.
    return run_interpreter([get_old_python(), "-B"], tree, rows, directory)


def run_and_parse_predictions(tree, command, directory):
    """Run `command` and parse each output line as a class index followed by probabilities."""
    records = map(str.split, run_process(command, cwd=directory).stdout.splitlines())
    return [
        (tree.classes[int(label)], list(map(float, probabilities)))
        for label, *probabilities in records
    ]


def build_select_list(tree, format="sql"):
    """Return SQL expressions for the label and each class probability, joined by commas."""
    probabilities = [tree.export(format, probability=label) for label in tree.classes]
    return ", ".join([tree.export(format), *probabilities])


def query_sqlite(select_list, rows, column_type=""):
    """Evaluate `select_list` on `rows` in SQLite, declaring every column as `column_type`."""
    names = ['"' + name.replace('"', '""') + f'" {column_type}' for name in rows[0]]
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"create table data ({','.join(names)})")
        cells = [[row[name] for name in rows[0]] for row in rows]
        database.executemany(f"insert into data values ({','.join('?' * len(names))})", cells)
        return database.execute(f"select {select_list} from data as t").fetchall()


def run_sql(tree, rows, directory=None, column_type=""):
    return [
        (label, probabilities)
        for label, *probabilities in query_sqlite(build_select_list(tree), rows, column_type)
    ]


def run_c(tree, rows, directory, compiler=("gcc", "-std=c99"), number_type=None):
    """Compile and run the C export, mapping names to C identifiers through its comments."""
    code = tree.export("c")
    literal = r'// ("(?:[^"\\]|\\.)*")$'

    def parse_identifiers(pattern, text):
        matches = re.findall(pattern + literal, text, re.MULTILINE)
        return {eval(string.replace("\\?", "?")): name for name, string in matches}

    fields = parse_identifiers(r"^    (\w+ \w+); ", code)
    enums = iter(
        parse_identifiers(r"^    (\w+) = \d+,? ", block) for block in code.split("\nenum {\n")[1:]
    )
    constants = {name: next(enums) for name, field in fields.items() if field.startswith("int")}
    assert (
        list(parse_identifiers(r"^    (\w+) = \d+,? ", code.split("\nenum {\n")[0])) == tree.classes
    )

    def format_cell(name, cell):
        if name in constants:
            return "ID3_MISSING" if cell is None else constants[name].get(cell, "ID3_UNKNOWN")
        if fields[name].startswith("long"):
            return (
                str((datetime.date.fromisoformat(cell[:10]) - EPOCH).days)
                if cell
                else "ID3_UNDATED"
            )
        return "ID3_NAN" if cell is None else f"(ID3_NUMBER){cell}".replace("inf", "(1.0 / 0.0)")

    structs = (
        "{" + (",".join(format_cell(n, row[n]) for n in fields) or "0") + "}" for row in rows
    )
    (directory / "tree.h").write_text(code + "\n", "utf-8")
    (directory / "main.c").write_text(f"""#include <stdio.h>
        {f"#define ID3_NUMBER {number_type}" if number_type else ""}
        #include "tree.h"
        int main(void) {{
            struct id3_row rows[] = {{{",".join(structs)}}};
            for (int i = 0; i < {len(rows)}; i++) {{
                printf("%d", (int)id3_predict(rows + i));
                for (int c = 0; c < {len(tree.classes)}; c++)
                    printf(" %.9g", (double)id3_probability(rows + i, (enum id3_class)c));
                printf("\\n");
            }}
        }}\n""")
    run_process([*compiler, *STRICT_COMPILER_FLAGS, "main.c", "-o", "main"], cwd=directory)
    return run_and_parse_predictions(tree, ["./main"], directory)


def run_cpp(tree, rows, directory):
    return run_c(tree, rows, directory, ("g++", "-std=c++11"))


def run_clang(tree, rows, directory):
    c_predictions = run_c(tree, rows, directory, ("clang", "-std=c99"))
    assert run_c(tree, rows, directory, ("clang++", "-std=c++11", "-xc++")) == c_predictions
    return c_predictions


def get_adjacent_floats(threshold):
    return [math.nextafter(threshold, direction) for direction in (-math.inf, threshold, math.inf)]


def get_nearby_floats(threshold):
    """Return `threshold` and floats 4 ULPs away: MicroPython can misparse a literal by 1 ULP."""
    return [threshold + ulp_count * math.ulp(threshold) for ulp_count in (-4, 0, 4)]


def generate_boundary_rows(tree, rows, get_neighbors=get_adjacent_floats, missing=(None,)):
    """Return `rows` plus copies with one cell missing, unseen, or at or next to a threshold."""
    boundary_rows = list(rows)
    for node_index, node in enumerate(json.loads(tree.export("json"))["nodes"]):
        if "attribute" in node:
            cells = (
                ["unseen", None]
                if node["threshold"] is None
                else [*get_neighbors(node["threshold"]), *missing]
            )
            base_rows = rows[node_index % 3 :: 3][:10]
            boundary_rows += [
                {**row, node["attribute"]: cell} for cell in cells for row in base_rows
            ]
    if None in missing:  # Several cells of one row are missing, whether or not training had any.
        rng = random.Random(0)
        for row in rows[:20]:
            boundary_rows.append(row | {n: None for n in tree.attributes if rng.random() < 0.5})
    return boundary_rows


def assert_matches_predict(predictions, tree, rows):
    """Assert that `predictions` has the labels and probabilities that `tree` gives for `rows`."""
    expected = run_predict(tree, rows)
    assert [label for label, _ in predictions] == [label for label, _ in expected]
    probabilities = [
        probability for _, row_probabilities in expected for probability in row_probabilities
    ]
    assert [p for _, row_probabilities in predictions for p in row_probabilities] == pytest.approx(
        probabilities, rel=2e-7
    )


def is_routed_to_leaf(tree, row):
    return tree.apply([row]) != [None]


def assert_correct_or_null(predictions, tree, rows, *, required_indices):
    """Assert that each of the SQL `predictions` either matches `tree` or is entirely NULL.

    The rows at `required_indices` must not be NULL.
    """
    assert [index for index in required_indices if predictions[index][0] is None] == []
    non_null_pairs = [
        (prediction, row) for prediction, row in zip(predictions, rows) if prediction[0] is not None
    ]
    assert len(predictions) == len(rows)
    assert_matches_predict(
        [prediction for prediction, _ in non_null_pairs], tree, [row for _, row in non_null_pairs]
    )
    assert {p for label, probabilities in predictions if label is None for p in probabilities} <= {
        None
    }


def assert_sql_matches_predict(predictions, tree, rows):
    """Assert that SQL `predictions` match `tree`, and are NULL only if a row reaches no leaf."""
    # The loop below checks exactly which rows are NULL.
    assert_correct_or_null(predictions, tree, rows, required_indices=[])
    for (label, _), row in zip(predictions, rows):
        is_infinite = any(isinstance(cell, float) and cell > 1e308 for cell in row.values())
        if not is_infinite:
            assert (label is not None) == is_routed_to_leaf(tree, row), row


def assert_export_matches_predict(runner, tree, rows, directory):
    """Assert that `runner` matches `tree` on `rows` and on their boundary variants."""
    rows = generate_boundary_rows(
        tree, rows, get_nearby_floats if runner is run_micropython else get_adjacent_floats
    )
    check = assert_sql_matches_predict if runner is run_sql else assert_matches_predict
    check(runner(tree, rows, directory), tree, rows)


def force_c_lookup_tables(is_enabled):
    """Return a context in which, if `is_enabled`, the C export uses lookup tables at any size."""
    return mock.patch.object(id3, "_MAX_IF_LEAVES", 0) if is_enabled else contextlib.nullcontext()


def get_labels(predictions):
    """Return the labels from a runner's `predictions`."""
    return [label for label, _ in predictions]


GCC_RUNNER = pytest.param(run_c, marks=require_executable("gcc"))
C_RUNNERS = [GCC_RUNNER]
if IS_THOROUGH:
    C_RUNNERS += [pytest.param(run_cpp, marks=require_executable("g++"))]
    C_RUNNERS += [pytest.param(run_clang, marks=require_executable("clang"))]
MICROPYTHON_RUNNER = pytest.param(run_micropython, marks=require_executable("micropython"))
OLD_PYTHON_RUNNER = pytest.param(
    run_old_python,
    marks=pytest.mark.skipif(
        not os.environ.get("ID3_TEST_OLD_PYTHON"),
        reason="ID3_TEST_OLD_PYTHON is not set to the path of a CPython 3.9 interpreter",
    ),
)
IN_PROCESS_RUNNERS = [run_json, run_python, run_sql]
IN_PROCESS_AND_GCC_RUNNERS = [*IN_PROCESS_RUNNERS, GCC_RUNNER]
PYTHON_RUNNERS = [run_python, MICROPYTHON_RUNNER, OLD_PYTHON_RUNNER]
ALL_RUNNERS = [*IN_PROCESS_RUNNERS, *C_RUNNERS, MICROPYTHON_RUNNER, OLD_PYTHON_RUNNER]
EDGE_CASE_TABLES = tables(
    st.sampled_from(SPECIAL_STRINGS), DOUBLES | st.floats(-9, 9).map(lambda x: round(x, 5))
)


@pytest.mark.parametrize("runner", ALL_RUNNERS)
@settings(max_examples=scale_example_count(50))
@given(
    rows=EDGE_CASE_TABLES,
    prune=st.booleans(),
    weights=st.sampled_from(["", "balance", "costs"]),
    use_lookup_tables=st.booleans(),
    is_reloaded=st.booleans(),
)
def test_exports_match_predict(
    tmp_path_factory, runner, rows, prune, weights, use_lookup_tables, is_reloaded
):
    costs = {rows[0]["y"]: 3} if weights == "costs" else None
    tree = id3.fit(rows * 8, prune=prune, balance=weights == "balance", costs=costs)
    tree = id3.loads(tree.export("json")) if is_reloaded else tree
    with force_c_lookup_tables(use_lookup_tables and tree.leaves > 1):
        assert_export_matches_predict(runner, tree, rows, tmp_path_factory.mktemp("export"))


@pytest.mark.parametrize("runner", C_RUNNERS)
@pytest.mark.parametrize("leaf_count", [32, 33])
def test_c_export_uses_nested_ifs_up_to_32_leaves_and_lookup_tables_above(
    runner, leaf_count, tmp_path
):
    rows = [{"a": "pq"[n < 5], "x": n, "y": "NY"[n % 2] + "pq"[n < 5]} for n in range(leaf_count)]
    tree = id3.fit(rows, missing=[-9])
    assert tree.leaves == leaf_count
    assert_export_matches_predict(runner, tree, [*rows, {"a": "p", "x": -9}], tmp_path)
    has_tables = re.search(r"thresholds\[\]|const void|__asm__", tree.export("c"))
    assert bool(has_tables) == (leaf_count > 32)


def find_indented_matches(code, pattern):
    """Return (indentation level, *groups) for each line of `code` that matches `pattern`."""
    matches = [re.match(f"( *){pattern}", line) for line in code.splitlines()]
    return [(len(match[1]) // 4, *match.groups()[1:]) for match in matches if match]


@pytest.mark.parametrize(
    "format, branch_pattern",
    [("python", "(?:if|else:  #) "), ("c", r"(?:if \(|\} else \{ // )")]
    + [(format, "WHEN (?!.*not a number)") for format in ("sql", "mysql", "spark")],
)
@pytest.mark.parametrize(
    "options", [{}, {"max_leaves": 8}, {"max_depth": 3}], ids=["unpruned", "pruned", "shallow"]
)
def test_code_export_mirrors_text_export_line_by_line(format, branch_pattern, options):
    tree = id3.fit(PENGUINS, "species", missing=["NA"], **options)
    code = re.split(
        r"def _find_leaf|enum id3_class id3_predict|^CASE", tree.export(format), flags=re.M
    )
    code = re.split("^def |^static", code[1], flags=re.M)[0]
    code = re.sub(r"\n +\|\|", " ||", code)  # Joins the lines of a long condition in C.
    text_lines = str(tree).replace("|", " ").splitlines()
    code_lines = find_indented_matches(code, branch_pattern + "(.*)")
    assert len(code_lines) == len(text_lines)
    for line, (depth, condition) in zip(text_lines, code_lines):
        tokens = re.findall(r"[\w.]+|<=|>", re.sub(r":.*|\b(in|is|or|missing)\b", "", line))
        assert depth == 1 + (len(line) - len(line.lstrip())) // 4
        assert re.search(".*".join(map(re.escape, tokens)), condition, re.IGNORECASE)
    assert re.findall(r"leaf (\d+)", code) == [str(n + 1) for n in range(tree.leaves)]


def test_sql_export_of_tennis_tree_has_no_guard_clause():
    assert id3.fit(TENNIS).export("sql").split("\nCASE\n")[1].splitlines() == [
        """    WHEN t."Outlook" = 'Overcast' THEN 'Yes' -- leaf 1: 4 of 4""",
        """    WHEN t."Outlook" = 'Rain' THEN CASE""",
        """        WHEN t."Wind" = 'Strong' THEN 'No' -- leaf 2: 2 of 2""",
        """        WHEN t."Wind" = 'Weak' THEN 'Yes' -- leaf 3: 3 of 3""",
        "    END",
        """    WHEN t."Outlook" = 'Sunny' THEN CASE""",
        """        WHEN t."Humidity" = 'High' THEN 'No' -- leaf 4: 3 of 3""",
        """        WHEN t."Humidity" = 'Normal' THEN 'Yes' -- leaf 5: 2 of 2""",
        "    END",
        "END",
    ]


def test_code_export_omits_unused_helpers():
    categorical_tree, numeric_tree = id3.fit(TENNIS), id3.fit(build_rows(x=[1, 2], y="NY"))
    assert not re.search(
        "_read_number|_NA_TOKENS|_EXACT|_OPTIONAL|32-bit", categorical_tree.export("python")
    )
    assert not re.search("_read_category|_ALIASES|_WEIGHTS", numeric_tree.export("python"))
    assert not re.search("NUMBER|NAN|VALUE", categorical_tree.export("c"))
    assert "UNKNOWN for" not in numeric_tree.export("c")


CODE_FORMATS = ["python", "c", "sql", "mysql", "spark"]


@pytest.mark.parametrize("format", CODE_FORMATS)
def test_header_comment_lists_target_and_split_attributes_with_units(format):
    rows = build_rows(rate=["2%", "30%", "30%"], fee=["$1", "$1", "$9"], idle="kkk", churn="abc")
    code = id3.fit(rows).export(format)
    header_comment = re.split(r"^(?:CLASSES|#if|CASE)", code, flags=re.M)[0]
    percent = '"%"' if format in ("python", "c") else "percent"
    assert '"churn"' in header_comment
    assert f'"rate": a number, in {percent}' in header_comment
    assert '"fee": a number, in "$"' in header_comment
    assert "idle" not in code


def test_sql_comment_documents_default_value_and_ordering():
    tree = id3.fit(TENNIS)
    assert "COALESCE(<this>, 'Yes')" in tree.export("sql")
    assert "COALESCE(<this>, 0.633333333)" in tree.export("sql", probability="Yes")
    assert "DESC NULLS LAST" in tree.export("sql", probability="Yes")
    percentages = id3.fit(build_rows(**{"a%": "pq", "y%": ["5%", "9%"]})).export("sql")
    assert not re.search("--.*%", percentages)


@pytest.mark.parametrize("runner", ALL_RUNNERS)
def test_names_and_units_are_escaped_in_comments(runner, tmp_path):
    for name in '\n*/ ??/ """ ${x} coding: latin-1\r\f\\', 'ends in ""':
        saved = json.loads(id3.fit(build_rows(x=["$1", "$9"], y="NY")).export("json"))
        text = json.dumps(saved).replace('"x"', json.dumps(name)).replace('"$"', json.dumps(name))
        tree = id3.loads(text.replace('"y"', json.dumps(name + name)))
        assert_export_matches_predict(runner, tree, [{name: 1}, {name: 9}], tmp_path)


@pytest.mark.parametrize(
    "checker", ["ruff check --isolated --no-cache", "black --check --config /dev/null", "mypy"]
)
def test_python_export_passes_linter_formatter_and_type_checker(
    checker, deep_tree_and_rows, tmp_path
):
    pytest.importorskip(checker.split()[0])
    special_rows = [
        {"class": text, "1 é": n * 1e20, "y": text} for n, text in enumerate(SPECIAL_STRINGS)
    ]
    trees = [
        id3.fit(TENNIS),
        id3.fit(TENNIS, max_depth=0),
        id3.fit(PENGUINS, "species", max_leaves=5, missing=["NA", -99.9]),
        id3.fit(generate_noisy_rows(300, 3, 1), balance=True),
        id3.fit(special_rows, attributes=["class"]),
        id3.fit(special_rows, attributes=["1 é"]),
        id3.fit([{"a": "p", "y": 0}, {"a": "P", "y": 1}, {"row": True, "y": 2}, {"y": 3}]),
        id3.fit(deep_tree_and_rows[1][:60]),
    ]
    for index, tree in enumerate(trees):
        tree.save(tmp_path / f"tree{index}.py")
    command = [sys.executable, "-m", *checker.split(), "."]
    result = run_process(command, cwd=tmp_path, check=False, stderr=subprocess.STDOUT)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("runner", PYTHON_RUNNERS)
def test_python_export_ignores_case_and_leading_zeros_like_predict(runner, tmp_path):
    tree = id3.fit(build_rows(a=["One year", "03", "x", "x"], y="ABCC"))
    test_rows = build_rows(a=["one year", " ONE YEAR", "3", 3, "003", "X"])
    assert get_labels(runner(tree, test_rows, tmp_path)) == list("AABBBC")
    case_sensitive_tree = id3.fit(build_rows(a=["AA", "aa", "x", "x"], y="ABCC"))
    assert get_labels(
        runner(case_sensitive_tree, build_rows(a=["AA", "aa", "Aa"]), tmp_path)
    ) == list("ABC")


def test_python_export_applies_unicode_case_folding():
    tree = id3.fit(build_rows(a=["Straße", "ΟΔΟΣ", "x", "x"], y="ABCC"))
    assert get_labels(run_python(tree, build_rows(a=["STRASSE", "οδος"]))) == ["A", "B"]


@pytest.mark.parametrize("categorical", [[], ["x"]])
def test_python_export_matches_missing_marker_of_any_type(categorical):
    tree = id3.fit(build_rows(x=[1, 9, -99.9], y="NYM"), missing=[-99.9], categorical=categorical)
    test_rows = build_rows(x=[Decimal("-99.9"), Fraction(-999, 10), "-99.9"])
    assert get_labels(run_python(tree, test_rows)) == list("MMM")


def test_python_export_accepts_any_category_type_when_markers_are_set():
    tree = id3.fit(build_rows(a=["p", "q", "q", None], y="NYYM"), missing=[-9])
    assert get_labels(run_python(tree, build_rows(a=[DATETIMES[0], -9]))) == ["Y", "M"]


@pytest.mark.parametrize("runner", ALL_RUNNERS)
@pytest.mark.parametrize(
    "rows",
    [
        build_rows(x=[0.1, 0.2], y="NY"),
        build_rows(x=[6.685723, 6.685725], y="NY"),
        build_rows(x=[1, 2, 9], y="YYN"),
        build_rows(x=[1, 8, 9], y="NYY"),
        build_rows(x=[1, None], y="NY"),
        build_rows(a="pq", y="YY"),
        [{"it's \"*/ ??/\n": text, "y": text} for text in SPECIAL_STRINGS],
        build_rows(**{"a b": ["<5", ">5", "5x", "5!", "5!"], "a-b": "ppppq", "y": "aAbBc"}),
        generate_noisy_rows(400, 3, 1),
    ],
    ids=[
        "inexact decimals",
        "literal misparsed by SQLite",
        "majority below threshold",
        "majority above threshold",
        "missing-only split",
        "single leaf",
        "special characters",
        "identifier collisions",
        "large tree",
    ],
)
def test_exports_match_predict_on_edge_cases(runner, rows, tmp_path):
    assert_export_matches_predict(runner, id3.fit(rows), rows[:30], tmp_path)


@pytest.mark.parametrize("runner", ALL_RUNNERS)
def test_exports_apply_missing_markers_from_training(runner, tmp_path):
    rows = build_rows(x=[1, 2, 9, -999, 99999, 1], a=[*"pppppq"], y="NNYMMY")
    assert_export_matches_predict(runner, id3.fit(rows, missing=[-999, "99999"]), rows, tmp_path)


def test_exports_apply_textual_missing_markers():
    rows = build_rows(x=[1, 9, None, 1], a=[*"ppp", "n.a."], y="NYMA")
    tree = id3.fit(rows, missing=["n.a."])
    rows += [{"x": 1, "a": cell, "y": ""} for cell in ["", "?", "n.a."]]
    assert_matches_predict(run_sql(tree, rows), tree, rows)
    rows += [{"x": cell, "a": cell, "y": ""} for cell in ["", "?", "NA", "NaN", "n.a."]]
    assert_matches_predict(run_python(tree, rows), tree, rows)


@pytest.mark.parametrize("runner", [run_python, functools.partial(run_sql, column_type="numeric")])
@pytest.mark.parametrize(
    "training_values, test_values",
    [(["1", "2"], [1, 2]), (["true", "false"], [True, False]), ([7, 8], ["7", 8.0])],
)
def test_exports_match_categories_across_types(runner, training_values, test_values):
    tree = id3.fit(build_rows(a=[*training_values, None, None], y="ABCC"), categorical=["a"])
    assert get_labels(runner(tree, build_rows(a=test_values))) == ["A", "B"]


@pytest.mark.parametrize(
    "cells, expected_sql_labels",
    [
        (["a ", "b"], [None, *"PQQQ"]),
        (["e\u0301", "b"], [None, *"PQQQ"]),
        (["7", "7.00"], ["P", None, *"QQQ"]),
    ],
    ids=["trailing space", "combining accent", "trailing zeros"],
)
def test_unnormalized_category_matches_in_python_export_and_is_null_in_sql(
    cells, expected_sql_labels
):
    rows = build_rows(a=[*cells, "x", "x", "x"], y="PPQQQ")
    tree = id3.fit(rows)
    assert get_labels(run_python(tree, rows)) == list("PPQQQ")
    predictions = run_sql(tree, rows)
    assert get_labels(predictions) == expected_sql_labels
    assert_correct_or_null(predictions, tree, rows, required_indices=[2, 3, 4])


def test_sql_export_matches_decimal_category_stored_as_number():
    tree = id3.fit(build_rows(x=["1.50", "2.00", "2.50", "2.00"], y="abcb"), categorical=["x"])
    assert get_labels(run_sql(tree, build_rows(x=[1.5, 2.0, 2.5]), column_type="real")) == list(
        "abc"
    )


@pytest.mark.parametrize("runner", IN_PROCESS_AND_GCC_RUNNERS)
@pytest.mark.parametrize("use_lookup_tables", [False, True])
def test_exports_match_predict_when_categories_differ_by_case(runner, use_lookup_tables, tmp_path):
    rows = parse_rows(
        "g,x,y\nA,true,p\nA,no,q\nA,no,q\nB,True,r\nB,no,r\nB,no,r" "\nB,true,r\nC,True,s\nC,no,t"
    )
    with force_c_lookup_tables(use_lookup_tables):
        assert_export_matches_predict(runner, id3.fit(rows), [{"g": "A", "x": "True"}], tmp_path)


@require_executable("gcc")
def test_c_identifiers_do_not_collide_with_standard_library(tmp_path):
    id3.fit(build_rows(x=[0, 80000], y="ab")).save(tmp_path / "size.h")
    main = "int main(void) { struct size_row row = {5}; return size_predict(&row); }\n"
    (tmp_path / "main.c").write_text('#include "size.h"\n' + main)
    run_process("gcc -DSIZE_NUMBER=int16_t main.c -o main".split(), cwd=tmp_path)
    assert run_process("./main", cwd=tmp_path).returncode == 0


def test_python_export_treats_pandas_na_as_missing():
    rows = build_rows(x=[1, 9, None, 1], a=[*"ppp", None], y="NYMA")
    test_rows = build_rows(x=[NotAvailable(), 1], a=["p", NotAvailable()])
    assert get_labels(run_python(id3.fit(rows), test_rows)) == ["M", "A"]


def test_sql_export_raises_when_column_is_absent():
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        run_sql(id3.fit(TENNIS), [{"Outlook": "Sunny", "Wind": "Weak"}])


def test_spark_export_escapes_identifiers_and_literals():
    code = id3.fit(
        build_rows(**{"a`b": ["it's \\ ${x}", "q", "q"], "x": [1, 1, 2], "y": "CBA"})
    ).export("spark")
    assert "t.`a``b` = 'it\\'s \\\\ \\u0024{x}'" in code
    assert "t.`x` <= 1.5D" in code


def test_spark_export_rejects_column_name_with_variable_syntax():
    with expect_error("variable"):
        id3.fit(build_rows(**{"${a}": "pq", "y": "NY"})).export("spark")


@require_executable("gcc")
def test_c_export_reads_every_field_of_wide_row(tmp_path):
    rows = [{**{f"x{c}": int(c == n) for c in range(40)}, "y": f"c{n}"} for n in range(41)]
    tree = id3.fit(rows)
    assert len(get_split_attributes(tree)) == 40
    assert_matches_predict(run_c(tree, rows, tmp_path), tree, rows)


def test_sql_probability_export_is_identical_in_api_and_cli(run_cli):
    tree = id3.fit(TENNIS)
    tree.save("a.sql", "spark", probability="Yes")
    run_cli("tennis.csv -o b.sql --format spark --probability Yes")
    expected = tree.export("spark", probability="Yes") + "\n"
    assert Path("a.sql").read_text() == Path("b.sql").read_text() == expected
    assert run_cli("tennis.csv --format spark --probability Yes").out == expected
    assert_cli_error(run_cli("tennis.csv --format sql --probability Maybe"), "'Maybe'", "'Yes'")
    assert_cli_error(run_cli("tennis.csv --format c --probability Yes"), "omit --probability")


@require_executable("gcc")
@pytest.mark.parametrize(
    "number_type, minimum, upper_bound",
    [("uint8_t", 0, 2**8), ("uint16_t", 0, 2**16), ("int32_t", -(2**31), 2**31)]
    + [(number_type, -(2**15), 2**15) for number_type in ("int16_t", "float")],
)
@settings(max_examples=scale_example_count(15))
@given(
    rows=tables(numbers=st.integers(-9, 9) | st.sampled_from([-(10**11), -80_001, 80_001, 10**11])),
    use_lookup_tables=st.booleans(),
)
@example(rows=build_rows(x=[-3, -2, 40000, 40001], y="NYNY"), use_lookup_tables=False)
@example(rows=build_rows(x=[-3, -2, 40000, 40001], y="NYNY"), use_lookup_tables=True)
def test_c_export_supports_custom_numeric_types(
    tmp_path_factory, number_type, minimum, upper_bound, rows, use_lookup_tables
):
    def get_neighbors(threshold):
        return [math.floor(threshold), math.floor(threshold) + 1, minimum, upper_bound - 1]

    tree = id3.fit(rows, missing=[5, 70_000, -1, 0.5])
    numeric = json.loads(tree.export("json"))["numeric"]
    rows = generate_boundary_rows(tree, rows, get_neighbors, missing=[5])
    rows = [
        {**row, **{n: min(max(row[n] or 0, minimum), upper_bound - 1) for n in numeric}}
        for row in rows
    ]
    rows = [
        {n: None if cell == 5 and n not in numeric else cell for n, cell in r.items()} for r in rows
    ]
    with force_c_lookup_tables(use_lookup_tables and tree.leaves > 1):
        assert_matches_predict(
            run_c(tree, rows, tmp_path_factory.mktemp("c"), number_type=number_type), tree, rows
        )


REQUIRES_X87 = pytest.mark.skipif(platform.machine() != "x86_64", reason="requires an x87 FPU")


@require_executable("gcc")
@pytest.mark.parametrize(
    "number_type, flag",
    [("float", "-O2"), pytest.param("double", "-mfpmath=387", marks=REQUIRES_X87)],
)
def test_c_export_routes_value_equal_to_threshold_to_lower_branch(number_type, flag, tmp_path):
    tree, rows = id3.fit(build_rows(x=[0.05, 0.15, 0.25], y="ABC")), build_rows(x=[0.1, 0.2, None])
    assert_matches_predict(
        run_c(tree, rows, tmp_path, ("gcc", "-std=c99", flag), number_type), tree, rows
    )


@require_executable("avr-gcc")
@pytest.mark.parametrize("max_leaves", [8, None])
def test_integer_c_export_uses_no_floating_point_or_ram_on_avr(tmp_path, max_leaves):
    tree = id3.fit(generate_noisy_rows(400, 3, 1), max_leaves=max_leaves)
    tree.save(tmp_path / "id3.h")
    entry = '#include "id3.h"\nint entry(const struct id3_row *row) { return id3_predict(row); }\n'
    (tmp_path / "a.c").write_text(entry)
    flags = "-mmcu=atmega328p -std=c99 -Os -ffreestanding -Wall -Wextra -Werror -S -o - a.c".split()
    code = run_process(["avr-gcc", "-DID3_NUMBER=int16_t", *flags], cwd=tmp_path).stdout
    assert ("lpm" in code) == (tree.leaves > 32)
    assert not re.search(r"__\w*(sf|di)\d|rodata|do_copy_data", code)


@require_executable("avr-gcc")
def test_c_lookup_tables_are_linked_in_first_64_kb_on_avr(tmp_path):
    id3.fit(generate_noisy_rows(400, 3, 1)).save(tmp_path / "id3.h")
    padding_arrays = [
        f"const char big{n}[30000] __attribute__((progmem)) = {{1}};\n" for n in range(3)
    ]
    (tmp_path / "other.c").write_text("".join(padding_arrays))
    main = "struct id3_row r; int main(void) { return id3_probability(&r, id3_predict(&r)); }\n"
    (tmp_path / "main.c").write_text('#include "id3.h"\n' + main)
    run_process("avr-gcc -mmcu=atmega2560 -std=c99 -Os other.c main.c".split(), cwd=tmp_path)
    symbols = run_process(["avr-nm", "a.out"], cwd=tmp_path).stdout
    addresses = re.findall(r"(\w+) t (?:thresholds|categories|classes|probabilities)", symbols)
    assert len(addresses) == 6
    assert max(int(address, 16) for address in addresses) < 30_000


@pytest.mark.parametrize(
    "compiler",
    [
        pytest.param(command.split(), marks=require_executable(command.split()[0]))
        for command in ("avr-gcc -mmcu=atmega328p", "arm-none-eabi-gcc -mcpu=cortex-m0 -mthumb")
    ],
)
@pytest.mark.parametrize("language", ["-xc -std=c99", "-xc++ -std=c++11"])
@pytest.mark.parametrize("max_leaves", [8, None])
def test_c_export_compiles_for_microcontrollers(tmp_path, compiler, language, max_leaves):
    id3.fit(generate_noisy_rows(400, 3, 1), max_leaves=max_leaves).save(tmp_path / "id3.h")
    entry = "float entry(const struct id3_row *r) { return id3_probability(r, id3_predict(r)); }\n"
    (tmp_path / "a.c").write_text('#include "id3.h"\n' + entry)
    run_process(
        [*compiler, *language.split(), *STRICT_COMPILER_FLAGS, "-Os", "-c", "a.c"], cwd=tmp_path
    )
    assert (tmp_path / "a.o").stat().st_size > 0


def get_compiler_errors(directory, code):
    """Return gcc's diagnostics for the C source `code`, or "" if it compiles."""
    (directory / "a.c").write_text(code + "\n", "utf-8")
    command = ["gcc", "-std=c99", *STRICT_COMPILER_FLAGS, "-fsyntax-only", "a.c"]
    return run_process(command, cwd=directory, check=False, stderr=subprocess.PIPE).stderr


@require_executable("gcc")
@pytest.mark.parametrize("number_type", ["uint8_t", "int16_t", "uint16_t", "int32_t"])
def test_integer_c_export_fails_to_compile_for_fractional_attribute(tmp_path, number_type):
    rows = build_rows(**{"volts */": [0.1, 0.2, 0.7, 0.8], "unused": [0.5] * 4, "y": "aabb"})
    code = f"#define ID3_NUMBER {number_type}\n" + id3.fit(rows).export("c")
    errors = get_compiler_errors(tmp_path, code)
    assert re.search(r"'volts \*/' had.*float.*integers.*ID3_ROUNDED", errors)
    assert "unused" not in errors
    assert not get_compiler_errors(tmp_path, "#define ID3_ROUNDED\n" + code)
    format_2_code = f"#define ID3_NUMBER {number_type}\n" + id3.loads(
        FORMAT_2_MODEL.replace('"rate", "thr', '"kg", "thr')
    ).export("c")
    assert "'kg' had fractions" in get_compiler_errors(tmp_path, format_2_code)


@require_executable("gcc")
def test_different_c_exports_with_same_prefix_fail_to_compile_together(tmp_path):
    first_code, second_code = (
        id3.fit(build_rows(x=[1, maximum], y="ab")).export("c") for maximum in (2, 9)
    )
    assert "another tree" in get_compiler_errors(tmp_path, f"{first_code}\n{second_code}")
    assert get_compiler_errors(tmp_path, f"{first_code}\n{first_code}") == ""


def test_c_export_uses_one_byte_node_indices_for_medium_tree():
    assert "unsigned char left, right, missing;" in id3.fit(PENGUINS, "sex").export("c")


def test_c_identifiers_encode_minus_sign_and_avoid_math_h_prefix(tmp_path):
    tree = id3.fit(build_rows(grade=["A-", "B", "a-b"], y="pqr"))
    assert re.findall(r"ID3_GRADE_(\w+) =", tree.export("c")) == ["A_MINUS", "B", "A_B"]
    with expect_error("math.h"):
        tree.save(tmp_path / "fp.h")


@pytest.mark.parametrize("format", CODE_FORMATS)
@pytest.mark.parametrize("dimension", ["leaves", "categories", "classes"])
def test_export_size_and_call_count_scale_linearly(format, dimension):
    def measure_export(n):
        labels = range(n) if dimension == "classes" else [k % 2 for k in range(n)]
        cells = [f"{k}" for k in range(n)]
        tree = id3.fit(
            build_rows(x=cells, y=labels), categorical=["x"] * (dimension == "categories")
        )
        calls = itertools.count()
        sys.setprofile(lambda *event: next(calls))
        try:
            return len(tree.export(format)), next(calls)
        finally:
            sys.setprofile(None)

    measure_export(10)  # Warm up: exclude lazy imports and regex compilation from the call count.
    base_size = 100 if IS_THOROUGH else 40
    for small, large in zip(measure_export(base_size), measure_export(10 * base_size)):
        assert large < 20 * small


@pytest.mark.parametrize("format", CODE_FORMATS)
def test_export_comment_states_required_precision(format):
    def get_comment_text(*cells):
        code = id3.fit(build_rows(x=cells, y="NY")).export(format)
        return " ".join(re.sub("//|--", "", code).split())

    assert "10 significant digits: use 64-bit" in get_comment_text(1700000015, 1700000017)
    assert "2 significant digits, which 32-bit floats have" in get_comment_text(1, 2)


def test_enum_label_is_exported_as_its_value():
    size_enum = enum.Enum("S", {"a": "small", "b": "large"}, type=str)
    tree = id3.fit(build_rows(x=[1, 2], y=list(size_enum)))
    assert tree.predict({"x": 1}) is size_enum.a
    assert all("small" in tree.export(f) and "S.a" not in tree.export(f) for f in EXPORT_FORMATS)


def test_json_export_rejects_numpy_datetime():
    numpy = pytest.importorskip("numpy")
    days = numpy.array(["2024-01-01", "2024-01-02"], "datetime64[ns]")
    with expect_error("cannot export"):
        id3.fit(build_rows(day=days, y="NY")).export("json")


@pytest.mark.parametrize("text", ["x,y\n1,Y\n2,Y\n9,N", "x,y\n1,N\n8,Y\n9,Y"])
def test_exports_predict_majority_class_for_missing_number_without_branch(text):
    tree, rows = id3.fit(parse_rows(text)), [{"x": None}, {"x": math.nan}]
    assert get_labels(run_json(tree, rows)) == get_labels(run_python(tree, rows)) == ["Y", "Y"]


@pytest.mark.parametrize("runner", IN_PROCESS_AND_GCC_RUNNERS)
def test_exports_support_deep_trees(runner, deep_tree_and_rows, tmp_path):
    tree, rows = deep_tree_and_rows
    assert get_labels(runner(tree, rows[::49], tmp_path)) == [row["y"] for row in rows[::49]]


@require_executable("micropython")
def test_micropython_runs_export_with_thousands_of_leaves(tmp_path):
    rows = generate_noisy_rows(12_000, 9, 1)
    tree = id3.fit(rows, ignore=["shop"])
    assert tree.leaves > 2500
    assert_matches_predict(run_micropython(tree, rows[:200], tmp_path), tree, rows[:200])


@pytest.mark.parametrize("runner", IN_PROCESS_RUNNERS)
@pytest.mark.parametrize("labels", [[0, 1, 2], [False, True, True], [0.5, -1.5, 0.5]])
def test_exports_preserve_label_types(runner, labels):
    rows = build_rows(code=[7, 8, 8], flag=[True, True, False], y=labels)
    assert get_labels(runner(id3.fit(rows, categorical=["code"]), rows)) == labels


@pytest.mark.parametrize("column_type", ["", "text"])
def test_sql_export_returns_null_for_numbers_stored_as_text(column_type):
    tree = id3.fit(build_rows(x=[2, 9, None], y="NYM"))
    test_rows = build_rows(x=["3", "10", "$1,234", "NA", ""])
    assert get_labels(run_sql(tree, test_rows, column_type=column_type)) == [None] * 5


def test_sql_export_returns_null_for_categories_in_different_case():
    test_rows = [{name: cell.lower() for name, cell in row.items()} for row in TENNIS]
    assert run_sql(id3.fit(TENNIS), test_rows) == [(None, [None, None])] * 14


def test_python_export_requires_same_keys_as_predict():
    assert get_labels(run_python(id3.fit([{"a": "p", "y": "N"}, {"y": "Y"}]), [{}])) == ["Y"]
    with pytest.raises(KeyError, match="Outlook"):
        run_python(id3.fit(TENNIS), [{}], None)


@pytest.mark.parametrize(
    "label, format", [((1, 2), "json"), (math.inf, "json"), (DATETIMES[0], "python"), ("\0", "sql")]
)
def test_export_rejects_label_that_format_cannot_represent(label, format):
    with pytest.raises(id3.Error):
        id3.fit(build_rows(y=[label])).export(format)


def test_export_rejects_unknown_format():
    with expect_error("'png'.*svg"):
        id3.fit(TENNIS).export("png")


@pytest.mark.parametrize("compiler", COMPILERS)
def test_two_c_exports_and_their_usage_examples_compile_together(tmp_path, compiler):
    program = ""
    for stem, tree in ("tennis", id3.fit(TENNIS)), ("2 birds", id3.fit(PENGUINS, "species")):
        tree.save(tmp_path / f"{stem}.h")
        call = re.findall("^//     (.*)", (tmp_path / f"{stem}.h").read_text(), re.MULTILINE)
        program += f'#include "{stem}.h"\nconst char *f{len(program)}(void) {{'
        program += "\n".join(call) + "return text;}\n"
    (tmp_path / "both.c").write_text(program)
    flags = "-ffreestanding -nostdinc -c both.c".split()
    assert run_process([*compiler, *STRICT_COMPILER_FLAGS, *flags], cwd=tmp_path).returncode == 0
    assert "tennis_predict" in program


@pytest.mark.parametrize("runner", PYTHON_RUNNERS)
@pytest.mark.parametrize("template", ["{}%", "{} kg", "{}.125 kg", "{} years"])
def test_python_export_accepts_units_from_read_csv(runner, template, tmp_path):
    lines = [f"{template.format(n)},{n > 6}" for n in range(1, 14)]
    rows = [dict(row) for row in parse_csv(join_lines("x,y", lines), decimal=".")]
    tree = id3.fit(rows)
    assert tree.leaves == 2
    assert_matches_predict(runner(tree, rows, tmp_path), tree, rows)


def test_python_export_has_unit_code_only_if_needed_and_rejects_other_text():
    assert "unit" not in id3.fit(build_rows(x=["$1", "$9"], y="NY")).export("python")
    tree = id3.fit({"x": f"{n} kg", "y": n > 6} for n in range(1, 14))
    for cell in "5 lb", "1.200 kg":
        with pytest.raises(ValueError):
            run_python(tree, [{"x": cell}])


def test_threshold_with_default_branch_is_one_comparison_in_python_and_c():
    for labels, comparison in ("NNY", ">"), ("NYY", "<="):
        tree = id3.fit(build_rows(x=[1, 2, 3], y=labels))
        assert re.findall(r"^    if (?:not )?x (\S+)", tree.export("python"), re.M) == [comparison]
        assert "no branch" not in tree.export("python") + tree.export("c")
        assert tree.export("sql").count('OR t."x" IS NULL') == 1


@pytest.mark.parametrize("format", ["sql", "mysql", "spark"])
@pytest.mark.parametrize("other", [{"T": "kk", "y": "NY"}, {"T": "NY"}])
def test_sql_export_rejects_names_that_differ_only_by_case(format, other):
    with expect_error("cannot distinguish the columns 't', 'T'"):
        id3.fit(build_rows(t="pq", **other)).export(format)


def test_sql_comment_says_that_categories_must_be_trimmed():
    assert "must be trimmed" in id3.fit(build_rows(a=[" gold", " basic"], y="NY")).export("sql")


# === SQL export on database engines ===
#
# Each database fixture returns a function (select, path, column_types, infer_types) that loads the
# CSV file `path` and evaluates the select list `select` on it. The columns have `column_types`,
# unless `infer_types` is true and the engine supports type inference.


def load_table(execute_sql, placeholder, path, column_types, quote='"'):
    """Create table "data" from the CSV file `path`. Empty cells in non-text columns become NULL."""
    header, *records = csv.reader(io.StringIO(path.read_bytes().decode(), newline=""))
    execute_sql("drop table if exists data")
    names = [quote + name.replace(quote, quote * 2) + quote for name in header]
    execute_sql(f"create table data ({','.join(map(' '.join, zip(names, column_types)))})")
    cells = [
        c if c or column_type == TEXT_TYPE else None
        for record in records
        for c, column_type in zip(record, column_types)
    ]
    row_placeholders = f"({','.join([placeholder] * len(header))})"
    execute_sql(f"insert into data values {','.join([row_placeholders] * len(records))}", cells)


def load_and_query(execute_sql, placeholder, select, path, column_types):
    load_table(execute_sql, placeholder, path, column_types)
    return execute_sql(f"select {select} from data as t order by n").fetchall()


@pytest.fixture(scope="module")
def sqlite():
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        yield lambda select, path, column_types, infer_types: load_and_query(
            database.execute, "?", select, path, column_types
        )


@pytest.fixture(scope="module")
def old_sqlite():
    def execute_query(select, path, column_types, infer_types):
        database_path = path.with_suffix(".db")
        with contextlib.closing(sqlite3.connect(database_path, isolation_level=None)) as database:
            load_table(database.execute, "?", path, column_types)
        query = f"select {select} from data as t order by n;"
        output = run_process([executable, "-bail", "-json", database_path], input=query).stdout
        return json.loads(output, object_pairs_hook=lambda pairs: [cell for _, cell in pairs])

    if not (executable := os.environ.get("ID3_TEST_OLD_SQLITE")):
        pytest.skip("ID3_TEST_OLD_SQLITE is not set to the path of the SQLite 3.37 shell")
    assert run_process([executable, "-version"]).stdout.startswith("3.37.")
    return execute_query


@pytest.fixture(scope="module")
def mariadb():
    def execute_query(select, path, column_types, infer_types):
        # MariaDB has no boolean type.
        mariadb_types = [
            TEXT_TYPE if column_type == "boolean" else column_type for column_type in column_types
        ]
        load_table(cursor.execute, "%s", path, mariadb_types, quote="`")
        cursor.execute(f"select {select} from data as t order by n")
        return cursor.fetchall()

    pymysql = pytest.importorskip("pymysql")
    if "ID3_TEST_MARIADB" not in os.environ:
        pytest.skip("ID3_TEST_MARIADB is not set to the path of a MariaDB socket")
    with pymysql.connect(unix_socket=os.environ["ID3_TEST_MARIADB"], user="root") as database:
        cursor = database.cursor()
        name = f"id3_test_{os.getpid()}"
        cursor.execute(f"create database {name} character set utf8mb4")
        database.select_db(name)
        yield execute_query
        cursor.execute(f"drop database {name}")


@pytest.fixture(scope="module")
def postgresql():
    psycopg = pytest.importorskip("psycopg")
    if "ID3_TEST_POSTGRES" not in os.environ:
        pytest.skip("ID3_TEST_POSTGRES is not set to the directory of a PostgreSQL socket")
    address = {"host": os.environ["ID3_TEST_POSTGRES"], "user": "postgres"}
    with psycopg.connect(autocommit=True, prepare_threshold=None, **address) as database:
        database.execute("set search_path to pg_temp")
        yield lambda select, path, column_types, infer_types: load_and_query(
            database.execute, "%s", select, path, column_types
        )


@pytest.fixture(scope="module")
def duckdb():
    def execute_query(select, path, column_types, infer_types):
        if not infer_types:
            return load_and_query(database.execute, "?", select, path, column_types)
        return database.execute(f"select {select} from '{path}' as t order by n").fetchall()

    with pytest.importorskip("duckdb").connect() as database:
        yield execute_query


@pytest.fixture(scope="module")
def spark():
    def execute_query(select, path, column_types, infer_types):
        reader = session.read.options(
            header=True, multiLine=True, escape='"', inferSchema=infer_types
        )
        frame = reader.csv(str(path))
        if not infer_types:
            spark_types = [
                column_type.replace("varchar(99)", "string").removesuffix(" precision")
                for column_type in column_types
            ]
            frame = frame.select(
                [frame[n].cast(column_type) for n, column_type in zip(frame.columns, spark_types)]
            )
        frame.createOrReplaceTempView("data")
        return session.sql(f"select {select} from data as t order by cast(n as int)").collect()

    builder = pytest.importorskip("pyspark.sql").SparkSession.builder.master("local[1]")
    loopback_config = dict.fromkeys(["spark.driver.host", "spark.driver.bindAddress"], "127.0.0.1")
    session = builder.config(map=loopback_config | {"spark.ui.enabled": "false"}).getOrCreate()
    yield execute_query
    session.stop()


DATABASES = ["sqlite", "old_sqlite", "mariadb", "postgresql", "duckdb", "spark"]
TEXT_TYPE = "varchar(99)"


def write_csv_table(directory, rows):
    """Write `rows` to t.csv in `directory`, with a row index column "n", and return the path."""
    with open(directory / "t.csv", "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\r\n")
        writer.writerows([["n", *rows[0]], *([n, *row.values()] for n, row in enumerate(rows))])
    return directory / "t.csv"


def query_database(request, engine, tree, rows, column_types, infer_types=False):
    """Run the SQL export of `tree` on `rows` in the database fixture named `engine`."""
    path = write_csv_table(request.getfixturevalue("tmp_path_factory").mktemp("sql"), rows)
    select = build_select_list(tree, {"spark": "spark", "mariadb": "mysql"}.get(engine, "sql"))
    records = request.getfixturevalue(engine)(select, path, ["integer", *column_types], infer_types)
    return [(label, probabilities) for label, *probabilities in records]


def assert_correct_null_or_type_error(
    request, engine, tree, rows, column_types, infer_types=False, *, required_indices
):
    """Assert that `engine` raises a type error or satisfies `assert_correct_or_null`."""
    try:
        predictions = query_database(request, engine, tree, rows, column_types, infer_types)
    except Exception as error:
        assert re.search("CAST_INVALID|Conversion|No function|operator|invalid input", str(error))
    else:
        assert_correct_or_null(predictions, tree, rows, required_indices=required_indices)


# Each kind is (cell values, SQL types that the column may be declared with).
COLUMN_KINDS = {
    "integer": ([str(n * 7 - 20) for n in range(12)], ["integer", "double precision"]),
    "fraction": ([str(n / 10) for n in range(12)], ["double precision", "decimal(9,3)"]),
    "string": (
        ["a", "b\t", " c", "d\r", "g\xa0", "\u3000f", "it's", "é", "NA", "5more"],
        [TEXT_TYPE],
    ),
    "yes or no": (["Yes", "No"], ["boolean"]),
    "t or f": (["t", "f"], ["boolean"]),
    "boolean": (["TRUE", "FALSE"], ["boolean"]),
    "code": (["0", "7", "12", "10000001"], ["integer", "decimal(12,3)", "double precision"]),
    "zero-padded code": (["01", "02", "10"], ["integer"]),
    "decimal code": (["0.5", "1", "1.10", "2.0", "2.25"], ["decimal(9,3)", "double precision"]),
    "date": (["2024-03-01", "2024-03-02"], ["date"]),
}


@st.composite
def mixed_tables(draw):
    """Generate (tree, string rows that may contain unseen values, SQL column types)."""
    rng = draw(st.randoms(use_true_random=True))
    names, rows, column_types = (
        rng.sample(list(COLUMN_KINDS), rng.randrange(1, 5)),
        [{} for _ in range(90)],
        [],
    )
    for name in names:
        cells, declared_types = COLUMN_KINDS[name]
        missing_tokens = rng.choice([[], [""], ["", "-9"], ["", "?", "n.a."]])
        for row in rows:
            row[name] = rng.choice(cells * 2 + missing_tokens)
        is_text = "-9" in missing_tokens and declared_types[0] in ("boolean", "date")
        column_types.append(TEXT_TYPE if is_text else rng.choice(declared_types))
    label_by_cell = defaultdict(lambda: rng.choice("abc"))
    labeled_rows = [{**row, "y": label_by_cell[rng.choice([*row.items()][:2])]} for row in rows]
    prune, row_count = rng.random() < 0.5, rng.choice([12, 60])
    options = {"missing": [-9, "n.a."], "prune": prune, "balance": rng.random() < 0.3}
    categorical_names = [name for name in names if "code" in name]
    tree = id3.fit(
        labeled_rows[:row_count] * 5, attributes=names, categorical=categorical_names, **options
    )
    for row in rows[60:]:  # These blanks occur even in columns that had none in training.
        row[rng.choice(names)] = ""
    return id3.loads(tree.export("json")) if rng.random() < 0.5 else tree, rows, column_types


def normalize_rows(rows, replacement):
    """Strip whitespace from `rows` and substitute `replacement` for textual missing markers."""
    replacements = dict.fromkeys(["", "?", "n.a."], replacement)
    return [
        {name: replacements.get(cell, cell.strip()) for name, cell in row.items()} for row in rows
    ]


@pytest.mark.parametrize("engine", DATABASES)
@settings(max_examples=scale_example_count(30))
@given(case=mixed_tables())
def test_database_matches_predict_on_typed_table_and_never_mispredicts_on_text(
    request, engine, case
):
    tree, rows, column_types = case
    normalized_rows = normalize_rows(rows, "")
    assert_sql_matches_predict(
        query_database(request, engine, tree, normalized_rows, column_types), tree, normalized_rows
    )

    swapped_case_rows = [{name: cell.swapcase() for name, cell in row.items()} for row in rows[:20]]
    rows = rows + [row for row in swapped_case_rows if "N.A." not in row.values()]
    # If the tree splits only on non-numeric categories, already normalized rows must not be NULL.
    model = json.loads(tree.export("json"))
    split_attributes = get_split_attributes(tree)
    required_indices = [
        index
        for index, row in enumerate(normalized_rows)
        if split_attributes.isdisjoint(model["numeric"])
        and all(row[name] == rows[index][name] for name in split_attributes)
        and all(name in ("string", "yes or no", "t or f", "boolean") for name in split_attributes)
        and is_routed_to_leaf(tree, row)
    ]
    text_types = [TEXT_TYPE] * len(column_types)
    assert_correct_null_or_type_error(
        request, engine, tree, rows, text_types, required_indices=required_indices
    )
    if engine in ("duckdb", "spark"):
        assert_correct_null_or_type_error(
            request,
            engine,
            tree,
            rows,
            text_types,
            infer_types=True,
            required_indices=required_indices,
        )


@pytest.mark.parametrize("runner", [*PYTHON_RUNNERS, *C_RUNNERS])
@settings(max_examples=scale_example_count(30))
@given(case=mixed_tables())
def test_code_exports_match_predict_for_every_column_kind(tmp_path_factory, runner, case):
    tree, rows, _ = case
    # MicroPython strips only ASCII whitespace, and C takes enum constants instead of strings.
    normalized_rows = rows if runner in (run_python, run_old_python) else normalize_rows(rows, None)
    if runner not in (run_python, run_old_python, run_micropython):
        numeric = json.loads(tree.export("json"))["numeric"]
        for row in normalized_rows:
            row |= {name: None for name in row if row[name] == "-9" and name not in numeric}
    assert_matches_predict(
        runner(tree, normalized_rows, tmp_path_factory.mktemp("code")), tree, rows
    )


CATEGORICAL_OPTIONS = {"categorical": "x"}
# Each case is (training CSV, fit options, test values, SQL column type).
DATABASE_EDGE_CASES = {
    "Yes in boolean column": ("x,y\nYes,high\nNo,low\nNo,low", {}, ["Yes", "No"], "boolean"),
    "fractional category": (
        "x,y\n7,a\n0.5,b\n3,c\n3,c",
        CATEGORICAL_OPTIONS,
        ["7", "0.5"],
        "decimal(9,4)",
    ),
    "eight-digit category": (
        "x,y\n10000001,a\n3,c\n3,c",
        CATEGORICAL_OPTIONS,
        ["10000001"],
        "double precision",
    ),
    "marker as text": (
        "x,y\n1,a\n2,b\n-9,c",
        CATEGORICAL_OPTIONS | {"missing": -9},
        ["-9"],
        TEXT_TYPE,
    ),
    "marker as decimal": (
        "x,y\n1,a\n2,b\n-9,c",
        CATEGORICAL_OPTIONS | {"missing": -9},
        ["-9"],
        "decimal(9,3)",
    ),
    "marker without branch": (
        "x,y\n1,a\n2,b",
        {"missing": [-9, 99]},
        ["-9", "99", "3"],
        "integer",
    ),
    "32-bit marker": ("x,y\n1,a\n2,b\n-99.9,c", {"missing": -99.9}, ["-99.9", "1"], "real"),
    "missing merged into branch": (
        join_lines("x,y", ["1,a\n2,a\n3,b\n,c"] * 20),
        {"prune": True},
        ["1", "", "3"],
        "integer",
    ),
    "version": ("x,y\n1.10,a\n2,b\n2,b", CATEGORICAL_OPTIONS, ["1.1", "1.10"], TEXT_TYPE),
    "rounded category": (
        "x,y\n0.55,a\n0.6,b\n2,c\n2,c",
        CATEGORICAL_OPTIONS,
        ["0.6"],
        "decimal(3,1)",
    ),
    "leading zero": ("x,y\n07,a\n7,b\n2,c\n2,c", {}, ["7"], "integer"),
    "case": ("x,y\nRed,a\nred,b\nx,c\nx,c", {}, ["red", "Red", "RED"], TEXT_TYPE),
    "accents": ("x,y\nrosé,a\nrose,b\nx,c\nx,c", {}, ["rose", "rosé", "rosè"], TEXT_TYPE),
    "true as 1": ("x,y\nTrue,a\nFalse,b", {}, ["1", "0"], "integer"),
}
# The same fields, plus the indices of the test values whose prediction must not be NULL.
DATABASE_MISMATCH_CASES = {
    "whitespace": (
        "x,y\na,p\nb,q\nb,q",
        {},
        ["a\t", "a\r", "a\xa0", "\na", "a ", "a"],
        TEXT_TYPE,
        [5],
    ),
    "integers for strings": ("x,y\n2,a\n5more,b\n5more,b", {}, ["2", "3"], "integer", [0]),
    "NA tokens": ("x,y\n1,a\n2,b\n,c", {}, ["\N{EN DASH}", "NA", "1", "10"], TEXT_TYPE, []),
    "rounding": ("x,y\n0.5,a\n1,b\n2,c\n2,c", CATEGORICAL_OPTIONS, ["0", "1"], "integer", [1]),
}


@pytest.mark.parametrize("engine", DATABASES)
@pytest.mark.parametrize("case", DATABASE_EDGE_CASES)
def test_databases_match_predict_on_edge_cases(request, engine, case):
    training_csv, options, test_values, column_type = DATABASE_EDGE_CASES[case]
    tree, rows = id3.fit(parse_rows(training_csv), **options), build_rows(x=test_values)
    assert_sql_matches_predict(
        query_database(request, engine, tree, rows, [column_type]), tree, rows
    )


@pytest.mark.parametrize("engine", DATABASES)
@pytest.mark.parametrize("case", DATABASE_MISMATCH_CASES)
def test_databases_never_mispredict_on_mismatched_formats_and_types(request, engine, case):
    training_csv, options, test_values, column_type, required_indices = DATABASE_MISMATCH_CASES[
        case
    ]
    tree, rows = id3.fit(parse_rows(training_csv), **options), build_rows(x=test_values)
    assert_correct_null_or_type_error(
        request, engine, tree, rows, [column_type], required_indices=required_indices
    )


@pytest.mark.parametrize("engine", ["postgresql", "duckdb", "spark"])
def test_databases_return_null_for_nan(request, engine):
    tree, rows = id3.fit(parse_rows("x,y\n1,a\n2,b\n,c")), build_rows(x=["NaN", "2"])
    assert get_labels(query_database(request, engine, tree, rows, ["double precision"])) == [
        None,
        "b",
    ]


@pytest.mark.parametrize("engine", DATABASES)
def test_databases_support_deep_tree_and_return_float_probabilities(request, engine):
    rows = [{"x": n, "y": "NY"[n % 2]} for n in range(30)] + [{"x": "", "y": "Y"}]
    for options in {}, {"prune": True, "lookahead": 2}:
        tree = id3.fit(rows * 30, **options)
        predictions = query_database(request, engine, tree, rows, ["integer", TEXT_TYPE])
        assert tree.depth > 15
        assert_sql_matches_predict(predictions, tree, rows)
        assert {
            type(probability) for _, probabilities in predictions for probability in probabilities
        } == {float}


@pytest.mark.parametrize("engine", DATABASES)
def test_databases_match_strings_with_special_characters(request, engine):
    rows = build_rows(a=[*SPECIAL_STRINGS, "${x}"], y=["yes", *SPECIAL_STRINGS[1:], "${x}"])
    tree, test_rows = id3.fit(rows), [{"a": row["a"]} for row in rows]
    assert_matches_predict(
        query_database(request, engine, tree, test_rows, [TEXT_TYPE]), tree, rows
    )


@pytest.mark.parametrize("engine", ["postgresql", "duckdb", "spark"])
def test_databases_raise_for_incompatible_column_type(request, engine):
    request.getfixturevalue(engine)
    with pytest.raises(Exception, match="No['\"]"):
        query_database(
            request, engine, id3.fit(parse_rows("x,y\nYes,a\nNo,b")), build_rows(x="1"), ["integer"]
        )


def test_sql_export_matches_types_inferred_by_duckdb(request):
    def query_labels(*cells):
        rows = build_rows(x=cells, y="ab")
        return get_labels(
            query_database(request, "duckdb", id3.fit(rows), rows, [], infer_types=True)
        )

    assert (
        query_labels("0x1A", "0x2B")
        == query_labels("08:00", "09:30")
        == query_labels("2024/01/15", "2024/02/16")
        == [*"ab"]
    )


@pytest.mark.parametrize("engine", ["postgresql", "duckdb"])
def test_databases_return_null_for_date_column_with_ambiguous_categories(request, engine):
    tree = id3.fit(build_rows(x=["01/02/2024", "02/01/2024"], y="ab"))
    predictions = query_database(
        request, engine, tree, build_rows(x=["2024-02-01", "2024-01-02"]), ["date"]
    )
    assert get_labels(predictions) == [None, None]


def test_spark_rejects_standard_sql_export(spark, tmp_path):
    with pytest.raises(Exception, match="PARSE_SYNTAX_ERROR"):
        spark(id3.fit(TENNIS).export("sql"), write_csv_table(tmp_path, TENNIS), [], True)


@pytest.mark.parametrize("engine", DATABASES)
@pytest.mark.parametrize("prune", [False, True])
def test_databases_follow_default_branch_for_null(request, engine, prune):
    rows = [row for row in generate_noisy_rows(400, 3, 1) if None not in row.values()]
    tree = id3.fit(rows, prune=prune, attributes=["x", "step"], max_depth=10)
    rows = [{"x": row["x"], "step": row["step"]} for row in generate_noisy_rows(200, 3, 2)]
    predictions = query_database(request, engine, tree, rows, ["integer", "integer"])
    assert any(None in row.values() for row in rows)
    assert_matches_predict(predictions, tree, rows)


def test_null_category_follows_default_branch_in_sql():
    tree = id3.fit(build_rows(a="pqq" * 9, y="YNN" * 9), prune=True)
    assert get_labels(run_sql(tree, build_rows(a=[None, "p", "other"]))) == ["N", "Y", None]


@pytest.mark.parametrize(
    "trained, options, cells, column_type, expected",
    [
        (["word", "other"], {}, ["0", "1"], "integer", [None, None]),
        (["rose", "other"], {}, ["rosé", "rose"], TEXT_TYPE, [None, "a"]),
        (["Na", "NA"], {"missing": ["NA"]}, ["Na", "NA"], TEXT_TYPE, ["a", "b"]),
    ],
)
def test_mysql_compares_words_exactly(request, trained, options, cells, column_type, expected):
    tree = id3.fit(build_rows(x=trained, y="ab"), **options)
    predictions = query_database(request, "mariadb", tree, build_rows(x=cells), [column_type])
    assert get_labels(predictions) == expected


def test_spark_does_not_round_threshold_to_decimal_column(request):
    tree, rows = id3.fit(build_rows(x=[1, 2], y="ab")), build_rows(x=["1", "2"])
    assert get_labels(query_database(request, "spark", tree, rows, ["decimal(38,0)"])) == [*"ab"]


@pytest.mark.parametrize("engine", ["sqlite", "old_sqlite"])
def test_sql_of_deep_category_splits_is_linear_in_model_size(request, engine):
    rows = [{"x": f"v{n % 400}", "y": f"c{n % 40}"} for n in range(8000)]
    tree = id3.fit(rows, prune=True)
    assert tree.depth > 30
    assert len(tree.export("sql")) < 1.5 * len(tree.export("json"))
    rows = build_rows(x=[f"v{n}" for n in range(402)])
    assert_sql_matches_predict(query_database(request, engine, tree, rows, [TEXT_TYPE]), tree, rows)


# === Frequencies ===

TITANIC_COUNTS = [0, 0, 35, 0, 0, 0, 17, 0, 118, 154, 387, 670, 4, 13, 89, 3]
TITANIC_COUNTS += [5, 11, 13, 0, 1, 13, 14, 0, 57, 14, 75, 192, 140, 80, 76, 20]
TITANIC_CELLS = itertools.product(
    ["No", "Yes"], ["Child", "Adult"], ["Male", "Female"], ["1st", "2nd", "3rd", "Crew"]
)
TITANIC = [  # R's Titanic table, from Dawson (1995).
    {"Class": deck, "Sex": sex, "Age": age, "Survived": survived, "Freq": frequency}
    for (survived, age, sex, deck), frequency in zip(TITANIC_CELLS, TITANIC_COUNTS)
]
ALL_FIT_OPTIONS = [
    {},
    {"criterion": "gain_ratio"},
    {"max_depth": 2},
    {"min_split": 12},
    {"balance": True},
    {"lookahead": 2},
    {"prune": True},
    {"prune": True, "balance": True},
    {"prune": True, "lookahead": 2},
    {"max_leaves": 3},
    {"min_leaf": 9},
]


def expand_rows(rows, name):
    """Repeat each of `rows` as many times as its cell `name` says, and remove that cell."""
    return [{k: v for k, v in row.items() if k != name} for row in rows for _ in range(row[name])]


def format_csv(rows):
    output = io.StringIO()
    csv.writer(output).writerows([rows[0], *(row.values() for row in rows)])
    return output.getvalue()


def assert_equals_expanded_table(rows, **options):
    """Assert that `rows`, with frequencies in "w", give the results of the expanded table."""
    options["attributes"] = [name for name in rows[0] if name not in ("y", "w")]
    expanded_rows = expand_rows(rows, "w")
    tree, expected = id3.fit(rows, frequency="w", **options), id3.fit(expanded_rows, **options)
    assert tree == expected
    assert str(tree.evaluate(rows)) == str(expected.evaluate(expanded_rows))
    assert str(tree.evaluate(expanded_rows)) == str(expected.evaluate(expanded_rows))
    assert tree.by_leaf(rows) == expected.by_leaf(expanded_rows)
    trace, expected_trace = tree.steps(rows), expected.steps(expanded_rows)
    assert trace.partition("\nRoot")[2] == expected_trace.partition("\nRoot")[2]


@settings(max_examples=scale_example_count(400))
@given(tables(), st.sampled_from(ALL_FIT_OPTIONS), st.randoms(use_true_random=True))
def test_frequencies_give_the_results_of_the_expanded_table(rows, options, rng):
    frequencies = [1, *rng.choices([0, 1, 2, 7, 40], k=len(rows))]
    assert_equals_expanded_table([r | {"w": n} for r, n in zip(rows, frequencies)], **options)


@pytest.mark.parametrize("options", [*ALL_FIT_OPTIONS, {"costs": {"c1": 4}}], ids=str)
def test_frequencies_match_the_expanded_table_on_a_large_noisy_table(options):
    rng = random.Random(0)
    rows = [row | {"w": rng.randrange(8)} for row in generate_noisy_rows(700, 3, 1)]
    assert_equals_expanded_table(rows, **options)


def test_frequencies_match_the_expanded_table_with_ordinal_and_date_attributes():
    rng = random.Random(0)
    rows = [row | {"w": rng.randrange(5)} for row in generate_signup_rows(200)]
    assert_equals_expanded_table(rows, prune=True, **SIGNUP_OPTIONS)


def test_frequencies_may_total_a_billion():
    rows = [row | {"Freq": row["Freq"] * 500_000} for row in TITANIC]
    tree = id3.fit(rows, frequency="Freq")
    assert tree.root.counts == {"No": 1490 * 500_000, "Yes": 711 * 500_000}
    assert tree.to_dict() == id3.fit(TITANIC, frequency="Freq").to_dict()
    report = id3.cross_validate(rows, frequency="Freq")
    assert report.accuracy == pytest.approx(tree.evaluate(rows).accuracy)


def test_frequency_column_survives_saving_and_is_optional_in_test_rows(run_cli):
    files = {"t.csv": format_csv(TITANIC), "e.csv": format_csv(expand_rows(TITANIC, "Freq"))}
    assert run_cli("t.csv --frequency freq -o m.json", files).status == 0
    assert (id3.load("m.json").target, id3.load("m.json").root.rows) == ("Survived", 2201)
    for name in files:
        assert "Accuracy 79.1% on 2,201 rows" in run_cli(f"m.json --test {name}").out
    assert "each row counts once" in run_cli("m.json --test e.csv").err
    assert len(get_predictions(run_cli("m.json --predict t.csv"))) == len(TITANIC)


def test_frequencies_are_read_from_a_data_frame(frame_library):
    frame = frame_library.DataFrame(TITANIC)
    tree = id3.fit(frame, frequency="Freq")
    assert tree == id3.fit(TITANIC, frequency="Freq")
    assert tree.evaluate(frame).confusion.total() == 2201


def test_cross_validation_divides_each_frequency_among_the_folds():
    report = id3.cross_validate(TITANIC, frequency="Freq")
    assert report.confusion.total() == 2201
    assert 0.78 < report.accuracy < 0.80
    for options in {"group": "Class", "folds": 4}, {"shuffle": False}:
        assert id3.cross_validate(TITANIC, frequency="Freq", **options).confusion.total() == 2201


def test_identifier_detection_counts_each_row_once():
    rows = [{"rownames": number, **row} for number, row in enumerate(TITANIC, 1)]
    assert id3.fit(rows, frequency="Freq").attributes == ["Class", "Sex", "Age"]


@pytest.mark.parametrize(
    "cell, message",
    [(2.5, "2.5; sampling weights"), (-1, "-1; give an"), (None, "missing"), ("many", "'many'")],
)
def test_invalid_frequency_is_rejected_with_its_row(cell, message):
    rows = [*TITANIC[:2], TITANIC[2] | {"Freq": cell}, *TITANIC[3:]]
    with expect_error(f"data row 3: the frequency in 'Freq' is {message}"):
        id3.fit(rows, frequency="Freq")
    with expect_error(f"data row 3: the frequency in 'Freq' is {message}"):
        id3.fit(TITANIC, frequency="Freq").evaluate(rows)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"frequency": "Frq"}, "nearest is 'Freq'"),
        ({"frequency": "Freq", "target": "Freq"}, "is the frequency, so it cannot be the target"),
        ({"frequency": "Freq", "attributes": ["Freq"]}, "both the frequency and an attribute"),
        ({"frequency": ["Freq"]}, "the name of one column"),
    ],
)
def test_invalid_frequency_column_is_rejected(options, message):
    with expect_error(message):
        id3.fit(TITANIC, **options)


@pytest.mark.parametrize("target", [None, "Survived"])
def test_contingency_table_is_rejected_unless_an_option_decides(target):
    with expect_error("contingency table.*frequency='Freq'.*ignore.*keep"):
        id3.fit(TITANIC, target)
    assert "Freq" in id3.fit(TITANIC, "Survived", keep="Freq").attributes
    assert "Freq" not in id3.fit(TITANIC, "Survived", ignore="Freq").attributes


def test_column_named_count_is_an_attribute_if_the_other_columns_repeat():
    rows = [row | {"count": index % 3} for index, row in enumerate(TENNIS * 2)]
    assert "count" in id3.fit(rows, "Play").attributes


@pytest.mark.parametrize("name", ["n", "COUNT(*)", "count_star()", "len"])
def test_group_by_result_is_a_contingency_table(name):
    rows = [{name if key == "Freq" else key: cell for key, cell in r.items()} for r in TITANIC]
    with expect_error("contingency table"):
        id3.fit(rows, "Survived")


# === Ordinal and date attributes ===

LEVELS = ["none", "low", "mid", "high", "top", "all"]
SIGNUP_OPTIONS = {"ordered": {"use": LEVELS}, "dates": ["signup"]}
EPOCH = datetime.date(1970, 1, 1)


def generate_signup_rows(row_count, missing_probability=0.05):
    """Generate rows whose noisy label depends on an ISO date and on an ordinal attribute."""
    rng, rows = random.Random(0), []
    for _ in range(row_count):
        offset, level = rng.randrange(400), rng.randrange(5)
        is_positive = (offset > 250 or (offset < 80 and level > 2)) ^ (rng.random() < 0.1)
        row = {"signup": str(datetime.date(2023, 6, 1) + datetime.timedelta(offset))}
        row["use"] = LEVELS[level]
        row = {k: None if rng.random() < missing_probability else v for k, v in row.items()}
        rows.append(row | {"y": "NY"[is_positive]})
    return rows


def compute_split_impurity(*label_groups):
    counts = [Counter(labels) for labels in label_groups]
    return sum(n * math.log2(c.total() / n) for c in counts for n in c.values())


ORDINAL_TABLES = st.lists(
    st.fixed_dictionaries({"x": st.sampled_from(LEVELS), "y": st.sampled_from("abc")}), min_size=2
)


@settings(max_examples=scale_example_count(400))
@given(ORDINAL_TABLES, st.booleans())
def test_ordinal_split_is_contiguous_and_the_best_by_brute_force(rows, prune):
    rows = rows * 20
    stack = [(id3.fit(rows, "y", ordered={"x": LEVELS}, prune=prune).root, LEVELS)]
    while stack:
        node, levels = stack.pop()
        if not node.children:
            continue
        left, right = node.children
        assert [*left.branch, *right.branch] == levels  # Includes the levels without rows.
        impurities = [
            compute_split_impurity(
                [row["y"] for row in rows if row["x"] in levels[:index]],
                [row["y"] for row in rows if row["x"] in levels[index:]],
            )
            for index in range(1, len(levels))
        ]
        assert impurities[len(left.branch) - 1] == pytest.approx(min(impurities))
        stack += [(child, list(child.branch)) for child in node.children]


@pytest.mark.parametrize("labels, expected", [("NNY", "N"), ("NYY", "Y")])
def test_level_without_rows_joins_the_larger_child(labels, expected):
    rows = build_rows(x=["low" if label == "N" else "top" for label in labels], y=labels)
    tree = id3.fit(rows, ordered={"x": LEVELS})
    predictions = tree.predict_many([{"x": level} for level in LEVELS])
    assert predictions == ["N", "N", expected, expected, "Y", "Y"]


def test_cli_reads_quoted_levels_and_prints_them_in_order(run_cli):
    levels = ["$9", "$25,000", "$100,000", "$150,000"]
    files = {"t.csv": format_csv(build_rows(income=levels * 2, y="NNYY" * 2))}
    result = run_cli("""t.csv --ordered 'income=$9,"$25,000","$100,000","$150,000"'""", files)
    assert result.out == join_lines(
        'income in {$9, "$25,000"}: N (4 rows)', 'income in {"$100,000", "$150,000"}: Y (4 rows)\n'
    )
    assert_cli_error(run_cli("t.csv --ordered 'income=$9,$25,000,$100,000'"), "quote")


def test_pandas_ordered_categories_are_ordinal_unless_listed_as_categorical():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"age": pandas.cut([5, 15, 25, 105], [0, 10, 20, 100, 200])})
    frame["y"] = list("NNYY")
    tree = id3.loads(id3.fit(frame).export("json"))
    assert [child.branch for child in tree.root.children] == [
        ("(0, 10]", "(10, 20]"),
        ("(20, 100]", "(100, 200]"),
    ]
    assert tree.predict_many(frame) == list("NNYY")
    assert id3.fit(frame, categorical="age").leaves == 4


def test_polars_enum_is_not_ordinal():
    polars = pytest.importorskip("polars")
    levels = polars.Series(LEVELS, dtype=polars.Enum(LEVELS))
    assert id3.fit(polars.DataFrame({"x": levels, "y": list("NNNYYY")})).leaves == 6


@pytest.mark.parametrize(
    "options, message",
    [
        ({"ordered": {"use": ["none", "low"]}}, r"data row \d+: column 'use' has '\w+'.*add it"),
        ({"ordered": {"us": LEVELS}}, "nearest is 'use'"),
        ({"ordered": {"use": ["low", "low"]}}, "repeated level"),
        ({"ordered": {"use": set(LEVELS)}}, "levels in order"),
        ({"ordered": ["use"]}, "levels in order"),
        ({"ordered": {"y": ["N", "Y"]}}, "both the target and an attribute"),
        ({"dates": "use"}, r"data row 1: column 'use' has '\w+'.*dates=\{'use': '%d/%m/%Y'\}"),
        ({"dates": "signp"}, "nearest is 'signup'"),
        ({"dates": {"signup": "dd/mm/yyyy"}}, "strptime"),
        ({"dates": {"signup": "%d/%M/%Y"}}, "year, month and day"),
        ({"dates": {"signup": "%d/%m"}}, "year, month and day"),
        ({"dates": {"use": "%d/%m/%Y"}}, "correct the value or the format"),
        ({"dates": "signup", "categorical": "signup"}, "two types"),
    ],
)
def test_invalid_ordinal_or_date_option_is_rejected(options, message):
    with expect_error(message):
        id3.fit(generate_signup_rows(50), **options)


DATE_ROWS = build_rows(signup=["2024-02-27", "2024-03-04"], y="NY")


def test_date_split_is_shown_as_a_date_in_every_view():
    tree = id3.fit(DATE_ROWS, dates="signup")
    assert str(tree) == "signup < 2024-03-01: N (1 row)\nsignup >= 2024-03-01: Y (1 row)"
    assert tree.root.threshold == datetime.date(2024, 3, 1)
    assert [child.branch for child in tree.root.children] == [("<",), (">=",)]
    assert tree.to_dict() == {"signup": {"< 2024-03-01": "N", ">= 2024-03-01": "Y"}}
    assert "because signup >= 2024-03-01" in tree.explain(DATE_ROWS[1])
    assert "signup at 2024-03-01" in tree.steps(DATE_ROWS)
    assert all("2024-03-01" in tree.export(format) for format in EXPORT_FORMATS)
    assert pickle.loads(pickle.dumps(tree)) == tree


@pytest.mark.parametrize(
    "cell, expected",
    [
        (datetime.date(2024, 3, 1), "Y"),
        (datetime.datetime(2024, 2, 29, 23, 59), "N"),
        ("2024-02-29T23:30:00-08:00", "N"),
        ("2024-03-01 00:30:00+09:00", "Y"),
        ("29/02/2024", "N"),
        (" 1/3/2024", "Y"),
    ],
)
def test_only_the_calendar_day_of_an_object_or_text_counts(cell, expected):
    rows = build_rows(signup=["27/02/2024", "04/03/2024"], y="NY")
    tree = id3.loads(id3.fit(rows, dates={"signup": "%d/%m/%Y"}).export("json"))
    assert tree.predict({"signup": cell}) == expected
    assert tree.predict_many([{"signup": cell}]) == [expected]


@pytest.mark.parametrize("cell", ["03/01/2024", "soon", 19783])
def test_prediction_rejects_a_cell_that_is_not_a_date(cell):
    tree = id3.fit(DATE_ROWS, dates="signup")
    with expect_error("'signup' has .* not a valid date"):
        tree.predict({"signup": cell})
    with pytest.raises(ValueError, match="not an ISO date"):
        run_python(tree, [{"signup": cell}])


def test_date_tree_equals_the_tree_of_day_numbers():
    rows = generate_signup_rows(300)
    numbered_rows = [
        row | {"signup": row["signup"] and datetime.date.fromisoformat(row["signup"]).toordinal()}
        for row in rows
    ]
    for prune in False, True:
        expected = id3.fit(numbered_rows, prune=prune).apply(numbered_rows)
        assert id3.fit(rows, dates="signup", prune=prune).apply(rows) == expected


def test_frame_timestamps_are_dates(frame_library):
    rows = generate_signup_rows(200)
    timestamps = [row["signup"] and datetime.datetime.fromisoformat(row["signup"]) for row in rows]
    frame = frame_library.DataFrame([r | {"signup": t} for r, t in zip(rows, timestamps)])
    tree = id3.fit(frame, **SIGNUP_OPTIONS)
    assert tree == id3.fit(rows, **SIGNUP_OPTIONS)
    assert tree.predict_many(frame) == tree.predict_many(rows)
    assert run_python(tree, build_rows(**{n: frame[n].to_list() for n in frame.columns})) == (
        run_predict(tree, rows)
    )


def test_cli_learns_cross_validates_and_predicts_with_dates_and_levels(run_cli):
    rows = generate_signup_rows(400)
    flags = f"t.csv --prune --dates signup --ordered use={','.join(LEVELS)}"
    result = run_cli(f"{flags} --cv 5 -o m.json", {"t.csv": format_csv(rows)})
    report = id3.cross_validate(rows, folds=5, prune=True, **SIGNUP_OPTIONS)
    assert str(report) in result.out
    assert report.accuracy > 0.8
    tree = id3.fit(rows, prune=True, **SIGNUP_OPTIONS)
    assert id3.load("m.json") == tree
    assert get_predictions(run_cli("m.json --predict t.csv")) == tree.predict_many(rows)


@pytest.mark.parametrize("cells", [["2024-03-01", "2024-04-01"], ["1 March 2024", "1/4/2024"]])
def test_column_of_a_few_full_dates_is_excluded_with_a_note(cells):
    tree = id3.fit(build_rows(day=cells * 2, x="ppqq", y="NYNY"))
    assert tree.attributes == ["x"]
    assert "option dates" in tree.notes[0]


def generate_date_boundary_rows(tree, rows, times):
    """Return copies of `rows` on each threshold's day and the day before, at each of `times`."""
    thresholds = {node.threshold for node in iterate_nodes(tree.root)} - {None}
    days = [day - datetime.timedelta(offset) for day in sorted(thresholds) for offset in (0, 1)]
    cells = [None, *(f"{day}{time}" for day in days for time in times)]
    return [row | {"signup": cell} for cell in cells for row in rows[:4]]


@pytest.mark.parametrize("runner", ALL_RUNNERS)
@pytest.mark.parametrize("missing_probability", [0, 0.05])
@pytest.mark.parametrize("prune", [False, True])
def test_date_exports_match_predict(runner, missing_probability, prune, tmp_path):
    rows = generate_signup_rows(300, missing_probability)
    tree = id3.fit(rows, prune=prune, **SIGNUP_OPTIONS)
    assert (tree.leaves <= 32) == prune  # C has nested ifs for one tree, and tables for the other.
    rows += generate_date_boundary_rows(tree, rows, ["", " 00:00:00", "T23:59:59"])
    check = assert_sql_matches_predict if runner is run_sql else assert_matches_predict
    check(runner(tree, rows, tmp_path), tree, rows)


@pytest.mark.parametrize("engine", DATABASES)
@pytest.mark.parametrize("column_type", ["date", "timestamp", TEXT_TYPE])
def test_date_sql_matches_predict_on_each_database(request, engine, column_type):
    rows = generate_signup_rows(300, 0)
    tree = id3.fit(rows, prune=True, **SIGNUP_OPTIONS)
    times = [""] if column_type == "date" else ["", " 00:00:00", " 23:59:59"]
    rows = generate_date_boundary_rows(tree, rows, times)
    if column_type == TEXT_TYPE:  # The fixtures load a blank text cell as '', not as NULL.
        rows = [row for row in rows if row["signup"]]
    predictions = query_database(request, engine, tree, rows, [column_type, TEXT_TYPE, TEXT_TYPE])
    assert_sql_matches_predict(predictions, tree, rows)


@pytest.mark.parametrize("engine", DATABASES)
@pytest.mark.parametrize("cell, column_type", [("31/12/2023", TEXT_TYPE), (20231231, "integer")])
def test_date_sql_gives_null_or_an_error_for_other_notations(request, engine, cell, column_type):
    tree = id3.fit(DATE_ROWS, dates="signup")
    try:
        predictions = query_database(request, engine, tree, [{"signup": cell}], [column_type])
    except Exception as error:
        assert re.search("CAST_INVALID|Conversion|invalid input", str(error))
    else:
        assert get_labels(predictions) == [None]


@pytest.mark.parametrize("training_age, test_age", [(30, math.nan), (math.nan, 30)])
def test_pandas_intervals_match_whether_or_not_the_column_has_a_nan(training_age, test_age):
    pandas = pytest.importorskip("pandas")
    training, test = (
        pandas.DataFrame({"age": pandas.cut([25, 60, age], [20, 45, 80]), "y": list("aba")})
        for age in (training_age, test_age)
    )
    tree = id3.fit(training)
    id3._list_aliases.cache_clear()  # Intervals of floats and of integers are equal keys.
    assert tree.predict_many(test) == list("aba")


@pytest.mark.parametrize(
    "date_format", ["%Y-%m", "%d %b %y", "%m/%d/%Y %I:%M %p", "%Y%m%dT%H%M%S%z", "%Y.%j"]
)
def test_dates_are_parsed_in_common_formats(date_format):
    days = [datetime.datetime(2024, month, 1, tzinfo=datetime.UTC) for month in (3, 5)]
    rows = build_rows(day=[day.strftime(date_format) for day in days], y="NY")
    assert id3.fit(rows, dates={"day": date_format}).root.threshold == datetime.date(2024, 4, 1)


# === Holdout ===


def test_holdout_is_stratified_and_saves_the_tested_tree(run_cli):
    rows = generate_noisy_rows(500, 2, 0)
    result = run_cli("t.csv --prune --holdout 0.3 -o m.json", {"t.csv": format_csv(rows)})
    assert result.out.startswith("Tested on a held-out 30% of t.csv\n")
    assert " on 150 rows " in result.out
    class_counts = Counter(row["y"] for row in rows)
    for label, row_count in id3.load("m.json").root.counts.items():
        assert row_count == pytest.approx(0.7 * class_counts[label], abs=1)
    assert run_cli("t.csv --prune --holdout 0.3").out == result.out


@pytest.mark.parametrize("flags", ["", "--by-leaf --probability c1", "--steps"])
def test_holdout_in_order_equals_testing_on_the_last_rows(run_cli, flags):
    rows = generate_noisy_rows(500, 2, 0)
    tables = {"t.csv": rows, "first.csv": rows[:400], "last.csv": rows[400:]}
    files = {name: format_csv(table) for name, table in tables.items()}
    expected = run_cli(f"first.csv --prune --test last.csv {flags}", files).out
    result = run_cli(f"t.csv --prune --holdout 0.2 --in-order {flags}")
    assert result.out == expected.replace("last.csv", "the last 20% of t.csv")


def test_holdout_keeps_each_group_on_one_side(run_cli):
    rows = [{"site": f"s{i // 10}", "x": f"v{i // 10}", "y": "NY"[i // 10 % 2]} for i in range(200)]
    result = run_cli("t.csv --holdout 0.25 --group site -o m.json", {"t.csv": format_csv(rows)})
    assert " on 50 rows " in result.out
    assert [child.rows for child in id3.load("m.json").root.children] == [10] * 15


def test_holdout_divides_frequencies(run_cli):
    result = run_cli("t.csv --frequency Freq --holdout 0.3", {"t.csv": format_csv(TITANIC)})
    accuracy, row_count = re.search(r"Accuracy (\S+)% on (\d+) rows", result.out).groups()
    assert int(row_count) == pytest.approx(0.3 * 2201, rel=0.1)
    assert float(accuracy) > 74


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--holdout 30", "between 0 and 1"),
        ("--holdout 0", "between 0 and 1"),
        ("--holdout nan", "between 0 and 1"),
        ("--holdout 0.01", "leaves no rows"),
        ("--holdout 0.3 --cv 2", "incompatible with --cv"),
        ("--holdout 0.3 --test tennis.csv", "incompatible with --test"),
    ],
)
def test_invalid_holdout_is_rejected(run_cli, flags, message):
    assert_cli_error(run_cli(f"tennis.csv {flags}"), message)


# === Diagrams ===


def render_svg(tree):
    return ElementTree.fromstring(tree._repr_svg_())


def render_dot(tree):
    svg_text = run_process(["dot", "-Tsvg"], input=tree.export("dot")).stdout
    return ElementTree.fromstring(svg_text)


def get_diagram_text(diagram):
    """Return the content of the SVG text elements in `diagram`, one per line."""
    return "\n".join(text.text for text in diagram.findall(".//{*}text"))


RENDERERS = [render_svg, pytest.param(render_dot, marks=require_executable("dot"))]


@pytest.mark.parametrize("render", RENDERERS)
def test_diagram_renders_special_characters_verbatim(render):
    diagram_lines = get_diagram_text(
        render(id3.fit({"<b>&": text, "y": text} for text in SPECIAL_STRINGS))
    ).splitlines()
    assert "<b>&?" in diagram_lines
    assert all(diagram_lines.count(t.replace("\n", "\\n")) >= 2 for t in SPECIAL_STRINGS)


@pytest.mark.parametrize("render", RENDERERS)
def test_diagram_shows_splits_labels_proportions_and_legend(render):
    rows = build_rows(x=[1] * 900 + [2] * 100, y="N" * 969 + "M" + "Y" * 30)
    line_counts = Counter(get_diagram_text(render(id3.fit(rows, costs={"Y": 5}))).splitlines())
    leaves = ["100% of 900 rows", "90% of all rows", "30% of 100 rows", "10% of all rows"]
    assert line_counts == Counter(
        ["y:", *"MNYNY", "x?", "≤ 1.5", "> 1.5", *leaves, "chosen by costs"]
    )


@pytest.mark.parametrize("render", RENDERERS)
def test_binary_diagram_shows_minority_class_rate_in_every_node(render):
    tree = id3.fit(CHURN_ROWS)
    diagram_lines = get_diagram_text(render(tree)).splitlines()
    rates = sorted(line for line in diagram_lines if "Yes " in line)
    assert rates == ["Yes 3.6%", "Yes 41%", "Yes 80%", "y = Yes 30%", "y = Yes 56%"]
    assert (diagram_lines.count("predicts No"), diagram_lines.count("predicts Yes")) == (2, 1)
    assert tree.export("svg") == tree.export("svg", probability="Yes")
    assert "No 59%" in tree.export("dot", probability="No")
    assert "Yes 1" not in get_diagram_text(render(id3.fit(TENNIS)))


def test_leaf_luminance_decreases_as_rate_increases():
    luminances = {}
    for box in render_svg(id3.fit(CHURN_ROWS)).findall("{*}rect"):
        if box.get("stroke") and not box.get("rx"):
            red, green, blue = bytes.fromhex(box.get("stroke")[1:])
            luminances[re.search(r"Yes (\S+)%", box[0].text)[1]] = (
                0.3 * red + 0.59 * green + 0.11 * blue
            )
    assert luminances["3.6"] > luminances["41"] + 60 > luminances["80"] + 120


@pytest.mark.parametrize("render", RENDERERS)
def test_large_diagram_reports_omitted_nodes(render, deep_tree_and_rows):
    assert re.search(r"1,4\d\d leaves not shown", get_diagram_text(render(deep_tree_and_rows[0])))
    wide = id3.fit({"a": f"v{n}", "y": n % 2} for n in range(100))
    assert "60 more branches not shown" in get_diagram_text(render(wide))
    grouped = id3.fit(({"a": f"v{n % 100}", "y": n % 2} for n in range(1000)), prune=True)
    assert re.search(r"\+\d+\smore", get_diagram_text(render(grouped)))


def assert_no_overlaps(diagram):
    """Assert that boxes and text in `diagram` do not overlap or cross a box or page boundary."""
    boxes, texts = [], []
    for box in (rect for rect in diagram.findall("{*}rect") if rect.get("stroke")):
        x, y, width, height = (float(box.get(key)) for key in ("x", "y", "width", "height"))
        boxes.append((x, y, x + width, y + height))
    for text in diagram.findall("{*}text"):
        x, y, font_size = (float(text.get(key)) for key in ("x", "y", "font-size"))
        em_widths = [
            1 if unicodedata.east_asian_width(c) == "W" or c == "W" else 0.35 for c in text.text
        ]
        em_widths += [0.25] * text.text.count("😀")
        x -= font_size * sum(em_widths) / 2 if text.get("text-anchor") == "middle" else 0
        texts.append((x, y - 0.8 * font_size, x + font_size * sum(em_widths), y + 0.2 * font_size))
        assert font_size >= 12

    def is_disjoint(a, b):
        return a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]

    def is_contained(a, b):
        return b[0] <= a[0] and b[1] <= a[1] and a[2] <= b[2] and a[3] <= b[3]

    page = 0, 0, float(diagram.get("width")), float(diagram.get("height"))
    assert boxes
    assert all(is_contained(rectangle, page) for rectangle in boxes + texts)
    assert all(
        is_disjoint(*pair)
        for rectangles in (boxes, texts)
        for pair in itertools.combinations(rectangles, 2)
    )
    assert all(is_disjoint(text, box) or is_contained(text, box) for text in texts for box in boxes)


LAYOUT_STRINGS = [
    "a",
    "颜色" * 20,
    "W" * 50,
    "the answer that was given, in full, " * 4,
    "b_c",
    "😀" * 9,
]


@given(tables(st.sampled_from(LAYOUT_STRINGS)), st.booleans())
def test_svg_has_no_overlaps_and_eight_leaves_fit_1280_by_720(rows, prune):
    tree = id3.fit(rows * 9, max_leaves=8) if prune else id3.fit(rows)
    diagram = render_svg(tree)
    assert_no_overlaps(diagram)
    if tree.leaves <= 8:
        assert int(diagram.get("width")) <= 1280
        assert int(diagram.get("height")) <= 720


@pytest.mark.parametrize("text", LAYOUT_STRINGS)
@pytest.mark.parametrize("with_rate", [False, True])
def test_deepest_svg_with_eight_leaves_fits_1280_by_720(text, with_rate):
    rows = [
        {**{f"{text}{c}": f"{text}{c == n}" for c in range(7)}, "y": f"{text}{n}.{k % 5 * (k > 9)}"}
        for n in range(8)
        for k in range(15)
    ]
    tree = id3.fit(rows, costs={f"{text}0.4": 20})
    probability = tree.classes[3] if with_rate else None
    diagram = ElementTree.fromstring(tree.export("svg", probability=probability))
    assert_no_overlaps(diagram)
    assert (tree.leaves, tree.depth) == (8, 7)
    assert int(diagram.get("width")) <= 1280
    assert int(diagram.get("height")) <= 720


@pytest.mark.parametrize("class_count, ignore", [(9, ["shop"]), (60, [])])
def test_svg_has_no_overlaps_with_many_branches_or_classes(class_count, ignore):
    assert_no_overlaps(render_svg(id3.fit(generate_noisy_rows(900, class_count, 1), ignore=ignore)))


@require_executable("dot")
@pytest.mark.parametrize("probability", [None, "Gentoo"])
def test_graphviz_renders_dot_export_without_warnings(probability):
    source = id3.fit(PENGUINS, "species", max_leaves=5).export("dot", probability=probability)
    result = run_process(["dot", "-Tsvg"], input=source, stderr=subprocess.PIPE)
    assert result.stderr == ""
    assert f'fill="{id3._PANEL_COLOR}"' in result.stdout


# === CSV reader ===

CANONICAL_CSV = "size,café,y\n5.1,crème,A\n7.25,crème,B\n1234.5,noir,A\n6,,B\n9.5,noir,B\n"
SEMICOLON_CSV = CANONICAL_CSV.replace(",", ";")


def reformat_numbers(pattern, text=CANONICAL_CSV):
    """Format the number at the start of each line of `text` with the template `pattern`."""
    return re.sub(r"(?m)^[\d.]+", lambda number: pattern.format(float(number[0])), text)


CSV_VARIANTS = {
    "byte-order mark": "\ufeff" + CANONICAL_CSV,
    "CRLF": CANONICAL_CSV.replace("\n", "\r\n"),
    "bare CR": CANONICAL_CSV.replace("\n", "\r"),
    "no trailing newline": CANONICAL_CSV.rstrip(),
    "tabs": CANONICAL_CSV.replace(",", "\t"),
    "pipes": CANONICAL_CSV.replace(",", "|"),
    "semicolons": SEMICOLON_CSV,
    "comma and space": CANONICAL_CSV.replace(",", ", "),
    "all quoted": re.sub(r"([^,\n]+)", r'"\1"', CANONICAL_CSV),
    "quoted after a space": re.sub(r"([^,\n]+)", r' "\1"', CANONICAL_CSV),
    "padded": re.sub(r"([^,\n]+)", " \\1\xa0", CANONICAL_CSV),
    "blank lines": "\n" + CANONICAL_CSV.replace("\n", "\n\n"),
    "empty last column": CANONICAL_CSV.replace("\n", ",\n"),
    "trailing commas except in header": CANONICAL_CSV.replace("\n", ",\n").replace("y,\n", "y\n"),
    "empty first columns": re.sub(r"(?m)^(?=.)", ",,", CANONICAL_CSV),
    "combining accents": unicodedata.normalize("NFD", CANONICAL_CSV),
    "question marks": CANONICAL_CSV.replace(",,", ",?,"),
    "sep line": "sep=;\n" + SEMICOLON_CSV,
    "decimal commas": SEMICOLON_CSV.replace(".", ","),
    "quoted decimal commas": reformat_numbers('"{}"').replace(".", ","),
    "dot as thousands separator": SEMICOLON_CSV.replace(".", ",").replace("1234", "1.234"),
    "space as thousands separator": SEMICOLON_CSV.replace(".", ",").replace("1234", "1\u202f234"),
    "comma as thousands separator": reformat_numbers('"{:,}"'),
    "dollars": reformat_numbers('"${:,.2f}"'),
    "euros": reformat_numbers("{} €", SEMICOLON_CSV).replace(".", ","),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variant_builds_same_tree_as_canonical_csv(run_cli, variant):
    canonical_model = run_cli("canonical.csv --format json", {"canonical.csv": CANONICAL_CSV}).out
    variant_model = run_cli("variant.csv --format json", {"variant.csv": CSV_VARIANTS[variant]}).out
    assert id3.loads(variant_model) == id3.loads(canonical_model)
    assert id3.fit(id3.read_csv("variant.csv")).export("json") + "\n" == variant_model
    assert "Accuracy 100.0% on 5 rows" in run_cli("variant.csv --test canonical.csv").out
    assert "Accuracy 100.0% on 5 rows" in run_cli("canonical.csv --test variant.csv").out
    output = run_cli("canonical.csv --predict variant.csv").out
    assert [row["prediction"] for row in csv.DictReader(io.StringIO(output))] == list("ABABB")


def parse_csv(text, **options):
    """Parse the CSV string `text` with `id3.read_csv` and its `options`."""
    return id3.read_csv(io.StringIO(text), **options)


def test_read_csv_returns_strings_and_none():
    assert parse_csv("\ufeffa,b,c\n007,,NA\n,,\n ,?,x") == [
        {"a": "007", "b": None, "c": "NA"},
        {"a": None, "b": None, "c": "x"},
    ]
    assert parse_csv("p:1:\nq:2:", delimiter=":", header=False)[1] == {
        "column1": "q",
        "column2": "2",
    }
    assert parse_csv("a,b") == []


@pytest.mark.parametrize(
    "text, expected",
    [
        ('x,y\n"1,234",a\n999,b', ["1234", "999"]),
        ("x;y\n1,234;a\n99;b", ["1.234", "99"]),
        ("x;y\n1.234;a\n0.5;b", ["1.234", "0.5"]),
        ("x\ty\n75\ta\n55\ta\n60.667\tb", ["75", "55", "60.667"]),
        ("x;y\n2,5%;a\n12 %;b", ["2.5%", "12%"]),
        ("x;y\n2,125%;a\n0,125%;b", ["2.1250%", "0.125%"]),
        ("x;Width, cm;Kind, if known\n5,1;3,5;a\n4,9;3,0;b", ["5.1", "4.9"]),
        ("x;z;y\n1.234;0.5;a\n999;1;b", ["1.234", "999"]),
        ("x;z;y\n1,234;0,5;a\n999;1;b", ["1.234", "999"]),
        ('x,y\n"1,50,000",a\n(300.00),b', ["150000", "-300.00"]),
        ("x,y\nR$ 15.00,a\nR$ 7.50,b", ["15.00", "7.50"]),
        ("x,y\n$(5.00),a\n$3.00,b\n\u20132.5,c", ["-5.00", "3.00", "-2.5"]),
        ("x;y\n70,-;a\n7,50;b", ["70", "7.50"]),
        ("x,y\n(1),a\n(2),b", ["(1)", "(2)"]),
        ("x,y\n36 months,a\n60 months,b", ["36 months", "60 months"]),
        ("x\ty\n10.100.200.101\ta\n10.100.200.102\tb", ["10.100.200.101", "10.100.200.102"]),
        ("x,y\n-$5,a\n$-6,b\n\u22127,c\nNA,c", ["-5", "-6", "-7", "NA"]),
        ("x,y\n5%,a\nnone,b", ["5%", "none"]),
        ("x,y\n$5,a\n€5,b", ["$5", "€5"]),
        ("x;size (a, b, c);y\n1;2;a", ["1"]),
    ],
)
def test_read_csv_canonicalizes_numbers_only_in_numeric_columns(text, expected):
    assert [row["x"] for row in parse_csv(text)] == expected


@pytest.mark.parametrize(
    "content, expected_texts",
    [
        ("", ["empty"]),
        ("a,y", ["no rows"]),
        ("Sales 2024\na,y\np,Y\nq,N", ["line 2", "title"]),
        ("Sales 2024;;\na;b;y\np;p;Y", ["line 2", "title"]),
        ("Sales,,,2024\na,b,c,y\np,p,p,Y", ["line 1"]),
        ("a,x,y\np,1,0\nq,2,1\nr,3,1\nTotal,6,2", ["totals"]),
        ("a,x,y\np,1,0\nq,2,1\nr,4,0\nTotal,7,1", ["totals"]),
        ("x\ty\n1,234\ta\n999\tb", ["'x'", "1,234"]),
        ("x\ty\n1.234\ta\n999\tb", ["'x'", "--decimal"]),
        ("x;y\n1.234;a\n999;b", ["'x'", "1.234"]),
        ("25,50000,rare\n32,41000,b\n33,12000,b", ["--no-header"]),
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n7.0,3.2,other", ["--no-header"]),
        ("1,N\n2,Y\n3,N", ["--no-header"]),
        ("5,1;rare;a\n4,9;p;a\n7,0;p;b", ["--no-header"]),
        (TENNIS_CSV.read_text().split("\n", 1)[1], ["--no-header"]),
        ("1.5,2.5,3.5,a\n2.5,1.5,0.5,b\n4.5,0.5,2.5,c", ["--no-header"]),
        ("3,1,4,1,5,9,2,6,a\n2,7,1,8,2,8,1,8,b", ["--no-header"]),
        ("1,5,7,a\n2,1,0,b\n4,0,2,c", ["--no-header"]),
        ("sky wind sail\nsunny 5 no\nstormy 25 no", ["--delimiter"]),
        ("Q1,Q2\nHow satisfied are you?,Will you renew?\n1,No\n5,Yes", ["second header"]),
        ("Q1,Q2\nHappy?,Renew?\n{id 1},{id 2}\n1,No\n5,Yes", ["second header"]),
        ("Sales,2024\nx,y\n1,N\n2,Y", ["title"]),
        (join_lines("a,y\nstring,class", ["p,Y\nq,N"] * 5), ["second header"]),
        ("price,y\n1,200,a\n2,500,b", ["line 2", "quote"]),
        (join_lines("x,y", [f"r{n % 600},{n},a" for n in range(700)]), ["line 2", "3 cells"]),
        ("x,y,z\n1,a,b\n1,200,a,", ["line 3", "4 cells"]),
        ('a,y\n"p\nq",Y\np', ["line 4", "1 cell"]),
        ("a,y\np,Y\na,y\nq,N", ["line 3", "header"]),
        ("\ufeffa,y\np,Y\n\ufeffa,y\nq,N", ["line 3", "header"]),
        ("k,x,y\na,1,0\nb,2,0\na,7,1\nSumme,10,1", ["totals"]),
        ('"x" "y"\n1 "a"\n2 "b"', ["--delimiter"]),
        ("a,a,y\np,q,Y", ["line 1", "'a'"]),
        ("a,y\np,Y\np,q,N", ["line 3", "3 cells"]),
        ("a,y\np,Y\np", ["line 3", "1 cell"]),
        ('a,y\np,Y\n"q,N\nr,Y', ["line 3", "quote"]),
        ("a,y\np,Y\n" + "q" * 200_000 + ",N", ["line 3", "limit"]),
        ("," * 5_000_000, ["limit"]),
        ("a," * 20_001, ["20,000 columns"]),
        (CANONICAL_CSV.encode("cp1252"), ["--encoding"]),
        (CANONICAL_CSV.encode("utf-16"), ["--encoding"]),
        (b"a\0,\0y\0\n\0", ["--encoding"]),
        (b"PK\x03\x04\x14\0\x06\0", ["save it as CSV"]),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_cli_reports_cause_of_ambiguous_or_malformed_csv_in_one_line(
    run_cli, content, expected_texts
):
    result = run_cli("t.csv", {"t.csv": content})
    assert_cli_error(result, "t.csv", *expected_texts)
    assert result.err.count("\n") == 1


@pytest.mark.parametrize("name", ["book.xlsx", "weather.arff"])
def test_cli_rejects_unsupported_file_types(run_cli, name):
    Path(name).write_text("@relation weather\n")
    assert_cli_error(run_cli(name), name, "save it as CSV")


@pytest.mark.parametrize(
    "text",
    [
        "words,spam\nfew,spam\nmany,ham",
        "2019,2020,2021,y\n1,2,3,a\n4,5,6,b",
        "2023,2022,2021,y\n1,2,3,a\n4,5,6,b",
        "2000,2010,2015,y\n1,2,3,a\n4,5,6,b",
        "doors,y\n5more,a\n2,b\n3,b\n4,c",
        "0,1,2,y\n1,2,3,a\n4,5,6,b",
        "1.5,2,4,7,8,11,12,20,y\n3,1,4,1,5,9,2,6,a\n2,7,1,8,2,8,1,8,b",
        "0,1,2\n1,2,a\n4,5,b",
        "eclipse,y\npartial,0\nannular,1\ntotal,1",
    ],
)
def test_read_csv_accepts_valid_file_that_resembles_malformed_one(text):
    assert parse_csv(text) == parse_rows(text)


def test_delimiter_detection_prefers_semicolon_when_tied_with_comma():
    assert parse_csv("size, cm;weight, kg\n5,1;3,5\n4,9;3,0")[0] == {
        "size, cm": "5.1",
        "weight, kg": "3.5",
    }


def test_cli_drops_r_style_row_names(run_cli):
    header, *days = TENNIS_CSV.read_text().splitlines()
    text = join_lines(header, [f'"{number}",{day}' for number, day in enumerate(days, 1)])
    result = run_cli("r.csv", {"r.csv": text})
    assert result.out == run_cli("tennis.csv").out
    assert "first cell" in result.err
    assert get_predictions(run_cli("tennis.csv --predict r.csv")) == [row["Play"] for row in TENNIS]


@pytest.mark.parametrize(
    "text, decimal, expected",
    [
        ("x;weight;y\n1,200;1.5;lo\n9,500;2.5;hi", ".", ["1200", "9500"]),
        ("x;z;y\n1.234;0,5;a\n999;1;b", ",", ["1234", "999"]),
        ('picks,x,y\n"1,2","1,250",a\n"1,3",900,b', ".", ["1250", "900"]),
        ("x\ty\n1,234\ta\n999\tb", ",", ["1.234", "999"]),
    ],
)
def test_decimal_option_resolves_ambiguous_separator(run_cli, text, decimal, expected):
    assert_cli_error(run_cli("t.csv", {"t.csv": text}), "'x'", "--decimal")
    assert [row["x"] for row in parse_csv(text, decimal=decimal)] == expected
    run_cli(f"t.csv --decimal {decimal} --attributes x -o m.json")
    assert "Accuracy 100.0%" in run_cli("m.json --test t.csv").out


def test_last_cell_resolves_decimal_separator_for_entire_column(run_cli):
    text = join_lines("x;y", [f"{1 + n % 9},104;{n % 9 > 4}" for n in range(600)], "1,234.5;False")
    assert "x <= 5600" in run_cli("t.csv", {"t.csv": text}).out
    assert "Accuracy 100.0%" in run_cli("t.csv --test t.csv").out


@pytest.mark.parametrize("extra_lines", [[], ['"0,5"'], ["2"]])
@pytest.mark.parametrize("is_trained_in_python", [False, True])
def test_model_stores_number_format(run_cli, extra_lines, is_trained_in_python):
    text = 'kg,y\n"0,5",light\n"1,25",light\n"2,5",heavy\n"3,75",heavy'
    run_cli("t.csv -o m.json", {"t.csv": text})
    if is_trained_in_python:
        id3.fit(id3.read_csv("t.csv")).save("m.json")
    assert (
        get_predictions(
            run_cli("m.json --predict n.csv", {"n.csv": join_lines('kg\n"1,125"', extra_lines)})
        )[0]
        == "light"
    )
    assert get_predictions(run_cli("m.json --predict n.csv", {"n.csv": "kg\n1.125"})) == ["light"]
    assert [id3.load("m.json").predict({"kg": kg}) for kg in ("1,125", "1.125")] == ["light"] * 2


def test_file_with_different_number_format_is_parsed_correctly_or_rejected(run_cli):
    run_cli("t.csv -o m.json", {"t.csv": "x,y\n0.5,low\n2.5,low\n900.5,high"})
    assert (
        get_predictions(run_cli("m.json --predict n.csv", {"n.csv": "x;b\n1,125;k\n0,5;k"}))
        == ["low"] * 2
    )
    assert_cli_error(
        run_cli("m.json --predict n.csv", {"n.csv": "x;b\n1.125;k\n0,5;k"}), "--decimal"
    )
    assert get_predictions(run_cli("m.json --predict n.csv --decimal ,")) == ["high", "low"]
    with expect_error("'1,125'"):
        id3.load("m.json").predict({"x": "1,125"})


def test_python_float_syntax_always_uses_decimal_point():
    tree = id3.fit(parse_csv("x;y\n0,5;low\n2,5;low\n1.234,5;high"))
    assert [tree.predict({"x": x}) for x in ("1.125", "1.125,0")] == ["low", "high"]
    for cells in ["1.125", "1.234,5"], ["1,200", "900"]:
        with expect_error("decimal or a thousands separator"):
            id3.fit(build_rows(x=cells, y="NY"))


@pytest.mark.parametrize("flag", ["--categorical", "--ignore"])
def test_non_numeric_column_does_not_affect_decimal_separator_detection(run_cli, flag):
    text = 'fee,picks,y\n"1,250","1,2",a\n900,"1,3",b'
    assert "fee <= 1075" in run_cli(f"t.csv {flag} picks", {"t.csv": text}).out
    assert "picks = 1,2" in run_cli("t.csv --categorical picks --ignore fee").out
    assert "'picks' as decimals" in run_cli("t.csv --ignore fee").err


def test_missing_markers_build_same_tree_in_fit_read_csv_and_cli(run_cli):
    text = "x,y\n$1,N\n$3,Y\n~,M\n-999,M"
    tree = id3.loads(run_cli("t.csv --missing -999,~ --format json", {"t.csv": text}).out)
    markers = ["-999", "~"]
    assert tree.to_dict() == {"x": {"<= 2": "N", "> 2": "Y", None: "M"}}
    assert (
        id3.fit(parse_rows(text), missing=markers)
        == id3.fit(parse_csv(text), missing=markers)
        == tree
    )
    assert [row["x"] for row in parse_csv(text, missing=markers)] == ["1", "3", None, None]


@pytest.mark.parametrize(
    "option",
    [{"header": 0}, {"as_is": "yes"}, {"decimal": ";"}, {"delimiter": 9}, {"encoding": None}],
)
def test_read_csv_rejects_invalid_option_values(option):
    with expect_error(next(iter(option))):
        id3.read_csv(TENNIS_CSV, **option)


@st.composite
def formatted_csv_files(draw):
    """Generate (CSV lines in a random number format, decimal separator, expected rows, RNG)."""
    decimal_separator, delimiter = draw(st.sampled_from(".,")), draw(st.sampled_from(",;\t|"))
    separator_table = {
        ord("."): decimal_separator,
        ord(","): draw(st.sampled_from(["", " ", ".,".replace(decimal_separator, "")])),
    }
    rng, row_count = draw(st.randoms(use_true_random=True)), draw(
        st.sampled_from([2, 5, 12, 40, 700])
    )
    cells, values = {}, {}
    for name in "ab":
        maximum, unit = rng.choice([9, 999, 99_999]), rng.choice(["{}", "{}", "${}", "{} €", "{}%"])
        precisions = rng.choice([[0], [3], [1, 3], [3] * 99 + [1], [0] * 99 + [2]])
        texts = [f"{rng.uniform(1, maximum):,.{rng.choice(precisions)}f}" for _ in range(row_count)]
        values[name] = [float(text.replace(",", "")) for text in texts]
        cells[name] = [unit.format(text.translate(separator_table)) for text in texts]
    cells["c"] = values["c"] = rng.choices(["5%", "none", "1,2", "7", None], k=row_count)
    cells["c"][:2] = values["c"][:2] = "none", "none"
    cells["y"] = values["y"] = rng.choices("NY", k=row_count)
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([list(cells), *zip(*cells.values())])
    return file.getvalue().splitlines(), decimal_separator, build_rows(**values), rng


@settings(max_examples=scale_example_count(150))
@given(formatted_csv_files(), st.booleans())
def test_formatted_csv_is_rejected_or_parsed_identically_by_api_and_cli(
    run_cli, case, is_separator_specified
):
    (header, *body), decimal_separator, values, rng = case
    flag = f"--decimal {decimal_separator}" if is_separator_specified else ""
    result = run_cli(f"t.csv {flag} -o m.json", {"t.csv": join_lines(header, body)})
    if result.status:
        assert not is_separator_specified
        assert_cli_error(result, "--decimal")
        return
    model, rows = id3.load("m.json"), id3.read_csv(
        "t.csv", decimal=decimal_separator if is_separator_specified else None
    )
    assert id3.fit(rows).export("json") == model.export("json")
    predictions = [model.predict(row) for row in rows]
    assert model == id3.fit(values) or not is_separator_specified
    for sample_size in 1, 2, len(body):
        row_indices = rng.sample(range(len(body)), sample_size)
        expected = [predictions[index] for index in row_indices]
        subset_csv = join_lines(header, [body[index] for index in row_indices])
        assert get_predictions(run_cli("m.json --predict n.csv", {"n.csv": subset_csv})) == expected
        accuracy = (
            sum(predictions[index] == values[index]["y"] for index in row_indices) / sample_size
        )
        assert f"Accuracy {accuracy:.1%}" in run_cli("m.json --test n.csv").out
        if model == id3.fit(values):
            assert [
                model.predict(row) for row in id3.read_csv("n.csv", decimal=decimal_separator)
            ] == expected


def test_cli_applies_csv_reader_flags(run_cli):
    assert (
        "café"
        in run_cli("t.csv --encoding cp1252 --steps", {"t.csv": CANONICAL_CSV.encode("cp1252")}).out
    )
    assert "column1 <= 1.5" in run_cli("t.csv --no-header", {"t.csv": "1,N\n2,Y"}).out
    assert "column1 <= 5" in run_cli("t.csv --no-header", {"t.csv": "5,1;3,5;a\n4,9;3,0;b"}).out
    assert "a = p" in run_cli("t.csv --delimiter '\\t'", {"t.csv": "a\ty\np\tN\nq\tY"}).out
    assert "x <= 2" in run_cli("t.csv --missing=-", {"t.csv": "x,y\n$1,N\n$3,Y\n-,Y"}).out
    assert "b = q" in run_cli("t.csv --delimiter ' '", {"t.csv": "a b  y\np q N\np   r Y"}).out
    assert_cli_error(run_cli("t.csv --encoding nope"), "nope")
    assert_cli_error(run_cli("t.csv --delimiter ab"), "one character")


CSV_FRAGMENTS = [*',,,;\t"\n\n\r 019.-$%?ae\0\ufeffé', "NA", "1e999", "sep=", "Total", "1,234"]


def fit_from_bytes(data):
    """Fit and check a tree from the CSV bytes `data`. Return None on a single-line id3.Error."""
    try:
        rows = id3.read_csv(io.TextIOWrapper(io.BytesIO(data), "utf-8", newline=""))
        tree = id3.fit(rows)
    except id3.Error as error:
        assert "\n" not in str(error)
        return None
    assert all(tree.export(format) for format in EXPORT_FORMATS)
    assert tree.evaluate(rows).accuracy > 0
    return tree


@settings(max_examples=scale_example_count(500))
@given(
    st.binary()
    | st.lists(st.sampled_from(CSV_FRAGMENTS), max_size=50).map(lambda p: "".join(p).encode())
)
def test_arbitrary_bytes_build_tree_or_raise_error(data):
    fit_from_bytes(data)


def test_corrupted_csv_builds_tree_or_raises_error():
    rng, trees = random.Random(0), []
    for _ in range(400):
        text = rng.choice([TENNIS_CSV.read_text(), *CSV_VARIANTS.values()])
        for _ in range(rng.randrange(1, 4)):
            index = rng.randrange(len(text))
            text = text[:index] + rng.choice(CSV_FRAGMENTS) + text[index + rng.randrange(3) :]
        trees.append(fit_from_bytes(text.encode()))
    assert trees.count(None) > 50
    assert sum(tree.leaves > 1 for tree in trees if tree) > 50


# === Ambiguous CSV input ===


def test_undetected_delimiter_is_rejected_with_no_header_flag(run_cli):
    assert_cli_error(
        run_cli("t.csv --no-header", {"t.csv": "A1 6 x\nA2 9 y\nA1 7 y"}), "--delimiter"
    )
    assert "column2 <= 6.5" in run_cli("t.csv --no-header --delimiter ' '").out


def test_numeric_row_names_must_be_sequential_or_quoted(run_cli):
    run_cli("t.csv -o m.json", {"t.csv": "income,age,y\n30,50,low\n70000,50,high"})
    shifted = join_lines(
        "income,age", [f"{71000 + 50 * n},30," for n in range(8)], "72000,31,call back"
    )
    assert_cli_error(run_cli("m.json --predict n.csv", {"n.csv": shifted}), "line 2", "3 cells")
    for names in range(4, 13), [f'"{7 * n}"' for n in range(9)], "abcdefghi":
        text = join_lines("income,age", [f"{name},71000,30" for name in names])
        result = run_cli("m.json --predict n.csv", {"n.csv": text})
        assert get_predictions(result) == ["high"] * 9
        assert "first cell" in result.err
    all_quoted = join_lines("income,age", [f'"{7 * n}","71000","30"' for n in range(9)])
    assert_cli_error(run_cli("m.json --predict n.csv", {"n.csv": all_quoted}), "3 cells")


@pytest.mark.parametrize("unit", ["", " €"])
@pytest.mark.parametrize("delimiter", ",\t")
def test_dot_is_ambiguous_in_column_with_three_digit_integers(run_cli, unit, delimiter):
    prices = {"800": "lo", "950": "lo", "1.200": "hi", "2.500": "hi"}
    text = join_lines(f"price{delimiter}y", [f"{x}{unit}{delimiter}{y}" for x, y in prices.items()])
    assert_cli_error(run_cli("t.csv", {"t.csv": text}), "'price'", "--decimal")
    assert "price <= 1075: lo" in run_cli("t.csv --decimal ,").out
    run_cli("integers.csv -o m.json", {"integers.csv": "price,y\n900,lo\n1300,hi"})
    assert_cli_error(run_cli("m.json --predict t.csv"), "--decimal")
    assert get_predictions(run_cli("m.json --predict t.csv --decimal ,")) == list(prices.values())

    rows = build_rows(price=[x + unit for x in prices], y=prices.values())
    Path("t.json").write_text(json.dumps(rows))
    if unit:
        assert_cli_error(run_cli("t.json"), "thousands")
        assert_cli_error(run_cli("m.json --test t.json"), "thousands")
        for method in id3.fit, id3.load("m.json").predict_many, id3.load("m.json").evaluate:
            with expect_error("'1.200 €'"):
                method(rows)
    else:
        assert id3.fit(rows).predict({"price": 3}) == "hi"
        assert run_cli("t.json").status == 0


def test_cli_predict_detects_ambiguous_separator_in_later_batch(run_cli):
    text = join_lines("x", ["1.200"] * 600, "950")
    assert (
        "--decimal"
        in run_cli("t.csv --predict n.csv", {"t.csv": "x,y\n1,a\n9,b", "n.csv": text}).err
    )


def test_read_csv_rows_are_unambiguous_individually():
    weights = [f"{n:,}".replace(",", ".") for n in range(700, 1700, 100)] + ["1,125"]
    rows = parse_csv(join_lines("w;y", [f"{w} kg;{'.' in w}" for w in weights]), decimal=",")
    tree = id3.fit(rows)
    assert [row["w"] for row in rows[-2:]] == ["1600 kg", "1.1250 kg"]
    assert tree.to_dict() == {"w": {"<= 950": "False", "> 950": "True"}}
    assert compute_accuracy(tree, rows) == 1
    assert tree == id3.fit(rows[:]) == id3.fit(rows[::-1]) == id3.fit(map(dict, rows))
    assert tree.predict({"w": "1.600 kg"}) == "True"


@pytest.mark.parametrize("cells", [["1,5", "2,5", "-99,9"], ["1%", "2%", "-99.9%"]])
def test_read_csv_matches_missing_marker_in_file_number_format(cells):
    assert parse_csv(join_lines("x;y", [f"{x};a" for x in cells]), missing=[-99.9])[-1]["x"] is None


@pytest.mark.parametrize("unit, row_count, marker", [("", 3, "unknown"), (" kg", 12, "-999")])
def test_decimal_option_applies_when_markers_are_passed_only_to_fit(unit, row_count, marker):
    text = join_lines(
        "x;y", [f"{n}.100{unit};{n > 1}" for n in range(1, row_count + 1)], f"{marker};M"
    )
    assert "x <= 1600: False" in str(id3.fit(parse_csv(text, decimal=","), missing=[marker]))


def test_format_2_categories_without_percent_sign_match_percentages():
    saved = json.loads(
        id3.fit(build_rows(x=["1.125", "2.250"], y="ab"), categorical="x").export("json")
    )
    old = id3.loads(json.dumps(saved | {"format": 2}))
    assert old.predict_many(parse_csv("x,y\n1.125%,a\n2.250%,b")) == ["a", "b"]


def test_predict_ignores_invalid_percentage_that_no_split_reads():
    tree = id3.fit(parse_csv("k,p,y\nu,5%,a\nu,9%,b\nv,5%,c\nv,9%,c"))
    assert tree.predict_many(parse_csv("k,p\nu,5%\nv,pending")) == ["a", "c"]


def test_percentages_and_fractions_are_not_interchangeable(run_cli):
    files = {"fractions.csv": "x,y\n0.02,lo\n0.30,hi", "percents.csv": "x,y\n2%,lo\n30%,hi"}
    for training_stem, test_stem in itertools.permutations(["fractions", "percents"]):
        run_cli(f"{training_stem}.csv -o m.json", files)
        tree, rows = id3.fit(id3.read_csv(f"{training_stem}.csv")[:]), id3.read_csv(
            f"{test_stem}.csv"
        )
        Path("n.json").write_text(json.dumps(rows))
        for operation in (
            f"--predict {test_stem}.csv",
            f"--test {test_stem}.csv",
            "--predict n.json",
        ):
            assert_cli_error(run_cli(f"m.json {operation}"), "as in training")
        for operation in tree.predict_many, tree.evaluate:
            with expect_error("as in training"):
                operation(rows)
    with expect_error("'2%'"):
        id3.fit(id3.read_csv("fractions.csv")).explain({"x": "2%"})
    text = "x\n30\n0\n0.5%"
    assert get_predictions(run_cli("m.json --predict n.csv", {"n.csv": text})) == ["hi", "lo", "lo"]
    assert tree.predict({"x": 0.3}) == "lo"


@pytest.mark.parametrize(
    "test_values", [[0.02, 0.3], ["0.02", None, "NA", 0, "0,3"], [1, -0.5, -999]]
)
def test_fraction_column_is_rejected_when_trained_on_percentages(test_values):
    tree = id3.fit(build_rows(x=["2%", "30%"], y="ab"), missing=[-999])
    rows = build_rows(x=test_values, y="a" * len(test_values))
    for method in tree.predict_many, tree.evaluate, tree.apply, tree.by_leaf:
        for source in rows, iter(rows):
            with expect_error("had percentages.*as in training"):
                method(source)


def test_fraction_data_frame_is_rejected_when_trained_on_percentages(frame_library):
    with expect_error("had percentages"):
        id3.fit(build_rows(x=["2%", "30%"], y="ab")).predict_many(
            frame_library.DataFrame({"x": [0.02, 0.3]})
        )


@pytest.mark.parametrize("test_values", [["25", "12.5", "0.5"], ["0.5", "0.9%"], ["0", "0"]])
def test_small_percentage_is_accepted_when_column_is_unambiguous(run_cli, test_values):
    run_cli("t.csv -o m.json", {"t.csv": "x,y\n2%,lo\n30%,hi"})
    expected = ["hi" if x == "25" else "lo" for x in test_values]
    assert (
        get_predictions(run_cli("m.json --predict n.csv", {"n.csv": join_lines("x", test_values)}))
        == expected
    )
    assert id3.load("m.json").predict_many(iter(build_rows(x=test_values))) == expected


def test_fractions_are_read_as_percentages_when_all_thresholds_are_below_one():
    assert id3.fit(build_rows(x=["0.2%", "0.8%"], y="ab")).predict_many([{"x": 0.7}]) == ["b"]


def test_cli_predict_rejects_fractions_after_batch_of_zeros(run_cli):
    run_cli("t.csv -o m.json", {"t.csv": "x,y\n2%,lo\n30%,hi"})
    assert (
        "had percentages"
        in run_cli("m.json --predict n.csv", {"n.csv": join_lines("x", ["0"] * 600, "0.3")}).err
    )


def generate_row_copies(rows):
    """Return five iterables that contain all of `rows` but are not the original list."""
    shuffled = random.Random(0).sample(rows, len(rows))
    return rows[:], shuffled, (row for row in rows if row), rows[:1] + rows[1:], copy.deepcopy(rows)


def test_copies_and_slices_of_read_csv_rows_keep_schema_hint():
    rows = parse_csv('age,fee,y\n20,"$1,500",young\n60,$900,old\n-999,$900,old', missing=[-999])
    for copied_rows in generate_row_copies(rows):
        assert id3.fit(copied_rows).export("json") == id3.fit(rows).export("json")
    assert id3.fit(rows[:], attributes=["age"]).predict({"age": -999}) == "old"
    assert id3.fit(rows[:2], attributes=["fee"]).predict({"fee": "$1,500"}) == "young"
    assert json.loads(id3.fit(map(dict, rows)).export("json"))["missing"] == []


def test_unit_is_dropped_after_caller_converts_cells():
    rows = parse_csv("x,y\n2%,lo\n30%,hi")
    for row in rows:
        row["x"] = float(row["x"].removesuffix("%")) / 100
    tree = id3.fit(rows)
    assert tree.predict_many(build_rows(x=[0.05, 0.25])) == ["lo", "hi"]
    with expect_error("'5%'"):
        tree.predict({"x": "5%"})


def test_read_csv_row_can_be_reconstructed_from_its_type():
    rebuilt = [type(row)(row) for row in TENNIS]
    assert id3.fit(copy.deepcopy(rebuilt)) == id3.fit(TENNIS)


def test_read_csv_rows_compare_pickle_and_serialize_as_dicts():
    dict_rows = [dict(row) for row in TENNIS]
    assert (TENNIS, json.dumps(TENNIS), repr(TENNIS)) == (
        dict_rows,
        json.dumps(dict_rows),
        repr(dict_rows),
    )
    assert pickle.loads(pickle.dumps(TENNIS)) == dict_rows
    assert b"id3" not in pickle.dumps(TENNIS)


def test_fit_merges_markers_and_compatible_number_formats_of_two_files():
    first_rows = parse_csv('x,y\n"$1,500",hi\n-1,none', missing=[-1])
    second_rows = parse_csv("x,y\n$9.50,lo\n-9,none", missing=[-9])
    tree = id3.fit(first_rows + second_rows)
    assert tree.predict_many(build_rows(x=[-1, -9, "$1,500", "$1.125"])) == [
        "none",
        "none",
        "hi",
        "lo",
    ]
    with expect_error("'1,500'"):
        id3.fit(first_rows + parse_csv("x;y\n9,5;lo")).predict({"x": "1,500"})


MIXED_SEPARATOR_CSV = "a;b;y\n0,5;0.5;lo\n1,125;2.5;lo\n900,5;900.5;hi"


def test_ambiguous_cells_require_single_decimal_separator_per_table(run_cli):
    assert [row["a"] for row in parse_csv(MIXED_SEPARATOR_CSV)] == ["0.5", "1.125", "900.5"]
    result = run_cli("t.csv", {"t.csv": MIXED_SEPARATOR_CSV.replace("2.5", "1.125")})
    assert_cli_error(result, "'1.125'", "'0,5'", "'0.5'", "one decimal separator")


def test_decimal_comma_in_one_column_does_not_reinterpret_dots_in_another(run_cli):
    run_cli("t.csv -o m.json", {"t.csv": "a,b,y\n1,1,lo\n1,900,hi\n900,1,far\n900,900,far"})
    text = join_lines("a;b", ["0,5;0.5"] * 600, "1,125;1.125")
    assert get_predictions(run_cli("m.json --predict n.csv", {"n.csv": text})) == ["lo"] * 601


def test_dot_na_token_does_not_affect_decimal_separator_detection():
    assert parse_csv("x;y\n.;a\n1.125;a\n0.5;b")[1]["x"] == "1.125"


@pytest.mark.parametrize("conflicting_value", ["1,234.50", "2.5"])
def test_column_conflicting_with_model_number_format_is_rejected(run_cli, conflicting_value):
    run_cli("t.csv -o m.json", {"t.csv": 'x,y\n"0,5",lo\n"3,75",hi'})
    assert_cli_error(
        run_cli("m.json --predict n.csv", {"n.csv": f'x\n"2,500"\n"{conflicting_value}"'}),
        conflicting_value,
        "--decimal",
    )
    assert get_predictions(run_cli("m.json --predict n.csv --decimal .")) == ["hi", "hi"]
    with expect_error("'1,234.50'"):
        id3.load("m.json").predict_many(build_rows(x=["2,500", "1,234.50"]))


LONG_CSV_LINES = [f"{n % 7},{n % 5}.5,{n % 2}" for n in range(1400)]
CSVS_WITH_TOTALS_ROW = [
    "visits,spend,churn\n1,10,1\n2,20,1\n8,90,0\n9,80,0\n20,200,2",
    "k,x,y\na,1,0\nb,2,1\nc,4,1\nAverage,2.33,",
    "k,x,y\na,1,0\nb,2,1\nTotal:,,",
    "k;x;y\na;0,5;0\nb;1.200,5;1\nSumme;1.201;",
    "k,x,y\na,$10,0\nb,-$3,1\nTOTALS,$7,",
    "k,x,y\na,10,0\nb,20,1\nc,41,1\nAverage,24,0.7",
    "k,x,y\na,10.4,0\nb,20.4,1\nc,30.4,1\nTotal,61,-",
    "k,x,y\na,1,0\nb,2,1\nc,3,1\nmean,2,",
    join_lines("x,z,y", LONG_CSV_LINES, "4200,3500,700"),
]


@pytest.mark.parametrize(
    "text",
    CSVS_WITH_TOTALS_ROW,
    ids=[
        "unlabeled totals",
        "rounded mean",
        "blank cells",
        "German locale",
        "currency",
        "integer mean",
        "rounded sum",
        "exact mean",
        "long file",
    ],
)
def test_totals_row_is_detected_from_column_sums(run_cli, text):
    run_cli("t.csv -o m.json", {"t.csv": text.rsplit("\n", 1)[0], "n.csv": text})
    for command in "n.csv", "m.json --test n.csv":
        assert_cli_error(run_cli(command), "totals", "--as-is")
        assert run_cli(f"{command} --as-is").status == 0


def test_mean_row_after_totals_row_is_rejected():
    with expect_error("totals"):
        parse_csv("k,x,y\na,10,0\nb,20,1\nc,40,1\nTotal,70,2\nAverage,23.33,0.67")


@pytest.mark.parametrize(
    "text",
    [
        "a,b,y\n0,0,0\n0,1,0\n1,0,0\n1,1,1",
        "maths,english,grade\n91,80,good\n28,33,poor\n62,61,average",
        "age,sex,site,diagnosis\n5,0,1,AML\n9,1,1,CML\n60,1,1,ALL",
        "a,b,c,y\n1,1,5,p\n2,2,7,q\n3,4,2,p",
        join_lines("x,z,y", LONG_CSV_LINES, "9000,9000,1"),
    ],
    ids=["truth table", "label average", "label ALL", "one matching sum", "long file"],
)
def test_last_row_that_is_not_aggregate_is_retained(text):
    assert parse_csv(text) == parse_rows(text)


@pytest.mark.parametrize(
    "text",
    [
        "married,employed,approved\nsingle,employed,approved\nmarried,unemployed,rejected"
        "\nmarried,employed,rejected",
        "x,y\nmany,a\n1,b\n2,c",
        "a,y\np,Y\na,y\nq,N",
    ],
)
def test_as_is_disables_header_heuristics(run_cli, text):
    assert_cli_error(run_cli("t.csv", {"t.csv": text}), "--as-is")
    assert run_cli("t.csv --as-is").status == 0
    assert parse_csv(text, as_is=True) == parse_rows(text)
    assert len(parse_csv(text, header=False, as_is=True)) == len(parse_rows(text)) + 1


def test_cli_preserves_label_text(run_cli):
    text = 'x,tags\n1,"1,2"\n2,"1,2"\n3,"2,3"'
    assert get_predictions(run_cli("t.csv --predict t.csv", {"t.csv": text})) == [
        "1,2",
        "1,2",
        "2,3",
    ]
    assert "Accuracy 100.0%" in run_cli("t.csv --test t.csv").out


def test_model_stores_missing_markers_passed_to_read_csv(run_cli):
    Path("t.csv").write_text("x,y\n1,lo\n9,hi\n-999,none\n")
    id3.fit(id3.read_csv("t.csv", missing=[-999])).save("m.json")
    assert get_predictions(run_cli("m.json --predict t.csv")) == ["lo", "hi", "none"]


def test_json_key_may_have_trailing_space(run_cli):
    text = '{"age ": 20, "y": "a"}\n{"age ": 60, "y": "b"}\n{"y": "c"}'
    assert get_predictions(run_cli("t.jsonl --predict t.jsonl", {"t.jsonl": text})) == list("abc")
    assert get_predictions(run_cli("t.jsonl --predict n.csv", {"n.csv": "Age\n20"})) == ["a"]
    colliding_jsonl = '{"age ": 20, "age": 1, "y": "a"}\n{"age ": 60, "age": 1, "y": "b"}'
    assert get_predictions(
        run_cli("t.jsonl --predict t.jsonl", {"t.jsonl": colliding_jsonl})
    ) == list("ab")


def test_missing_marker_matches_in_float32_column(frame_library):
    numpy = pytest.importorskip("numpy")
    frame = frame_library.DataFrame({"x": numpy.array([1, 9, -99.9], "float32"), "y": list("abc")})
    tree = id3.loads(id3.fit(frame, missing=[-99.9]).export("json"))
    assert tree.to_dict() == {"x": {"<= 5": "a", "> 5": "b", None: "c"}}
    assert tree.predict_many(frame) == list("abc")


def test_large_missing_marker_does_not_match_adjacent_integer():
    assert id3.fit(build_rows(x=[1, 10**8], y="ab"), missing=[10**8 - 1]).predict({"x": 2e8}) == "b"


def test_distinct_nan_objects_are_all_missing():
    rows = [{"x": float("nan") if n % 2 else n + 1.0, "y": n % 2} for n in range(8000)]
    tree = id3.fit(rows)
    assert tree.root.children[-1].branch == (None,)
    assert tree.root.children[-1].counts == {1: 4000}
    assert tree.evaluate(rows).accuracy == 1


CELL_GENERATORS = {  # Each function maps an integer in range(40) to a cell value.
    "integer": lambda n: n * 37,
    "fraction": lambda n: n / 8,
    "percent": lambda n: f"{n / 4}%",
    "weight": lambda n: f"{n * 45.125} kg",
    "price": lambda n: f"${n * 75:,.2f}",
    "string": lambda n: ["Red", "red", "dark blue", "NA", "é"][n % 5],
    "code": lambda n: f"{n % 4:02}",
    "boolean": lambda n: ["Yes", "No"][n % 2],
}


@settings(max_examples=scale_example_count(40))
@given(
    st.lists(st.sampled_from(list(CELL_GENERATORS)), min_size=1, unique=True),
    st.randoms(use_true_random=True),
    st.sampled_from([",.", ";,", "\t."]),
    st.booleans(),
)
def test_all_input_sources_produce_same_tree_and_predictions(
    run_cli, names, rng, separators, prune
):
    def format_cell(cell):
        return str(cell).translate(
            {ord("."): ",", ord(","): "."} if decimal_separator == "," else {}
        )

    (delimiter, decimal_separator), rows = separators, []
    for _ in range(rng.choice([60, 600])):
        ranks = {name: rng.randrange(40) for name in names}
        row = {
            n: rng.choice([CELL_GENERATORS[n](rank)] * 18 + [None, "-999"])
            for n, rank in ranks.items()
        }
        rows.append({**row, "y": "abc"[(sum(ranks.values()) // 15 + (rng.random() < 0.1)) % 3]})
    with open("t.csv", "w", encoding=rng.choice(["utf-8", "utf-8-sig"]), newline="") as file:
        records = [["" if c is None else format_cell(c) for c in row.values()] for row in rows]
        csv.writer(file, delimiter=delimiter).writerows([list(rows[0]), *records])
    Path("t.json").write_text(json.dumps(rows))
    Path("t.jsonl").write_text("\n".join(map(json.dumps, rows)))

    tree = id3.fit(rows, missing=[-999], prune=prune)
    predictions, report = list(map(tree.predict, rows)), str(tree.evaluate(rows))
    csv_rows = id3.read_csv("t.csv", missing=[-999])
    sources = [
        rows,
        csv_rows,
        csv_rows[:],
        copy.deepcopy(csv_rows),
        [dict(row) for row in csv_rows],
    ]
    for module in filter(importlib.util.find_spec, ["pandas", "polars"]):
        cells = {name: [row[name] for row in csv_rows] for name in rows[0]}
        sources.append(importlib.import_module(module).DataFrame(cells))
    models = [id3.fit(source, missing=[-999], prune=prune) for source in sources]
    models += [id3.fit(copied_rows, prune=prune) for copied_rows in generate_row_copies(csv_rows)]
    sample_indices = rng.sample(range(len(rows)), 50)
    sample_tree = id3.fit([rows[n] for n in sample_indices], missing=[-999], prune=prune)
    csv_sample_tree = id3.fit([csv_rows[n] for n in sample_indices], prune=prune)
    assert csv_sample_tree == sample_tree
    assert csv_sample_tree.predict_many(csv_rows) == sample_tree.predict_many(rows)
    for name in "t.csv", "t.json", "t.jsonl":
        assert run_cli(f"{name} --missing -999 {'--prune' * prune} -o m.json").status == 0
        models.append(id3.load("m.json"))
        for test_file in "t.csv", "t.jsonl":
            assert get_predictions(run_cli(f"m.json --predict {test_file}")) == predictions
            assert report in run_cli(f"m.json --test {test_file}").out
    for model in models:
        assert model == tree
        assert all(model.predict_many(source) == predictions for source in sources[1:])
        assert list(map(model.explain, csv_rows[:20])) == list(map(tree.explain, rows[:20]))


def test_read_csv_rows_are_rejected_if_assumed_separator_conflicts_with_model():
    tree = id3.fit(parse_csv("p;y\n1,200.50;lo\n8,000;hi"))
    rows = parse_csv("p;q\n8,200;a")
    for predict in tree.predict_many, lambda rows: tree.predict(rows[0]):
        with expect_error("'8,200'.*decimal="):
            predict(rows)
    assert tree.predict_many(parse_csv("p;q\n8,200;a", decimal=".")) == ["hi"]
    assert tree.predict_many(parse_csv("p;q\n8,200;a\n0,5;a")) == ["lo", "lo"]


def test_read_csv_rows_are_rejected_if_currency_differs_from_model():
    tree, (row,) = id3.fit(parse_csv("p,y\n$10,lo\n$900,hi")), parse_csv("p,q\n¥1500,a")
    with expect_error(r"'p' was in \$ .* in ¥"):
        tree.predict(row)
    row["p"] = float(row["p"]) / 150
    assert tree.predict(row) == "lo"


@pytest.mark.parametrize("unit", ["$", ""])
def test_comma_next_to_three_digit_integers_is_ambiguous_among_semicolons(run_cli, unit):
    text = "price;y\n$850;lo\n$900;lo\n$1,200;hi\n$9,500;hi".replace("$", unit)
    assert_cli_error(run_cli("t.csv", {"t.csv": text}), "'price'", "--decimal")
    assert "price <= 1050: lo" in run_cli("t.csv --decimal .").out


@pytest.mark.parametrize(
    "text", [TENNIS_CSV.read_text() + "Total,,,,14", "a,y\np,0\nq,1\nq,1\nr,1\nTotal,4"]
)
def test_row_that_counts_other_rows_is_rejected_as_totals(text):
    with expect_error("totals"):
        parse_csv(text)


def test_encoding_error_lists_common_encodings(run_cli):
    for flags in "", "--encoding cp1252":
        result = run_cli(f"t.csv {flags}", {"t.csv": "색,y\n갂,a".encode("cp949")})
        assert_cli_error(result, "--encoding", "cp949", "utf-16")


@pytest.mark.parametrize("flag", ["--predict", "--test"])
@pytest.mark.parametrize("title", ["Days in May", "Days in May,,,,"])
def test_title_above_header_is_named_in_test_file(run_cli, flag, title):
    result = run_cli(f"tennis.csv {flag} n.csv", {"n.csv": f"{title}\n{TENNIS_CSV.read_text()}"})
    assert_cli_error(result, "line 2", "title")


# === JSON reader ===


@pytest.mark.parametrize("name", ["t.json", "t.jsonl"])
def test_cli_accepts_json_table_wherever_csv_is_accepted(run_cli, name):
    rows = [{"tags": ["a", 1], **row} for row in TENNIS]
    text = json.dumps(rows, indent=1) if name == "t.json" else "\n\n".join(map(json.dumps, rows))
    Path(name).write_text("\ufeff" + text, "utf-8")
    assert run_cli(f"{name} --ignore tags --target play").out == run_cli("tennis.csv").out
    assert "Accuracy 100.0%" in run_cli(f"tennis.csv --test {name}").out
    result = run_cli(f"tennis.csv --predict {name}")
    assert get_predictions(result) == [row["Play"] for row in TENNIS]
    assert next(csv.DictReader(io.StringIO(result.out)))["tags"] == '["a", 1]'


def test_absent_key_in_json_row_is_missing(run_cli):
    files = {"t.csv": "x,y\n1,N\n9,Y\n,M", "n.jsonl": '{"X": 9}\n{"id": 2}\n{"X": null}'}
    assert get_predictions(run_cli("t.csv --predict n.jsonl", files)) == list("YMM")


@pytest.mark.parametrize(
    "command, files, expected_text",
    [
        ("t.jsonl", {"t.jsonl": '{"y": 1}\n{"y": '}, "line 2"),
        ("t.json", {"t.json": '[\n{"y": 1},\n{"y"}]'}, "line 3"),
        ("t.json", {"t.json": "[[1, 2]]"}, "row 1"),
        ("t.json", {"t.json": '{"data": [{"y": 1}]}'}, "array of objects"),
        ("t.json", {"t.json": "[]"}, "no rows"),
        ("t.jsonl --delimiter ,", {"t.jsonl": '{"y": 1}'}, "--delimiter"),
        ("tennis.csv --predict m.json", {"m.json": FORMAT_1_MODEL}, "model"),
        ("tennis.csv --predict n.jsonl", {"n.jsonl": '{"a": 1}'}, "'Outlook'"),
    ],
)
def test_cli_rejects_malformed_json_table(run_cli, command, files, expected_text):
    assert_cli_error(run_cli(command, files), expected_text)


# === Command-line interface ===


def test_cli_prints_tree_for_csv_input(run_cli):
    result = run_cli("tennis.csv")
    assert (result.status, result.out) == (0, f"{id3.fit(TENNIS)}\n")
    assert "'Play'" in result.err
    assert run_cli("tennis.csv --target play --quiet") == types.SimpleNamespace(
        **vars(result) | {"err": ""}
    )


@pytest.mark.parametrize(
    "flag, expected_text", [("--help", "examples"), ("--version", id3.__version__)]
)
def test_cli_prints_help_and_version(flag, expected_text):
    assert expected_text in run_script(flag, check=True).stdout


@pytest.mark.parametrize(
    "flags, options",
    [
        ("--max-depth 0", {"max_depth": 0}),
        ("--min-split 30", {"min_split": 30}),
        ("--ignore island,SEX --ignore year", {"ignore": ["island", "sex", "year"]}),
        ("--attributes sex,year", {"attributes": ["sex", "year"]}),
        ("--categorical flipper_length_mm", {"categorical": ["flipper_length_mm"]}),
        ("--missing Dream", {"missing": ["Dream"]}),
        ("--prune", {"prune": True}),
        ("--criterion gain_ratio", {"criterion": "gain_ratio"}),
        ("--max-leaves 3", {"max_leaves": 3}),
        ("--min-leaf 20", {"min_leaf": 20}),
        ("--costs Chinstrap=50,Gentoo=0.1", {"costs": {"Chinstrap": 50, "Gentoo": 0.1}}),
        ("--balance", {"balance": True}),
        ("--lookahead 3", {"lookahead": 3}),
    ],
)
def test_cli_flag_matches_fit_option(run_cli, flags, options):
    output = run_cli(f"p.csv --target species {flags}", {"p.csv": PENGUINS_CSV.read_bytes()}).out
    assert (
        output
        == f"{id3.fit(PENGUINS, 'species', **options)}\n"
        != run_cli("p.csv --target species").out
    )


def test_cli_costs_accepts_labels_with_punctuation(run_cli):
    text = 'a,y\np,<=50K\np,"b,c"\np,"b,c"\np,-1'
    assert run_cli("t.csv --costs '<=50K=9,b,c=2'", {"t.csv": text}).out.startswith("<=50K")
    assert run_cli("t.csv --costs -1=9").out.startswith("-1")


def test_cli_prints_steps_importances_and_evaluation_reports(run_cli):
    assert id3.fit(TENNIS).steps(TENNIS) in run_cli("tennis.csv --steps").out
    assert re.search(r"Outlook +26.2%", run_cli("tennis.csv --importances").out)
    for flag, shuffle in ("", True), ("--in-order", False):
        report = id3.cross_validate(TENNIS, folds=3, shuffle=shuffle)
        assert str(report) in run_cli(f"tennis.csv --cv 3 {flag}").out
    assert "no estimate" in run_cli("tennis.csv --test ./tennis.csv").out
    result = run_cli(
        "tennis.csv --test t.csv", {"t.csv": TENNIS_CSV.read_text() + "Rain,Hot,High,Weak,"}
    )
    assert "on 14 rows, skipping 1 with no label" in result.out


def test_cli_accepts_saved_model_as_input(run_cli):
    assert run_cli("tennis.csv -o model.json").out == ""
    assert run_cli("model.json --format rules").out == id3.fit(TENNIS).export("rules") + "\n"
    run_cli("model.json -o rules.md --format rules")
    assert Path("rules.md").read_text().startswith("IF Outlook = Overcast")


def test_cli_suggests_prune_for_large_tree(run_cli):
    text = "\n".join(["x,y", *(f"{n},{n % 2}" for n in range(99))])
    assert "--prune" in run_cli("t.csv", {"t.csv": text}).err


@pytest.mark.parametrize(
    "command, expected_text",
    [
        ("model.json --prune", "--prune"),
        ("model.json --max-depth 0", "--max-depth"),
        ("model.json --cv 3", "--cv"),
        ("model.json --encoding cp1252", "--encoding"),
        ("tennis.csv --explain", "--predict"),
        ("tennis.csv --in-order", "--cv"),
        ("tennis.csv --costs Yes", "Yes=5"),
        ("tennis.csv --costs Yes=0", "positive"),
        ("tennis.csv --costs Yes=2,Yes=3", "twice"),
        ("tennis.csv --test tennis.csv --format rules", "--test and --format"),
        ("tennis.csv --max-depth -1", "--max-depth must be"),
        ("tennis.csv --criterion gain_ratio --prune", "--criterion gain_ratio is incompatible"),
        ("tennis.csv --cv 0", "--cv must be"),
        ("tennis.csv --cv 2 --predict tennis.csv", "--predict"),
        ("tennis.csv --steps --format c", "--format"),
        ("tennis.csv --format png", "svg"),
        ("tennis.csv --max-depth deep", "--max-depth"),
        ("tennis.csv --target Paly", "'Play'"),
        ("tennis.csv --bogus", "--bogus"),
        ("tennis.csv -o tree.png", ".svg"),
        ("tennis.csv -o absent/tree.svg", "absent/tree.svg"),
        ("model.json -o ./model.json", "overwrite"),
        ("model.json --test tennis.csv -o tennis.csv --format text", "overwrite"),
        ("model.json --predict tennis.csv -o out.csv", "> out.csv"),
        ("tennis.csv -o out.json --format sql", ".json"),
        ("- --predict -", "standard input"),
        ("absent.csv --quiet", "absent.csv"),
    ],
)
def test_cli_rejects_invalid_arguments(run_cli, command, expected_text):
    run_cli("tennis.csv -o model.json")
    assert_cli_error(run_cli(command), expected_text)


@pytest.mark.parametrize(
    "text, python_syntax, cli_syntax",
    [
        ("1,N\n2,Y\n3,N", "header=False", "--no-header"),
        ("a,y\np,Y\na,y\nq,N", "as_is=True", "--as-is"),
        ("x;y\n1.234;a\n999;b", "decimal=','", "--decimal ,"),
        ("sky wind\nsunny 5\nstormy 25", "delimiter=...", "--delimiter"),
        ("x,y\n5%,a\n0.8,b\n7%,a", "categorical=...", "--categorical"),
        ("x,y\n1,\n2,", "target=...", "--target"),
    ],
)
def test_error_names_option_in_python_or_cli_syntax(run_cli, text, python_syntax, cli_syntax):
    result = run_cli("t.csv", {"t.csv": text})
    assert_cli_error(result, cli_syntax)
    assert python_syntax not in result.err
    with expect_error(re.escape(python_syntax)) as error:
        id3.fit(parse_csv(text))
    assert "--" not in str(error.value)


def test_saved_notes_contain_no_python_or_cli_option_syntax(run_cli):
    text = 'a,b,y\nNA,"1,2",p\nx,"2,5",q\nX,"2,5",p'
    notes = id3.fit(parse_csv(text), prune=True).notes
    assert len(notes) == 4
    assert not re.search(r"--|\w=", " ".join(notes))
    assert id3.loads(run_cli("t.csv --prune --format json", {"t.csv": text}).out).notes == notes


def test_cli_predict_matches_columns_by_name_and_outputs_every_row(run_cli):
    test_csv = "note,WIND,humidity,Outlook\na,Weak,High,Sunny\nb,Weak,High,Fog\n,,,"
    result = run_cli("tennis.csv --predict new.csv", {"new.csv": test_csv})
    assert result.out.splitlines() == [
        "note,WIND,humidity,Outlook,prediction,support,p_No,p_Yes,leaf",
        "a,Weak,High,Sunny,No,3,0.875,0.125,4",
        "b,Weak,High,Fog,Yes,14,0.366667,0.633333,",
        ",,,,Yes,14,0.366667,0.633333,",
    ]
    assert re.search("2 rows.*'Outlook'.*'Fog'", result.err)
    rows = csv.DictReader(io.StringIO(run_cli("tennis.csv --predict tennis.csv --explain").out))
    assert [row["why"] for row in rows] == list(map(id3.fit(TENNIS).explain, TENNIS))


def test_cli_predict_processes_multiple_batches(run_cli):
    text = "\n".join(["x;y", *(f"{n},5;{n >= 700}" for n in range(1100))])
    rows = list(csv.DictReader(io.StringIO(run_cli("t.csv --predict t.csv", {"t.csv": text}).out)))
    assert len(rows) == 1100
    assert all(row["prediction"] == row["y"] for row in rows)


def test_cli_predict_accepts_absent_optional_column(run_cli):
    id3.fit([{"a": "p", "y": "N"}, {"y": "Y"}]).save("model.json")
    result = run_cli("model.json --predict n.csv", {"n.csv": "b\n1"})
    assert result.out.splitlines()[1].startswith("1,Y,")
    assert "no column 'a'" in result.err


def test_cli_predict_validates_columns_before_writing_output(run_cli):
    assert_cli_error(
        run_cli("tennis.csv --predict n.csv", {"n.csv": "Outlook,Wind\nOvercast,Weak"}), "Humidity"
    )
    duplicate_column_csv = "Outlook,Wind,Wind,Humidity\nRain,Weak,Strong,High"
    assert_cli_error(
        run_cli("tennis.csv --predict n.csv", {"n.csv": duplicate_column_csv}), "'Wind'"
    )


def test_cli_predict_reports_location_of_non_numeric_value(run_cli):
    result = run_cli("t.csv --predict n.csv", {"t.csv": "x,y\n1,N\n9,Y", "n.csv": "x\n1\n12 kg"})
    assert result.status
    assert all(text in result.err for text in ("n.csv", "row 2", "'x'", "12 kg"))


def test_totals_row_is_rejected_by_cli_test_and_accepted_by_cli_predict(run_cli):
    files = {"t.csv": "x,y\n1,N\n2,Y", "n.csv": "a,x,y\np,1,N\nq,2,Y\nsum,3,"}
    assert_cli_error(run_cli("t.csv --test n.csv", files), "totals")
    assert get_predictions(run_cli("t.csv --predict n.csv")) == list("NYY")


def test_blank_line_is_row_in_single_column_csv(run_cli):
    output = run_cli(
        "t.csv --predict n.csv", {"t.csv": "x,y\n1,N\n2,N\n,Y", "n.csv": "x\n1\n\n2"}
    ).out
    assert [row["prediction"] for row in csv.DictReader(io.StringIO(output))] == list("NYN")


def test_cli_test_matches_categories_and_labels_to_training_values(run_cli):
    text = "\n".join(["offer,y", *(f"{n}%,{n < 5}" for n in range(1, 13)), *["none,False"] * 9])
    assert "Accuracy 100.0%" in run_cli("t.csv --test t.csv", {"t.csv": text}).out
    files = {"t.csv": "a,y\np,1.0\nq,0.0", "n.csv": "a,y\np,1\nq,0\nq,2\nq,0"}
    result = run_cli("t.csv --test n.csv", files)
    assert "Accuracy 75.0%" in result.out
    assert "no class '2'" in result.err


def test_cli_predict_does_not_parse_categorical_values_as_numbers(run_cli):
    result = run_cli(
        "t.csv --predict n.csv", {"t.csv": "a,y\n5%,Y\nnone,N\nnone,N", "n.csv": "a\n5%"}
    )
    assert result.out.splitlines()[1].startswith("5%,Y,")


def test_cli_predict_quotes_cells_with_special_characters(run_cli):
    cells = ["a,b", '6"', "two\nlines", "bare\r=1+1"]
    text = "a,y\n" + "".join('"' + cell.replace('"', '""') + '",Y\n' for cell in cells)
    output = run_cli("t.csv --predict t.csv", {"t.csv": text}).out
    assert [row["a"] for row in csv.DictReader(io.StringIO(output, newline=""))] == cells


@given(
    st.lists(st.lists(st.text('a1.,-+=@ ";\t\r\n', max_size=3), min_size=1, max_size=3), min_size=1)
)
def test_csv_output_fast_path_matches_per_cell_escaping(records):
    assert id3._format_csv_lines(records) == [
        ",".join(map(id3._format_csv_cell, cells)) for cells in records
    ]


def test_cli_predict_escapes_spreadsheet_formulas(run_cli):
    formulas, non_formulas = ["=1+1", "@cmd", "+A1", "-1+cmd|x"], [
        "-1",
        "+",
        "-",
        "+44 20 7946 0000",
        "-1e5",
    ]
    text = "\n".join(["=a,y", *(f"{cell},{cell}" for cell in formulas + non_formulas)])
    header, *rows = csv.reader(io.StringIO(run_cli("t.csv --predict t.csv", {"t.csv": text}).out))
    assert header[0] == "'=a"
    assert [row[:3] for row in rows] == [
        [c] * 3 for c in ["'" + cell for cell in formulas] + non_formulas
    ]


def test_cli_explain_reports_unseen_value_per_row_and_escapes_formulas(run_cli):
    files = {"t.csv": "a,y\np,=1+1\np,=1+1\nq,N", "n.csv": "a\nfog\nhail\np"}
    output = run_cli("t.csv --predict n.csv --explain", files).out
    reasons = [row["why"].split(" (")[0] for row in csv.DictReader(io.StringIO(output))]
    assert reasons == [
        "'=1+1, because a is fog, which has no branch",
        "'=1+1, because a is hail, which has no branch",
        "'=1+1, because a = p",
    ]


def test_cli_predict_escapes_formulas_after_semicolons(run_cli):
    output = run_cli("t.csv --predict t.csv", {"t.csv": "a,y\na;=1+1;b,Y\na;-1,N"}).out
    assert [line.split(",")[0] for line in output.splitlines()[1:]] == ["a;'=1+1;b", "a;-1"]


def test_cli_handles_windows_newline_translation_and_closed_pipe(run_cli, monkeypatch):
    Path("t.csv").write_bytes(b'a,y\n"two\r\nlines",Y\n')
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), newline="\r\n"))
    assert id3._main(["t.csv", "--predict", "t.csv", "--quiet"]) == 0
    assert b'"two\r\nlines"' in sys.stdout.buffer.getvalue()

    class ClosedStream(io.StringIO):
        def write(self, text):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(sys, "stdout", ClosedStream())
    result = run_cli("t.csv --predict t.csv --quiet")
    assert (result.status, result.err) == (141, "")


@pytest.mark.parametrize(
    "environment", [{"LC_ALL": "C", "PYTHONUTF8": "0"}, {"PYTHONIOENCODING": "cp1252"}]
)
def test_cli_standard_streams_use_utf_8_in_any_locale(environment):
    text = "颜色,y\n红,是\n蓝,否\n"
    assert "颜色 = 红: 是" in run_script("-", input=text, env=os.environ | environment).stdout


@pytest.mark.skipif(os.name != "posix", reason="requires POSIX signals")
@pytest.mark.parametrize("interruption, expected_status", [("closed pipe", 141), ("Ctrl-C", 130)])
def test_cli_predict_streams_output_and_exits_silently_when_interrupted(
    interruption, expected_status
):
    command = [
        sys.executable,
        PROJECT_DIRECTORY / "id3.py",
        TENNIS_CSV,
        "--predict",
        "-",
        "--quiet",
    ]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)

    def restore_sigint_handler():  # A background test runner passes SIG_IGN on to its children.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        command, bufsize=0, preexec_fn=restore_sigint_handler, **pipes
    ) as process:
        watchdog = threading.Timer(TIMEOUT_SECONDS, process.kill)
        watchdog.daemon = True
        watchdog.start()
        process.stdin.write(b"Outlook,Humidity,Wind\n" + b"Rain,High,Weak\n" * 1000)
        assert process.stdout.readline().startswith(b"Outlook")  # stdin has not reached EOF yet.
        if interruption == "Ctrl-C":
            process.send_signal(signal.SIGINT)
            try:
                process.wait(timeout=5)
            except subprocess.TimeoutExpired:  # CPython can miss a SIGINT just before read().
                process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
            process.stdin.close()
        assert (process.wait(), process.stderr.read()) == (expected_status, b"")
        watchdog.cancel()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="requires /dev/full")
@pytest.mark.parametrize("flags", ["", "--predict data/tennis.csv"])
@pytest.mark.parametrize(
    "redirection, cause", [(">/dev/full", "standard output: No space"), (">&-", "is closed")]
)
def test_cli_reports_unwritable_stdout_in_one_line(flags, redirection, cause):
    command = f"{shlex.quote(sys.executable)} id3.py data/tennis.csv --quiet {flags} {redirection}"
    result = run_process(
        command, shell=True, cwd=PROJECT_DIRECTORY, check=False, stderr=subprocess.PIPE
    )
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert cause in result.stderr
    assert "tennis" not in result.stderr


def test_cli_reports_memory_error_in_one_line(run_cli, monkeypatch):
    monkeypatch.setattr(id3, "_train_model", lambda *_: bytes(2**62))
    assert_cli_error(run_cli("tennis.csv"), "out of memory")


def test_cli_shows_progress_only_on_tty(run_cli, monkeypatch):
    monkeypatch.setattr(id3, "monotonic", itertools.count(step=5).__next__)
    assert "\r" not in run_cli("tennis.csv").err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "\rlearning" in run_cli("tennis.csv").err


def test_predict_gives_added_columns_distinct_names(run_cli):
    Path("once.csv").write_text(run_cli("tennis.csv --predict tennis.csv --explain").out)
    Path("twice.csv").write_text(run_cli("tennis.csv --predict once.csv --explain").out)
    names = run_cli("tennis.csv --predict twice.csv").out.splitlines()[0].split(",")
    assert len(set(names)) == len(names)
    assert names[11:17] == "prediction_2 support_2 p_No_2 p_Yes_2 leaf_number why_2".split()


def test_json_object_with_training_flag_is_not_called_a_model(run_cli):
    result = run_cli("t.json --target y", {"t.json": '{"data": [{"y": 1}]}'})
    assert_cli_error(result, "array of objects")


def test_list_flag_explains_name_with_comma(run_cli):
    files = {"t.csv": 'When,"From 1 to 5, how calm?",a,y\nam,1,p,N\npm,2,q,Y'}
    result = run_cli('t.csv --ignore "When,From 1 to 5, how calm?"', files)
    assert_cli_error(result, "repeat the flag")
    assert "a = p" in run_cli('t.csv --ignore When --ignore "from 1 to 5, how calm?"').out


def test_missing_output_directory_fails_before_training(run_cli, monkeypatch):
    monkeypatch.setattr(id3, "_train_model", lambda *_: pytest.fail("training started"))
    assert_cli_error(run_cli("tennis.csv --cv 10 -o absent/x.json"), "absent/x.json", "directory")


def test_notes_are_printed_once_and_do_not_repeat_target_flag(run_cli):
    result = run_cli("t.csv --target y --steps", {"t.csv": "a,y\np,N\nq,Y\nr,"})
    assert result.err == ""
    assert result.out.count("Skipped 1 row") == 1


# === Module structure and README ===


def test_module_doctests_pass():
    result = doctest.testmod(id3)
    assert result.attempted
    assert not result.failed


def get_readme_blocks(language):
    """Return the contents of the README's fenced code blocks that are tagged `language`."""
    return re.findall(rf"^```{language}\n(.*?)^```", README, re.MULTILINE | re.DOTALL)


def run_doctest(text, namespace):
    result = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(text, namespace, "README", None, 0)
    )
    assert result.attempted
    assert not result.failed


@pytest.fixture
def readme_command_outputs(run_cli):
    """Run the README's shell commands, creating the files that its later examples read."""
    shutil.copytree(PROJECT_DIRECTORY / "data", "data")
    commands = re.findall(r"^python3 -m id3(.*?)(?: +#.*)?$", README, re.MULTILINE)
    assert len(commands) > 5
    assert {run_cli(command).status for command in commands} == {0}


def test_readme_examples_run_in_order(run_cli, readme_command_outputs):
    for block in get_readme_blocks("console"):
        command, output = block.split("\n", 1)
        assert run_cli(command.removeprefix("$ python3 -m id3")).out == output
    (case,) = get_readme_blocks("sql")
    assert id3.fit(TENNIS).export("sql").endswith("\n" + case.rstrip())
    run_doctest("".join(b for b in get_readme_blocks("python") if "pandas" not in b), {})
    assert get_readme_blocks("json") == [id3.fit(TENNIS).export("json") + "\n"]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_readme_c_example_compiles_and_runs(readme_command_outputs, compiler):
    Path("main.c").write_text(*get_readme_blocks("c"))
    run_process([*compiler, *STRICT_COMPILER_FLAGS, "main.c", "-o", "main"])
    assert run_process("./main").returncode == 0


def test_readme_data_frame_and_scikit_learn_examples_run(monkeypatch):
    pandas = pytest.importorskip("pandas")
    selection = pytest.importorskip("sklearn.model_selection")
    from sklearn import datasets, exceptions, pipeline, preprocessing

    monkeypatch.chdir(PROJECT_DIRECTORY)
    frame_example, recipe = (block for block in get_readme_blocks("python") if "pandas" in block)
    run_doctest(frame_example, {"id3": id3})
    exec(recipe, namespace := {})
    model, frame = namespace["ID3Classifier"](), pandas.read_csv(PENGUINS_CSV)
    labels = frame.pop("species")
    assert selection.cross_val_score(model, frame, labels, scoring="roc_auc_ovr").mean() > 0.95
    search = selection.GridSearchCV(model, {"max_leaves": [2, 8]}).fit(frame, labels)
    assert search.best_params_ == {"max_leaves": 8}
    polars_frame = (
        pytest.importorskip("polars").read_csv(PENGUINS_CSV, null_values="NA").drop("species")
    )
    assert model.fit(polars_frame, labels).score(polars_frame, labels) > 0.98
    with pytest.raises(ValueError, match="same order"):
        model.predict(polars_frame.select(polars_frame.columns[::-1]))
    numbers = frame.select_dtypes("number").to_numpy()
    with pytest.raises(ValueError, match="expecting 4 features"):
        model.fit(numbers[:, 1:], labels).predict(numbers)
    with pytest.raises(exceptions.NotFittedError):
        namespace["ID3Classifier"]().predict(numbers)
    with pytest.raises(TypeError, match="[Ss]parse"):
        model.fit(pytest.importorskip("scipy.sparse").eye(4, format="csr"), [0, 1, 0, 1])
    polars = pytest.importorskip("polars")
    codes = polars.DataFrame({"x": polars.Series(["1", "2", "3"] * 9, dtype=polars.Categorical)})
    assert model.fit(codes, [0, 1, 0] * 9).tree_.root.threshold is None
    assert model.score(codes, [0, 1, 0] * 9) == 1
    digits, classes = datasets.load_digits(return_X_y=True)
    classes += 5  # Labels 5 to 14 sort differently as strings and as integers.
    scaled = pipeline.make_pipeline(preprocessing.StandardScaler(), model).fit(digits, classes)
    assert (scaled.classes_[scaled.predict_proba(digits).argmax(axis=1)] == classes).mean() > 0.9


def test_sections_referenced_by_readme_and_module_header_exist():
    source = (PROJECT_DIRECTORY / "id3.py").read_text("utf-8")
    sections = re.findall(r"^# === (.*) ===$", source, re.MULTILINE)
    listed = re.findall(r"^#     ([A-Z][\w ]+?)  ", source.split("\nfrom ")[0], re.MULTILINE)
    assert listed == [name for name in sections if ":" not in name]
    assert set() < set(re.findall(r'section\s"(.*?)"', README)) <= set(sections)


def test_readme_diagrams_match_current_output():
    trees = {"tennis": id3.fit(TENNIS), "penguins": id3.fit(PENGUINS, "species", max_leaves=5)}
    for name, tree in trees.items():
        assert (PROJECT_DIRECTORY / "data" / f"{name}.svg").read_text("utf-8") == tree.export(
            "svg"
        ) + "\n"
    females = id3.fit(PENGUINS, "sex", missing=["NA"], max_leaves=4).export(
        "svg", probability="female"
    )
    assert (PROJECT_DIRECTORY / "data" / "penguins-female.svg").read_text("utf-8") == females + "\n"


def test_public_names_are_in_all_and_have_docstrings():
    public_names = {
        n for n, v in vars(id3).items() if getattr(v, "__module__", "") == "id3" and n[0] != "_"
    }
    assert public_names == set(id3.__all__)
    methods = [value for name, value in vars(id3.Tree).items() if name[0] != "_"]
    assert all(item.__doc__ for item in [*map(vars(id3).get, public_names), *methods])


def test_public_annotations_resolve():
    public = [getattr(id3, name) for name in id3.__all__]
    methods = [value for name, value in vars(id3.Tree).items() if name[0] != "_"]
    functions = [item for item in public + methods if isinstance(item, types.FunctionType)]
    assert all("return" in typing.get_type_hints(function) for function in functions)


def test_pydoc_output_contains_no_private_names():
    help_text = pydoc.render_doc(id3, renderer=pydoc.plaintext)
    assert re.search(r"cross_validate\(\s*rows", help_text)
    assert re.findall(r"(?<![\w.])_[A-Za-z]\w*", help_text.split("\nFILE\n")[0]) == []


def test_fit_defaults_match_options_record_defaults():
    assert id3._validate_options(**id3.fit.__kwdefaults__) == id3._validate_options()
    assert list(id3.fit.__kwdefaults__) == list(id3._FitOptions._fields)


def test_module_runs_standalone(tmp_path):
    shutil.copy(PROJECT_DIRECTORY / "id3.py", tmp_path)
    command = [sys.executable, "-S", "-m", "id3"]
    output = run_process(command, cwd=tmp_path).stdout
    assert "entropy 0.9403" in output
    assert "gain 0.2467" in output
    assert "--help" in output
    assert id3.fit(TENNIS).steps(TENNIS) in output
    assert str(id3.fit(TENNIS)) in output


@pytest.fixture
def core_directory(tmp_path):
    """Return a directory with a copy of id3.py truncated at the "Tools" section header."""
    core_source, _ = (PROJECT_DIRECTORY / "id3.py").read_text("utf-8").split("# === Tools ===\n")
    (tmp_path / "id3.py").write_text(core_source.rstrip() + "\n", "utf-8")
    return tmp_path


def test_core_works_without_tools_section(core_directory):
    core = types.SimpleNamespace(**runpy.run_path(str(core_directory / "id3.py")))
    rows = generate_noisy_rows(300, 3, 1)
    for options in {}, {"max_leaves": 6, "costs": {"c1": 2}, "lookahead": 2}:
        tree, expected = core.fit(rows, **options), id3.fit(rows, **options)
        tree.save(core_directory / "model.json")
        assert (core_directory / "model.json").read_text("utf-8") == expected.export("json") + "\n"
        assert core.load(core_directory / "model.json") == tree
        assert (str(tree), tree.export("rules")) == (str(expected), expected.export("rules"))
        assert tree.explain(rows[0]) == expected.explain(rows[0])
        assert tree.by_leaf(rows) == expected.by_leaf(rows)
        assert tree.root.children[0].rule == expected.root.children[0].rule
        assert str(tree.evaluate(rows)) == str(expected.evaluate(rows))
    assert str(core.cross_validate(rows)) == str(id3.cross_validate(rows))
    assert all(hasattr(core, name) for name in core.__all__)
    assert tree._repr_svg_() is None

    operations = [functools.partial(tree.export, format) for format in EXPORT_FORMATS[3:]]
    operations += [lambda: tree.steps(rows), lambda: tree.save(core_directory / "tree.svg")]
    for operation in *operations, lambda: core.read_csv(TENNIS_CSV):
        with pytest.raises(core.Error, match="needs the whole of id3.py"):
            operation()


@pytest.mark.parametrize("checker, flag", [("mypy", "--strict"), ("flake8", "--select=F")])
def test_core_passes_static_checks_without_tools_section(core_directory, checker, flag):
    pytest.importorskip(checker)
    result = run_process(
        [sys.executable, "-m", checker, flag, "id3.py"], cwd=core_directory, check=False
    )
    assert result.returncode == 0, result.stdout


def test_import_does_not_load_rarely_used_modules():
    code = "import sys, id3; print(*sys.modules)"
    module_names = run_process([sys.executable, "-S", "-c", code], cwd=PROJECT_DIRECTORY).stdout
    assert not {"json", "argparse", "random", "difflib", "html"} & set(module_names.split())
