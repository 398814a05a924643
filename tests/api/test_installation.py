"""What users see of an installation that lacks something."""

import json
import os
import shutil
import tempfile
from importlib.metadata import version

from shardfeed.pipelines.pixels.extensions import inactive_extensions
from tests.observe import command, python, shardfeed
from tests.sources import write_files

TWO_LOADERS = """
import sys
import shardfeed as sf
for workers in (0, 1):
    print(len(list(sf.Loader(sf.Dataset(sys.argv[1]), sf.ShuffleSampler(64), sf.face_recipe(), workers=workers))))
"""


def test_the_doctor_describes_this_machine():
    found = command("doctor", "--json")
    assert all(found["versions"][name] == version(name) for name in ("shardfeed", "torch", "webdataset", "pillow"))
    assert [job for job, state in found["c"].items() if not state["active"]] == list(inactive_extensions())
    assert 1 <= found["cores"] <= os.cpu_count() and bool(found["gpus"]) != bool(found["why_no_gpu"])
    assert abs(found["tmpdir"]["free_bytes"] - shutil.disk_usage(tempfile.gettempdir()).free) < 5e9
    assert not found["problems"] and "usable cores" in command("doctor")


def test_the_doctor_names_what_is_broken(tmp_path):
    files = {f"{name}.py": "raise OSError('libGL.so.1 is missing')" for name in ("torch", "cv2")}
    files["opencv_python-4.0.dist-info/METADATA"] = "Metadata-Version: 2.1\nName: opencv-python\nVersion: 4.0\n"
    variables = os.environ | {"PYTHONPATH": str(write_files(tmp_path, files)), "SHARDFEED_NO_C": "1"}
    said = shardfeed("doctor", env=variables).stdout
    assert said.count("not active: SHARDFEED_NO_C is set") == 3 and "none: torch cannot be imported" in said
    assert "cv2 cannot be imported (OSError: libGL" in said and "opencv-python and opencv-python-headless" in said


def test_a_process_says_once_that_it_runs_without_the_c(faces_path):
    done = python("-c", TWO_LOADERS, faces_path, env=os.environ | {"SHARDFEED_NO_C": "1"})
    assert done.stdout.split() == ["2", "2"] and done.stderr.count("without its C code for JPEG decoding, PNG") == 1


def test_nothing_needs_the_calls_that_macos_lacks(faces_source, tmp_path):
    lacking = "import ctypes, os, socket\ndel os.sched_getaffinity, os.posix_fadvise, socket.MSG_NOSIGNAL\n"
    lacking += "ctypes.CDLL.memfd_create = ctypes.CDLL.malloc_trim = None"
    variables = os.environ | {"PYTHONPATH": str(write_files(tmp_path / "site", {"sitecustomize.py": lacking}))}
    made = json.loads(shardfeed("convert", faces_source, tmp_path / "out", "--json", env=variables).stdout)
    assert python("-c", TWO_LOADERS, tmp_path / "out", env=variables).stdout.split() == [str(made["samples"] // 64)] * 2
