"""usage: classification.py FOLDER IMAGE

Classifies an image with the net that solving.py has left in FOLDER, and looks inside the net.
"""

import sys

import lockstep as caffe


def main(folder: str, path: str) -> None:
    model, weights = f"{folder}/deploy.prototxt", f"{folder}/lenet.caffemodel"
    caffe.set_mode_cpu()
    net = caffe.Net(model, weights, caffe.TEST)
    transformer = caffe.io.Transformer({"data": net.blobs["data"].data.shape})
    transformer.set_transpose("data", (2, 0, 1))

    image = caffe.io.load_image(path, color=False)
    net.blobs["data"].reshape(1, 1, 28, 28)
    net.blobs["data"].data[...] = transformer.preprocess("data", image)
    probabilities = net.forward()["prob"][0]
    for label in probabilities.argsort()[::-1][:3]:
        print(f"class {label}: {probabilities[label]:.3f}")

    for name, blob in net.blobs.items():
        print(f"{name:8}{blob.data.shape!s:18}largest {blob.data.max():.3f}")
    for name, (filters, biases) in net.params.items():
        print(f"{name:8}{filters.data.shape} and {biases.data.shape}")

    classifier = caffe.Classifier(model, weights, image_dims=(30, 30))
    print("over ten crops: class", classifier.predict([image]).argmax())


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
