"""The direction of imports is checked by `lint-imports`, from the layers in pyproject.toml."""

import re
from pathlib import Path

import shardfeed as sf

ROOT = Path(__file__).parents[2]
FOLDERS = ["api", "converters", "kinds", "pipelines", "samplers", "shards"]


def test_every_public_name_loads():
    assert all(getattr(sf, name).__name__ == name for name in sf.__all__) and sf.__version__ and sf.wds.stages


def test_every_folder_is_installed_and_says_what_lives_there():
    installed = set(re.findall(r"(?m)^    (shardfeed[\w.]*)$", (ROOT / "setup.cfg").read_text()))
    folders = {path.parent for name in FOLDERS for path in (ROOT / name).rglob("*.py")}
    names = {".".join(["shardfeed", *folder.relative_to(ROOT).parts]).replace(".api", "") for folder in folders}
    assert names == installed
    assert all((folder / "__init__.py").read_text().startswith('"""') for folder in folders)
