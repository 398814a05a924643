"""Each refusal of a source names a remedy, which is taken from the message as it is printed, and converts."""

import gzip
import os
import re
import shlex
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardfeed as sf
from tests.observe import command
from tests.sources import (
    encoded,
    jpeg,
    picture,
    plain_records,
    write_files,
    write_lmdb,
    write_recordio,
    write_tar,
    write_zip,
)

A, B, MASK = jpeg(0, 8), jpeg(1, 8), encoded(np.eye(8, dtype=np.uint8), "PNG")
PETS = {"cat/0.jpg": A, "dog/0.jpg": B}
SPLITS = {"train/ant/0.jpg": A, "train/bee/0.jpg": A, "train/cat/0.jpg": A, "val/ant/0.jpg": B, "val/cat/0.jpg": B}
VOC = {"JPEGImages/0.jpg": A, "SegmentationClass/0.png": MASK}
RUSSIAN = "Кошка сидит на окне и смотрит на улицу"
FLAG = r"--[a-z-]+ (?:'[^']*'|[^\s,;]*[^\s,;.])"


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def within(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def write(files):
    """A dict stands for an archive of these members, and a list for the rows of a Parquet file."""
    for name, content in files.items():
        if isinstance(content, dict):
            (write_zip if name.endswith(".zip") else write_tar)(Path(name), content)
        elif isinstance(content, list):
            Path(name).parent.mkdir(exist_ok=True)
            pq.write_table(pa.Table.from_pylist(content), name)
        else:
            write_files(Path(), {name: content})


def samples_from(line):
    return command(*shlex.split(line), "--workers", 0, "--json")["samples"]


def refusal_of(line):
    with pytest.raises(sf.ShardfeedError) as raised:
        samples_from(line)
    return str(raised.value)


# The files, the command, and the number of samples after each flag that the message names.
ADDING_FLAGS = {
    "a second copy of the splits": (
        {"a.zip": {f"{top}{split}/{name}": A for top in ("x/", "x/x/") for split in ("train", "val") for name in PETS}},
        "convert a.zip --split all",
        {"--ignore": 4},
    ),
    "masks among the splits": (
        {f"in/{split}/{name}": A for split in ("train", "test", "ground_truth") for name in PETS},
        "convert in --split all",
        {"--ignore": 4},
    ),
    "a stray file": (within("in", PETS | {"cat/my [notes].xml": "<a/>"}), "convert in", {"--ignore": 2, "--kind": 3}),
    "a JSON alone": ({"in/0.jpg": A, "in/coco.json": "{}"}, "convert in", {"--ignore": 1, "--kind": 2}),
    "many strays": (
        within("in", PETS | {f"boxes/{n}.{end}": "1" for n in range(30) for end in ("xml", "mat")}),
        "convert in",
        {"--ignore": 2},
    ),
    "a stray in a tar": (
        {"a.tar": {"./0.jpg": A, "./1.jpg": B, "./a.v2.csv": "1"}},
        "convert a.tar",
        {"--ignore": 2, "--kind": 3},
    ),
    "a stray in a shard": ({"a.tar": PETS | {"labels.json": "{}"}}, "index a.tar", {"--ignore": 2}),
    "a stray in a zip": ({"a.zip": PETS | {"labels": "1"}}, "convert a.zip", {"--ignore": 2}),
    "a tar of labels": ({"in/a.tar": PETS, "in/b.tar": {"0.xml": "1", "1.xml": "1"}}, "convert in", {"--ignore": 2}),
    "a table beside tars": ({"in/a.tar": PETS, "in/labels.csv": "1"}, "convert in", {"--ignore": 2}),
    "tars at two depths": ({"in/a.tar": PETS, "in/old/b.tar": PETS}, "convert in", {"--ignore": 2}),
    "tars and images": (
        {"in/a.tar": PETS, "in/0.jpg": A},
        "convert in",
        {"--format webdataset": 2, "--format folder": 1},
    ),
    "a caption alone": (
        within("in", {"0.jpg": A, "0.txt": "a", "1.txt": "b"}),
        "convert in",
        {"--ignore": 1, "--kind": 2, "--on-error": 1},
    ),
    "a loose image": (
        within("in", PETS | {"cover.jpg": A, "cover.txt": "a"}),
        "convert in",
        {"--ignore": 2, "--identity-from folder": 3, "--identity-from none": 3},
    ),
    "loose images": (
        {"a.tar": within("./set", PETS | {f"{n}.jpg": A for n in range(5)})},
        "convert a.tar",
        {"--ignore": 2},
    ),
    "parts": (
        {"in/part1/0.jpg": A, "in/part2/0.jpg": B},
        "convert in",
        {"--identity-from folder": 2, "--identity-from none": 2},
    ),
    "fields or classes": (within("in", VOC), "convert in", {"--identity-from": 2}),
    "splits": (
        within("in", SPLITS),
        "convert in",
        {"--split all": 5, "--split train": 3, "--split val": 2, "--identity-from": 5},
    ),
    "a lacking class": (within("in", SPLITS), "convert in/val", {"--labels": 2}),
    "letter case": ({"0.jpg": A, "t.csv": "path,label\n0.jpg,Cat\n0.jpg,cat"}, "convert t.csv", {"--labels": 2}),
    "dots": ({"a.tar": {"a.0.jpg": A, "a.1.jpg": B}}, "index a.tar", {"--dotted-names keys": 2, "--dotted-names f": 1}),
    "other metadata": (within("in", PETS | {"metadata.csv": "a,b\n1,2"}), "convert in", {"--ignore": 2}),
    "metadata in a shard": ({"a.tar": PETS | {"metadata.csv": "file_name\ncat/0.jpg"}}, "index a.tar", {"--ignore": 2}),
    "a binary cls": (
        {"a.tar": {"0.jpg": A, "0.cls": b"\0\0\0\1"}},
        "convert a.tar",
        {"--identity-from": 1},
    ),
    "other names": ({"lo/0001x4.png": A, "hi/0001.png": B}, "convert lr=lo hr=hi", {"--match": 1}),
    "a caption's encoding": ({"in/0.jpg": A, "in/0.txt": RUSSIAN.encode("cp1251")}, "convert in", {"--encoding": 1}),
    "a table's encoding": (
        {"0.jpg": A, "t.csv": f"path,text\n0.jpg,{RUSSIAN}".encode("cp1251")},
        "convert t.csv",
        {"--encoding": 1},
    ),
    "ids of another folder": ({"train/a1.jpg": A, "t.csv": "id,label\na1,0"}, "convert t.csv", {"--image-root": 1}),
    "a leading slash": ({"set/a/0.jpg": A, "t.txt": "/a/0.jpg 0"}, "convert t.txt", {"--image-root": 1}),
    "a wrong root": ({"set/a/0.jpg": A, "t.txt": "a/0.jpg"}, "convert t.txt --image-root set/a", {"--image-root /": 1}),
    "a list of another name": ({"0.jpg": A, "t.flist": "0.jpg"}, "convert t.flist", {"--format": 1}),
    "a misspelt column": (
        {"a.tar": {"0.jpg": A, "0.json": '{"a": 1}'}},
        "convert a.tar --columns b",
        {"--columns all": 1},
    ),
    "few samples": (within("in", PETS), "convert in --min-samples 3", {"--min-samples": 2}),
}


@pytest.mark.parametrize(("files", "line", "results"), ADDING_FLAGS.values(), ids=ADDING_FLAGS)
def test_the_flags_that_a_refusal_names_convert(files, line, results):
    write(files)
    for number, (start, samples) in enumerate(results.items()):
        message = refusal_of(f"{line} out{number}").replace("--min-samples to", "--min-samples")
        flags = [flag for flag in re.findall(FLAG, message) if flag.startswith(start)]
        assert flags, message
        flags += ["--overwrite"] if "add --overwrite" in message else []
        same_without_flag = line.removesuffix(" --columns b")
        assert samples_from(f"{same_without_flag} out{number} {' '.join(flags)}") == samples


# The files, the command, words of the message, and the command that follows them.
CHANGING_THE_COMMAND = {
    "no splits": (within("in", PETS), "convert in --split val", "Leave it out", "convert in"),
    "another split": (within("in", SPLITS), "convert in --split test", "has 'train', 'val'", "convert in --split val"),
    "the whole": (
        within("in", SPLITS),
        "convert in/val",
        "in as the source, with --split val",
        "convert in --split val",
    ),
    "all classes": (
        within("in", SPLITS) | {"all.txt": "ant\nbee\ncat"},
        "convert in/val",
        "or with a file that has all classes",
        "convert in/val --classes-from all.txt",
    ),
    "a short list": (
        within("in", PETS) | {"few.txt": "cat", "all.txt": "cat\ndog"},
        "convert in --classes-from few.txt",
        "Give a file that lists all classes",
        "convert in --classes-from all.txt",
    ),
    "fields": (
        within("in", VOC),
        "convert in",
        "image=in/JPEGImages mask=in/SegmentationClass",
        "convert image=in/JPEGImages mask=in/SegmentationClass",
    ),
    "a list among images": (
        within("in", PETS | {"list.txt": "cat/0.jpg 1"}),
        "convert in",
        "If 'list.txt' lists the images, name it as the source",
        "convert in/list.txt",
    ),
    "an archive among images": (
        {"in/0.jpg": A, "in/more.zip": PETS},
        "convert in",
        "name it as the",
        "convert in/more.zip",
    ),
    "two depths": (
        {"in/a.tar": PETS, "in/old/b.tar": PETS},
        "convert in",
        "'in/{*,*/*}.tar'",
        "convert 'in/{*,*/*}.tar'",
    ),
    "masks in metadata": (
        within("in", {"0.jpg": A, "m/0.png": MASK, "metadata.csv": "file_name,mask_file_name\n0.jpg,m/0.png"}),
        "convert in",
        "Name that file as the source, with --kind mask_file_name=mask",
        "convert in/metadata.csv --kind mask_file_name=mask",
    ),
    "one image": ({"in/0.jpg": A}, "convert in/0.jpg", "Name the folder", "convert in"),
    "a useless option": (within("in", PETS), "convert in --resolutions 8", "Leave it out", "convert in"),
    "a useless match": (within("in", PETS), "convert in --match x", "Leave it out", "convert in"),
    "no classes": ({"in/0.jpg": A}, "convert in --labels identity", "Leave it out", "convert in"),
    "huge numbers": ({f"in/{10**9}/0.jpg": A}, "convert in --labels identity", "Leave it out", "convert in"),
    "7 and 007": (
        {"in/7/0.jpg": A, "in/007/0.jpg": A},
        "convert in --labels identity",
        "rank",
        "convert in --labels rank",
    ),
    "a wide match": (
        {"a/1_left.png": A, "b/1_color.png": A, "b/1_ids.png": A},
        r"convert a=a b=b --match '\d'",
        "with --ignore",
        r"convert a=a b=b --match '\d' --ignore '*_color.png'",
    ),
    "an unusual header": (
        {"0.jpg": A, "t.csv": "photo,age\n0.jpg,3"},
        "convert t.csv",
        "--path-column",
        "convert t.csv --path-column photo",
    ),
    "a list of ids": (
        {"set/a1.jpg": A, "t.txt": "a1 1"},
        "convert t.txt",
        "name the images' folder with --image-root",
        "convert t.txt --image-root set",
    ),
    "two identities": (
        {"0.jpg": A, "t.csv": "path,label,person\n0.jpg,3,Ana"},
        "convert t.csv",
        "Say which is meant with --identity-from",
        "convert t.csv --identity-from person",
    ),
    "a parquet's column": (
        {"t.parquet": [{"photo": "0.jpg"}], "0.jpg": A},
        "convert t.parquet",
        "Name it with --path-column",
        "convert t.parquet --path-column photo",
    ),
    "a folder with a table of paths": (
        {"in/t.parquet": [{"path": "../0.jpg"}], "0.jpg": A},
        "convert in",
        "Name a table of their paths by itself",
        "convert in/t.parquet",
    ),
    "members apart": (
        {"a.tar": {"0.jpg": A, "1.jpg": B, "0.txt": "a", "1.txt": "b"}},
        "index a.tar",
        "Repack it with `shardfeed convert`",
        "convert a.tar",
    ),
    "a shard's encoding": (
        {"a.tar": {"0.jpg": A, "0.txt": RUSSIAN.encode("cp1251")}},
        "index a.tar",
        "`shardfeed convert --encoding`",
        "convert a.tar --encoding cp1251",
    ),
    "a wrong encoding": (
        {"in/0.jpg": A, "in/0.txt": RUSSIAN.encode("cp1251")},
        "convert in --encoding utf-8",
        "name the right encoding",
        "convert in --encoding cp1251",
    ),
    "a large image": ({"in/0.jpg": A}, "convert in --max-pixels 9", "raise --max-pixels", "convert in --max-pixels 64"),
    "deep JSON": (
        {"in/0.jpg": A, "in/0.json": "[[[1]]]"},
        "convert in --max-nesting 2",
        "raise --max-nesting",
        "convert in --max-nesting 3",
    ),
    "a crop of nothing": (
        {"in/0.jpg": A},
        "convert in --square",
        "as in --resize 64",
        "convert in --square --resize 64",
    ),
    "no braces": ({"0.tar": PETS}, "convert '{0..0.tar'", "braces are not balanced", "convert '{0..0}.tar'"),
    "a compressed shard": ({"a.zip": PETS}, "index a.zip", "Repack it with `shardfeed convert`", "convert a.zip"),
    "no such member": ({"a.tar": PETS}, "convert a.tar --identity-from who", "Check --identity-from", "convert a.tar"),
    "a pattern of nothing": (
        within("in", PETS),
        "convert in --pattern '(?P<n>x)'",
        "such as 'cat/0.jpg', 'dog/0.jpg'. Correct it",
        "convert in --pattern '(?P<n>0)'",
    ),
    "a match of nothing": (
        within("in", PETS),
        "convert a=in b=in --match x",
        "Correct it",
        "convert a=in b=in --match 0",
    ),
    "two ways to labels": (
        within("in", PETS) | {"all.txt": "cat\ndog"},
        "convert in --labels rank --classes-from all.txt",
        "Leave one out",
        "convert in --classes-from all.txt",
    ),
    "other columns": (
        {"in/0.parquet": [{"image": A, "a": 1}], "in/1.parquet": [{"image": A, "a": "x"}]},
        "convert in",
        "Convert each by itself",
        "convert in/1.parquet",
    ),
    "a large file": ({"a.zip": PETS}, "convert a.zip --max-record-size 99", "raise --max-record-size", "convert a.zip"),
}


@pytest.mark.parametrize(("files", "line", "words", "remedy"), CHANGING_THE_COMMAND.values(), ids=CHANGING_THE_COMMAND)
def test_the_change_that_a_refusal_asks_for_converts(files, line, words, remedy):
    write(files)
    assert words in refusal_of(f"{line} out")
    assert samples_from(f"{remedy} out")


# A table, words of the message, and the table as it asks for it.
CHANGING_THE_TABLE = {
    "a doubtful number": ("path;a\n0.jpg;1,234", "commas between cells, decimal points", "path,a\n0.jpg,1.234"),
    "a column twice": ("path,a,A\n0.jpg,1,2", "Rename one", "path,a,b\n0.jpg,1,2"),
    "two headers": ("x,y\npath,a\n0.jpg,1", "Remove one", "path,a\n0.jpg,1"),
    "a quotation mark": ('path,a\n0.jpg,"5 inch', "Check its quotation marks", "path,a\n0.jpg,5 inch"),
    "half an array": ('[{"path": "0.jpg"}', "not valid JSON", '[{"path": "0.jpg"}]'),
    "a workbook": (b"PK\x03\x04", "save it as CSV", "path\n0.jpg"),
    "two images of a name": ("id\n0", "add the extension", "id\n0.jpg"),
    "letter case": ("path,label\n0.jpg,Cat\n0.jpg,cat", "spell them alike", "path,label\n0.jpg,cat\n0.jpg,cat"),
}


@pytest.mark.parametrize(("table", "words", "corrected"), CHANGING_THE_TABLE.values(), ids=CHANGING_THE_TABLE)
def test_the_table_that_a_refusal_asks_for_converts(table, words, corrected):
    write({"0.jpg": A, "0.png": MASK, "t.csv": table})
    assert words in refusal_of("convert t.csv out")
    write({"t.csv": corrected})
    assert samples_from("convert t.csv out")


@pytest.mark.parametrize("line", ["convert 'my pets/' 'my out/'", "convert a=in b=in out", "index a.tar out"])
def test_the_commands_for_splits_run_as_printed(line):
    write(within("my pets", SPLITS) | within("in", SPLITS) | {"a.tar": SPLITS})
    commands = re.findall("(?m)^  shardfeed (.*)", refusal_of(line))
    assert list(map(samples_from, commands)) == [3, 2]


def test_an_encoding_that_is_named_late_needs_no_overwrite():
    write({f"in/{n:02d}.jpg": jpeg(n) for n in range(30)} | {"in/29.txt": RUSSIAN.encode("cp1251")})
    line = "convert in out --shard-size 8kB"
    assert "pass --encoding cp1251" in refusal_of(line)
    assert samples_from(f"{line} --encoding cp1251") == 30
    assert RUSSIAN in [sample.get("txt") for sample in sf.Dataset("out")]


def test_a_zips_names_in_another_encoding():
    write({"a.zip": {"cafX/0.jpg": A, "bar/0.jpg": B}})
    Path("a.zip").write_bytes(Path("a.zip").read_bytes().replace(b"cafX", "café".encode("cp437")))
    [flag] = re.findall(FLAG, refusal_of("convert a.zip out"))
    samples_from(f"convert a.zip out {flag}")
    assert sf.Dataset("out").identities["name"].to_pylist() == ["bar", "café"]


def test_what_must_be_unpacked_converts_once_it_is():
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("0.jpg", A)
    write({"t.csv.gz": gzip.compress(b"in/0.jpg")})
    assert "Unpack it" in refusal_of("convert a.zip out") and "Unpack it" in refusal_of("convert t.csv.gz out")
    shutil.unpack_archive("a.zip", "in")
    Path("t.csv").write_bytes(gzip.decompress(Path("t.csv.gz").read_bytes()))
    assert samples_from("convert in out") == samples_from("convert t.csv listed") == 1


def test_a_list_of_classes_converts_once_it_is_utf8():
    write({"a.tar": {"0.jpg": A, "0.cls": RUSSIAN}, "classes.txt": RUSSIAN.encode("cp1251")})
    assert "Save it as UTF-8" in refusal_of(line := "index a.tar out --classes-from classes.txt")
    write({"classes.txt": RUSSIAN})
    assert samples_from(line) == 1


def test_one_of_several_databases_converts_once_it_is_named():
    shutil.copy(write_recordio(Path("recs"), plain_records(3), index=False) / "train.rec", "recs/more.rec")
    os.mkdir("bases")
    for name in ("a.lmdb", "b.lmdb"):
        write_lmdb(Path("bases", name), {"0": A})
    for folder in ("recs", "bases"):
        name = re.search("'(.*?)'.*Name the one to convert", refusal_of(f"convert {folder} {folder}-out"))[1]
        assert samples_from(f"convert {folder}/{name} {folder}-out")


def test_records_convert_once_a_foreign_index_is_moved_away():
    (write_recordio(Path("in"), plain_records(3)) / "train.idx").write_text("0\t7\n")
    assert "Move it away" in refusal_of("convert in out")
    os.remove("in/train.idx")
    assert samples_from("convert in out") == 3


@pytest.mark.parametrize("pair", [("train", "train_masks"), ("val", "valannot"), ("a/low", "a/high")], ids=str)
def test_folders_of_counterparts_convert_as_the_fields_that_the_message_names(pair):
    png = encoded(picture(0) if "a/low" in pair else np.eye(8, dtype="uint8"), "PNG")
    write({f"in/{folder}/{number}.png": png for folder in pair for number in "12"})
    sources = re.search(r"give the source as (\S+ \S+)\. ", refusal_of("convert in out"))[1]
    assert samples_from(f"convert {sources} out") == 2


@pytest.mark.newest
def test_a_saved_arrow_folder_converts_as_parquet():
    import datasets

    rows = datasets.Dataset.from_dict(
        {"image": [{"bytes": A, "path": "0.jpg"}]}, datasets.Features(image=datasets.Image())
    )
    rows.save_to_disk("saved")
    assert "save it with to_parquet" in refusal_of("convert saved out")
    datasets.load_from_disk("saved").to_parquet("saved.parquet")
    assert samples_from("convert saved.parquet out") == 1


@pytest.mark.parametrize(
    ("images", "masks", "split"),
    [
        ("images", "annotations/trimaps", ""),
        ("{}/images", "{}/masks", "--split val"),
        ("images/{}", "annotations/{}", "--split val"),
    ],
)
def test_the_sources_that_are_named_for_fields_pair(images, masks, split):
    for name in ("train", "val"):
        write({f"in/{images.format(name)}/{name}.jpg": A, f"in/{masks.format(name)}/{name}.png": MASK})
    message = refusal_of(f"convert in out {split}")
    sources, without = re.search(r"give the source as (.*?)(, without --split)?\. If", message).groups()
    assert samples_from(f"convert {sources} out {'' if without else split}") == (1 if split else 2)
    assert sf.Dataset("out").fields["mask"] == "mask"
