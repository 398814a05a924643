"""Gather in .gpu-kit/ what a machine without a network needs to run the GPU tests and benchmark.

That machine must have torch, torchvision, pyarrow and OpenCV, and so NumPy and Pillow, and this one's processor type.
"""

import importlib.metadata
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from packaging.requirements import Requirement

from . import corpus

ROOT = Path(__file__).parents[1]
KIT = ROOT / ".gpu-kit"
_PYTHONS = ("3.11", "3.12")
_PRESENT = {"numpy", "opencv-python-headless", "pillow", "pyarrow", "torch", "torchvision"}
_WITH_NUMPY = {"simplejpeg", "webdataset"}  # whose requirements would bring that along
_LARGEST = 50e6


def main() -> None:
    shutil.rmtree(KIT, ignore_errors=True)
    (KIT / "photographs").mkdir(parents=True)
    for path in corpus.photograph_files():
        shutil.copy(path, KIT / "photographs")
    with tempfile.TemporaryDirectory() as folder:  # a build leaves files beside its source
        shutil.copytree(
            ROOT, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*", "build", "tests", "benchmarks")
        )
        _pip("wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", KIT, folder)
    from shardfeed.shards.codecs.jpeg import compiled

    linked = subprocess.run(["ldd", compiled.__file__], check=True, capture_output=True, text=True).stdout.split()
    shutil.copy(next(word for word in linked if "/libjpeg" in word), KIT)

    required = map(Requirement, importlib.metadata.requires("shardfeed") or ())
    wanted = [str(each) for each in required if not each.marker and each.name not in _PRESENT | _WITH_NUMPY]
    for version in _PYTHONS:
        options = ["--only-binary", ":all:", "--python-version", version, "--dest", str(KIT)]
        _pip("download", *options, "--no-deps", *_WITH_NUMPY)
        _pip("download", *options, *wanted, "psutil", "pytest-timeout", "pyyaml")  # webdataset needs the last
    shutil.copy(Path(__file__).with_name("gpu_kit_run.py"), KIT / "run.py")
    if (size := sum(path.stat().st_size for path in KIT.rglob("*") if path.is_file())) > _LARGEST:
        raise SystemExit(f"The kit has {size / 1e6:.0f} MB, and should stay under {_LARGEST / 1e6:.0f}.")
    print(f"{KIT.name}/ has {size / 1e6:.0f} MB. Copy it along with this clone, and run: python {KIT.name}/run.py")


def _pip(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


if __name__ == "__main__":
    main()
