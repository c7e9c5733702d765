"""Benchmark id3 against pandas + scikit-learn on CSV tables whose last column is the target.

    pip install pandas 'scikit-learn>=1.10' emlearn setuptools duckdb 'psycopg[binary]'
    python .ci/bench.py DIRECTORY [PART ...]
    python .ci/bench.py DIRECTORY features --against COMMIT

The script requires Python 3.15, Linux and GNU time. `flash` also requires arm-none-eabi-gcc and
avr-gcc with their C libraries. `sql` includes PostgreSQL if ID3_TEST_POSTGRES is a server's socket
directory.

A "ratio" is the peer's measurement divided by id3's, so a value above 1 favours id3. A "multiple"
is a measurement divided by its baseline, so lower is better. Means of ratios, multiples and leaf
counts are geometric.

The peer is DecisionTreeClassifier with one of two encodings: "one-hot" (pandas.get_dummies) or
"native" (the categorical_features parameter). scikit-learn 1.10 supports the native encoding only
for dense input with two classes and at most 255 categories per column; missing values are allowed.
On such tables, `fit`, `process`, `cross-validation`, `stream` and `predict` time both encodings and
compute the ratio from the faster one. A dash marks an encoding that does not apply.

Methods for the published figures:

- Accuracy uses 5-fold cross-validation, with row i in fold i % 5. The peers' scores come from
  reference runs on the same folds, which this script does not repeat. In those runs,
  scikit-learn's hyperparameters were tuned by nested cross-validation.
- `fit` and `process` use five categorical tables (car, connect-4, mushroom, soybean, tic-tac-toe)
  and six with numeric attributes (adult, bank-marketing, credit-g, letter, segment, spambase).
  `stream` uses adult, bank-marketing, letter, mushroom and segment. `cross-validation` uses the 19
  business, medical and survey tables, and `sql` uses three of those: telco-churn, credit-data and
  page-blocks. `extensions` uses car, credit-g, hypothyroid and segment, and `jobs` uses letter.
- Each time is the minimum of at least three runs, except that `cross-validation` runs once.
  Ratios vary by about 10% between invocations. `--repeat N` overrides every run count.
- Every id3 process uses cached bytecode, including those of the commit given to `--against`.
- `import` subtracts the peak memory of an idle interpreter.
- `flash` compiles trees of six 10-bit inputs with -Os, and includes the linked library code.

The docstring of each `benchmark_*` function gives the rest of its method.
"""

import argparse
import csv
import gc
import importlib.util
import io
import itertools
import json
import math
import os
import pickle
import py_compile
import random
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
import timeit
import tracemalloc
import warnings
from collections import Counter
from datetime import date
from functools import cache, partial
from pathlib import Path
from statistics import fmean, geometric_mean
from types import ModuleType
from typing import NamedTuple

# Each part requires only the libraries that it uses.
lazy import duckdb
lazy import emlearn
lazy import pandas
lazy import psycopg
lazy from sklearn.feature_extraction import DictVectorizer
lazy from sklearn.tree import DecisionTreeClassifier

PROJECT_ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(PROJECT_ROOT))
import id3  # noqa: E402

# === Peer ===

ENCODINGS = "one-hot", "native"
ENCODING_HEADERS = [f"{encoding} s" for encoding in ENCODINGS]
MAX_NATIVE_CATEGORIES = 255

PEER_LIBRARY = """
import sys, pandas
from sklearn.tree import DecisionTreeClassifier, export_text

def list_categorical_columns(X):
    return [name for name, dtype in X.dtypes.items() if dtype.kind not in "biuf"]

def encode_features(frame, encoding):
    X = frame.iloc[:, :-1]
    return pandas.get_dummies(X) if encoding == "one-hot" else X

def prepare_training(frame, encoding, **options):
    X, y = encode_features(frame, encoding), frame.iloc[:, -1]
    if encoding == "native":
        options["categorical_features"] = list_categorical_columns(X)
    return DecisionTreeClassifier(criterion="entropy", random_state=0, **options), X, y

def fit_tree(frame, encoding, **options):
    tree, X, y = prepare_training(frame, encoding, **options)
    return tree.fit(X, y)

def print_tree(tree):
    print(export_text(tree, feature_names=list(tree.feature_names_in_), max_depth=1000))
"""
# Each script takes the arguments ENCODING CSV_PATH. PEER_PREDICT_SCRIPT also takes PICKLE_PATH.
PEER_PROLOGUE = PEER_LIBRARY + "encoding, frame = sys.argv[1], pandas.read_csv(sys.argv[2])\n"
PEER_FIT_SCRIPT = PEER_PROLOGUE + "print_tree(fit_tree(frame, encoding))"
PEER_GRID_SEARCH_SCRIPT = PEER_PROLOGUE + """
import numpy
from sklearn.model_selection import GridSearchCV
tree, X, y = prepare_training(frame, encoding)
alphas = tree.cost_complexity_pruning_path(X, y).ccp_alphas.clip(0)
search = GridSearchCV(tree, {"ccp_alpha": numpy.quantile(alphas, numpy.linspace(0, 0.99, 8))}, cv=5)
print_tree(search.fit(X, y).best_estimator_)
"""
PEER_PREDICT_SCRIPT = PEER_PROLOGUE + """
import pickle
with open(sys.argv[3], "rb") as file:
    tree = pickle.load(file)
X = encode_features(frame, encoding).reindex(columns=tree.feature_names_in_, fill_value=0)
probabilities = tree.predict_proba(X)
frame["prediction"] = tree.classes_[probabilities.argmax(axis=1)]
frame[[f"p_{label}" for label in tree.classes_]] = probabilities
frame.to_csv(sys.stdout, index=False)
"""


