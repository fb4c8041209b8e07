"""Nothing is fetched, run or shown raw because a file says so. Each test has its own server and files."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest

from support import needs
from support.maps import geotiff, values


@pytest.fixture
def server():
    """Its URL. The test fails if anything asks it for a file."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{listening.server_port}"
        listening.shutdown()
    assert not requests


def vrt(band, attributes=""):
    size = 'rasterXSize="2" rasterYSize="2"'
    element = f'<VRTRasterBand dataType="Byte" band="1" {attributes}>{band}</VRTRasterBand>'
    return f"<VRTDataset {size}>{element}</VRTDataset>"


def source(name, relative="1", more=""):
    element = f'<SourceFilename relativeToVRT="{relative}">{name}</SourceFilename>'
    return f"<SimpleSource>{element}{more}</SimpleSource>"


def warped(reprojection):
    grids = "<SrcGeoTransform>0,1,0,0,0,-1</SrcGeoTransform><DstGeoTransform>0,1,0,0,0,-1</DstGeoTransform>"
    return (
        '<VRTDataset rasterXSize="2" rasterYSize="2" subClass="VRTWarpedDataset">'
        '<VRTRasterBand dataType="Byte" band="1" subClass="VRTWarpedRasterBand"/><GDALWarpOptions>'
        f"<SourceDataset>plain.tif</SourceDataset><Transformer><GenImgProjTransformer>{grids}"
        f"<ReprojectTransformer><ReprojectionTransformer>{reprojection}<TargetSRS>EPSG:4326</TargetSRS>"
        "</ReprojectionTransformer></ReprojectTransformer></GenImgProjTransformer></Transformer>"
        "</GDALWarpOptions></VRTDataset>"
    )


RAW = vrt('<SourceFilename relativeToVRT="1">private.txt</SourceFilename>', 'subClass="VRTRawRasterBand"')
CODE = vrt(
    "<PixelFunctionType>f</PixelFunctionType><PixelFunctionLanguage>Python</PixelFunctionLanguage>"
    "<PixelFunctionCode>def f(*a, **k): open('ran', 'w')</PixelFunctionCode>",
    'subClass="VRTDerivedRasterBand"',
)
SERVICE = '<GDAL_WMS><Service name="TMS"><ServerUrl>URL/${z}</ServerUrl></Service></GDAL_WMS>'
OVERVIEW = (
    '<PAMDataset><Metadata domain="OVERVIEWS">'
    '<MDI key="OVERVIEW_FILE">URL/o.tif</MDI></Metadata></PAMDataset>'
)
ROOT = '<OpenOptions><OOI key="ROOT_PATH">sub</OOI></OpenOptions>'
#: The first file is the input.
CASES = {
    "url": {"in.vrt": vrt(source("URL/a.tif", "0"))},
    "vsicurl": {"in.vrt": vrt(source("/vsicurl/URL/a.tif", "0"))},
    "opendap": {"in.vrt": vrt(source('NETCDF:"URL/a.nc":v', "0"))},
    "nested": {"in.vrt": vrt(source("inner.tif")), "inner.tif": vrt(source("URL/a.tif", "0"))},
    "service": {"in.xml": SERVICE},
    "named service": {"in.vrt": vrt(source("tiles.xml")), "tiles.xml": SERVICE},
    "system": {"in.vrt": warped("<SourceSRS>URL/crs</SourceSRS>")},
    "mask": {"plain.tif": None, "plain.tif.msk": vrt(source("URL/a.tif", "0"))},
    "overview": {"plain.tif": None, "plain.tif.ovr": vrt(source("URL/a.tif", "0"))},
    "named overview": {"plain.tif": None, "plain.tif.aux.xml": OVERVIEW},
    "raw": {"in.vrt": RAW},
    "raw in lower case": {"in.vrt": RAW.replace("subClass", "subclass")},
    "raw mask": {"plain.tif": None, "plain.tif.MSK": RAW},
    "raw behind a namesake": {"sub/in.vrt": vrt(source("plain.tif", "01")), "sub/plain.tif": RAW},
    "raw behind another root": {
        "in.vrt": vrt(source("inner.vrt", more=ROOT)),
        "inner.vrt": vrt(source("plain.tif")),
        "sub/plain.tif": RAW,
    },
    "code": {"in.vrt": CODE},
}


@pytest.mark.parametrize("case", CASES)
def test_a_file_is_not_followed(run, server, monkeypatch, case):
    monkeypatch.setenv("GDAL_VRT_ENABLE_PYTHON", "YES")
    Path("sub").mkdir(), geotiff(np.ones((2, 2), np.uint8), "plain.tif")
    for name, text in {**CASES[case], "private.txt": "private", "sub/private.txt": "private"}.items():
        if text:
            Path(name).write_text(text.replace("URL", server))
    with pytest.raises(SystemExit, match="cannot be read"):
        run(f"pool {next(iter(CASES[case]))} out.tif")
    assert not Path("out.tif").exists() and not Path("ran").exists()


def test_a_mosaic_of_local_files_is_read_and_spared(run):
    Path("sub").mkdir(), geotiff(np.uint8([[1, 2], [3, 9]]), "sub/part.tif")
    Path("sub/in.vrt").write_text(vrt(source("part.tif")))
    run("pool sub/in.vrt out.tif")
    assert values() == [[[9]]]
    with pytest.raises(SystemExit, match="would replace"):
        run("pool sub/in.vrt sub/part.tif --force")


def test_a_zarr_codec_that_runs_code_is_refused(run):
    needs.module("zarr").create_array("in.zarr", data=np.ones((2, 2), "u1"), zarr_format=2, compressors=None)
    header = Path("in.zarr/.zarray")
    header.write_text(header.read_text().replace('"compressor": null', '"compressor": {"id": "pickle"}'))
    Path("in.zarr/0.0").write_bytes(b"cbuiltins\nopen\n(Vran\nVw\ntR.")
    with pytest.raises(SystemExit, match="pickle"):
        run("pool in.zarr out.npy")
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["in.nc", "in.vrt"])
def test_an_array_in_another_file_is_refused(run, name):
    Path("private.txt").write_text("private"), Path("in.vrt").write_text(vrt(source("in.nc")))
    with needs.module("h5py").File("in.nc", "w") as file:
        file.create_dataset("v", (2, 2), "u1", external=[("private.txt", 0, 4)])
    with pytest.raises(SystemExit, match="in another file"):
        run(f"pool {name} out.npy")
