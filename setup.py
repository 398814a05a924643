"""The one thing that setup.cfg cannot say. If either extension cannot be built, the install succeeds without it."""

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            f"shardfeed.{path.replace('/', '.')}",
            [f"{path}.c"],
            depends=headers,
            libraries=libraries,
            # A fused multiply-add would round differently from NumPy and torch.
            extra_compile_args=["-O3", "-ffp-contract=off"],
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            py_limited_api=True,
            optional=True,
        )
        for path, headers, libraries in [
            ("pipelines/pixels/_pixels", [], []),
            ("shards/codecs/jpeg/_jpeg", ["shards/codecs/jpeg/huffman.h"], ["jpeg"]),
        ]
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