@cache
def load_peer():
    """Return PEER_LIBRARY as a module, so in-process and subprocess timings run the same code."""
    peer = ModuleType("peer")
    exec(PEER_LIBRARY, vars(peer))
    for encoding in ENCODINGS:  # Exclude first-call initialization from the timings.
        peer.fit_tree(pandas.DataFrame({"x": ["a", "b"], "y": [0, 1]}), encoding)
    return peer


def list_encodings(path):
    """Return the ENCODINGS that apply to the table at `path`.

    Without a categorical column the two are equivalent, so only "one-hot" is returned.
    """
    frame = pandas.read_csv(path)
    X, y = frame.iloc[:, :-1], frame.iloc[:, -1]
    category_counts = [X[name].nunique() for name in load_peer().list_categorical_columns(X)]
    if y.nunique() == 2 and category_counts and max(category_counts) <= MAX_NATIVE_CATEGORIES:
        return ENCODINGS
    return ENCODINGS[:1]


def print_comparison(name, id3_seconds, seconds_by_encoding, *extra_values):
    """Print id3's time, each encoding's time, the ratio and `extra_values`, and return the ratio.

    The ratio uses the fastest time in `seconds_by_encoding`.
    """
    ratio = min(seconds_by_encoding.values()) / id3_seconds
    peer_values = [seconds_by_encoding.get(encoding, "-") for encoding in ENCODINGS]
    print_row(name, id3_seconds, *peer_values, ratio, *extra_values)
    return ratio


# === Input and output ===


def read_text_rows(path):
    """Read the CSV file at `path` as dicts of strings, with None for an empty cell."""
    with open(path, newline="") as file:
        return [{name: cell or None for name, cell in row.items()} for row in csv.DictReader(file)]


def read_typed_rows(path):
    """Read the CSV file at `path` as dicts, converting each numeric attribute to float."""
    rows = read_text_rows(path)
    for name in list(rows[0])[:-1]:
        try:
            values = [row[name] and float(row[name]) for row in rows]
        except ValueError:
            continue
        for row, value in zip(rows, values):
            row[name] = value
    return rows


def write_csv(path, rows):
    """Write the dicts in `rows` to a CSV file at `path`, and return `path`."""
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_resampled_csv(source_path, output_path, row_count):
    """Write `row_count` rows of `source_path`, sampled with replacement, to `output_path`."""
    header, *lines = source_path.read_text().splitlines(keepends=True)
    output_path.write_text(header + "".join(random.Random(0).choices(lines, k=row_count)))


def print_row(name, *values):
    """Print `name` and `values` in fixed-width columns, with numbers to 4 significant digits."""
    cells = (f"{value:>13}" if isinstance(value, str) else f"{value:>13.4g}" for value in values)
    print(f"{name:22}", *cells, flush=True)


# === Measurement ===


class ProcessUsage(NamedTuple):
    seconds: float
    peak_mib: float


def time_function(function, run_count, call_count=1):
    """Return the minimum seconds per call of `function` over `run_count` runs (5 if None).

    Each run makes `call_count` calls.
    """
    durations = timeit.repeat(function, "gc.enable()", number=call_count, repeat=run_count or 5)
    return min(durations) / call_count


def time_interleaved(functions, run_count):
    """Return the minimum seconds per call of each of `functions` over `run_count` runs.

    The runs follow one warm-up call, and are interleaved so that a change in system load affects
    every function equally. If `run_count` is None, there are 4 to 15, more for faster functions.
    """
    timers = [timeit.Timer(function, "gc.enable()") for function in functions]
    warmup_seconds = max(timer.timeit(1) for timer in timers)
    call_count = math.ceil(0.003 / warmup_seconds)
    run_count = run_count or min(15, max(4, int(0.6 / warmup_seconds)))
    runs = [[timer.timeit(call_count) / call_count for timer in timers] for _ in range(run_count)]
    return list(map(min, zip(*runs)))


def trace_peak_mib(function):
    """Return the peak MiB that Python allocates during one call of `function`."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def cache_bytecode(path):
    """Compile the module at `path` into __pycache__, so that no timed process compiles it."""
    py_compile.compile(str(path), doraise=True)


def run_python(arguments, directory=PROJECT_ROOT):
    """Run the interpreter with `arguments` in `directory`, and return its ProcessUsage."""
    command = ["time", "-f", "%M", sys.executable, *arguments]
    start_time = time.perf_counter()
    process = subprocess.run(
        command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    seconds = time.perf_counter() - start_time
    if process.returncode:
        raise RuntimeError(f"{command} exited with status {process.returncode}:\n{process.stderr}")
    return ProcessUsage(seconds, int(process.stderr.split()[-1]) / 1024)


def measure_process(arguments, run_count):
    """Return the ProcessUsage of the fastest of `run_count` runs (3 if None) with `arguments`."""
    return min(run_python(arguments) for _ in range(run_count or 3))


def measure_peer_processes(script, path, run_count):
    """Return the ProcessUsage of the peer's `script` on the table at `path`, keyed by encoding."""
    return {
        encoding: measure_process(["-c", script, encoding, path], run_count)
        for encoding in list_encodings(path)
    }


# === Accuracy ===


class Score(NamedTuple):
    accuracy: float
    auc: float
    leaves: float
    cost: float


def score_folds(rows, seed, **options):
    """Return the 5-fold Score of `id3.fit` with `options`, assigning row i to fold i % 5.

    A nonzero `seed` shuffles `rows` before the assignment.
    """
    rows = random.Random(seed).sample(rows, len(rows)) if seed else rows
    confusion, aucs, leaf_counts = Counter(), [], []
    for fold in range(5):
        tree = id3.fit((row for index, row in enumerate(rows) if index % 5 != fold), **options)
        report = tree.evaluate(rows[fold::5])
        confusion += report.confusion
        aucs += [] if report.auc is None else [report.auc]
        leaf_counts.append(tree.leaves)
    errors = [
        (actual, count) for (actual, predicted), count in confusion.items() if actual != predicted
    ]
    error_rate = sum(count for _, count in errors) / len(rows)
    total_cost = sum(count * options.get("costs", {}).get(actual, 1) for actual, count in errors)
    return Score(100 - 100 * error_rate, fmean(aucs), fmean(leaf_counts), total_cost / len(rows))


