"""Fit the weights with which the default search tells the antimodes of groups from those of a continuum.

python -m bench.admissibility CORPUS_DIRECTORY [--runs 150]

The examples are the significant antimodes of simulated continua, and those of simulated groups and of the
corpus's development studies that follow the true labels. A data set counts as split if any antimode passes.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import optimize, special

from bench import continua, corpus, scenarios
from bench.accuracy import generate_cases
from bench.scenarios import Case, Matrix, Scenario
from bench.timing import print_table
from lsbh_gpu import LSBH
from lsbh_gpu.algorithms.search.config import DEFAULT_SIGNIFICANCE
from lsbh_gpu.algorithms.search.unsupervised import admissibility, nodes
from lsbh_gpu.algorithms.search.unsupervised.candidates import list_antimode_candidates
from lsbh_gpu.algorithms.search.unsupervised.selection import select_distinct
from lsbh_gpu.algorithms.unimodality import MIN_SUBGROUP_SIZE

# An antimode follows the labels if at most this fraction of its smaller side is at odds with them.
MAX_IMPURITY = 0.2
# The fraction of the data sets of each continuum that may pass. Gaps and bottlenecks add more to the large
# ones.
SMALL_FALSE_RATE, LARGE_FALSE_RATE = 0.033, 0.017
# The weights of a data set in the loss. The power targets and the tumor sets are otherwise outnumbered.
POWER_WEIGHT, REAL_WEIGHT = 4, 2
# Each continuum's weight is adjusted this many times toward its rate, within these limits.
N_REWEIGHTINGS, NULL_WEIGHT_LIMITS = 10, (0.3, 12)
# In cross-validation by study it did as well as 0.1, and its weights varied less.
RIDGE_PENALTY = 2.0
# The scores start from little folding, from a bottleneck, and from convex sides.
INITIAL_WEIGHTS = (
    {"antimode_folding": -2},
    {"bottleneck_score": 2},
    {"hollowness": -2, "inverse_root_size": -1},
)


class RootSearchedError(Exception):
    """Stops a fit at its first test, and carries the arguments of that test."""


def stop_search(*arguments: object) -> None:
    """Raise `RootSearchedError`."""
    raise RootSearchedError(*arguments)


def draw_classes(rng: np.random.Generator, path: Path) -> Case:
    """Draw a subsample of some classes of a real data set, such as a node below the root might have."""
    X, labels = corpus.MEMORY.cache(corpus.read_data_set)(path, path.stat().st_mtime)
    classes = rng.permutation(labels.max() + 1)[: rng.integers(2, labels.max() + 2)]
    rows = rng.permutation(np.flatnonzero(np.isin(labels, classes)))
    rows = rows[: int(min(rng.uniform(0.8, 1) * len(rows), continua.draw_log_uniform(rng, 60, 2000)))]
    rows = rows[np.unique(X[rows], axis=0, return_index=True)[1]]
    return Case(X[rows], labels[rows])


def measure_scenario(name: str, scenario: Scenario, n_runs: int) -> pd.DataFrame:
    """Tabulate the measures of the examples in `n_runs` data sets of one scenario."""
    nodes.run_node_test, records = stop_search, []
    for run_index, case in enumerate(generate_cases(name, scenario, n_runs, seed=100)):
        try:
            with warnings.catch_warnings(action="ignore"):
                LSBH().fit(case.X)
            continue
        except RootSearchedError as error:
            result, config, seed, *_ = error.args
        antimodes = select_distinct(list_antimode_candidates(result, config, seed)[0])
        for antimode in admissibility.add_fluxes(antimodes, result):
            if antimode.p_value > DEFAULT_SIGNIFICANCE or antimode.smaller_size < MIN_SUBGROUP_SIZE:
                continue
            if case.truth is not None:
                counts = pd.crosstab(case.truth[result.rows[: len(antimode.mask)]], antimode.mask)
                if counts.min(axis=1).sum() > MAX_IMPURITY * antimode.smaller_size:
                    continue
            record = {"scenario": name, "run": run_index, "has_groups": case.truth is not None}
            records.append(record | admissibility.measure_antimode(antimode, result))
    return pd.DataFrame(records)


def collect_examples(corpus_directory: Path, n_runs: int) -> pd.DataFrame:
    """Measure the examples of all scenarios, one process for each core."""
    index = corpus.read_index(corpus_directory).query("not is_held_out and kind in @corpus.KINDS")
    tasks = [(*item, n_runs) for item in (continua.NULL_SCENARIOS | continua.ALTERNATIVE_SCENARIOS).items()]
    tasks += [(*item, n_runs // 3) for item in scenarios.ALTERNATIVE_SCENARIOS.items()]
    for kind, name in zip(index["kind"], index["name"], strict=True):
        scenario = partial(draw_classes, path=corpus_directory / kind / f"{name}.csv.gz")
        tasks.append((f"{kind}: {name}", scenario, n_runs // (5 if kind in ("bulk", "table") else 15)))
    tables = Parallel(n_jobs=-1, batch_size=1)(delayed(measure_scenario)(*task) for task in tasks)
    return pd.concat(tables, ignore_index=True)


def compute_loss(
    weights: Matrix, inputs: Matrix, indices: Matrix, targets: Matrix, loss_weights: Matrix
) -> tuple[float, Matrix]:
    """Compute the logistic loss of each data set's soft maximum score, and its gradient."""
    odds = np.exp(np.clip(inputs @ weights.reshape(inputs.shape[1], -1), -40, 40))
    totals = np.bincount(indices, odds.sum(axis=1))
    slopes = loss_weights * (special.expit(np.log(totals)) - targets) / totals
    penalized = RIDGE_PENALTY * weights * np.repeat(inputs.std(axis=0) > 0, odds.shape[1])
    loss = loss_weights @ np.log1p(totals ** (1 - 2 * targets)) + penalized @ weights
    return loss, (inputs.T @ (odds * slopes[indices, None])).ravel() + 2 * penalized


