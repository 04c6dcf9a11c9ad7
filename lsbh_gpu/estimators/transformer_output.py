"""The `output_type` parameter of the transformers."""

from typing import Any

import numpy as np
from sklearn.utils._param_validation import StrOptions
from sklearn.utils._set_output import _get_output_config

from lsbh_gpu.backends import is_device_array, to_host

OUTPUT_TYPES = StrOptions({"numpy", "input"})


def convert_output(transformer: Any, result: Any, X: Any) -> Any:
    """Move a transformer's result to the memory that its `output_type` specifies.

    Parameters
    ----------
    transformer : BaseEstimator
        With an `output_type` parameter. A data frame requested with `set_output` takes precedence.
    result : array or sparse matrix
        On the host or the device.
    X : array-like or sparse matrix
        The input from which `result` was computed.

    Returns
    -------
    array or sparse matrix
    """
    is_frame_requested = _get_output_config("transform", transformer)["dense"] != "default"
    if transformer.output_type == "numpy" or is_frame_requested or not is_device_array(X):
        return to_host(result)
    return result if is_device_array(result) else np.asarray(result, like=X)