def print_scores(title, paths, get_options, reshuffle_count):
    """Print the Score of each table in `paths`, fitted with the options `get_options(rows)`.

    A table is skipped if its options are None, or if it is a MONK's problem, which has a fixed test
    set. If `reshuffle_count` is nonzero, each Score is the mean over that many shuffles.
    """
    print_row(title, *Score._fields)
    seeds = range(1, reshuffle_count + 1) or [0]
    table_scores = []
    for path in paths:
        rows = read_typed_rows(path)
        if not path.stem.startswith("monks") and (options := get_options(rows)):
            seed_scores = [score_folds(rows, seed, **options) for seed in seeds]
            table_scores.append(Score(*map(fmean, zip(*seed_scores))))
            print_row(path.stem, *table_scores[-1])
    if table_scores:
        accuracies, aucs, leaf_counts, costs = zip(*table_scores)
        print_row("mean", fmean(accuracies), fmean(aucs), geometric_mean(leaf_counts), fmean(costs))


def benchmark_accuracy(paths, settings):
    """Score prune=True."""
    print_scores("prune=True", paths, lambda rows: {"prune": True}, settings.reshuffle)


def benchmark_max_leaves(paths, settings):
    """Score max_leaves=8."""
    print_scores("max_leaves=8", paths, lambda rows: {"max_leaves": 8}, settings.reshuffle)


def benchmark_min_leaf(paths, settings):
    """Score min_leaf=5 and min_leaf=10."""
    for min_leaf in 5, 10:
        options = {"min_leaf": min_leaf}
        print_scores(f"min_leaf={min_leaf}", paths, lambda rows: options, settings.reshuffle)


def benchmark_costs(paths, settings):
    """Score prune=True on two-class tables, with a cost of 5 for a misclassified minority row."""

    def get_options(rows):
        class_counts = Counter(list(row.values())[-1] for row in rows)
        if len(class_counts) == 2:
            return {"prune": True, "costs": {min(class_counts, key=class_counts.get): 5}}

    print_scores("costs", paths, get_options, settings.reshuffle)


# === Speed against the peer ===


def benchmark_fit(paths, settings):
    """Time fitting an unpruned tree, with id3 and the peer starting from the same list of dicts."""
    peer = load_peer()
    ratios_by_table_type = {}
    print_row("fit", "id3 s", *ENCODING_HEADERS, "ratio")
    for path in paths:
        rows = read_typed_rows(path)
        id3_seconds = time_function(partial(id3.fit, rows), settings.repeat)
        peer_seconds = {
            encoding: time_function(
                lambda: peer.fit_tree(pandas.DataFrame(rows), encoding), settings.repeat
            )
            for encoding in list_encodings(path)
        }
        ratio = print_comparison(path.stem, id3_seconds, peer_seconds)
        has_numbers = any(isinstance(value, float) for value in rows[0].values())
        table_type = "with numbers" if has_numbers else "categorical"
        ratios_by_table_type.setdefault(table_type, []).append(ratio)
    for table_type, ratios in ratios_by_table_type.items():
        print_row(f"mean, {table_type}", "", "", "", geometric_mean(ratios))


def benchmark_process(paths, settings):
    """Measure a process that reads a CSV file and prints an unpruned tree.

    The memory ratio uses the encoding with the lower peak. scikit-learn 1.10's export_text prints a
    native categorical split as "<= -inf", without its categories; that run is timed regardless.
    """
    time_ratios, memory_ratios = [], []
    print_row("process", "id3 s", *ENCODING_HEADERS, "time ratio", "id3 MiB", "memory ratio")
    for path in [PROJECT_ROOT / "data" / "tennis.csv", *paths]:
        id3_seconds, id3_mib = measure_process(["-m", "id3", path], settings.repeat)
        peer_usages = measure_peer_processes(PEER_FIT_SCRIPT, path, settings.repeat)
        peer_seconds = {encoding: usage.seconds for encoding, usage in peer_usages.items()}
        memory_ratio = min(usage.peak_mib for usage in peer_usages.values()) / id3_mib
        memory_ratios.append(memory_ratio)
        time_ratios.append(
            print_comparison(path.stem, id3_seconds, peer_seconds, id3_mib, memory_ratio)
        )
    print_row("mean", "", "", "", geometric_mean(time_ratios), "", geometric_mean(memory_ratios))


def benchmark_cross_validation(paths, settings):
    """Time a process that reads a CSV file and prints a pruned tree, cross-validated in 5 folds.

    The peer runs a grid search over 8 values of ccp_alpha.
    """
    ratios, run_count = [], settings.repeat or 1
    print_row("cross-validation", "id3 s", *ENCODING_HEADERS, "ratio")
    for path in paths:
        id3_usage = measure_process(["-m", "id3", path, "--prune", "--cv", "5"], run_count)
        peer_usages = measure_peer_processes(PEER_GRID_SEARCH_SCRIPT, path, run_count)
        peer_seconds = {encoding: usage.seconds for encoding, usage in peer_usages.items()}
        ratios.append(print_comparison(path.stem, id3_usage.seconds, peer_seconds))
    print_row("mean", "", "", "", geometric_mean(ratios))