def fit_weights(examples: pd.DataFrame, n_runs: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Fit the scores. Return their weights, and how many data sets of each scenario pass."""
    measures, groups = (
        examples.drop(columns=["scenario", "run", "has_groups"]),
        examples.groupby(["scenario", "run"]),
    )
    indices, data_sets = groups.ngroup().to_numpy(), groups["has_groups"].first().reset_index()
    names, targets = data_sets["scenario"].str.split(":").str[0], data_sets["has_groups"].to_numpy(float)
    conditions = [names.isin(scenarios.ALTERNATIVE_SCENARIOS), names.isin(["bulk", "table"]) | (targets == 0)]
    loss_weights = np.select(conditions, [POWER_WEIGHT, REAL_WEIGHT], 1.0)
    max_rates = np.where(names.str.startswith("small"), SMALL_FALSE_RATE, LARGE_FALSE_RATE)
    means, stds = measures.mean(), measures.std()
    means["intercept"], stds["intercept"] = 0, 1
    inputs = ((measures - means) / stds).to_numpy()
    solution = pd.DataFrame(INITIAL_WEIGHTS, columns=measures.columns).fillna(0).to_numpy().T
    for _ in range(N_REWEIGHTINGS):
        arguments = inputs, indices, targets, loss_weights
        solution = optimize.minimize(compute_loss, solution.ravel(), arguments, "L-BFGS-B", True).x
        solution = solution.reshape(inputs.shape[1], -1)
        has_passed = pd.Series((inputs @ solution).max(axis=1) > 0).groupby(indices).any()
        rates = (has_passed.groupby(names).transform("sum") + 0.5) / n_runs
        adjusted = np.clip(loss_weights * np.clip((rates / max_rates) ** 0.6, 0.6, 2), *NULL_WEIGHT_LIMITS)
        loss_weights = np.where(targets == 0, adjusted, loss_weights)
    weights = pd.DataFrame(solution, measures.columns).div(stds, axis=0)
    weights.loc["intercept"] -= means @ weights
    counts = has_passed.groupby(names).agg(passed="sum", examples="size")
    return weights.round(2).reset_index(names="measure"), counts.reset_index()


def main() -> None:
    """Print the weights, and how many data sets with a significant antimode pass."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--runs", type=int, default=150, help="data sets for each simulated scenario")
    args = parser.parse_args()
    weights, counts = fit_weights(collect_examples(args.corpus, args.runs), args.runs)
    print_table("Weights", weights.rename(columns=str))
    print_table("Data sets", counts)


if __name__ == "__main__":
    main()
