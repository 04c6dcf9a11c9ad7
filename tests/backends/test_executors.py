"""Batches on Dask and other executors, compared with a single process."""

import multiprocessing
import os
import socket
import time
import uuid
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from lsbh_gpu import LSBH
from lsbh_gpu.algorithms.prim.engine import fit_first_boxes
from lsbh_gpu.algorithms.unimodality import null
from lsbh_gpu.backends import executors, get_backend, map_batches, to_host

distributed = pytest.importorskip("distributed")

SCORES = np.random.default_rng(0).standard_normal((200, 2))


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client


def compute_lower_bounds(executor):
    backend = get_backend("numpy", executor)
    return fit_first_boxes(backend, SCORES, SCORES[:, 0] > 0, [0.1, 0.3], [0.2], n_resamples=37, seed=5).lower


def test_map_batches_matches_local_result_on_each_executor_type(client):
    expected = compute_lower_bounds(None)
    spawn_context = multiprocessing.get_context("spawn")
    with (
        ThreadPoolExecutor(2) as thread_pool,
        ProcessPoolExecutor(1, mp_context=spawn_context) as process_pool,
    ):
        for executor in client, client.scheduler.address, client.get_executor(), thread_pool, process_pool:
            np.testing.assert_array_equal(compute_lower_bounds(executor), expected)


def test_lsbh_fit_on_dask_matches_local_result(client):
    X = SCORES[:60] + 6 * (np.arange(60) % 2)[:, None]
    with distributed.get_task_stream(client) as task_stream:
        distributed_model = LSBH(executor=client, n_test_resamples=50, random_state=41).fit(X)
    null.get_null_cache.cache_clear()
    local_model = LSBH(n_test_resamples=50, random_state=41).fit(X)
    assert task_stream.data
    assert len(distributed_model.subgroups_) == 2
    assert distributed_model.tests_.equals(local_model.tests_)
    assert str(distributed_model.rules_) == str(local_model.rules_)


def square_and_kill_worker(backend, batch, values, *, marker_path):
    time.sleep(0.05)
    if 20 in batch and not marker_path.exists():
        marker_path.touch()
        os._exit(1)
    return (values[batch.start : batch.stop] ** 2,)


def test_map_batches_recovers_from_killed_worker(client, tmp_path):
    backend, values = get_backend("numpy", client), np.arange(40)
    batch_function = partial(square_and_kill_worker, marker_path=tmp_path / "killed")
    (squares,) = map_batches(backend, batch_function, range(40), values, item_bytes=1, label="")
    assert (tmp_path / "killed").exists()
    np.testing.assert_array_equal(to_host(squares), values**2)
    client.wait_for_workers(2)


def record_unpickling(directory):
    Path(directory, f"{os.getpid()}-{uuid.uuid4()}").touch()
    return PickleCounter(directory)


class PickleCounter:
    """An object that creates a file, named after the process, each time that it is unpickled."""

    def __init__(self, directory):
        self.directory = directory

    def __reduce__(self):
        return record_unpickling, (self.directory,)


def get_process_id_after_delay(chunk, data):
    time.sleep(0.1)
    return os.getpid()


def test_submit_chunks_transfers_data_to_each_worker_once(client, tmp_path):
    submitted = executors.submit_chunks(
        client, get_process_id_after_delay, range(100), (PickleCounter(tmp_path),)
    )
    process_ids = [future.result() for _, future in submitted]
    assert len(process_ids) > 2 * len(set(process_ids))
    assert [len(list(tmp_path.glob(f"{process_id}-*"))) for process_id in set(process_ids)] == [1] * len(
        set(process_ids)
    )


def divide_by_zero(backend, batch):
    return (np.array([1 // (item - 7) for item in batch]),)


def test_map_batches_propagates_worker_exception(client):
    with pytest.raises(ZeroDivisionError):
        map_batches(get_backend("numpy", client), divide_by_zero, range(20), item_bytes=1, label="")


def test_describe_reports_worker_count(client):
    assert get_backend(get_backend("numpy"), client).describe().endswith("with resamples on 2 Dask workers")


def test_get_backend_rejects_invalid_executor(monkeypatch):
    monkeypatch.setattr(executors, "_CONNECT_TIMEOUT_SECONDS", 0.2)
    with pytest.raises(TypeError, match="got 4"):
        get_backend("numpy", 4)
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        for address in f"tcp://127.0.0.1:{non_listening_socket.getsockname()[1]}", "nonsense://":
            with pytest.raises(ConnectionError, match="Cannot connect to a Dask scheduler"):
                get_backend("numpy", address)