def benchmark_stream(paths, settings):
    """Time a process that loads a pruned tree, then reads, predicts and writes 300,000 rows.

    The peer's tree is limited to the leaf count of id3's tree.
    """
    peer = load_peer()
    ratios = []
    print_row("stream", "id3 s", *ENCODING_HEADERS, "ratio")
    for path in paths:
        tree, frame = id3.fit(id3.read_csv(path), prune=True), pandas.read_csv(path)
        peer_seconds = {}
        with tempfile.TemporaryDirectory() as directory:
            write_resampled_csv(path, input_path := Path(directory, "input.csv"), 300_000)
            tree.save(model_path := Path(directory, "model.json"))
            arguments = ["-m", "id3", model_path, "--predict", input_path]
            id3_seconds = measure_process(arguments, settings.repeat).seconds
            for encoding in list_encodings(path):
                peer_tree = peer.fit_tree(frame, encoding, max_leaf_nodes=max(2, tree.leaves))
                pickle_path = Path(directory, "model.pickle")
                pickle_path.write_bytes(pickle.dumps(peer_tree))
                arguments = ["-c", PEER_PREDICT_SCRIPT, encoding, input_path, pickle_path]
                peer_seconds[encoding] = measure_process(arguments, settings.repeat).seconds
        ratios.append(print_comparison(path.stem, id3_seconds, peer_seconds))
    print_row("mean", "", "", "", geometric_mean(ratios))


def benchmark_predict(paths, settings):
    """Time single-row prediction, with id3's pruned tree and the peer's unpruned tree.

    The peer's row is prepared before the timing, as a DataFrame and as an array. That excludes
    one-hot encoding from its time, whereas the native encoding runs inside `predict`.
    """
    peer = load_peer()
    print_row("predict", "id3 s", *ENCODING_HEADERS, "ratio", "peer input")
    for path in paths:
        rows = read_typed_rows(path)
        tree, test_rows, frame = id3.fit(rows, prune=True), rows[:1000], pandas.DataFrame(rows)
        batch_seconds = time_function(lambda: list(map(tree.predict, test_rows)), settings.repeat)
        frame_seconds, array_seconds = {}, {}
        for encoding in list_encodings(path):
            peer_tree, X, y = peer.prepare_training(frame, encoding)
            predict_frame = partial(peer_tree.fit(X, y).predict, X[:1])
            frame_seconds[encoding] = time_function(predict_frame, settings.repeat, 20)
            # Refit without feature names, or each call with an array would emit a warning.
            array = X.to_numpy("float32" if encoding == "one-hot" else object)
            peer_tree.set_params(categorical_features=peer_tree.is_categorical_)
            predict_array = partial(peer_tree.fit(array, y).predict, array[:1])
            array_seconds[encoding] = time_function(predict_array, settings.repeat, 200)
        print_comparison(path.stem, batch_seconds / len(test_rows), frame_seconds, "DataFrame")
        print_comparison(path.stem, batch_seconds / len(test_rows), array_seconds, "array")


def benchmark_sparse(paths, settings):
    """Time fitting 4,000 rows of word counts, each with 20 words from a vocabulary of 4,000.

    The peer fits DictVectorizer's sparse matrix. "id3 input s" is the time with max_depth=0.
    """
    rng, rows = random.Random(0), []
    for _ in range(4000):
        words = rng.sample(range(4000), 20)
        label = sum(word < 2000 for word in words) > 10
        rows.append({**{f"w{word}": rng.choice([1, 1, 1, 2]) for word in words}, "y": label})

    vectorizer, peer_tree = DictVectorizer(), DecisionTreeClassifier(criterion="entropy")

    def fit_peer():
        word_counts = ({word: count for word, count in row.items() if word != "y"} for row in rows)
        X = vectorizer.fit_transform(word_counts)
        X.indices, X.indptr = X.indices.astype("int32"), X.indptr.astype("int32")
        peer_tree.fit(X, [row["y"] for row in rows])

    id3_seconds = time_function(partial(id3.fit, rows, "y"), settings.repeat)
    input_seconds = time_function(partial(id3.fit, rows, "y", max_depth=0), settings.repeat)
    peer_seconds = time_function(fit_peer, settings.repeat)
    print_row("sparse", "id3 s", "id3 input s", "peer s", "ratio")
    print_row("", id3_seconds, input_seconds, peer_seconds, peer_seconds / id3_seconds)


# === Speed against another commit ===


def list_leaf_rules(node):
    """Return the rule of each leaf under `node`, by a depth-first traversal."""
    return [rule for child in node.children for rule in list_leaf_rules(child)] or [node.rule]


