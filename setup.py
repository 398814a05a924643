"""The one thing that setup.cfg cannot say. Without a compiler the install still succeeds, and is a little slower."""

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            "shardfeed.pipelines._streaming",
            ["pipelines/_streaming.c"],
            # A fused multiply-add would round differently from NumPy and torch.
            extra_compile_args=["-O3", "-ffp-contract=off"],
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            py_limited_api=True,
            optional=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
