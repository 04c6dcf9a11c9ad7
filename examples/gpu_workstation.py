"""Find subgroups on a GPU, and compare the result and the time with the CPU's.

In a clone: pip install ".[cuda13]" (or ".[cuda12]"), then python examples/gpu_workstation.py
"""

import time

from sklearn.metrics import adjusted_rand_score

from lsbh_gpu import LSBH
from lsbh_gpu.backends import get_backend
from lsbh_gpu.simulation import simulate

# Replace these with a samples × features array or data frame and its class labels. A CuPy array works too.
X, y, true_groups = simulate(rng=0)

for backend_name in "cuda", "numpy":
    # Unlike the default, "auto", "cuda" raises an error with the cause if the GPU is unusable.
    backend = get_backend(backend_name)
    LSBH(backend=backend, random_state=1).fit(X, y)  # the first fit on a machine compiles the kernels
    start_time = time.perf_counter()
    model = LSBH(backend=backend).fit(X, y)
    seconds = time.perf_counter() - start_time
    rand_index = adjusted_rand_score(true_groups, model.labels_)
    print(f"{backend.describe()}: {len(model.subgroups_)} subgroups in {seconds:.2f} s, ARI {rand_index:.2f}")

print(model.subgroups_)
