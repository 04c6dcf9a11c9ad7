"""CuPy input and the choice of backend, in the estimators and functions other than `LSBH`."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import lsbh_gpu
from lsbh_gpu import PRIM, HigherCriticism, SparsePCA, critical_bandwidth, modality_test, prim_grid
from lsbh_gpu.backends import is_device_array, selection, to_host
from lsbh_gpu.cli.app import main
from lsbh_gpu.estimators.validation import feature_matrix
from tests.cuda import fake_cupyx
from tests.cuda.metering import measure_usage

N_SAMPLES, N_FEATURES = 400, 600
GROUPS = np.arange(N_SAMPLES) % 2


@pytest.fixture(autouse=True)
def _reset_cuda_startup(fake_gpu, monkeypatch):
    fake_gpu.emulate_warps = False
    monkeypatch.setattr(selection, "_forgone_seconds", 0.0)


def make_two_groups(n_samples=N_SAMPLES, n_features=N_FEATURES):
    X = np.random.default_rng(0).standard_normal((n_samples, n_features), np.float32)
    X[1::2, : max(3, n_features // 75)] += 8
    return X


def upload_matrix(backend, X, storage):
    if storage == "dense":
        return backend.to_device(X)
    return getattr(fake_cupyx.sparse, f"{storage}_matrix")(sparse.csr_matrix(X))


def make_anndata(X):
    """Return the attributes of an AnnData that `find_subgroups` uses. AnnData rejects the fake's arrays."""
    obs = pd.DataFrame(index=[f"cell{row}" for row in range(X.shape[0])])
    names = pd.Index([f"gene{column}" for column in range(X.shape[1])])
    return SimpleNamespace(
        X=X,
        obs=obs,
        obs_names=obs.index,
        var=pd.DataFrame(index=names),
        var_names=names,
        n_vars=len(names),
        obsm={},
        varm={},
        uns={},
    )


def run_critical_bandwidth(X, **options):
    return [critical_bandwidth(X, **options)]


def run_modality_test(X, **options):
    return list(modality_test(X, rng=0, n_resamples=3, **options))


def run_variance_selector(X, **options):
    selector = HigherCriticism(**options).fit(X)
    selected = sparse.csr_array(selector.transform(X))
    return [selector.scores_, selector.pvalues_, selector.pvalue_, selected.toarray()]


def run_ks_selector(X, **options):
    selector = HigherCriticism("ks", **options).fit(X)
    return [selector.scores_, selector.pvalues_, selector.support_]


def run_screened_kmeans(X, **options):
    model = lsbh_gpu.ScreenedKMeans(**options).fit(X)
    assert model.n_clusters_ == 2
    return [model.labels_, model.columns_]


def run_screened_kmeans_with_ks(X, **options):
    return run_screened_kmeans(X, statistic="ks", **options)


def run_find_subgroups(X, **options):
    adata = make_anndata(X)
    lsbh_gpu.find_subgroups(adata, **options)
    assert adata.obs["lsbh"].nunique() == 2
    return [adata.obs["lsbh"].cat.codes.to_numpy(), adata.obsm["X_lsbh"], adata.varm["lsbh_loadings"]]


def run_masked_find_subgroups(X, **options):
    return run_find_subgroups(X, mask_var=np.arange(X.shape[1]) % 3 > 0, **options)


def run_sparse_pca(X, **options):
    model = SparsePCA(1, n_nonzero=8, **options).fit(X)
    return [model.components_, model.mean_, model.explained_variance_ratio_, model.transform(X)]


def run_prim(X, **options):
    y = GROUPS[: len(X)]
    model = PRIM(max_boxes=2, **options).fit(X, y)
    return [model.boxes_[0].lower, model.apply(X), model.predict(X), model.score(X, y)]


def run_prim_grid(X, **options):
    grid = prim_grid(X, GROUPS[: len(X)], [0.2], [0.3], n_resamples=2, rng=0, **options)
    return [grid.lower, grid.upper, grid.mean]


SPARSE_JOBS = [
    run_critical_bandwidth,
    run_modality_test,
    run_variance_selector,
    run_ks_selector,
    run_screened_kmeans,
    run_screened_kmeans_with_ks,
    run_find_subgroups,
    run_masked_find_subgroups,
]
JOBS = [*SPARSE_JOBS, run_sparse_pca, run_prim, run_prim_grid]
DEVICE_CASES = [
    *((job, "dense") for job in JOBS),
    *((job, "csr") for job in SPARSE_JOBS),
    (run_variance_selector, "coo"),
    (run_masked_find_subgroups, "csc"),
]


