"""One rank of an Accelerate job, which saves at step 8 and then does the rest twice: straight on, and restored."""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from accelerate import Accelerator

import shardfeed as sf
from tests.ecosystem.batches import STEPS, loader, marks

data, folder = sf.Dataset(sys.argv[1]), Path(sys.argv[2])
train = loader(data, ranks=2)  # before torch.distributed is started
accelerator = Accelerator(cpu=True)
model = torch.nn.Linear(3, 24)
model, optimizer, train = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1, 0.9), train)
accelerator.register_for_checkpointing(train)


def fit():
    seen = []
    for epoch in range(train.epoch, 3):
        train.set_epoch(epoch)
        for batch in train:
            seen.append(marks(batch))
            optimizer.zero_grad()
            accelerator.backward(torch.nn.functional.cross_entropy(model(batch["image"].mean((2, 3))), batch["label"]))
            optimizer.step()
            if epoch * STEPS + batch.step + 1 == 8:
                accelerator.save_state(folder / "accelerate")
                dcp.save({"loader": train}, checkpoint_id=folder / "dcp")
    return seen, accelerator.unwrap_model(model).weight.tolist()


notes = {"length": len(train), "through": fit()}
accelerator.load_state(folder / "accelerate")
notes["resumed"] = fit()

fresh = loader(data, ranks=2)
dcp.load({"loader": fresh}, checkpoint_id=folder / "dcp")
notes["resumed by dcp"] = [marks(batch) for batch in fresh]

validation = accelerator.prepare(sf.Loader(data, sf.SequentialSampler(16), workers=0))
gathered = [accelerator.gather((batch["label"], batch["valid"])) for batch in validation]
notes["labels"] = torch.cat([labels[valid] for labels, valid in gathered]).tolist()
(folder / f"{accelerator.process_index}.json").write_text(json.dumps(notes))
accelerator.wait_for_everyone()
accelerator.end_training()
os._exit(0)  # gloo's thread may still be freeing the gathered tensors, which aborts a Python that is exiting
