"""Tables as people save them give the release that a clean one does."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardfeed as sf
from tests.sources import jpeg, write_files

ROWS = [
    {"path": "img/a.jpg", "identity": "007", "age": 31, "score": 0.5},
    {"path": "img/é.jpg", "identity": "Zoë", "age": None, "score": 1250.25},
    {"path": "img/c.jpg", "identity": "007", "age": 8, "score": -2.0},
]
CLEAN = "path,identity,age,score\nimg/a.jpg,007,31,0.5\nimg/é.jpg,Zoë,,1250.25\nimg/c.jpg,007,8,-2\n"
SAVED = {
    "semicolons": CLEAN.replace(",", ";").replace("0.5", "0,5").replace("1250.25", "1.250,25"),
    "tabs": CLEAN.replace(",", "\t"),
    "a BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "letter case": CLEAN.replace("path,identity,age", " Path ,IDENTITY,Age"),
    "empty rows": CLEAN.replace("\n", "\n,,,\n\n"),
    "a title": "Photos of March,,,\n\n" + CLEAN,
    "backslashes": CLEAN.replace("img/", ".\\img\\"),
    "floats for integers": CLEAN.replace(",31,", ",31.0,").replace("Zoë,,", "Zoë,NA,"),
    "thousands": CLEAN.replace("1250.25", '"1,250.25"'),
    "JSON Lines": "\n\n".join(map(json.dumps, ROWS)),
}


@pytest.fixture
def convert(tmp_path):
    write_files(tmp_path / "in", {row["path"]: jpeg(n) for n, row in enumerate(ROWS)})

    def convert(content, name="table.csv", **options):
        write_files(tmp_path / "in", {name: content})
        sf.convert(tmp_path / "in" / name, tmp_path / "out", overwrite=True, **options)
        return sf.Dataset(tmp_path / "out")

    return convert


def test_columns_land_in_the_index(convert):
    data = convert(CLEAN)
    rows, names = data.index.sort_by("key").to_pylist(), data.identities["name"].to_pylist()
    assert [(r["source_key"], names[r["label"]], r["age"], r["score"]) for r in rows] == [(*r.values(),) for r in ROWS]


@pytest.mark.parametrize("how", SAVED)
def test_other_ways_to_save_it_give_the_same_release(convert, how):
    assert convert(SAVED[how]).release_id == convert(CLEAN).release_id


def test_parquet_gives_the_same_release(convert):
    file = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(ROWS), file)
    assert convert(file.getvalue().to_pybytes(), "table.parquet").release_id == convert(CLEAN).release_id


def test_columns_and_the_root_can_be_named(convert, tmp_path):
    options = {"path_column": "Photo", "identity_from": "who", "image_root": tmp_path / "in/img"}
    data = convert("Photo,Who,label\na.jpg,12,x\nc.jpg,5,y\n", **options)
    assert data.index.sort_by("key").select(["identity", "table_label"]).to_pydict() == {
        "identity": [12, 5],
        "table_label": ["x", "y"],
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('path,size_kb\nimg/a.jpg,"1,234"\n', "'1,234'"),
        ("file,image\nimg/a.jpg,img/c.jpg\n", "--path-column"),
        ("path,label,class\nimg/a.jpg,1,2\n", "--identity-from"),
        ("img/a.jpg,1\n", "no header"),
        ("path,Age,age\nimg/a.jpg,1,2\n", "two columns"),
        ("path\nother/a.jpg\n", "--image-root"),
        ("path\nimg/a.jpg\nimg/gone.jpg\n", "img/gone.jpg: there is no such file"),
        ("path,name\nimg/a.jpg,Li\nimg/c.jpg,Smith, John\n", "line 3: it has 3 cells"),
        ('{"path": "img/a.jpg"}\n{"path": \n', "line 2: the JSON is not valid"),
    ],
)
def test_ambiguity_and_damage_are_named(convert, content, message):
    with pytest.raises(sf.ShardfeedError, match=message):
        convert(content)
