import numpy as np
import pytest

from lsbh_gpu import compare_survival, plotting
from tests.report.helpers import extract_svg_texts


def test_plot_survival_draws_curves_and_numbers_at_risk():
    labels, time, event = list("aaaabbbb"), [1, 2, 4, 6, 3, 5, 7, 8], [1, 1, 1, 1, 1, 0, 1, 0]
    axes = plotting.plot_survival(labels, time, event)
    assert axes.get_title().endswith(f"log-rank p = {compare_survival(labels, time, event).pvalue:.2g}")
    np.testing.assert_allclose(axes.lines[0].get_xydata()[-4:], [[1, 0.75], [2, 0.5], [4, 0.25], [6, 0]])
    assert axes.lines[3].get_xdata().tolist() == [5, 8]
    counts = [int(text.get_text()) for text in axes.texts if text.get_text().isdigit()]
    assert counts == [
        sum(t >= tick for t in times) for times in (time[:4], time[4:]) for tick in axes.get_xticks()
    ]
    with pytest.raises(ValueError, match="time and event"):
        plotting.plot_survival(labels, time)


def test_plot_survival_bounds_figure_size():
    rng = np.random.default_rng(0)
    axes = plotting.plot_survival(
        np.zeros(30_000, int), rng.exponential(size=30_000), rng.random(30_000) < 0.5
    )
    svg = axes.figure.render_svg()
    assert len(svg) < 200_000
    assert "30,000" in extract_svg_texts(svg)
