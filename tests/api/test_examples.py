import re
from pathlib import Path

import pytest
from PIL import Image

import shardfeed as sf
from tests.looking import python, torchrun

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder / "demo", python(EXAMPLES / "demo.py", cwd=folder).stdout


def test_the_demo_converts_streams_and_draws(demo):
    folder, said = demo
    assert re.search(r"[\d,]+ augmented images a second", said)
    assert Image.open(folder / "batch.png").size == (1120, 448) and len(sf.Dataset(folder / "release")) == 3600


@pytest.mark.parametrize("ranks", [1, 2])
def test_training_raises_retrieval_accuracy(demo, ranks):
    arguments = [EXAMPLES / "train_faces.py", demo[0] / "release", "--epochs", 2]
    said = python(*(torchrun(ranks, *arguments) if ranks > 1 else arguments)).stdout
    before, after = map(float, re.findall(r"accuracy \w+: ([\d.]+)", said))
    assert after > before + 0.2
