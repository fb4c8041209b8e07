"""Box files, as people, spreadsheets and other tools save them."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import poolkit as pk
from support import needs

BOXES = [[0, 1.5, 2, 30, 20.25], [0, 10, 10, 50, 39]]
WHOLE = [[0, 50, 50, 70, 70], [0, 10, 10, 30, 20]]
SIZED = [[1.5, 2, 28.5, 18.25], [10, 10, 40, 29]]
COCO = {
    "images": [{"id": 7, "file_name": "val/photo.jpg"}, {"id": 8, "file_name": "other.jpg"}],
    "annotations": [{"image_id": i, "bbox": box} for i, box in ((7, SIZED[0]), (8, [1] * 4), (7, SIZED[1]))],
}
FILES = {
    "plain.csv": "0,1.5,2,30,20.25\n0,10,10,50,39\n",
    "bom.CSV": "\ufeffx1,y1,x2,y2\r\n1.5,2,30,20.25\r\n\r\n10,10,50,39",
    "german.csv": "Boxen vom 3. Mai;;;\n\nx1;y1;x2;y2\n1,5;2;30;20,25\n10;10;50;39\n;;;\n",
    "titled.csv": 'My boxes\n"1,5",2,30,"20,25"\n10,10,50,39\n',
    "named.tsv": "label\tY min\tX min\tY max\tX max\ncat\t2\t1.5\t20.25\t30\ndog\t10\t10\t39\t50\n",
    "sizes.txt": "x y w h\n1.5  2 28.5 18.25\n10 10 40 29\n",
    "savetxt.txt": "# x y width height\n# by a script\n1.5 2 28.5 18.25\n# 1 2 3 4\n1e1 10 40 29\n",
    "centres.csv": "#,cx,cy,w,h\n1,15.75,11.125,28.5,18.25\n2,30,24.5,40,29\n",
    "labels.csv": "name,x1,y1,x2,y2\n#1 Größe,1.5,2,30,20.25\n#2 dog,10,10,50,39\nTotal:,11.5,12,80,59.25\n",
    "pascal.csv": "filename,width,height,xmin,ymin,xmax,ymax\n"
    "photo.jpg,9,9,1.5,2,30,20.25\nb.jpg,9,9,1,1,2,2\nphoto.jpg,9,9,10,10,50,39\n",
    "lists.json": json.dumps({"boxes": BOXES}),
    "objects.json": json.dumps([dict(zip(["x1", "y1", "x2", "y2"], box[1:], strict=True)) for box in BOXES]),
    "coco.json": json.dumps(COCO),
}


@pytest.fixture
def read(tmp_path):
    boxes = needs.module("poolkit.cli.boxes")

    def read(content, box_format=None, name="boxes.csv", count=1, scale=1):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return boxes.read(tmp_path / name, boxes.Subject("photo.png", count, 100, 200, scale), box_format)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", FILES)
def test_each_file_gives_the_same_boxes(read, name, encoding):
    text = FILES[name] if encoding == "utf-8" else FILES[name].lstrip("\ufeff")
    assert read(text.encode(encoding), name=name).tolist() == BOXES


@pytest.mark.parametrize(
    "text",
    [
        "# x,y,width,height\n50,50,20,20\n10,10,20,10\n",
        " ,Label,X,Y,BX,BY,Width,Height\n1,a,60.5,60,50,50,20,20\n2,b,20,15,10,10,20,10\n"
        "3,Mean,1,1,1,1,1,1\n4,SD,1,1,1,1,1,1\n5,Min,1,1,1,1,1,1\n6,Max,1,1,1,1,1,1\n",
        "Index,Name,Type,X,Y,Width,Height\n0,Max,Rectangle,50,50,20,20\n1,b,Oval,10,10,20,10\n",
        ",label,bbox-0,bbox-1,bbox-2,bbox-3\n0,1,50,50,70,70\n1,2,10,10,20,30\n",
    ],
)
def test_other_tools_columns(read, text):
    assert read(text).tolist() == WHOLE


@pytest.mark.parametrize("number", ["1,300.25", "1.300,25", "1\xa0300,25", "1'300.25"])
def test_thousands_that_are_beyond_doubt(read, number):
    assert read(f"1;2;{number};4").tolist() == [[0, 1, 2, 1300.25, 4]]


def test_imagej_regions_and_slices(read, tmp_path):
    roifile = needs.module("roifile")
    regions = [roifile.ImagejRoi(left=a, top=b, right=c, bottom=d, name=str(a)) for _, a, b, c, d in WHOLE]
    roifile.roiwrite(tmp_path / "RoiSet.zip", regions)
    assert read(None, name="RoiSet.zip").tolist() == WHOLE
    assert read("BX,BY,Width,Height,Slice\n1,2,3,4,2\n", count=3).tolist() == [[1, 1, 2, 4, 6]]


def test_formats_that_the_option_names(read):
    for text in ("3 0.4 0.4 0.4 0.2", "3 0.4 0.4 0.4 0.2 0.9", "class,x,y,w,h\n3,0.4,0.4,0.4,0.2"):
        assert_allclose(read(text, "yolo"), [[0, 40, 30, 120, 50]])
    assert read("50,50,20,20\n10,10,20,10", "xywh").tolist() == WHOLE
    assert read("50,50,20,20", "xyxy").tolist() == [[0, 50, 50, 20, 20]]
    assert read("0.25,0.25,0.5,1", scale=100).tolist() == [[0, 0.25, 0.25, 0.5, 1]]


@pytest.mark.parametrize(
    ("text", "box_format", "cause"),
    [
        ("1,5,2,30,20,25\n", None, "6 columns"),
        ("1,2,3,4\n1,2,x,4\n", None, "line 2"),
        ("1,2,3,x\n1,2,3,4\n", None, "line 1"),
        ("a,b,c,d\n1,2,3,4\n", None, "header must name"),
        ("x1,y1,x2,y2\n1,5,2,30,20\n", None, "line 2 has 5 cells"),
        ("x1,y1,x2,y2,X2\n1,2,3,4,5\n", None, "twice"),
        ('1.5,2,"1,200",4\n', None, "thousands"),
        ('1,2,"1,200",4\n', None, "thousands"),
        ("1;2;1.200;4\n", None, "thousands"),
        ("", None, "at least one row"),
        ("0 0.4 0.4 0.4 0.2", None, "--box-format yolo"),
        ("50,50,20,20", None, "line 1 .* --box-format xywh"),
        ("BX,BY,Width,Height\n1.25,2.5,5,5", None, "calibrated"),
        ("name,x1,y1,x2,y2\n# dog,1,2,3,4\ncat,1,2,3,4", None, "line 2 .* comment or a box"),
        ("file,x1,y1,x2,y2\na.png,1,2,3,4\nb.png,1,2,3,4", None, "2 images.* photo.png"),
        ("bbox-0,bbox-1,bbox-2,bbox-3,bbox-4,bbox-5\n1,2,3,4,5,6", None, "three dimensions"),
        ("0 40 40 40 20", "yolo", "from 0 to 1"),
        ("x1,y1,x2,y2\n1,2,3,4", "xywh", "not --box-format xywh"),
    ],
)
def test_a_refusal_names_its_cause(read, text, box_format, cause):
    with pytest.raises(pk.PoolkitError, match=cause):
        read(text, box_format)


def test_fuzzed_files_give_boxes_or_an_error(read, tmp_path):
    rng, accepted = np.random.default_rng(0), 0
    np.save(tmp_path / "b.npy", BOXES)
    samples = [
        *((n, text.encode()) for n, text in FILES.items()),
        ("b.npy", (tmp_path / "b.npy").read_bytes()),
    ]
    for turn in range(600):
        name, content = samples[turn % len(samples)]
        junk = bytes(rng.choice([*b'\0\xff",;.\n[]{}e-9 #'], rng.integers(4)).tolist())
        start = rng.integers(len(content))
        try:
            assert read(content[:start] + junk + content[start + rng.integers(4) :], name=name).shape[1] == 5
            accepted += 1
        except pk.PoolkitError as error:
            assert name in str(error)
    assert 50 < accepted < 550


def test_the_command(run):
    image = np.random.default_rng(0).integers(0, 256, (40, 52, 3), np.uint8)
    np.save("in.npy", image), np.save("boxes.npy", np.array(SIZED, ">f4"))
    run("roi in.npy boxes.npy out.npy --op align --output-size 3x4 --box-format xywh")
    assert_array_equal(np.load("out.npy"), pk.roi_align(image, np.array(BOXES), (3, 4), layout="HWC"))
    Path("boxes.csv").write_text("3,1,2,3,4\nTotal,1,2,3,4")
    with pytest.raises(SystemExit, match=r"rois\[0\]"):
        run("roi in.npy boxes.csv other.npy")


@pytest.mark.parametrize("error", ["#N/A", "#REF!", "#DIV/0!", "#NAME?", "#####"])
@pytest.mark.parametrize("header", ["", "x1,y1,x2,y2\n"])
def test_a_failed_formula_is_no_comment(read, header, error):
    for number, rows in enumerate([f"{error},2,3,4\n1,2,3,4", f"1,2,3,4\n{error},2,3,4"], 1 + bool(header)):
        with pytest.raises(pk.PoolkitError, match=f"line {number} has"):
            read(header + rows)


def test_a_box_may_be_called_as_a_summary_is(read):
    head = "label,x1,y1,x2,y2\ncat,50,50,70,70\n"
    for label in ("mean", "Sum", "average", "#N/A"):
        assert read(f"{head}{label},10,10,30,20").tolist() == WHOLE
    for summary in ("Mean,30,30,50,45", "Sum,60,60,100,90", "Sum,,,,2"):
        assert read(f"{head}dog,10,10,30,20\n{summary}").tolist() == WHOLE


@pytest.mark.parametrize("box", ["200,5,220,9", "5,100,9,120", "-9,5,0,9"])
def test_a_box_off_the_image_is_refused(read, box):
    assert len(read("-5,-5,1,1\n199,99,300,300")) == 2
    with pytest.raises(pk.PoolkitError, match=r"line 2 .* off the image"):
        read(f"1,2,3,4\n{box}")
