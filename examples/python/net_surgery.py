"""usage: net_surgery.py FOLDER

Makes the net that solving.py has left in FOLDER fully convolutional, and then edits a filter.
"""

import sys
from pathlib import Path

import lockstep as caffe
import numpy as np
from google.protobuf import text_format
from lockstep.proto import caffe_pb2


def convolutional(model: str) -> str:
    net = text_format.Parse(Path(model).read_text(), caffe_pb2.NetParameter())
    for layer in net.layer:
        if layer.type != "InnerProduct":
            continue
        layer.convolution_param.num_output = layer.inner_product_param.num_output
        layer.convolution_param.kernel_size.append(4 if layer.name == "fc1" else 1)
        layer.ClearField("inner_product_param")
        layer.type = "Convolution"
        layer.name += "-conv"  # So that loading passes it by.
    path = Path(model).with_name("dense.prototxt")
    path.write_text(str(net))
    return str(path)


def main(folder: str) -> None:
    model, weights = f"{folder}/deploy.prototxt", f"{folder}/lenet.caffemodel"
    net = caffe.Net(model, weights, caffe.TEST)
    dense = caffe.Net(convolutional(model), weights, caffe.TEST)
    for name in ("fc1", "score"):
        dense.params[name + "-conv"][0].data.flat = net.params[name][0].data.flat
        dense.params[name + "-conv"][1].data[...] = net.params[name][1].data
    dense.save(f"{folder}/dense.caffemodel")

    image = np.random.default_rng(0).random((1, 1, 44, 44))
    dense.blobs["data"].reshape(*image.shape)
    dense.blobs["data"].data[...] = image
    everywhere = dense.forward()["prob"][0]
    corner = net.forward_all(data=image[..., :28, :28])["prob"][0]
    difference = abs(everywhere[:, 0, 0] - corner).max()
    print(f"a map of {everywhere.shape}, whose corner is off by {difference:.1e}")

    dense.params["conv1"][0].data[0] = 1 / 25
    dense.params["conv1"][1].data[0] = 0
    blurred = dense.forward(end="conv1")["conv1"][0, 0]
    print(f"blurring takes the deviation from {image.std():.2f} to {blurred.std():.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 2 else sys.exit(__doc__)
