"""Self-contained HTML reports, and their individual figures."""

from lsbh_gpu.report.apply import write_apply_report
from lsbh_gpu.report.plots import Plots, plot_replication
from lsbh_gpu.report.run import write_run_report

__all__ = ["Plots", "plot_replication", "write_apply_report", "write_run_report"]
