"""The one thing that setup.cfg cannot say. If an extension cannot be built, the install succeeds without it,
unless SHARDFEED_REQUIRE_NATIVE is set."""

import os

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            f"shardfeed.{path.replace('/', '.')}",
            [f"{path}.c"],
            depends=[f"{path.rpartition('/')[0]}/{header}" for header in headers],
            libraries=libraries,
            # A fused multiply-add would round differently from NumPy and torch.
            extra_compile_args=["-O3", "-ffp-contract=off"],
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            py_limited_api=True,
            optional=not os.environ.get("SHARDFEED_REQUIRE_NATIVE"),
        )
        for path, headers, libraries in [
            ("pipelines/pixels/_pixels", ["floats.h", "resize.h"], ["m"]),
            ("shards/codecs/jpeg/_jpeg", ["colour.h", "decode.h", "huffman.h", "planes.h", "tables.h"], ["jpeg"]),
            ("shards/codecs/png/_png", ["unfilter.h"], []),
        ]
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
