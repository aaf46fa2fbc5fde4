"""An array gives the same rows in any order of its axes and of its bytes."""

from project import PredictorTest, expect_close, input_layer, np


class ArrayOrdersTest(PredictorTest):
    def test_fortran_order_in_each_width_and_byte_order(self):
        self.write("net.prototxt", input_layer([1, 2, 3, 4]))
        values = np.random.default_rng(0).integers(0, 120, (5, 2, 3, 4))
        for number, dtype in enumerate(["u1", ">f2", "<f4", ">u4", ">f8"]):
            np.save(self.folder / "rows.npy", np.asfortranarray(values, dtype))
            self.predict("--blobs=data", input="rows.npy", output=f"out{number}")
            expect_close(self.array("data", f"out{number}"), values, 0)
