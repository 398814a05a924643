"""python .gpu-kit/run.py [--rehearse]: the GPU tests and benchmark, with nothing installed or downloaded.

`--rehearse` runs them on the CPU, with a smaller model.
"""

import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path


def fits(wheel: Path) -> bool:
    python, abi, _ = wheel.stem.split("-")[-3:]
    return abi in ("none", "abi3") or python == f"cp3{sys.version_info.minor}"


def main() -> int:
    kit, began = Path(__file__).absolute().parent, time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        for wheel in filter(fits, kit.glob("*.whl")):
            zipfile.ZipFile(wheel).extractall(f"{folder}/packages")
        variables = os.environ | {
            "SHARDFEED_BENCH_DATA": f"{folder}/data",
            "SHARDFEED_BENCH_PHOTOGRAPHS": f"{kit}/photographs",
        }
        for name, first in {"PYTHONPATH": f"{folder}/packages", "LD_LIBRARY_PATH": str(kit)}.items():
            variables[name] = os.pathsep.join(filter(None, [first, os.environ.get(name)]))
        if "--rehearse" in sys.argv:
            variables["SHARDFEED_REHEARSE"] = "1"
        commands = [
            ["-c", "import shardfeed.shards.codecs.jpeg._jpeg; print('The compiled decoder loads.')"],
            ["-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider", "tests/gpu"],
            ["-m", "benchmarks", "gpu"],
        ]
        codes = [subprocess.run([sys.executable, *each], cwd=kit.parent, env=variables).returncode for each in commands]
    print(f"{'Failed' if any(codes) else 'Done'} after {time.monotonic() - began:.0f} s.")
    return any(codes)


if __name__ == "__main__":
    sys.exit(main())
