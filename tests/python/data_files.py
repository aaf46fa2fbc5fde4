"""Small data sets on the disk, and the layers that read them."""

import importlib.util
import os
import unittest
from pathlib import Path

import numpy as np
from support import Case, layer

needs_writers = unittest.skipUnless(
    importlib.util.find_spec("PIL") and importlib.util.find_spec("h5py"),
    "SKIPPED: no Pillow or no h5py",
)


def save_image(path, pixels, kind="PNG", **options):
    from PIL import Image

    Path(path).parent.mkdir(exist_ok=True)
    Image.fromarray(np.asarray(pixels, np.uint8)).save(path, kind, **options)


def image_list(name, images, labels=None, **options):
    """Writes NAME.txt, and the images as NAME/0.png and so on. The labels are their numbers."""
    for i, pixels in enumerate(images):
        save_image(f"{name}/{i}.png", pixels, **options)
    labels = range(len(images)) if labels is None else labels
    Path(f"{name}.txt").write_text("".join(f"{name}/{i}.png {k}\n" for i, k in enumerate(labels)))


def mask_list(name, masks, **options):
    """Writes NAME.txt for SegData, in which each mask is its own image too."""
    image_list(name, masks, **options)
    lines = (f"{name}/{i}.png {name}/{i}.png\n" for i in range(len(masks)))
    Path(f"{name}.txt").write_text("".join(lines))


def hdf5_list(name, **datasets):
    import h5py

    with h5py.File(f"{name}.h5", "w") as file:
        for key, values in datasets.items():
            file[key] = values
    Path(f"{name}.txt").write_text(f"{name}.h5\n")


def source(kind, name, tops, param="", transform="", rest="", batch=4):
    """A layer that reads NAME.txt, or else the database NAME.db. Images are grey."""
    stem = {"Data": "", "HDF5Data": "hdf5_"}.get(kind, kind.removesuffix("Data").lower() + "_")
    path = name + (".db" if kind == "Data" else ".txt")
    param += " is_color: false" * (kind == "ImageData")
    rest += f' {stem}data_param {{ source: "{path}" batch_size: {batch} {param} }}'
    rest += f" transform_param {{ {transform} }}" * bool(transform)
    return layer(name, kind, "", tops, rest)


def scores(classes, bottom="x"):
    """A score for each pixel."""
    filler = 'weight_filler { type: "gaussian" std: 0.01 }'
    settings = f"convolution_param {{ num_output: {classes} kernel_size: 1 {filler} }}"
    return layer("scores", "Convolution", bottom, rest=settings)


@needs_writers
class DataCase(Case):
    def setUp(self):
        super().setUp()
        self.addCleanup(os.chdir, Path.cwd())
        os.chdir(self.folder)
