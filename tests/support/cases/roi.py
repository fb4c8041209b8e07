"""Random boxes on random maps."""

import numpy as np

from poolkit.api.requests.roi import AlignBoxes, PoolBoxes
from support.draws import (
    FEATURES,
    FLOATS,
    Case,
    backward,
    convention,
    dense,
    features,
    image,
    pick,
    quantisation,
    scatter,
    side,
    values,
)

MAPS = [*FEATURES, "uint16", "int16"]
#: The fields of `AlignBoxes` that choose each relative of the plain operator.
RELATIVES = {
    "max": {"mode": "max"},
    "ps": {"position_sensitive": True},
    "rotated": {"rotated": True},
    "3d": {"rank": 3},
}


def boxes(rng, count, images, sides, scale, rotated=False):
    """Some reach off the map, and some are inverted."""
    corners = rng.uniform(-0.2, 1.2, (count, 2, len(sides))) * sides[::-1] / scale
    corners = np.where(rng.random((count, 1, 1)) < 0.85, np.sort(corners, axis=1), corners)
    numbers = corners.reshape(count, -1)
    if rotated:
        angles = rng.uniform(-1, 1, count) * pick(rng, [0, 2, 7, 400])
        numbers = np.column_stack([corners.mean(axis=1), corners[:, 1] - corners[:, 0], angles])
    return np.column_stack([rng.integers(0, images, count), numbers])


def _stored(rng, rows):
    box_type = pick(rng, ["float32", "float32", "float64", "float16", "uint16", "int32", "int64"])
    if box_type == "float32" and rng.random() < 0.2:
        rows[0, rng.integers(1, 5)] = pick(rng, [1e9, -1e9, 3e38, -3e38])
    return scatter(rng, (abs(rows) if box_type == "uint16" else rows).astype(box_type))


def _bins(rng, rank=2, position_sensitive=False, **_):
    if rank == 3 or position_sensitive:
        return tuple(rng.integers(1, 4, rank).tolist())
    return pick(rng, [(7, 7), (2, 2), tuple(rng.integers(1, 9, 2).tolist())])


def _sides(rng, most, rank=2, **_):
    return [min(side(rng), most if rank == 2 else 12) for _ in range(rank)]


def _forward(rng, request, exact=False, **fields):
    dtype, bins, sides = pick(rng, MAPS), _bins(rng, **fields), _sides(rng, 50, **fields)
    x, layout, (images, channels, *_) = image(rng, dtype, *sides, special=exact)
    if fields.get("position_sensitive"):
        layout = layout if "C" in layout else "C" + layout
        size = {"N": images, "C": min(channels, 17) * np.prod(bins), "H": sides[0], "W": sides[1]}
        x = scatter(rng, values(rng, [size[axis] for axis in layout], dtype, False))
    scale, count = pick(rng, [1.0, 0.5, 0.25, 0.3, 1 / 16]), int(pick(rng, [1, 3, 12]))
    rois = _stored(rng, boxes(rng, count, images, sides, scale, fields.get("rotated")))
    options = {"layout": layout, "convention": convention(rng), **quantisation(rng, dtype), **fields}
    if request is AlignBoxes:
        # Adaptive sampling of a box without bounds takes a million samples or more in each bin.
        ratios = [1, 2, 2, 3] if fields and abs(rois.astype(float)).max() > 1e6 else [-1, -1, 1, 2, 2, 3]
        options |= {"sampling_ratio": pick(rng, ratios), "aligned": bool(rng.random() < 0.5)}
    terms = None if exact or dtype not in FLOATS else 1.0
    return Case(request(bins, scale, **options), [x, rois], scale=terms)


def _by_name(name, case):
    """The same call through the public function."""
    size, scale, *_ = request = case.function
    defaults = request._field_defaults
    options = {key: v for key, v in [*request._asdict().items()][2:] if key == "layout" or v != defaults[key]}
    return Case(name, case.arrays, (size, scale), options, case.scale)


def roi_pool(rng):
    return _by_name("roi_pool", _forward(rng, PoolBoxes, exact=True))


def roi_align(rng):
    return _by_name("roi_align", _forward(rng, AlignBoxes))


def ps_roi_pool(rng):
    return _forward(rng, PoolBoxes, position_sensitive=True)


def roi_align_relatives(rng):
    fields = pick(rng, [*RELATIVES.values()])
    return _forward(
        rng, AlignBoxes, **fields, **({"clockwise": rng.random() < 0.5} if "rotated" in fields else {})
    )


def _training(rng, request, **fields):
    """A request and its inputs."""
    bins, sides = _bins(rng, **fields), _sides(rng, 30, **fields)
    x = features(rng, *sides)
    if fields.get("position_sensitive"):
        shape = len(x), min(x.shape[1], 9) * np.prod(bins), *sides
        x = dense(values(rng, shape, x.dtype, False), rng.random() < 0.5)
    rois = boxes(rng, int(pick(rng, [1, 3, 12])), len(x), sides, 0.5, fields.get("rotated"))
    if request is AlignBoxes:
        fields |= {"sampling_ratio": pick(rng, [-1, 1, 2]), "aligned": bool(rng.random() < 0.5)}
    layout = "NCDHW" if x.ndim == 5 else "NCHW"
    return request(bins, 0.5, layout=layout, trains=True, **fields), x, rois.astype(np.float32)


def roi_pool_indices(rng):
    request, *arrays = _training(rng, PoolBoxes)
    return Case(request, arrays)


def roi_align_indices(rng):
    request, *arrays = _training(rng, AlignBoxes, mode="max")
    return Case(request, arrays, scale=1.0)


def roi_backward(rng):
    return backward(rng, *_training(rng, pick(rng, [PoolBoxes, AlignBoxes])), scale=40.0)


def roi_relatives_backward(rng):
    request, fields = pick(
        rng, [(PoolBoxes, RELATIVES["ps"]), *((AlignBoxes, f) for f in RELATIVES.values())]
    )
    return backward(rng, *_training(rng, request, **fields), scale=40.0)


DRAWS = (
    roi_pool,
    roi_align,
    ps_roi_pool,
    roi_align_relatives,
    roi_pool_indices,
    roi_align_indices,
    roi_backward,
    roi_relatives_backward,
)
