import io

import matplotlib as mpl
import numpy as np
import pytest

from lsbh_gpu.report import Plots
from tests.fitted import make_fitted_model, make_shifted_groups

TWO_GROUPS = np.arange(28) % 2


@pytest.fixture(scope="module")
def model_and_data():
    X = make_shifted_groups(TWO_GROUPS)
    return make_fitted_model(X, TWO_GROUPS), X


def test_apply_style_ignores_and_restores_user_settings(model_and_data):
    plots = Plots(*model_and_data)
    expected = plots.space().render_svg()
    with mpl.rc_context({"text.usetex": True, "font.size": 30, "figure.autolayout": True}):
        before = dict(dict.items(mpl.rcParams))
        assert plots.space().render_svg() == expected
        plots.heatmap().savefig(pdf := io.BytesIO(), format="pdf")
        assert dict(dict.items(mpl.rcParams)) == before
    assert pdf.getvalue().startswith(b"%PDF")
