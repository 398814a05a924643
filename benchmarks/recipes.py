"""The heavier recipes on `photos`, beside the same transforms of torchvision's."""

from . import baseline, corpus
from .harness import WORKERS, Contender, Figures, compare, endless, steady_rate
from .peers import BATCH

_JOBS = {"randaugment": "photos, RandAugment and erasing", "dino": "photos, DINO's ten crops"}


def run() -> str:
    corpus.release("photos")
    found = {
        title: compare({"shardfeed": Contender(shardfeed, {"job": job}), **baseline.contender("photos", job)})
        for job, title in _JOBS.items()
    }
    return "\n\n".join(comparison.table(title) for title, comparison in found.items())


def shardfeed(job: str) -> Figures:
    import shardfeed as sf

    *plain, normalize = sf.imagenet_recipe()
    stages, size = sf.dino_recipe(), baseline.DINO_BATCH
    if job == "randaugment":
        stages, size = [*plain, sf.RandAugment(), sf.RandomErasing(0.25), normalize], BATCH
    loader = sf.Loader(sf.Dataset(corpus.release("photos")), sf.ShuffleSampler(size), stages, workers=WORKERS)
    return steady_rate(endless(loader, lambda batch: len(batch["label"])))