def build_api_workloads(module, path, rows, sparse_rows):
    """Return a function to time for each feature of the Python API of `module`, keyed by name."""
    frame, text_rows = pandas.DataFrame(rows), module.read_csv(path)
    target = list(rows[0])[-1]
    tree, pruned_tree = module.fit(rows), module.fit(rows, prune=True)
    grouped_rows = [{0: index // 3, **row} for index, row in enumerate(rows)]
    model_json, positive_class = tree.export("json"), tree.classes[0]
    exported_namespace = {}
    exec(pruned_tree.export("python"), exported_namespace)
    workloads = {
        "read_csv": lambda: module.read_csv(path),
        "fit": lambda: module.fit(rows),
        "fit, text": lambda: module.fit(text_rows),
        "fit, sparse": lambda: module.fit([*sparse_rows, rows[0]], target),
        "fit, DataFrame": lambda: module.fit(frame),
        "gain_ratio": lambda: module.fit(rows, criterion="gain_ratio"),
        "prune": lambda: module.fit(rows, prune=True),
        "max_leaves=8": lambda: module.fit(rows, max_leaves=8),
        "min_leaf=10": lambda: module.fit(rows, min_leaf=10),
        "costs": lambda: module.fit(rows, prune=True, costs={positive_class: 5}),
        "balance": lambda: module.fit(rows, balance=True),
        "lookahead=2": lambda: module.fit(rows[:1000], lookahead=2),
        "prune, lookahead=2": lambda: module.fit(rows[:1000], prune=True, lookahead=2),
        "cross_validate": lambda: module.cross_validate(rows, folds=3, prune=True),
        "group": lambda: module.cross_validate(grouped_rows, target, folds=3, prune=True, group=0),
        "evaluate": lambda: tree.evaluate(rows),
        "predict": lambda: list(map(pruned_tree.predict, rows)),
        "predict, text": lambda: list(map(pruned_tree.predict, text_rows)),
        "predict_proba": lambda: list(map(pruned_tree.predict_proba, rows)),
        "predict_many": lambda: tree.predict_many(rows),
        "predict_many, frame": lambda: tree.predict_many(frame),
        "predict_many, rate": lambda: tree.predict_many(rows, probability=positive_class),
        "predict_many, text": lambda: tree.predict_many(text_rows),
        "apply": lambda: tree.apply(rows),
        "by_leaf": lambda: pruned_tree.by_leaf(rows, probability=positive_class),
        "nodes": lambda: list_leaf_rules(pruned_tree.root),
        "explain": lambda: list(map(pruned_tree.explain, rows[:500])),
        "best_attribute": lambda: module.best_attribute(rows[:2000]),
        "importances": tree.importances,
        "to_dict": tree.to_dict,
        "steps": lambda: pruned_tree.steps(rows),
        "loads": lambda: module.loads(model_json),
        "exported predict": lambda: list(map(exported_namespace["predict"], rows)),
        "exported predict, text": lambda: list(map(exported_namespace["predict"], text_rows)),
        "exported predict_proba": lambda: list(map(exported_namespace["predict_proba"], rows)),
        "sql, leaf": lambda: tree.export("sql", leaf=True),
    }
    for name in "text rules json python c sql mysql spark dot svg".split():
        workloads[name] = partial(tree.export, name)
    for name in "text", "rules", "svg":
        workloads[f"{name}, rate"] = partial(tree.export, name, probability=positive_class)
    return workloads


def build_command_workloads(module, path, directory):
    """Return a function to time for each use of the command line of `module`, keyed by name.

    The input files are written to `directory`. Each version saves and loads its own model, because
    the model formats may differ.
    """
    model_path = Path(directory, f"{module.__name__}.json")
    module.fit(module.read_csv(path), prune=True).save(model_path)
    write_resampled_csv(path, resampled_path := Path(directory, "resampled.csv"), 50_000)
    json_path = Path(directory, "table.jsonl")
    json_path.write_text("\n".join(map(json.dumps, read_typed_rows(path))))
    arguments_by_name = {
        "CSV to a tree": [path],
        "JSON to a tree": [json_path],
        "--prune --cv 5": [path, "--prune", "--cv", "5"],
        "--predict, short": [model_path, "--predict", path],
        "--predict": [model_path, "--predict", resampled_path],
        "--predict, JSON": [model_path, "--predict", json_path],
        "--explain": [model_path, "--predict", resampled_path, "--explain"],
        "--test": [model_path, "--test", resampled_path],
        "--by-leaf": [model_path, "--test", resampled_path, "--by-leaf"],
    }
    return {
        name: partial(run_python, ["-m", "id3", *arguments], Path(module.__file__).parent)
        for name, arguments in arguments_by_name.items()
    }


def import_commit(commit, directory):
    """Write the id3.py of `commit` to `directory`, and import it as the module `baseline`."""
    path = Path(directory, "id3.py")
    path.write_bytes(subprocess.check_output(["git", "show", f"{commit}:id3.py"], cwd=PROJECT_ROOT))
    cache_bytecode(path)
    spec = importlib.util.spec_from_file_location("baseline", path)
    module = sys.modules["baseline"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def benchmark_features(paths, settings):
    """Time each API and command-line feature, with the commit `settings.against` as the peer.

    That commit must be ca7beb7 (4.0.0) or later.
    """
    results_by_name = {}
    with tempfile.TemporaryDirectory() as directory:
        modules = [id3, import_commit(settings.against, directory)]
        for path in paths:
            # Both versions read the same row objects, because memory locality affects the times.
            rows = read_typed_rows(path)
            sparse_rows = [
                {name: value for name, value in row.items() if value != rows[0][name]}
                for row in rows
            ]
            current, baseline = (
                build_api_workloads(module, path, rows, sparse_rows)
                | build_command_workloads(module, path, directory)
                for module in modules
            )
            gc.freeze()  # Otherwise garbage collection in one version scans the other's objects.
            for name in filter(re.compile(settings.only).search, current):
                functions = current[name], baseline[name]
                seconds, baseline_seconds = time_interleaved(functions, settings.repeat)
                results_by_name.setdefault(name, []).append((seconds, baseline_seconds / seconds))
            gc.unfreeze()
    print_row("features", "mean ms", "mean ratio", *(path.stem[:13] for path in paths))
    for name, results in results_by_name.items():
        durations, ratios = zip(*results)
        print_row(name, 1000 * geometric_mean(durations), geometric_mean(ratios), *ratios)


# === Options against their baselines ===


class FitVariant(NamedTuple):
    """The columns to prepend to a table, as lists keyed by name, and the options for `fit`."""

    columns: dict
    options: dict


def build_fit_variants(rows):
    """Return a FitVariant and its baseline for each option to time on `rows`, keyed by name."""
    rng, row_count = random.Random(0), len(rows)
    frequencies = [rng.randint(1, 7) for _ in rows]
    scale = 10**9 // sum(frequencies)
    large_frequencies = [frequency * scale for frequency in frequencies]
    for index in range(10**9 - sum(large_frequencies)):
        large_frequencies[index % row_count] += 1
    day_numbers = [date(2015, 1, 1).toordinal() + rng.randrange(3650) for _ in rows]
    iso_dates = [date.fromordinal(day_number).isoformat() for day_number in day_numbers]
    identifiers = {"_id": rng.sample(range(row_count), row_count)}
    attributes = list(id3.fit(rows, max_depth=0).attributes)
    values_by_name = {name: {row[name] for row in rows} - {None} for name in attributes}
    levels_by_name = {
        name: sorted(values)
        for name, values in values_by_name.items()
        if any(isinstance(value, str) for value in values)
    }
    default, frequency_options = FitVariant({}, {}), {"frequency": "_frequency"}
    variants = {
        "frequency 1-7": (FitVariant({"_frequency": frequencies}, frequency_options), default),
        "frequency 1e9": (
            FitVariant({"_frequency": large_frequencies}, frequency_options),
            default,
        ),
        "dates": (
            FitVariant({"_day": iso_dates}, {"dates": ["_day"]}),
            # Without `keep`, the day numbers could be excluded as an identifier.
            FitVariant({"_day": day_numbers}, {"keep": ["_day"]}),
        ),
        "keep": (
            FitVariant(identifiers, {"keep": ["_id"]}),
            FitVariant(identifiers, {"attributes": ["_id", *attributes]}),
        ),
    }
    if levels_by_name:
        variants["ordered"] = (
            FitVariant({}, {"prune": True, "ordered": levels_by_name}),
            FitVariant({}, {"prune": True}),
        )
    return variants


def prepend_columns(rows, columns):
    """Return copies of `rows` with `columns` inserted first, so that the target remains last."""
    return [
        {name: values[index] for name, values in columns.items()} | row
        for index, row in enumerate(rows)
    ]


def format_flags(options):
    """Yield the command-line flags that are equivalent to the `fit` options in `options`."""
    for name, value in options.items():
        match value:
            case True:
                yield f"--{name}"
            case str():
                yield f"--{name}={value}"
            case list():
                yield f"--{name}={','.join(value)}"
            case dict():
                for column, levels in value.items():
                    csv.writer(record := io.StringIO(), lineterminator="").writerow(levels)
                    yield f"--{name}={column}={record.getvalue()}"
            case _:
                raise TypeError(f"option {name}={value!r} has no command-line equivalent")


def measure_calls(functions, run_count):
    """Return the seconds and the peak allocated MiB of each of `functions`, as two lists."""
    return time_interleaved(functions, run_count), list(map(trace_peak_mib, functions))


def measure_commands(argument_lists, run_count):
    """Return the seconds and the peak resident MiB of id3 for `argument_lists`, as two lists."""
    functions = [partial(run_python, ["-m", "id3", *arguments]) for arguments in argument_lists]
    return time_interleaved(functions, run_count), [function().peak_mib for function in functions]


def measure_extensions(path, directory, run_count):
    """Yield a name, two times and two memory peaks for each option and its baseline on `path`.

    The input files are written to `directory`.
    """
    rows, text_rows = read_typed_rows(path), read_text_rows(path)
    for name, variants in build_fit_variants(rows).items():
        functions, argument_lists = [], []
        for index, (columns, options) in enumerate(variants):
            functions.append(partial(id3.fit, prepend_columns(rows, columns), **options))
            csv_path = Path(directory, f"variant{index}.csv")
            write_csv(csv_path, prepend_columns(text_rows, columns))
            argument_lists.append([csv_path, *format_flags(options)])
        yield name, *measure_calls(functions, run_count)
        yield f"--{name}", *measure_commands(argument_lists, run_count)
    random.Random(0).shuffle(text_rows)
    test_count = round(0.3 * len(text_rows))
    train_path = write_csv(Path(directory, "train.csv"), text_rows[test_count:])
    test_path = write_csv(Path(directory, "test.csv"), text_rows[:test_count])
    argument_lists = [path, "--holdout", "0.3"], [train_path, "--test", test_path]
    yield "--holdout 0.3", *measure_commands(argument_lists, run_count)


def benchmark_extensions(paths, settings):
    """Measure each option below against its nearest equivalent in the current id3.

    - frequency 1-7: random integer frequencies from 1 to 7, against no frequency column.
    - frequency 1e9: the same frequencies scaled to a total of 10^9, against no frequency column.
    - dates: random ISO dates in a 10-year range, against the same column as day numbers.
    - keep: an identifier column in `keep`, against listing every column in `attributes`.
    - ordered: prune=True with each text column's sorted values as levels, against prune=True.
    - --holdout 0.3: against --test, on a table split 70:30 beforehand.

    A name that starts with "--" is a process, and its memory is the peak resident set size. Any
    other is a call of `fit`, and its memory is tracemalloc's peak, measured in a separate call.
    """
    multiples_by_name = {}
    headers = "s", "baseline s", "time multiple", "MiB", "baseline MiB", "MiB multiple"
    for path in paths:
        print_row(path.stem, *headers)
        with tempfile.TemporaryDirectory() as directory:
            for name, durations, peaks in measure_extensions(path, directory, settings.repeat):
                time_multiple, memory_multiple = durations[0] / durations[1], peaks[0] / peaks[1]
                multiples_by_name.setdefault(name, []).append((time_multiple, memory_multiple))
                print_row(name, *durations, time_multiple, *peaks, memory_multiple)
    print_row("mean", "", "", "time multiple", "", "", "MiB multiple")
    for name, multiples in multiples_by_name.items():
        time_multiple, memory_multiple = map(geometric_mean, zip(*multiples))
        print_row(name, "", "", time_multiple, "", "", memory_multiple)


def benchmark_jobs(paths, settings):
    """Time a `--prune --cv 10` process with `--jobs 2`, as a multiple of one with `--jobs 1`."""
    multiples = []
    print_row("jobs", "2 jobs s", "1 job s", "multiple")
    for path in paths:
        arguments = ["-m", "id3", path, "--prune", "--cv", "10", "--jobs"]
        functions = [partial(run_python, [*arguments, job_count]) for job_count in ("2", "1")]
        parallel_seconds, serial_seconds = time_interleaved(functions, settings.repeat)
        multiples.append(parallel_seconds / serial_seconds)
        print_row(path.stem, parallel_seconds, serial_seconds, multiples[-1])
    print_row("mean", "", "", geometric_mean(multiples))


# === Time and memory of id3 alone ===


def benchmark_pruning(paths, settings):
    """Time `fit` with prune=True, as a multiple of `fit` with the default options."""
    multiples = []
    print_row("pruning", "unpruned s", "pruned s", "multiple")
    for path in paths:
        rows = read_typed_rows(path)
        unpruned_seconds = time_function(partial(id3.fit, rows), settings.repeat)
        pruned_seconds = time_function(partial(id3.fit, rows, prune=True), settings.repeat)
        multiples.append(pruned_seconds / unpruned_seconds)
        print_row(path.stem, unpruned_seconds, pruned_seconds, multiples[-1])
    print_row("mean", "", "", geometric_mean(multiples))


def benchmark_large(paths, settings):
    """Measure a process that reads a large CSV file and saves a model.

    The table has 20 text columns of 5 categories each, and 2% label noise.
    """
    rng, categories = random.Random(0), "north south east west centre".split()
    print_row("large", "s", "MiB")
    with tempfile.TemporaryDirectory() as directory:
        table_path, model_path = Path(directory, "table.csv"), Path(directory, "model.json")
        for row_count in 100_000, 1_000_000:
            with open(table_path, "w") as file:
                print(*(f"c{index}" for index in range(20)), "class", sep=",", file=file)
                for _ in range(row_count):
                    cells = rng.choices(categories, k=20)
                    label = (cells[0] == cells[1] or cells[2] < cells[3]) ^ (rng.random() < 0.02)
                    print(",".join(cells), label, sep=",", file=file)
            usage = measure_process(["-m", "id3", table_path, "-o", model_path], settings.repeat)
            print_row(f"{row_count:,} rows", *usage)


IMPORT_SCRIPT = """
import sys, time
sys.path.insert(0, {directory!r})
start_time = time.perf_counter()
import {module_name}
print(1000 * (time.perf_counter() - start_time))
"""


def benchmark_import(paths, settings):
    """Measure the size, import time and memory of each way to vendor id3.

    Those are the full file, the core (the code above the Tools section) and an exported tree.
    """
    full_source = (PROJECT_ROOT / "id3.py").read_text()
    tree = id3.fit(id3.read_csv(PROJECT_ROOT / "data" / "penguins.csv"), "species", max_leaves=5)
    sources = {
        "full": full_source,
        "core": full_source[: full_source.index("# === Tools ===")],
        "exported": tree.export("python"),
    }
    idle_mib = measure_process(["-S", "-c", "pass"], settings.repeat).peak_mib
    print_row("import", "kB", "import ms", "MiB")
    with tempfile.TemporaryDirectory() as directory:
        for name, source in sources.items():
            module_path = Path(directory, f"{name}.py")
            byte_count = module_path.write_bytes(source.encode())
            cache_bytecode(module_path)
            arguments = ["-S", "-c", IMPORT_SCRIPT.format(directory=directory, module_name=name)]
            command = [sys.executable, *arguments]
            outputs = [subprocess.check_output(command) for _ in range(settings.repeat or 9)]
            import_mib = measure_process(arguments, settings.repeat).peak_mib - idle_mib
            print_row(name, byte_count / 1000, min(map(float, outputs)), import_mib)


# === Exported SQL ===


def build_baseline_case(nodes):
    """Return a minimal CASE expression, without input validation, for the next subtree of `nodes`.

    `nodes` is a preorder iterator over the JSON nodes of a model with binary splits.
    """
    node = next(nodes)
    if "counts" in node:
        return f"'class {max(node['counts'], key=lambda pair: pair[1])[0]}'"
    column, (first_branch, _) = f't."{node["attribute"]}"', node["branches"]
    values = [value for value in first_branch if value is not None]
    if node["threshold"] is None:
        literals = ["'" + str(value).replace("'", "''") + "'" for value in values]
        condition = f"{column} IN ({', '.join(literals)})"
    else:
        condition = f"{column} {values[0]} {node['threshold']}"
    if None in first_branch:
        condition += f" OR {column} IS NULL"
    first_case, second_case = build_baseline_case(nodes), build_baseline_case(nodes)
    return f"CASE WHEN {condition} THEN {first_case} ELSE {second_case} END"


def open_databases(frame, directory):
    """Yield the name and `execute` method of each database, with `frame` as the table `data`.

    SQLite's file is written to `directory`.
    """
    with duckdb.connect() as connection:
        connection.execute("create table data as select * from frame")
        schema = connection.execute("describe data").fetchall()
        yield "DuckDB", connection.execute
    with sqlite3.connect(Path(directory, "data.db")) as connection:
        frame.to_sql("data", connection, if_exists="replace")
        yield "SQLite", connection.execute
    if "ID3_TEST_POSTGRES" in os.environ:
        with psycopg.connect(host=os.environ["ID3_TEST_POSTGRES"], user="postgres") as connection:
            columns = ", ".join(f'"{name}" {column_type}' for name, column_type, *_ in schema)
            columns = columns.replace('" DOUBLE', '" DOUBLE PRECISION')
            connection.execute(f"create temp table data ({columns})")
            with connection.cursor().copy("copy data from stdin csv") as copy:
                copy.write(frame.to_csv(index=False, header=False))
            yield "PostgreSQL", connection.execute


def benchmark_sql(paths, settings):
    """Time the exported SQL of an 8-leaf tree on 1,000,000 rows, against a minimal CASE."""
    print_row("sql", "database", "id3 s", "baseline s", "multiple")
    for path in paths:
        frame = pandas.read_csv(path)
        tree = id3.fit(frame, max_leaves=8)
        nodes = json.loads(tree.export("json"))["nodes"]
        expressions = tree.export("sql"), build_baseline_case(iter(nodes))
        queries = [f"select max({expression}) from data as t" for expression in expressions]
        frame = frame.sample(1_000_000, replace=True, random_state=0)
        with tempfile.TemporaryDirectory() as directory:
            for name, execute in open_databases(frame, directory):
                functions = [lambda query=query: execute(query).fetchall() for query in queries]
                seconds, baseline_seconds = time_interleaved(functions, settings.repeat)
                print_row(path.stem, name, seconds, baseline_seconds, seconds / baseline_seconds)


# === Exported C ===

COMPILER_COMMANDS = {
    "Cortex-M0": ["arm-none-eabi-gcc", "-mcpu=cortex-m0", "-mthumb"],
    "AVR": ["avr-gcc", "-mmcu=atmega328p"],
}
COMPILER_FLAGS = "-std=c99 -Os -ffunction-sections -fdata-sections -Wl,--gc-sections".split()


def measure_flash_size(architecture, source):
    """Return the flash bytes of the function `entry` in `source`, with its library dependencies."""
    compiler, *target_flags = COMPILER_COMMANDS[architecture]
    flags = [*target_flags, *COMPILER_FLAGS, f"-I{emlearn.includedir}"]
    linker_flags = ["-nostartfiles", "-Wl,-e,entry", "-lm"]
    with tempfile.TemporaryDirectory() as directory:
        source_path, binary_path = Path(directory, "entry.c"), Path(directory, "entry.elf")
        source_path.write_text(source)
        subprocess.check_call([compiler, *flags, source_path, "-o", binary_path, *linker_flags])
        output = subprocess.check_output([compiler.replace("gcc", "size"), binary_path], text=True)
    text_size, data_size, *_ = output.splitlines()[1].split()
    return int(text_size) + int(data_size)


def generate_sensor_rows(row_count, class_count, seed):
    """Yield `row_count` rows of six 10-bit inputs and a label that depends on all six."""
    rng = random.Random(seed)
    for _ in range(row_count):
        a, b, c, d, e, f = inputs = [rng.randrange(1024) for _ in range(6)]
        score = a + b - c + abs(d - e) + f / 2 + rng.gauss(0, 60)
        yield {**dict(zip("abcdef", inputs)), "y": int(score // 600) % class_count}


def benchmark_flash(paths, settings):
    """Measure the flash size of exported C, against emlearn's inline code at equal leaf counts."""
    print_row("flash", "leaves", "id3 bytes", "emlearn bytes", "multiple")
    for row_count, class_count, max_leaves in (2000, 3, 8), (2000, 3, 30), (3000, 4, None):
        rows = list(generate_sensor_rows(row_count, class_count, seed=row_count))
        tree = id3.fit(rows, prune=True, max_leaves=max_leaves)
        peer_tree = DecisionTreeClassifier(max_leaf_nodes=tree.leaves, random_state=0)
        peer_tree.fit([list(row.values())[:-1] for row in rows], [row["y"] for row in rows])
        for architecture, c_type in itertools.product(COMPILER_COMMANDS, ["int16_t", "float"]):
            id3_source = f"#define ID3_NUMBER {c_type}\n{tree.export('c')}\n"
            id3_source += "int entry(const struct id3_row *row) { return id3_predict(row); }"
            peer_model = emlearn.convert(peer_tree, method="inline", dtype=c_type)
            peer_source = peer_model.save(name="peer")
            peer_source += f"\nint entry(const {c_type} *row) {{ return peer_tree_0(row, 6); }}"
            sizes = [measure_flash_size(architecture, code) for code in (id3_source, peer_source)]
            print_row(f"{architecture} {c_type}", tree.leaves, *sizes, sizes[0] / sizes[1])


# === Command line ===

# Each function takes the paths of the tables and the parsed command-line arguments.
PARTS = {
    "accuracy": benchmark_accuracy,
    "max-leaves": benchmark_max_leaves,
    "min-leaf": benchmark_min_leaf,
    "costs": benchmark_costs,
    "pruning": benchmark_pruning,
    "fit": benchmark_fit,
    "process": benchmark_process,
    "cross-validation": benchmark_cross_validation,
    "stream": benchmark_stream,
    "predict": benchmark_predict,
    "sparse": benchmark_sparse,
    "features": benchmark_features,
    "extensions": benchmark_extensions,
    "jobs": benchmark_jobs,
    "large": benchmark_large,
    "import": benchmark_import,
    "flash": benchmark_flash,
    "sql": benchmark_sql,
}


def build_parser():
    """Return the command-line parser."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_argument = parser.add_argument
    add_argument("directory", type=Path, help="the directory of CSV tables")
    add_argument(
        "parts", nargs="*", choices=PARTS, metavar="part", help="any of %(choices)s (default: all)"
    )
    add_argument("--tables", metavar="A,B", help="table names, without .csv (default: all)")
    add_argument(
        "--reshuffle", type=int, default=0, metavar="N", help="average scores over N shuffles"
    )
    add_argument(
        "--repeat", type=int, metavar="N", help="runs per timing (default: 1 to 15, by part)"
    )
    add_argument("--against", default="HEAD", metavar="COMMIT", help="the peer for `features`")
    add_argument("--only", default="", metavar="REGEX", help="run only the matching `features`")
    return parser


def main():
    parser = build_parser()
    settings = parser.parse_intermixed_args()
    if settings.repeat is not None and settings.repeat < 1:
        parser.error(f"--repeat must be at least 1, got {settings.repeat}")
    paths = sorted(settings.directory.resolve().glob("*.csv"))
    if settings.tables:
        names = settings.tables.split(",")
        paths = [path for path in paths if path.stem in names]
        if unknown_names := sorted(set(names) - {path.stem for path in paths}):
            parser.error(f"--tables: {unknown_names} not found in directory '{settings.directory}'")
    if not paths:
        parser.error(f"directory '{settings.directory}' contains no .csv files")
    warnings.simplefilter("ignore")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # The peer may cache its bytecode too.
    os.environ.pop("PYTHONSAFEPATH", None)  # `-m id3` must import from the working directory.
    cache_bytecode(id3.__file__)
    for name in settings.parts or PARTS:
        PARTS[name](paths, settings)
        print()


if __name__ == "__main__":
    main()
