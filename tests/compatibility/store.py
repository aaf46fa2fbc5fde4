"""usage: store.py BIN_DIR ARCHIVE.tar.xz

Makes, with the programs of a release, the files that all later releases must open.
"""

import random
import shutil
import struct
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

NET = """name: "stored"
layer { name: "data" type: "Data" top: "data" top: "label"
  data_param { source: "database" backend: LMDB batch_size: 4 shuffle: true }
  transform_param { crop_size: 8 mirror: true mean_file: "mean.binaryproto" scale: 0.02 } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" convolution_param {
  num_output: 4 kernel_size: 3 bias_term: false weight_filler { type: "msra" } } }
layer { name: "norm" type: "BatchNorm" bottom: "conv" top: "conv" }
layer { name: "drop" type: "Dropout" bottom: "conv" top: "conv" }
layer { name: "fc" type: "InnerProduct" bottom: "conv" top: "fc"
  inner_product_param { num_output: 4 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
"""
SOLVER = """net: "net.prototxt" solver_mode: CPU type: "Adam" global_batch_size: 4
base_lr: 0.01 lr_policy: "step" stepsize: 7 gamma: 0.5 momentum: 0.9 ema_decay: 0.9
max_iter: 20 snapshot: 10 snapshot_prefix: "binary"
"""
# What a snapshot may hold besides weights: class names, recurrent state and written rows.
CARRYING_NET = """layer { name: "data" type: "Data" top: "data" top: "label"
  data_param { source: "named" batch_size: 3 } transform_param { scale: 0.002 } }
layer { name: "x" type: "Reshape" bottom: "data" top: "x"
  reshape_param { shape { dim: [1, 3, -1] } } }
layer { name: "ones" type: "Power" bottom: "label" top: "ones" power_param { scale: 0 shift: 1 } }
layer { name: "on" type: "Reshape" bottom: "ones" top: "on"
  reshape_param { shape { dim: [1, 3] } } }
layer { name: "lstm" type: "LSTM" bottom: "x" bottom: "on" top: "lstm"
  recurrent_param { num_output: 2 weight_filler { type: "xavier" } } }
layer { name: "fc" type: "Reshape" bottom: "lstm" top: "fc"
  reshape_param { shape { dim: [3, 2] } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
layer { name: "dump" type: "HDF5Output" bottom: "fc" bottom: "label"
  hdf5_output_param { file_name: "rows.h5" } }
"""
CARRYING = (
    "net: 'carrying.prototxt' snapshot_prefix: 'carrying' global_batch_size: 3 base_lr: 0.001"
)


def predict(weights, output):
    flags = f"--cpu --model net.prototxt --input photos --part_size 4 --weights {weights} --output"
    return ["predictor", *flags.split(), output]


def write_photos(folder):
    """Ten bitmaps of noise in `photos`, and `list.txt` with their labels."""
    (folder / "photos").mkdir()
    for i in range(10):
        pixels = random.Random(i).randbytes(3 * 12 * 12)
        header = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + len(pixels), 54, 40, 12, 12, 1, 24)
        (folder / f"photos/{i}.bmp").write_bytes(header + pixels)
    (folder / "list.txt").write_text("".join(f"{i}.bmp {i % 4}\n" for i in range(10)))


def pack(folder, archive):
    def without_owner(member):
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        return None if member.name.endswith(".lock") else member

    with tarfile.open(archive, "x:xz") as tar:
        tar.add(folder, ".", filter=without_owner)


def store(programs, archive):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_photos(folder)
        (folder / "photos/empty.jpg").touch()
        (folder / "net.prototxt").write_text(NET)
        (folder / "solver.prototxt").write_text(SOLVER)
        (folder / "carrying.prototxt").write_text(CARRYING_NET)
        for i in range(4):
            (folder / "classes" / "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
            shutil.copy(folder / f"photos/{i}.bmp", folder / "classes" / "ab"[i % 2])
        train = ["trainer", "--solver", "solver.prototxt", "--set"]
        for name, *arguments in (
            ["convert_imageset", "photos/", "list.txt", "database"],
            ["compute_image_mean", "database", "mean.binaryproto"],
            [*train, "random_seed: 1"],
            [*train, 'random_seed: 1 snapshot_format: HDF5 snapshot_prefix: "hdf5"'],
            [*train, 'random_seed: 1 snapshot_format: SAFETENSORS snapshot_prefix: "streamed"'],
            ["convert_imageset", "", "classes", "named"],
            [*train, f"random_seed: 1 {CARRYING}"],
            predict("binary_iter_20.caffemodel", "predicted"),
        ):
            subprocess.run([programs / name, *arguments], cwd=folder, check=True)
        pack(folder, archive)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    store(Path(sys.argv[1]).resolve(), sys.argv[2])
