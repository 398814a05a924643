"""What a user's own steps and columns cost: `CustomSampler` against `PKSampler`, and `annotate` against `convert`."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from . import conversion, corpus, faces
from .conversion_scaling import repeated_faces
from .harness import ROUNDS, WORKERS, Contender, Figures, compare, endless, markdown, steady_rate

_EPOCHS = 16  # more than a round lasts


def run() -> str:
    corpus.release("faces")
    samplers = {"CustomSampler": Contender(custom), "PKSampler": Contender(faces.shardfeed, {"augment": False})}
    table = compare(samplers, 2 * ROUNDS).table("faces, the same rows", "CustomSampler")
    found = compare({"": Contender(commands, {"source": str(repeated_faces())})}, min(ROUNDS, 3))
    rows = [[f"`{name}`", f"{found.median('', name):.1f}"] for name in ("convert", "annotate")]
    rows = [["500,000 faces", "seconds"], *rows, ["`annotate` ÷ `convert`", f"{found.median('', 'ratio'):.2f}"]]
    return f"{table}\n\n{markdown(rows)}"


def custom() -> Figures:
    """Plain lists from a function, as a user would give them."""
    import shardfeed as sf

    data = sf.Dataset(corpus.release("faces"))
    usual, epochs = sf.Loader(data, sf.PKSampler(faces.P, faces.K, cover="samples")), []
    for epoch in range(_EPOCHS):
        usual.set_epoch(epoch)
        epochs.append(usual.plan.rows)
    steps = sf.CustomSampler(lambda epoch: epochs[epoch % _EPOCHS].tolist())
    loader = sf.Loader(data, steps, sf.face_recipe(), workers=WORKERS)
    return steady_rate(endless(loader, lambda batch: len(batch["image"])))


def commands(source: str) -> Figures:
    """The table is a CSV with a score and a text for every sample, in another order than the release's."""
    import shardfeed as sf

    corpus.in_memory(Path(source))
    folder = Path(tempfile.mkdtemp(dir=corpus.DATA))
    try:
        converting = _seconds(*conversion.convert_command(source), folder / "v1")
        keys, random = sf.Dataset(folder / "v1").index["source_key"].to_pylist(), np.random.default_rng(0)
        lines = [f"{keys[row]},{random.random():.4f},site{row % 7}" for row in random.permutation(len(keys))]
        (folder / "table.csv").write_text("\n".join(["source_key,score,site", *lines]))
        annotating = _seconds(
            "-m", "shardfeed", "annotate", folder / "v1", folder / "v2", "--table", folder / "table.csv"
        )
    finally:
        shutil.rmtree(folder)
    return {
        "rate": len(keys) / annotating,
        "convert": converting,
        "annotate": annotating,
        "ratio": annotating / converting,
    }


def _seconds(*arguments: str | Path) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - start
