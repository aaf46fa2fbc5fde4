"""usage: solving.py DATA FOLDER [ITERATIONS]

Writes LeNet and its solver to FOLDER, and trains it on the LMDBs DATA/train and DATA/test.
"""

import sys
from pathlib import Path
from typing import Any

import lockstep as caffe
import numpy as np
from lockstep import layers, params
from lockstep.proto import caffe_pb2

TEST_BATCHES = 5


def add_lenet(n: Any) -> None:
    xavier = {"type": "xavier"}
    n.conv1 = layers.Convolution(n.data, kernel_size=5, num_output=20, weight_filler=xavier)
    n.pool1 = layers.Pooling(n.conv1, kernel_size=2, stride=2, pool=params.Pooling.MAX)
    n.conv2 = layers.Convolution(n.pool1, kernel_size=5, num_output=50, weight_filler=xavier)
    n.pool2 = layers.Pooling(n.conv2, kernel_size=2, stride=2, pool=params.Pooling.MAX)
    n.fc1 = layers.InnerProduct(n.pool2, num_output=500, weight_filler=xavier)
    n.relu1 = layers.ReLU(n.fc1, in_place=True)
    n.score = layers.InnerProduct(n.relu1, num_output=10, weight_filler=xavier)


def reading(lmdb: Path, batch_size: int) -> str:
    n = caffe.NetSpec()
    n.data, n.label = layers.Data(
        source=str(lmdb),
        backend=params.Data.LMDB,
        batch_size=batch_size,
        transform_param={"scale": 1 / 255},
        ntop=2,
    )
    add_lenet(n)
    n.loss = layers.SoftmaxWithLoss(n.score, n.label)
    return str(n.to_proto())


def deployed() -> str:
    n = caffe.NetSpec()
    n.data = layers.Input(shape={"dim": [10, 1, 28, 28]})
    add_lenet(n)
    n.prob = layers.Softmax(n.score)
    return str(n.to_proto())


def write_files(data: Path, folder: Path, iterations: int) -> str:
    folder.mkdir(exist_ok=True)
    (folder / "train.prototxt").write_text(reading(data / "train", 32))
    (folder / "test.prototxt").write_text(reading(data / "test", 20))
    (folder / "deploy.prototxt").write_text(deployed())
    solver = caffe_pb2.SolverParameter(random_seed=1, base_lr=0.01, momentum=0.9)
    solver.train_net = str(folder / "train.prototxt")
    solver.test_net.append(str(folder / "test.prototxt"))
    solver.test_iter.append(TEST_BATCHES)
    solver.test_interval = solver.max_iter = iterations
    solver.lr_policy = "fixed"
    solver.snapshot_prefix = str(folder / "lenet")
    (folder / "solver.prototxt").write_text(str(solver))
    return str(folder / "solver.prototxt")


def accuracy(net: caffe.Net) -> float:
    hits = []
    for _ in range(TEST_BATCHES):
        net.forward()
        hits.append(net.blobs["score"].data.argmax(1) == net.blobs["label"].data)
    return float(np.mean(hits))


def main(data: str, folder: str, iterations: str = "500") -> None:
    count = int(iterations)
    caffe.set_mode_cpu()
    solver = caffe.SGDSolver(write_files(Path(data), Path(folder), count))
    print([(name, blob.data.shape) for name, blob in solver.net.blobs.items()])
    print([(name, blobs[0].data.shape) for name, blobs in solver.net.params.items()])

    solver.test_nets[0].forward()
    for _ in range(count):
        solver.step(1)
        if solver.iter % max(count // 5, 1) != 0:
            continue
        # Starting after the data layer scores the batch that is already there.
        solver.test_nets[0].forward(start="conv1")
        print(
            f"iteration {solver.iter}: loss {solver.net.blobs['loss'].data:.3f},",
            f"gradient {abs(solver.net.params['conv1'][0].diff).mean():.2g},",
            f"guesses {solver.test_nets[0].blobs['score'].data[:8].argmax(1)},",
            f"accuracy {accuracy(solver.test_nets[0]):.2f}",
        )
    solver.net.save(str(Path(folder, "lenet.caffemodel")))


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (3, 4) else sys.exit(__doc__)
