"""An array goes into a net only if its axes are those of the net's input."""

from project import PredictorTest, expect_close, input_layer, np


def data_layer(kind, settings):
    return f'layer {{ name: "data" type: "{kind}" top: "data" top: "label" {settings} }}\n'


DATABASE = data_layer("Data", 'data_param { source: "lost" batch_size: 1 }')
FILES = data_layer("ImageData", 'image_data_param { source: "lost" batch_size: 1 }')
MEMORY = data_layer(
    "MemoryData", "memory_data_param { batch_size: 1 channels: 2 height: 3 width: 4 }"
)
HDF5 = data_layer("HDF5Data", 'hdf5_data_param { source: "lost" batch_size: 1 }')


class ArrayAxesTest(PredictorTest):
    def save(self, net, row):
        self.write("net.prototxt", net if isinstance(net, str) else input_layer([1, *net]))
        array = np.arange(2 * np.prod(row), dtype="f4").reshape(2, *row)
        np.save(self.folder / "rows.npy", array)
        return array

    def test_axes_in_another_order_are_refused(self):
        for net, row in [
            ((3, 8, 8), (8, 8, 3)),
            ((3, 8, 8), (16, 16, 3)),
            ((3, 8, 8), (4, 8, 8)),
            ((3, 6, 8), (3, 8, 6)),
            ((8, 8, 3), (3, 16, 16)),
            ((10, 4), (4, 20)),
            ((3, 5, 8, 8), (6, 3, 8, 8)),
            (DATABASE, (8, 8, 3)),
            (FILES, (4, 4, 3)),
            (MEMORY, (3, 4, 2)),
        ]:
            with self.subTest(net=net, row=row):
                self.save(net, row)
                pattern = f"rows.npy: .*{'x'.join(map(str, row))}, whose axes do not fit"
                self.expect_refusal(pattern, "--blobs=data", input="rows.npy")
        self.assertFalse((self.folder / "out").exists())

    def test_other_sizes_and_axes_of_one_fit(self):
        for number, (net, row, taken) in enumerate(
            [
                ((3, 8, 8), (3, 16, 12), (3, 16, 12)),
                ((1, 8, 8), (8, 8, 1), (1, 8, 8)),
                ((8, 8, 3), (16, 16, 3), (16, 16, 3)),
                ((10, 4), (20, 4), (20, 4)),
                ((10, 6, 8), (20, 6, 8), (20, 6, 8)),
                (DATABASE, (10, 20, 1), (10, 20, 1)),
                (DATABASE, (16, 3, 3), (16, 3, 3)),
                (HDF5, (8, 8, 3), (8, 8, 3)),
            ]
        ):
            with self.subTest(net=net, row=row):
                array = self.save(net, row)
                self.predict("--blobs=data", input="rows.npy", output=f"out{number}")
                expect_close(self.array("data", f"out{number}"), array.reshape(2, *taken), 0)
