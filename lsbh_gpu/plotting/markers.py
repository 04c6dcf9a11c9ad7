"""The markers among which a figure or the report selects by default."""

import numpy as np
import pandas as pd

from lsbh_gpu import describe
from lsbh_gpu.plotting.inputs import LabeledSamples

# The default heatmap has 10 rows per subgroup. The surplus replaces features that other subgroups take.
_CANDIDATE_COUNT = 120


def find_leading_markers(samples: LabeledSamples) -> pd.DataFrame:
    """Find the markers of `samples` among which `select_top_markers` chooses, by default."""
    labels = samples.model or pd.Categorical.from_codes(
        np.where(samples.codes < len(samples.names), samples.codes, -1), samples.names
    )
    X, names = (samples.data, None) if samples.model else (samples.data.matrix, samples.feature_names)
    return describe.find_markers(
        X, labels, max_features=_CANDIDATE_COUNT, include_low=True, feature_names=names
    )
