"""The replication rate of a split in cohorts that lack it, and in cohorts that have it.

python -m bench.replication [--cohorts 200] [--data DIRECTORY]
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.random import Generator

from bench import scenarios
from bench.scenarios import Case, Matrix, Scenario, draw_unimodal
from bench.timing import print_table
from lsbh_gpu.data.simulation import simulate
from lsbh_gpu.estimators.cohort import ReplicationResult
from lsbh_gpu.estimators.lsbh import LSBH

# Cohorts share a model, because a fit costs more than `apply`.
COHORTS_PER_MODEL = 20
CohortDesign = Callable[[Generator], tuple[Case, Callable[[], Case]]]
"""A function that returns a training set with one split, and a generator of validation cohorts."""


def make_wide_design(make_validation_cohort: Scenario, shift: float = 1.5) -> CohortDesign:
    """Train on 60 samples in equal groups, whose first 50 of 1,000 features are at ±shift/2."""

    def make_data(rng: Generator) -> tuple[Case, Callable[[], Case]]:
        """Generate the training set and the generator of validation cohorts."""
        case = scenarios.make_planted_groups(rng, 60, 0.5, shift)
        case.X[:, :50] -= shift / 2
        return case, lambda: make_validation_cohort(rng)

    return make_data


def draw_centered(distribution: str, size: int | tuple[int, int], rng: Generator) -> Matrix:
    """Draw unimodal values with the median at the threshold, where a spurious antimode would count."""
    values = draw_unimodal(distribution, size, rng)
    return values - np.median(values, axis=0)


def make_factor_scenario(distribution: str, n: int = 60) -> Scenario:
    """Create a scenario with three unimodal factors, the first along the split's axis."""
    return lambda rng: Case(scenarios.embed_factors(0.75 * draw_centered(distribution, (n, 3), rng), rng))


def make_single_subgroup(rng: Generator) -> Case:
    """Generate a cohort that contains only one of the two subgroups."""
    return Case(scenarios.embed_factors(np.c_[np.full(60, 0.75), rng.standard_normal((60, 2))], rng))


def make_duplicated_rows(rng: Generator) -> Case:
    """Generate a unimodal cohort in which every row appears twice."""
    return Case(np.tile(make_factor_scenario("Gaussian", 30)(rng).X, (2, 1)))


def make_triplicates(rng: Generator) -> Case:
    """Generate three technical replicates of each of 20 subjects."""
    subjects = np.repeat(np.arange(20), 3)
    X = make_factor_scenario("Gaussian", 20)(rng).X[subjects]
    return Case(X + 0.1 * rng.standard_normal(X.shape), subjects=subjects)


def make_partly_unlogged(rng: Generator) -> Case:
    """Generate one subgroup with a third of its samples exponentiated."""
    X = make_single_subgroup(rng).X * -1
    X[:20] = np.exp(X[:20] + 1)
    return Case(X)


def make_narrow_design(make_validation_cohort: Callable[[Generator], Matrix]) -> CohortDesign:
    """Train on 1,000 samples of 3 features, in equal groups at ±2 on the first."""

    def make_data(rng: Generator) -> tuple[Case, Callable[[], Case]]:
        """Generate the training set and the generator of validation cohorts."""
        X = rng.standard_normal((1000, 3))
        X[:, 0] += np.tile([-2, 2], 500)
        return Case(X), lambda: Case(make_validation_cohort(rng) * [2, 1, 1])

    return make_data


def make_gaussian_design(transform: Callable[[Matrix, Generator], Matrix]) -> CohortDesign:
    """Create a narrow design whose cohorts are Gaussian samples passed through `transform`."""
    return make_narrow_design(lambda rng: transform(rng.standard_normal((1000, 3)), rng))


def make_elliptic_arc(rng: Generator, turns: float) -> Matrix:
    """Generate 1,000 noisy samples along `turns` of an ellipse."""
    angle = rng.uniform(0, 2 * np.pi * turns, 1000)
    return np.c_[1.3 * np.cos(angle), 2 * np.sin(angle), np.zeros(1000)] + 0.15 * rng.standard_normal(
        (1000, 3)
    )


def make_simulation_design(*, is_merged: bool, has_labels: bool = True) -> CohortDesign:
    """Use the paper's simulation. `is_merged` makes the validation cohort's class G2 one Gaussian."""

    def make_validation_cohort(rng: Generator) -> Case:
        """Generate one validation cohort."""
        X, y, _ = simulate(rng=rng)
        if is_merged:
            X[y == "G2"] = scenarios.make_gaussian_paper_class(rng).X
        return Case(X, y=y if has_labels else None)

    def make_data(rng: Generator) -> tuple[Case, Callable[[], Case]]:
        """Generate the training set and the generator of validation cohorts."""
        X, y, _ = simulate(rng=rng)
        return Case(X, y=y), lambda: make_validation_cohort(rng)

    return make_data


