"""Benchmark stages and complete analyses on the CUDA backend, with `fake_cupy` in place of CuPy."""

import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bench.gpu import STAGES, compute_agreement, run_benchmark
from lsbh_gpu import LSBH
from lsbh_gpu.backends import get_backend
from lsbh_gpu.cli.app import main


@pytest.mark.parametrize("name", STAGES)
def test_benchmark_stage_matches_cpu(cuda_backend, name):
    actual, expected = STAGES[name](cuda_backend, False, 3), STAGES[name](get_backend("numpy"), False, 3)
    assert compute_agreement(actual, expected) == 1


def test_run_benchmark_distinguishes_agreement_mismatch_and_failure(cuda_backend, monkeypatch):
    stages = {
        "same": lambda backend, is_large, seed: [np.ones(4)],
        "different": lambda backend, is_large, seed: [np.array([0, 0, 0, backend.name == "cuda"])],
        "broken": lambda backend, is_large, seed: [backend.xp.ones(4) + np.ones(4)],
    }
    monkeypatch.setattr("bench.gpu.STAGES", stages)
    assert list(run_benchmark(is_large=False)["same result"]) == [
        "yes",
        "NO: 75.0000% agree",
        "FAILED: TypeError",
    ]


def test_lsbh_fit_on_emulated_warps_matches_cpu(fake_gpu):
    groups = np.arange(30) % 2
    X = np.random.default_rng(0).standard_normal((30, 3)) + 8 * groups[:, None]
    options = {"n_outer_resamples": 2, "n_inner_resamples": 3}
    gpu_result = LSBH(backend="cuda", **options).fit(get_backend("cuda").to_device(X))
    cpu_result = LSBH(backend="numpy", **options).fit(X)
    assert len(set(zip(gpu_result.labels_, groups, strict=True))) == len(set(gpu_result.labels_)) == 2
    np.testing.assert_array_equal(gpu_result.labels_, cpu_result.labels_)


@pytest.mark.parametrize(
    "expression",
    [
        "device + host",
        "host @ device",
        "host[device[0].argsort()]",
        "np.asarray(device)",
        "xp.sum(host)",
        "xp.concatenate([device, host])",
        "xp.maximum(device, [1, 2, 3])",
        "device.__setitem__(0, host[0])",
        "range(device.argmax())",
        "xp.argsort(device, stable=True)",
        "device.max(initial=0)",
        "xp.divide(device, device, out=device, where=device > 0)",
        "xp.quantile(device, 0.5, method='median_unbiased')",
        "xp.linalg.vector_norm(device)",
        "xp.linalg.svd(device).U",
        "xp.errstate(all='ignore')",
    ],
)
def test_fake_cupy_rejects_expression_that_only_numpy_supports(cuda_backend, expression):
    host = np.eye(3) + 1
    eval(expression, {"np": np, "xp": np, "host": host, "device": host.copy()})
    with pytest.raises((TypeError, AttributeError, ValueError)):
        eval(
            expression,
            {"np": np, "xp": cuda_backend.xp, "host": host, "device": cuda_backend.to_device(host)},
        )


def test_gpu_example_finds_same_subgroups_on_both_backends(cuda_backend, capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "gpu_workstation.py"))
    gpu_result, cpu_result = re.findall(r"(\d+) subgroups in .* ARI (.*)", capsys.readouterr().out)
    assert gpu_result == cpu_result


def test_cli_writes_same_assignments_on_both_backends(cuda_backend, tmp_path):
    """Compare `run`, including the stability scores, and `apply` to a validation cohort."""
    values = np.random.default_rng(0).standard_normal((40, 30))
    values[::2, :8] += 5
    input_path = tmp_path / "data.csv"
    pd.DataFrame(values).add_prefix("gene").add_prefix("s", axis=0).rename_axis("sample").to_csv(input_path)
    assignments = []
    for name in "cuda", "numpy":
        output_directory, options = (
            tmp_path / name,
            ["--backend", name, "--samples-in", "rows", "--quiet", "--traceback"],
        )
        assert main(["run", str(input_path), "--out", str(output_directory), *options]) == 0
        assert (
            main(
                [
                    "apply",
                    str(output_directory / "model.json"),
                    str(input_path),
                    "--out",
                    f"{output_directory}2",
                    *options,
                ]
            )
            == 0
        )
        assignments.append(
            [
                pd.read_csv(f"{directory}/assignments.csv")
                for directory in (output_directory, f"{output_directory}2")
            ]
        )
    for gpu_result, cpu_result in zip(*assignments, strict=True):
        assert gpu_result["subgroup"].nunique() == 2
        pd.testing.assert_frame_equal(gpu_result, cpu_result)
