"""The manual's examples, each page's in order, in a folder with small sources under the names that they use."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import shardfeed as sf
from tests.converters.sources.test_webdataset import write_shards
from tests.observe import command
from tests.recordings import LABELS, write_recording
from tests.scenes import write_scenes
from tests.servers import environment
from tests.sources import face_set, jpeg, write_files, write_lmdb

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"(?<!<!-- not run -->\n)```(python|sh)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.fixture(scope="module")
def sources(tmp_path_factory, bucket):
    folder = tmp_path_factory.mktemp("manual")
    for name, side in {"faces_emore": 112, "low": 16, "high": 32}.items():
        face_set(folder / name, [6 + n % 7 for n in range(40 if side == 112 else 4)], side)
    sf.convert(folder / "faces_emore", folder / "faces")
    bucket.upload(folder / "faces", "faces")
    write_files(folder / "photos", {f"{n % 8}/{n}.jpg": jpeg(n, 100 + n % 3 * 30, 100) for n in range(80)})
    write_files(folder / "clips", {f"{n % 2}/{n}.jpg": jpeg(n) for n in range(20)})
    sizes = {f"{side}-{n:05d}": jpeg(n, side) for n in range(32) for side in (64, 128)}
    write_lmdb(folder / "ffhq.lmdb", sizes | {"length": b"32"})
    for number, (count, labels) in enumerate(LABELS):
        write_recording(folder / f"gen1/train/rec{number}", number, count, labels)
    write_scenes(folder / "co3d")
    write_shards(folder / "old")
    return folder


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, sources, bucket, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(sources, tmp_path / "here"))
    if page.name == "README.md":
        shutil.rmtree("faces")
    for name, value in environment(bucket.port).items():
        monkeypatch.setenv(name, value)
    names = {"__name__": "__main__"}
    for language, code in examples(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        for line in code.splitlines() if language == "sh" else ():
            if line.startswith("shardfeed "):
                assert command(*shlex.split(line)[1:])
            else:
                subprocess.run(line, shell=True, check=True, capture_output=True)
    for loader in names.values():
        if isinstance(loader, sf.Loader):
            loader.close()


def test_every_public_name_is_documented_and_no_other():
    used = {name for page in PAGES for name in re.findall(r"\bsf\.(\w+)", page.read_text("utf-8"))}
    assert used == {*sf.__all__, "wds"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert os.path.exists(target), path
        assert not anchor or anchor in [
            h.lower().replace(",", "").replace(" ", "-") for h in re.findall("(?m)^#+ (.*)", target.read_text("utf-8"))
        ]