def make_five_split_data(rng: Generator) -> tuple[Case, Callable[[], Case]]:
    """Generate five classes with one split each, and cohorts in which all five are uniform."""
    y = np.repeat(np.arange(5), 100)

    def make_cohort(first_feature: Matrix) -> Case:
        """Generate five classes with the given first feature and one noise feature."""
        return Case(np.c_[first_feature, rng.standard_normal(500)], y=y)

    training_case = make_cohort(np.tile([-3, 3], 250) + rng.standard_normal(500))
    return training_case, lambda: make_cohort(rng.uniform(-5, 5, 500))


def make_resampled_design(scenario: Scenario, missing_fraction: float = 0.0) -> CohortDesign:
    """Draw the cohorts from the training scenario, without `missing_fraction` of the features."""

    def make_data(rng: Generator) -> tuple[Case, Callable[[], Case]]:
        """Generate the training set and the generator of validation cohorts."""

        def make_validation_cohort() -> Case:
            """Generate one validation cohort."""
            case = scenario(rng)
            case.X[:, rng.random(case.X.shape[1]) < missing_fraction] = np.nan
            return case

        return scenario(rng), make_validation_cohort

    return make_data


def make_separated_scenario(fraction: float, distance: float, n: int) -> Scenario:
    """Create a scenario of two Gaussians `distance` apart in five dimensions."""

    def make_case(rng: Generator) -> Case:
        """Generate one data set."""
        truth = rng.random(n) < fraction
        return Case(rng.standard_normal((n, 5)) + distance / np.sqrt(5) * truth[:, None], truth)

    return make_case


DISTRIBUTIONS = "Gaussian", "t3", "log-normal", "uniform"
NULL_SCENARIOS: dict[str, CohortDesign] = {
    **{
        f"n=60, p=1000, {distribution} along the axis": make_wide_design(make_factor_scenario(distribution))
        for distribution in DISTRIBUTIONS
    },
    "n=60, only one of the two subgroups": make_wide_design(make_single_subgroup),
    "n=60, two gross outliers": make_wide_design(
        lambda rng: scenarios.make_data_with_outliers(rng, make_factor_scenario("Gaussian"))
    ),
    "n=60, rows entered twice": make_wide_design(make_duplicated_rows),
    "n=60, triplicates with their id": make_wide_design(make_triplicates),
    "n=60, one subgroup, a third of it unlogged": make_wide_design(make_partly_unlogged),
    **{
        f"n=1000, p=3, {s}": make_narrow_design(lambda rng, s=s: draw_centered(s, (1000, 3), rng))
        for s in DISTRIBUTIONS
    },
    "n=1000, rounded to integers": make_gaussian_design(lambda X, _: np.floor(X) + 0.5),
    "n=1000, 20% at a floor": make_gaussian_design(lambda X, _: np.maximum(X, -0.84) + 0.6),
    "n=1000, 20% missing": make_gaussian_design(lambda X, rng: scenarios.insert_nans(X + 0.5, rng)),
    "n=1000, an arc": make_narrow_design(lambda rng: make_elliptic_arc(rng, 0.5)),
    "n=1000, a cycle": make_narrow_design(lambda rng: make_elliptic_arc(rng, 1.0)),
    "the paper's simulation, G2 as one Gaussian": make_simulation_design(is_merged=True),
    "the same without labels": make_simulation_design(is_merged=True, has_labels=False),
    "five splits, all flat: any replication": make_five_split_data,
}
ALTERNATIVE_SCENARIOS: dict[str, CohortDesign] = {
    "the paper's simulation": make_simulation_design(is_merged=False),
    "the same without labels": make_simulation_design(is_merged=False, has_labels=False),
    **{
        name: make_resampled_design(scenarios.ALTERNATIVE_SCENARIOS[name])
        for name in scenarios.ALTERNATIVE_SCENARIOS
        if name.startswith("n=60")
    },
    "n=24, halves, shift 2": make_resampled_design(scenarios.ALTERNATIVE_SCENARIOS["n=24, halves, shift 2"]),
    "n=60, a split and two outliers": make_resampled_design(
        scenarios.ALTERNATIVE_SCENARIOS["a split and two outliers"]
    ),
    "n=60, halves, a fifth of the features absent": make_resampled_design(
        lambda r: scenarios.make_planted_groups(r, 60, 0.5, 1.5), 0.2
    ),
    "n=100, p=5, halves 5 apart": make_resampled_design(make_separated_scenario(0.5, 5, 100)),
    "n=300, p=5, halves 4 apart": make_resampled_design(make_separated_scenario(0.5, 4, 300)),
    "n=1600, p=5, halves 3 apart": make_resampled_design(make_separated_scenario(0.5, 3, 1600)),
    "n=1600, p=5, 3% lying 6 apart": make_resampled_design(make_separated_scenario(0.03, 6, 1600)),
    "n=1600, p=5, 1% lying 20 apart": make_resampled_design(make_separated_scenario(0.01, 20, 1600)),
}


