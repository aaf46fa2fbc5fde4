"""Nets that train from tables of class names and of targets."""

from pathlib import Path

import lockstep
import numpy as np
from data_files import DataCase, save_image
from support import layer

LINEAR = 'inner_product_param { num_output: %d weight_filler { type: "xavier" } }'


class Tables(DataCase):
    def solver_of(self, training, test, outputs, loss):
        """Image K is dark but for its pixel K."""
        for k in range(3):
            save_image(f"{k}.png", 255 * np.eye(3)[k : k + 1])
        net = ""
        for phase, text in {"TRAIN": training, "TEST": test}.items():
            Path(f"{phase}.csv").write_text(text)
            settings = f"""include {{ phase: {phase} }} transform_param {{ scale: 0.00392157 }}
                image_data_param {{ source: "{phase}.csv" batch_size: 3 is_color: false }}"""
            net += layer("data", "ImageData", "", "x y", settings)
        net += layer("fc", "InnerProduct", "x", rest=LINEAR % outputs) + layer("loss", loss, "fc y")
        Path("solver.prototxt").write_text(
            f"""base_lr: 0.5 lr_policy: "fixed" random_seed: 1 test_iter: 1 test_interval: 1000
            precision: FP32 snapshot_after_train: false net_param {{ {net} }}"""
        )
        return lockstep.get_solver("solver.prototxt")

    def test_a_test_table_that_lacks_a_class_takes_the_labels_of_training(self):
        training = "0.png,ant\n1.png,bee\n2.png,cat\n"
        solver = self.solver_of(training, "2.png,cat\n1.png,bee\n2.png,cat\n", 3, "SoftmaxWithLoss")
        solver.step(30)
        test = solver.test_nets[0]
        test.forward()
        self.assertEqual(test.blobs["y"].data.tolist(), [2, 1, 2])
        self.assertEqual(test.blobs["fc"].data.argmax(1).tolist(), [2, 1, 2])

    def test_a_regression_learns_its_columns(self):
        table = "file;a;b\n0.png;0,5;1\n1.png;-2;0\n2.png;1,25;3\n"
        solver = self.solver_of(table, table, 2, "EuclideanLoss")
        solver.step(150)
        solver.net.forward()
        wanted = [[0.5, 1], [-2, 0], [1.25, 3]]
        np.testing.assert_allclose(solver.net.blobs["fc"].data, wanted, atol=1e-4)

    def test_columns_in_another_order_are_refused(self):
        with self.assertRaisesRegex(lockstep.Error, '"b", "a", but training has "a", "b"'):
            self.solver_of("file,a,b\n0.png,0,1\n", "file,B,A\n0.png,1,0\n", 2, "EuclideanLoss")
