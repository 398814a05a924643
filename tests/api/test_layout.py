import ast
from pathlib import Path

import pytest

import shardfeed as sf

ROOT = Path(__file__).parents[2]
# Beside these, all may use the errors, the sizes and the randomness, which import nothing of ours but each other.
MAY_IMPORT = {"shards": [], "samplers": [], "converters": ["shards"], "pipelines": ["shards", "samplers"]}
LEAVES = {"shards.errors", "shards.sizes", "samplers.randomness"}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_folders_import_only_downwards(folder):
    for path in (ROOT / folder).rglob("*.py"):
        depth = len(path.relative_to(ROOT).parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == depth:
                assert node.module in LEAVES or node.module.split(".")[0] in MAY_IMPORT[folder], (path, node.module)


def test_type_checkers_see_the_names_that_load_lazily():
    nodes = ast.walk(ast.parse((ROOT / "api/__init__.py").read_text()))
    declared = {
        a.name: n.module for n in nodes if isinstance(n, ast.ImportFrom) and n.level and n.module for a in n.names
    }
    assert declared == {name: getattr(sf, name).__module__.removeprefix("shardfeed.") for name in sf.__all__}