def apply_unless_rejected(model: LSBH, case: Case) -> ReplicationResult | None:
    """Apply `model` to `case`; None if the cohort is rejected for its scale or its absent features."""
    try:
        return model.apply(case.X, case.y, subjects=case.subjects)
    except ValueError as error:
        if "another scale" not in str(error) and "may be missing" not in str(error):
            raise
        return None


def iterate_replication_tests(make_data: CohortDesign, rng: Generator) -> Iterator[tuple[pd.DataFrame, bool]]:
    """Yield the tests of successive cohorts, and whether `apply` rejected the cohort."""
    while True:
        training_case, make_validation_cohort = make_data(rng)
        model = LSBH(random_state=int(rng.integers(2**31))).fit(training_case.X, training_case.y)
        for _ in range(COHORTS_PER_MODEL if model.rules_.nodes else 0):
            cohort = apply_unless_rejected(model, make_validation_cohort())
            yield (pd.DataFrame({"verdict": ["rejected"]}), True) if cohort is None else (cohort.tests, False)


def build_simulation_table(n_cohorts: int = 200, seed: int = 0) -> pd.DataFrame:
    """Tabulate how often any split replicates under the null, and the first under the alternative.

    Power is far above its target, so it is measured on half as many cohorts.
    """
    rows = []
    for has_split, designs in (False, NULL_SCENARIOS), (True, ALTERNATIVE_SCENARIOS):
        for index, (name, make_data) in enumerate(designs.items()):
            results = iterate_replication_tests(make_data, np.random.default_rng([seed, has_split, index]))
            tests, is_rejected = zip(
                *(next(results) for _ in range(n_cohorts // 2 if has_split else n_cohorts)), strict=True
            )
            verdicts = [table["verdict"][: 1 if has_split else None] for table in tests]
            rows.append(
                {
                    "cohort": name,
                    "target": "at least 0.90" if has_split else "at most 0.05",
                    "replicated": np.mean([table.eq("replicated").any() for table in verdicts]),
                    "threshold mismatch": np.mean(
                        [table.str.startswith("a valley").any() for table in verdicts]
                    ),
                    "rejected": np.mean(is_rejected),
                }
            )
    return pd.DataFrame(rows)


def build_real_data_table(data_directory: Path, n_halves: int = 10, seed: int = 0) -> pd.DataFrame:
    """Fit a random half of each data set, without labels, and apply the model to the other half."""
    rng, rows = np.random.default_rng(seed), []
    for name in "golub", "golub_raw", "srbct", "lymphoma", "prostate", "flowcap_dlbcl", "faithful":
        X = pd.read_csv(data_directory / f"{name}.csv.gz", index_col=0).select_dtypes("number")
        cohorts = []
        for _ in range(n_halves):
            is_training = rng.permutation(len(X)) < len(X) / 2
            if (
                cohort := apply_unless_rejected(LSBH().fit(X[is_training]), Case(X[~is_training]))
            ) is not None:
                cohorts.append(cohort)
        verdicts = [cohort.tests["verdict"].iloc[0] for cohort in cohorts if len(cohort.tests)]
        rows.append(
            {
                "data": name,
                "halves with a split": len(verdicts),
                "first split replicated": verdicts.count("replicated"),
                "rejected": n_halves - len(cohorts),
                "unusual samples": np.mean(
                    [cohort.assignments["unusual_scale"].mean() for cohort in cohorts]
                ),
            }
        )
    return pd.DataFrame(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--data", type=Path, help="a directory of real data sets, to test on their halves instead"
    )
    args = parser.parse_args()
    result = (
        build_real_data_table(args.data, seed=args.seed)
        if args.data
        else build_simulation_table(args.cohorts, args.seed)
    )
    print_table("Replication", result.round(3))
