"""The types that identify one compiled version of a kernel."""

Signature = tuple[tuple[str, int], ...]
"""The dtype name and number of dimensions of each argument; a scalar has 0 dimensions.

A boolean scalar has "True" or "False" as its dtype name and is a compile-time constant, which frees the
registers of the branches that it eliminates. The dtype name of an array in shared memory starts with
`SHARED_PREFIX`.
"""

SHARED_PREFIX = "shared "

SHARED_ALIGNMENT = 8
"""Each array in shared memory is padded to a multiple of this many bytes, the size of the widest dtype."""

Capability = tuple[int, int]
"""A GPU's compute capability, such as (9, 0) for an H100."""
