"""Match the columns of a cohort to the features of a model."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lsbh_gpu.algorithms.training_summary.summary import list_rule_features
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.estimators.validation.identifiers import IdMatcher
from lsbh_gpu.model.rule_set import RuleSet


def match_feature_names(names: Sequence[str], rules: RuleSet) -> list[str]:
    """Replace each of `names` that is a one-to-one rewriting of a model's feature name by that name."""
    model_names = rules.feature_names
    if set(model_names) <= set(names):
        return list(names)
    matches, rule_features = (
        IdMatcher(names).match_names(model_names),
        set(list_rule_features(rules).tolist()),
    )
    if pairs := [
        (names[index], model_names[other]) for index, other in matches.ambiguous if other in rule_features
    ]:
        raise ValueError(
            f"Feature names match the model's in more than one way, such as {pairs[:4]}. Use the names of "
            "the training data, with one column for each."
        )
    return [model_names[matches.indices[i]] if i in matches.indices else name for i, name in enumerate(names)]


def align_columns(X: FeatureMatrix, names: Sequence[str], rules: RuleSet) -> FeatureMatrix:
    """Return the view of `X`, whose columns have these `names`, with the features of `rules` or else NaN."""
    if tuple(names) == rules.feature_names:
        return X
    index = pd.Index(names)
    if repeated_names := index[index.duplicated() & index.isin(rules.feature_names)].tolist():
        raise ValueError(f"The features {repeated_names[:5]} occur more than once. Keep one column for each.")
    first_columns = np.flatnonzero(~index.duplicated())
    matches = index[first_columns].get_indexer(rules.feature_names)
    if (matches < 0).all():
        raise ValueError(
            f"None of the model's features, such as {list(rules.feature_names[:3])}, is among the data's, "
            f"such as {list(names[:3])}. Use the same kind of name, with the features in the same direction."
        )
    return X.select_columns(np.where(matches < 0, -1, first_columns[matches]))
