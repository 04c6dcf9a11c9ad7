"""Tables 1 to 4, Figure 4 and section 4.6 of Dazard and Rao (2010), beside the published figures.

Run as ``python -m bench.paper_tables [DATA]``; see --help and docs/paper-method.md.
"""

from argparse import ArgumentParser
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score
from tqdm import tqdm

from bench.paper_peers import PEERS, Predictor, count_deviance_leaves, count_gap_clusters
from bench.timing import print_table
from lsbh_gpu import LSBH
from lsbh_gpu.algorithms.search.config import StepwiseProjectionConfig
from lsbh_gpu.algorithms.search.paper import (
    MIN_SUPPORTS,
    PEEL_FRACTIONS,
    fit_mode_boxes,
    select_untuned_hyperparameters,
)
from lsbh_gpu.algorithms.search.stepwise_projection import fit_stepwise_projection
from lsbh_gpu.backends import get_backend
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.data.simulation import Simulation, simulate
from lsbh_gpu.model.box import find_first_containing_box
from lsbh_gpu.model.results import NodeStatus, PartitionNode
from lsbh_gpu.model.rules import SplitRule

PUBLISHED_HYPERPARAMETERS = (0.44, 0.40)
METRICS = [f"{name} {group}" for group in "12" for name in ("specificity", "sensitivity", "AUC")]
METRICS += ["training error", "test error"]
PUBLISHED_METRICS = {
    "k-means": (0.00, 100.00, 50.00, 46.02, 100.00, 73.01, 34.96, 33.73),
    "CART": (82.33, 24.45, 53.39, 54.26, 97.57, 75.91, 33.29, 35.85),
    "SVM": (0.00, 100.00, 50.00, 49.45, 100.00, 74.72, 33.33, 31.96),
    "one-class SVM": (52.09, 55.85, 53.97, 5.67, 94.83, 50.25, 61.92, 61.06),
    "plain PRIM": (86.67, 65.69, 76.18, 85.26, 77.79, 81.52, 18.83, 21.76),
    "paper, untuned": (92.75, 50.20, 71.47, 82.31, 88.97, 85.64, 12.54, 16.28),
    "paper, tuned": (90.99, 77.36, 84.17, 95.93, 85.53, 90.73, 8.54, 9.94),
}
PUBLISHED_COUNTS = {
    "gap": (54, 2, 44, 0, 0, 0),
    "deviance": (0, 3, 13, 52, 24, 8),
    "test": (3, 97, 0, 0, 0, 0),
}
EXPRESSION_SETS = {"golub": "ALL", "srbct": "sarcoma", "lymphoma": "indolent", "breast_sorlie": "luminal"}


class Leaf(NamedTuple):
    """A tested node, its scores, and the indicator of its majority class."""

    node: PartitionNode
    scores: np.ndarray
    response: np.ndarray


def get_tested_leaves(model: LSBH, X: np.ndarray, y: np.ndarray) -> list[Leaf]:
    """Return the tested leaves of a model fitted with the default projections, largest first."""
    leaves, matrix = [], FeatureMatrix(get_backend("auto"), X)
    for node in sorted(model.parts_, key=lambda node: -len(node.rows)):
        if node.modes is not None:
            projection = fit_stepwise_projection(matrix, node.rows, StepwiseProjectionConfig(), 0).projection
            majority = pd.Series(y[node.rows]).mode()[0]
            scores = projection.compute_scores(X[np.ix_(node.rows, projection.features)])
            leaves.append(Leaf(node, scores, (y[node.rows] == majority).astype(int)))
    return leaves


def build_predictor(
    model: LSBH, leaves: list[Leaf], select_hyperparameters: Callable[[PartitionNode], tuple[float, float]]
) -> Predictor:
    """Build the predictor for other PRIM hyperparameters, without repeating the costly tests."""
    roots = list(model.rules_.roots)
    for node, scores, response in leaves:
        if node.rule is not None:
            n_modes = node.details["modes"]
            boxes = fit_mode_boxes(
                get_backend("auto"), scores, response, select_hyperparameters(node), n_modes, paste=False
            )
            roots[node.region] = SplitRule(
                node.name, node.rule.projection, boxes, node.rule.children[: len(boxes) + 1]
            )
    return replace(model.rules_, roots=tuple(roots)).predict


