"""What lanes ask of the loader, any sampler can ask."""

import numpy as np
import torch

import shardfeed as sf
from shardfeed.samplers.plan import Layout, Plan, Step


class WithPrevious(Plan):
    def step(self, number, rank, world_size):
        rows, places = self.rows[number], np.arange(4)
        layout = Layout(places, places // 2, shape=(2, 2), blank=places == 3, hidden=frozenset({"previous"}))
        return Step(rows, layout, reads={"previous": ("image", rows - 1)})


class Pairs:
    def plan(self, columns, seed, epoch, world_size):
        return WithPrevious(columns, np.arange(1, 9).reshape(2, 4))

    def settings(self, world_size):
        return {}


def test_a_sampler_can_pad_fold_and_read_other_rows_for_the_stages(faces):
    def keep(batch, random):
        return batch | {"before": np.array([image.sum() for image in batch["previous"]], np.int64)}

    batch = next(iter(sf.Loader(faces, Pairs(), [sf.Decode(), keep], workers=0)))
    expected = torch.stack([faces[1]["image"], faces[2]["image"], faces[3]["image"], 0 * faces[4]["image"]])
    assert torch.equal(batch["image"], expected.unflatten(0, (2, 2))) and "previous" not in batch
    assert batch["before"].flatten().tolist() == [faces[row]["image"].sum() for row in range(4)]
