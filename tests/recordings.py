"""Event recordings in RVT's layout, with none of shardfeed's code.

Channel 0 is filled with the frame's number plus one, channel 1 with the recording's plus one. Channel 2 shows the
frame's box.
"""

import h5py
import hdf5plugin
import numpy as np

HEIGHT, WIDTH, START = 48, 64, 2**40 + 1  # a float32 cannot hold such times
REPRESENTATION = "event_representations_v2/stacked_histogram_dt=50_nbins=10"
# Each recording's frames, and which are labelled. The first is the worked example of LEOD's segments.
LABELS = [(34, [7, 9, 14, 25, 30]), (40, range(1, 40, 3)), (12, [0, 11]), (23, [20]), (30, range(4, 28, 2))]
_ROW = [("t", "<u8"), *((name, "<f4") for name in "xywh"), ("class_id", "u1"), ("class_confidence", "<f4")]


def box(frame):
    """x, y, w and h, where x + w is the last column inside."""
    return 14 + frame % 16, 12 + frame % 7, 12, 9


def frames_of(number, count):
    frames = np.zeros((count, 20, HEIGHT, WIDTH), np.uint8)
    for frame in range(count):
        x, y, w, h = box(frame)
        frames[frame, 0], frames[frame, 1], frames[frame, 2, y : y + h + 1, x : x + w + 1] = frame + 1, number + 1, 9
    return frames


def write_recording(folder, number, count, labelled, half=False, frames=None, boxes=None):
    (folder / REPRESENTATION).mkdir(parents=True, exist_ok=True)
    frames = frames_of(number, count) if frames is None else frames
    with h5py.File(folder / REPRESENTATION / f"event_representations{'_ds2_nearest' * half}.h5", "w") as file:
        blosc = hdf5plugin.Blosc("zstd", 1, hdf5plugin.Blosc.SHUFFLE)
        file.create_dataset("data", data=frames, chunks=(1, *frames.shape[1:]), **blosc)
    np.save(folder / REPRESENTATION / "timestamps_us.npy", START + np.arange(count) * 50_000)
    np.save(folder / REPRESENTATION / "objframe_idx_2_repr_idx.npy", np.array(labelled, np.int64))
    boxes = boxes or [[np.multiply(box(frame), 1 + half)] for frame in labelled]
    rows = [
        (START + frame * 50_000, *each, number % 2, 0.75)
        for frame, own in zip(labelled, boxes, strict=True)
        for each in own
    ]
    firsts = np.cumsum([0, *map(len, boxes)])[:-1]
    (folder / "labels_v2").mkdir(exist_ok=True)
    np.savez(folder / "labels_v2/labels.npz", labels=np.array(rows, _ROW), objframe_idx_2_label_idx=firsts)
    return folder