def compute_accuracy(
    predict: Predictor, data: Simulation, test_data: Simulation, *, one_to_one: bool = False
) -> list[float]:
    """Compute `METRICS` in percent. A subgroup maps to its majority group, or is matched one to one."""
    training_labels = predict(data.X)
    counts = pd.crosstab(training_labels, data.groups)
    group_by_subgroup = counts.idxmax(axis=1)
    if one_to_one:
        rows, columns = linear_sum_assignment(counts, maximize=True)
        group_by_subgroup = pd.Series(columns, counts.index[rows])
    predicted, predicted_new = (
        group_by_subgroup.reindex(labels).to_numpy() for labels in (training_labels, predict(test_data.X))
    )
    metrics = []
    for group in 1, 2:
        is_member = test_data.groups == group
        rates = [np.mean(predicted_new[~is_member] != group), np.mean(predicted_new[is_member] == group)]
        metrics += [*rates, np.mean(rates)]
    return [
        100 * x
        for x in (*metrics, np.mean(predicted != data.groups), np.mean(predicted_new != test_data.groups))
    ]


def _estimate_group_counts(leaf: Leaf) -> dict[str, int]:
    """Estimate the number of groups by the gap statistic, the deviance and the published test."""
    return {
        "gap": count_gap_clusters(leaf.scores),
        "deviance": count_deviance_leaves(leaf.scores, leaf.response),
        "test": leaf.node.details["modes"],
    }


