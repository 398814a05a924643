"""Training without labels: cluster the embeddings before each epoch, and draw PK batches from the clusters.

python examples/pseudo_labels.py RELEASE --clusters 500
"""

import argparse

import torch
from torch import nn
from train_faces import SIZE, embedding_model, triplet_loss

import shardfeed as sf


@torch.no_grad()
def embed(model: nn.Module, loader: sf.Loader) -> torch.Tensor:
    bank = torch.empty(len(loader.data), 64)
    for batch in loader:
        bank[batch["row"]] = model(batch["image"])
    return nn.functional.normalize(bank - bank.mean(0))


def cluster(embeddings: torch.Tensor, count: int) -> torch.Tensor:
    """Spherical k-means. The tenth of the samples that lie furthest from their centres get -1, for no label."""
    centres = embeddings[torch.randperm(len(embeddings))[:count]]
    for _ in range(10):
        closeness, clusters = (embeddings @ centres.T).max(1)
        centres = nn.functional.normalize(torch.zeros_like(centres).index_add_(0, clusters, embeddings))
    return clusters.masked_fill(closeness < closeness.quantile(0.1), -1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("release")
    parser.add_argument("--clusters", type=int, default=100)
    parser.add_argument("--epochs", type=int, default=20)
    options = parser.parse_args()

    data = sf.Dataset(options.release)
    plain = sf.Loader(data, sf.SequentialSampler(256), sf.face_recipe(train=False, size=SIZE), columns="row")
    torch.manual_seed(0)
    model = embedding_model()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

    def clustered() -> sf.Dataset:
        return data.with_labels(cluster(embed(model, plain), options.clusters))

    loader = sf.Loader(clustered(), sf.PKSampler(p=16, k=4, batches=20), sf.face_recipe(augment=True, size=SIZE))
    for epoch in range(options.epochs):
        losses = []
        for batch in loader:
            optimizer.zero_grad()
            torch.autograd.backward(loss := triplet_loss(model(batch["image"]), batch["label"]))
            optimizer.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {sum(losses) / len(losses):.3f}, {loader.data.num_classes} clusters")
        loader.data = clustered()  # the workers stay


if __name__ == "__main__":
    main()