def assert_results_match(actual_results, expected_results):
    for actual, expected in zip(actual_results, expected_results, strict=True):
        assert not is_device_array(actual)
        np.testing.assert_allclose(np.ravel(actual), np.ravel(expected), rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize(("run_job", "storage"), DEVICE_CASES)
def test_device_input_matches_cpu_without_download(cuda_backend, run_job, storage):
    X = make_two_groups().astype(np.float64)
    device_matrix = upload_matrix(cuda_backend, X, storage)
    with measure_usage() as meter:
        results = run_job(device_matrix)
    assert_results_match(results, run_job(X, backend="numpy"))
    assert meter.sum_usage()["kernel_launches"] > 0
    assert max(usage["bytes_to_host"] for usage in meter.usage.values()) < X.nbytes, meter.format_lines()


@pytest.mark.parametrize("run_job", JOBS)
def test_numpy_backend_runs_device_input_on_cpu(cuda_backend, run_job):
    X = make_two_groups(80, 60)
    with measure_usage() as meter:
        results = run_job(cuda_backend.to_device(X), backend="numpy")
    assert meter.sum_usage()["kernel_launches"] == 0
    assert_results_match(results, run_job(X, backend="numpy"))


@pytest.mark.parametrize("run_job", JOBS)
def test_auto_backend_does_not_start_cuda_for_small_job(run_job):
    run_job(make_two_groups(80, 60))
    assert selection.get_cuda_error.cache_info().currsize == 0


@pytest.mark.parametrize(
    "run_job",
    [run_modality_test, run_screened_kmeans_with_ks, run_masked_find_subgroups, run_prim_grid],
)
def test_auto_backend_is_selected_once(monkeypatch, run_job):
    requests = []

    def record_request(requested, *arguments, **options):
        requests.append(requested)
        return selection.select_backend(requested, *arguments, **options)

    monkeypatch.setattr(feature_matrix, "select_backend", record_request)
    run_job(make_two_groups(80, 60))
    assert requests.count("auto") == 1


def test_modality_test_selects_gpu_by_resample_count(cuda_backend):
    x = make_two_groups()[:, 20]
    for n_resamples, is_gpu_expected in (9, False), (100_000, True):
        with measure_usage() as meter:
            modality_test(x, rng=0, n_resamples=n_resamples)
        assert (meter.sum_usage()["kernel_launches"] > 0) == is_gpu_expected


def test_critical_bandwidth_returns_scalar_for_device_vector(cuda_backend):
    assert critical_bandwidth(cuda_backend.to_device(np.array([-1, 1]))) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("storage", ["dense", "csr"])
def test_higher_criticism_transform_keeps_input_type(cuda_backend, storage):
    X = make_two_groups(80, 60)
    device_matrix = upload_matrix(cuda_backend, X, storage)
    selector = HigherCriticism(output_type="input").fit(device_matrix)
    with measure_usage() as meter:
        selected = selector.transform(device_matrix)
    assert meter.sum_usage()["bytes_to_host"] == 0
    assert (type(selected), selected.dtype) == (type(device_matrix), X.dtype)
    np.testing.assert_array_equal(sparse.csr_array(to_host(selected)).toarray(), X[:, :3])
    assert isinstance(selector.transform(X), np.ndarray)


def test_higher_criticism_transform_checks_device_feature_count(cuda_backend):
    X = make_two_groups(80, 60)
    with pytest.raises(ValueError, match="X has 59 features"):
        HigherCriticism().fit(X).transform(cuda_backend.to_device(X[:, 1:]))


@pytest.mark.parametrize("backend_name", ["auto", "numpy"])
def test_sparse_pca_transforms_keep_input_type(cuda_backend, backend_name):
    X = make_two_groups(80, 60)
    model = SparsePCA(1, n_nonzero=8, backend=backend_name, output_type="input")
    scores = model.fit_transform(cuda_backend.to_device(X))
    points = model.inverse_transform(scores)
    assert is_device_array(scores)
    assert is_device_array(points)
    expected_scores = (X - model.mean_) @ model.components_.T
    expected_points = expected_scores @ model.components_ + model.mean_
    assert_results_match([scores.get(), points.get()], [expected_scores, expected_points])
    assert isinstance(model.transform(X), np.ndarray)


@pytest.mark.parametrize("model", [HigherCriticism(), SparsePCA(1)])
def test_set_output_takes_precedence_over_output_type(cuda_backend, model):
    X = make_two_groups(80, 60)
    model.set_params(output_type="input").set_output(transform="pandas").fit(X)
    pd.testing.assert_frame_equal(model.transform(cuda_backend.to_device(X)), model.transform(X))


@pytest.mark.parametrize(("value", "text"), [(np.nan, "NaN"), (-np.inf, "-inf")])
def test_validate_finite_matrix_locates_invalid_device_value(cuda_backend, value, text):
    X = make_two_groups(80, 60)
    X[7, 3] = value
    with pytest.raises(ValueError, match=f"Feature 'x3' of sample 7 is {text}"):
        SparsePCA(1).fit(cuda_backend.to_device(X))


def test_validate_finite_matrix_rejects_sparse_device_matrix(cuda_backend):
    with pytest.raises(TypeError, match="X must be dense"):
        SparsePCA(1).fit(upload_matrix(cuda_backend, make_two_groups(80, 60), "csr"))


def test_screen_command_writes_same_tables_on_both_backends(tmp_path):
    input_path = tmp_path / "data.csv"
    table = pd.DataFrame(make_two_groups(80, 60)).add_prefix("gene").add_prefix("s", axis=0)
    table.to_csv(input_path, index_label="sample")
    for name in "auto", "cuda":
        options = ["--backend", name, "--samples-in", "rows", "--quiet", "--traceback"]
        assert main(["screen", str(input_path), "--out", str(tmp_path / name), *options]) == 0
        assert selection.get_cuda_error.cache_info().currsize == (name == "cuda")
    for file_name in "features.csv", "clusters.csv":
        pd.testing.assert_frame_equal(
            *(pd.read_csv(tmp_path / name / file_name) for name in ("auto", "cuda"))
        )


@pytest.mark.parametrize("is_sparse", [False, True])
def test_higher_criticism_inverse_transform_accepts_device_output(cuda_backend, is_sparse):
    X = np.random.default_rng(0).standard_normal((80, 20))
    X[::2, :4] += 8
    device_matrix = (
        fake_cupyx.sparse.csr_matrix(sparse.csr_matrix(X)) if is_sparse else cuda_backend.to_device(X)
    )
    selector = HigherCriticism("ks", output_type="input").fit(device_matrix)
    restored = selector.inverse_transform(selector.transform(device_matrix)).get()
    assert selector.support_.any()
    np.testing.assert_array_equal(restored.toarray() if is_sparse else restored, X * selector.support_)