def run_replicate(
    model: LSBH, data: Simulation, test_data: Simulation
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return each method's accuracy, and the selected group counts and hyperparameters."""
    leaves, default = get_tested_leaves(model, data.X, data.y), LSBH().fit(data.X, data.y)

    def select_untuned_pair(node: PartitionNode) -> tuple[float, float]:
        """Select the (α, β) nearest to the medians of Ω₀."""
        return select_untuned_hyperparameters(
            PEEL_FRACTIONS, MIN_SUPPORTS, node.modes.counts == node.details["modes"]
        )

    predictors = {name: fit(data.X, (data.y == "G2").astype(int)) for name, fit in PEERS.items()} | {
        "paper, untuned": build_predictor(model, leaves, select_untuned_pair),
        "paper, tuned": model.predict,
        "paper at (0.44, 0.40)": build_predictor(model, leaves, lambda node: PUBLISHED_HYPERPARAMETERS),
    }
    accuracies = {name: compute_accuracy(predict, data, test_data) for name, predict in predictors.items()}
    accuracies["default"] = compute_accuracy(default.predict, data, test_data, one_to_one=True)
    main_node = leaves[0].node
    selections = _estimate_group_counts(leaves[0]) | {
        "default": default.verdicts_.set_index("part")["n_subgroups"]["G2"],
        "paper's subgroups": model.rules_.n_subgroups,
        "default's subgroups": default.rules_.n_subgroups,
        "leaves": len(model.parts_),
    }
    if main_node.hyperparameters is not None:
        selections |= dict(zip(["untuned α", "untuned β"], select_untuned_pair(main_node), strict=True))
        selections |= {
            "tuned α": main_node.hyperparameters.peel_fraction,
            "tuned β": main_node.hyperparameters.min_support,
        }
    return accuracies, selections


def build_table_1(leaves: list[Leaf]) -> pd.DataFrame:
    """Tabulate the size, group counts and p-values of each leaf."""
    return pd.DataFrame(
        {"leaf": leaf.node.name, "samples": len(leaf.response), "of other classes": (1 - leaf.response).sum()}
        | _estimate_group_counts(leaf)
        | {f"p({modes})": p_value for modes, p_value in enumerate(leaf.node.modes.p_values, 1)}
        for leaf in leaves
    )


def build_table_2(selections: pd.DataFrame) -> pd.DataFrame:
    """Tabulate the percentage of data sets with each number of groups."""
    table = pd.DataFrame({"groups": range(1, 7)})
    for name in [*PUBLISHED_COUNTS, "default"]:
        table[name] = [round(100 * np.mean(selections[name].clip(upper=6) == k)) for k in table["groups"]]
        if name in PUBLISHED_COUNTS:
            table[f"{name}, published"] = PUBLISHED_COUNTS[name]
    return table


def build_tables_3_and_4(accuracies: list[dict[str, Any]]) -> pd.DataFrame:
    """Tabulate the mean and standard error of each metric, with the published value."""
    rows = []
    for name in accuracies[0]:
        values = np.array([accuracy[name] for accuracy in accuracies])
        cells = [
            f"{mean:.1f} ± {error:.1f}" for mean, error in pd.DataFrame(values).agg(["mean", "sem"]).T.values
        ]
        if name in PUBLISHED_METRICS:
            cells = [
                f"{cell} ({published:.1f})"
                for cell, published in zip(cells, PUBLISHED_METRICS[name], strict=True)
            ]
        rows.append([name, *cells])
    return pd.DataFrame(rows, columns=["method", *METRICS])


def plot_figure_4(model: LSBH, data: Simulation, path: Path) -> pd.DataFrame:
    """Plot the ROC map of every (α, β) in the largest leaf, and return its marked points."""
    leaf, rows = get_tested_leaves(model, data.X, data.y)[0], []
    node, groups = leaf.node, data.groups[leaf.node.rows]
    for (i, j), n_modes in np.ndenumerate(node.modes.counts):
        pair = PEEL_FRACTIONS[i], MIN_SUPPORTS[j]
        boxes = fit_mode_boxes(
            get_backend("auto"), leaf.scores, leaf.response, pair, int(n_modes), paste=False
        )
        labels = find_first_containing_box(boxes, leaf.scores)
        predicted = (
            np.bincount(3 * labels + groups, minlength=3 * len(boxes) + 3).reshape(-1, 3).argmax(1)[labels]
        )
        rates = [
            np.mean(predicted[row_mask] == group)
            for group in (1, 2)
            for row_mask in (groups != group, groups == group)
        ]
        rows.append([*pair, min(n_modes, 4), *rates])
    points = pd.DataFrame(rows, columns=["α", "β", "modes", "FPR 1", "TPR 1", "FPR 2", "TPR 2"])
    youden_sum = (points["TPR 1"] - points["FPR 1"] + points["TPR 2"] - points["FPR 2"]).where(
        points["modes"] == 2
    )
    pairs = {"best": points.loc[youden_sum.idxmax(), ["α", "β"]], "published": PUBLISHED_HYPERPARAMETERS}
    if node.hyperparameters is not None:
        pairs["tuned"] = node.hyperparameters.peel_fraction, node.hyperparameters.min_support
    marked = pd.concat(
        points.loc[np.isclose(points[["α", "β"]], pair).all(axis=1)] for pair in pairs.values()
    )
    marked.insert(0, "pair", list(pairs))

    figure = Figure(figsize=(12, 4), layout="constrained")
    panels = ["α", "β"], ["FPR 1", "TPR 1"], ["FPR 2", "TPR 2"]
    for axes, (x, y) in zip(figure.subplots(1, 3), panels, strict=True):
        for n_modes, mode_points in points.groupby("modes"):
            legend_label = f"modes: {n_modes}" + " or more" * int(n_modes == 4)
            axes.scatter(mode_points[x], mode_points[y], s=6, zorder=-n_modes, label=legend_label)
        for (_, point), marker in zip(marked.iterrows(), "*s^", strict=False):
            axes.scatter(point[x], point[y], s=90, c="w", edgecolors="k", marker=marker, label=point["pair"])
        axes.set(xlabel=x, ylabel=y)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=120)
    return marked


def count_false_splits(model: LSBH, seeds: range) -> pd.DataFrame:
    """Count each method's splits when G2 is one Gaussian with the same mean and covariance."""
    splits = []
    for seed in tqdm(seeds, "One Gaussian", leave=False):
        rng = np.random.default_rng(seed)
        X, y, _ = simulate(rng=rng)
        hidden = X[y == "G2", :3]
        X[y == "G2", :3] = rng.multivariate_normal(hidden.mean(axis=0), np.cov(hidden.T), len(hidden))
        largest = max(model.fit(X, y).parts_, key=lambda node: len(node.rows))
        splits.append([largest.status == NodeStatus.SUBGROUPS, LSBH().fit(X, y).rules_.n_subgroups > 2])
    methods = ["paper, in the largest leaf", "default, in any class"]
    return pd.DataFrame({"method": methods, "split": np.sum(splits, axis=0), "data sets": len(seeds)})


