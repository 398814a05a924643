"""One cold epoch of `faces` from MinIO, with 30 ms added to each request, from the loader's making to its last batch.

The server and the proxy that adds the delay run on the same cores as the loader.
"""

import tempfile
import time
from pathlib import Path

from tests.servers import BUCKET, Proxy, s3_server, storage_options

from . import corpus, faces
from .harness import WORKERS, Contender, Figures, compare, cpu_seconds, markdown

DELAY = 0.03


def run() -> str:
    release = corpus.release("faces")
    with tempfile.TemporaryDirectory(dir=corpus.DATA) as folder, s3_server(Path(folder)) as bucket:
        url = bucket.upload(release, "public/faces")
        with Proxy(bucket.port) as proxy:
            traffic = _traffic(url, proxy, sum(path.stat().st_size for path in release.rglob("*.*")))
            proxy.delay = DELAY
            contenders = {
                "shardfeed": Contender(shardfeed, {"url": url, "port": proxy.port}),
                "shardfeed, local disk": Contender(shardfeed, {"url": str(release), "port": proxy.port}),
                "webdataset + Pillow": Contender(webdataset, {"port": proxy.port}),
            }
            found, ours = compare(contenders), compare(dict(list(contenders.items())[:2]), rounds=15)
    cpu = [f"{ours.median(name, 'seconds'):.2f}" for name in ("shardfeed, local disk", "shardfeed")]
    ratio = ours.ratio("shardfeed, local disk", "shardfeed", "seconds")
    own = [
        ["CPU seconds of shardfeed's processes", "local disk", "bucket", "local ÷ bucket"],
        ["that epoch", *cpu, f"{ratio:.2f}"],
    ]
    return "\n\n".join([found.table("faces, a cold epoch from a bucket"), markdown(own), traffic])


def shardfeed(url: str, port: int) -> Figures:
    import shardfeed as sf

    sampler, loader_type = sf.PKSampler(faces.P, faces.K, "samples", window="40MB"), sf.Loader  # imports torch
    with tempfile.TemporaryDirectory(dir=corpus.DATA) as tempfile.tempdir:  # so that the index is fetched too
        start, cpu = time.perf_counter(), cpu_seconds()
        data = sf.Dataset(url, storage_options=storage_options(port))
        with loader_type(data, sampler, sf.face_recipe(), workers=WORKERS) as loader:
            images = sum(len(batch["image"]) for batch in loader)
            return {"rate": images / (time.perf_counter() - start), "seconds": cpu_seconds() - cpu}


def webdataset(port: int) -> Figures:
    shards = sorted(corpus.release("faces").glob("shards/*.tar"))
    loader = faces.webdataset_loader([f"http://127.0.0.1:{port}/{BUCKET}/public/faces/shards/{s.name}" for s in shards])
    start = time.perf_counter()
    images = sum(len(batch[0]) for batch in loader)
    return {"rate": images / (time.perf_counter() - start)}


def _traffic(url: str, proxy: Proxy, size: int) -> str:
    """Four ranks, each with a cache of its own for a tenth of the data; then one with a cache that fits."""
    import shardfeed as sf

    sampler, ranks, usual = sf.PKSampler(8, 4, "samples", window=size // 12), [], tempfile.tempdir
    for rank in range(4):
        with tempfile.TemporaryDirectory(dir=corpus.DATA) as tempfile.tempdir:  # each rank as on a node of its own
            data = sf.Dataset(url, storage_options=proxy.options, cache=tempfile.tempdir, cache_size=size // 10)
            with sf.Loader(data, sampler, workers=WORKERS, rank=rank, world_size=4) as loader:
                ranks.append([(batch["key"], batch["identity"][::4].tolist()) for batch in loader])
    tempfile.tempdir = usual
    seen = {key for steps in ranks for keys, _ in steps for key in keys}
    repeats = sum(32 - len({i for _, identities in step for i in identities}) for step in zip(*ranks, strict=True))
    rows: list[list[object]] = [
        ["faces, p=8, k=4, 4 ranks, each caching a tenth", "an epoch"],
        ["bytes fetched ÷ the release's", f"{proxy.sent() / size:.3f}"],
        ["requests", proxy.requests()],
        ["distinct samples seen", f"{len(seen) / len(data):.2%}"],
        ["identities twice in a global step", repeats],
    ]
    with tempfile.TemporaryDirectory(dir=corpus.DATA) as cache:
        data = sf.Dataset(url, storage_options=proxy.options, cache=cache)
        with sf.Loader(data, sampler, workers=WORKERS) as loader:
            for _ in range(2):
                proxy.log.clear()
                sum(1 for _ in loader)
    return markdown([*rows, ["bytes fetched in a second epoch, if the cache fits", proxy.sent()]])