def build_section_4_6_table(data_directory: Path, resamples: dict[str, int]) -> pd.DataFrame:
    """Search one coarse class of each expression set, and compare with its fine labels."""
    rows = []
    for name, coarse_class in EXPRESSION_SETS.items():
        table = pd.read_csv(data_directory / f"{name}.csv.gz")
        X, y = table.select_dtypes("number"), table["label_coarse"]
        models = {
            f"paper, {rule}": LSBH("paper", hunt_in=coarse_class, stopping_rule=rule, **resamples)
            for rule in ("conservative", "liberal")
        }
        for method, model in (models | {"default": LSBH(hunt_in=coarse_class)}).items():
            tests = model.fit(X, y).tests_
            main_node = tests.loc[tests["size"].where(tests["class"] == coarse_class).idxmax()]
            rand_index = adjusted_rand_score(
                table["label"][y == coarse_class], model.labels_[y == coarse_class]
            )
            rows.append(
                {"data": f"{name}, {coarse_class}", "method": method}
                | main_node.reindex(["size", "verdict", "n_components", "cpev", "cpnzl", "p_value"]).to_dict()
                | {"adjusted Rand index": rand_index}
            )
    return pd.DataFrame(rows).map(lambda cell: "" if pd.isna(cell) else cell)


def main() -> None:
    """Print the tables and plot Figure 4."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", nargs="?", type=Path, help="the directory of expression sets, for section 4.6"
    )
    parser.add_argument("--replicates", type=int, default=20, help="the paper has 100 (default: 20)")
    parser.add_argument(
        "--resamples",
        nargs=3,
        type=int,
        default=(100, 20, 100),
        metavar=("TEST", "OUTER", "INNER"),
        help="the paper has 1000 200 100 (default: 100 20 100)",
    )
    parser.add_argument("--seed", type=int, default=1000, help="the seed of the first simulation")
    parser.add_argument(
        "--figure", type=Path, default=Path("figure4.png"), help="the output path of Figure 4"
    )
    args = parser.parse_args()
    resamples = dict(
        zip(["n_test_resamples", "n_outer_resamples", "n_inner_resamples"], args.resamples, strict=True)
    )
    if args.data:
        print_table(
            "Section 4.6; the paper's p-values are not calibrated",
            build_section_4_6_table(args.data, resamples),
        )

    seeds, results = range(args.seed, args.seed + args.replicates), []
    for seed in tqdm(seeds, "Simulations", leave=False):
        rng = np.random.default_rng(seed)
        data, test_data = simulate(rng=rng), simulate(rng=rng)
        model = LSBH("paper", **resamples).fit(data.X, data.y)
        if not results:
            print_table(
                "Table 1; p-values not calibrated", build_table_1(get_tested_leaves(model, data.X, data.y))
            )
            print_table(f"Figure 4, drawn in {args.figure}", plot_figure_4(model, data, args.figure))
        results.append(run_replicate(model, data, test_data))
    selections = pd.DataFrame([result[1] for result in results])
    print_table(
        "Table 2: percent of data sets, in the largest leaf (default: in G2)", build_table_2(selections)
    )
    print_table(
        "Tables 3 and 4: percent ± standard error (published)", build_tables_3_and_4([r[0] for r in results])
    )
    quantiles = selections.iloc[:, 4:].quantile([0, 0.25, 0.5, 0.75, 1]).T.rename(columns="{:.0%}".format)
    print_table(
        "Quantiles of the selected values; the truth is 3 subgroups", quantiles.reset_index(names="choice")
    )
    untuned_model = LSBH("paper", **resamples | {"n_outer_resamples": 0})
    print_table("False splits", count_false_splits(untuned_model, seeds))


if __name__ == "__main__":
    main()
