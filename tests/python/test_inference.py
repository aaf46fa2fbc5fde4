"""Models, sessions and pipelines."""

import unittest
from concurrent.futures import ThreadPoolExecutor

import lockstep
import numpy as np
from support import BODY, ON_GPU, Case, by_formula, dense, inputs, layer, noise, python


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class InferenceTest(Case):
    def setUp(self):
        super().setUp()
        net = self.net(inputs(x=(5, 3)) + BODY)
        self.files = self.folder / "net.prototxt", self.folder / "w.caffemodel"
        net.save(self.files[1])
        self.x = noise(7, 3)
        self.wanted = by_formula(net, self.x, 0)

    def test_a_session_takes_any_array(self):
        model = lockstep.Model(*self.files, outputs=["hidden", "out"], precision="fp32")
        self.assertEqual((model.inputs, model.outputs["out"]), ({"x": (5, 3)}, (5, 2)))
        session = lockstep.Session(model)
        forms = [self.x.tolist(), np.asfortranarray(self.x, np.float64), OnlyDlpack(self.x)]
        with ThreadPoolExecutor(3) as threads:
            for outputs in threads.map(lambda x: session.run({"x": x}), forms):
                self.close(outputs["hidden"], self.wanted["hidden"])

    def test_a_session_converts_int32_on_its_device(self):
        ids = np.array([[3, -5, 2**24], [0, 7, 2**24 + 2]], np.int32)
        doubling = layer("out", "Power", "x", rest="power_param { scale: 2 }")
        for body, factor in (doubling, 2), (python("out", "Faulty", "x"), 1):
            net = self.write("ids.prototxt", inputs(x=(2, 3)) + body)
            session = lockstep.Session(lockstep.Model(net, None, gpu=0 if ON_GPU else None))
            for form in ids, np.asfortranarray(ids), ids.astype(">i4"), ids.astype(np.float32):
                np.testing.assert_array_equal(session.run({"x": form})["out"], factor * ids)
            for form in ids + 1, np.asfortranarray(ids + 1):
                with self.refuses('the input "x": it holds 16777217'):
                    session.run({"x": form})
            np.testing.assert_array_equal(session.run({"x": ids[:1]})["out"], factor * ids[:1])

    def test_a_model_on_the_cpu_refuses_an_array_on_a_gpu(self):
        session, x = lockstep.Session(lockstep.Model(*self.files)), OnlyDlpack(self.x)
        x.__dlpack_device__ = lambda: (2, 0)
        for run in (session.run, session.run_on_device):
            with self.refuses('"x" is on a GPU, but the model is on the CPU'):
                run({"x": x})

    @unittest.skipUnless(ON_GPU, "SKIPPED: sessions on two GPUs, since no GPU is tested")
    def test_sessions_alternate_between_two_gpus_and_take_each_others_arrays(self):
        tail = self.write("tail.prototxt", inputs(hidden=(5, 4)) + dense("out", "hidden", 2))
        heads, tails = (
            [
                lockstep.Session(
                    lockstep.Model(net, self.files[1], gpu=gpu, precision="FP32", **more)
                )
                for gpu in (0, 1)
            ]
            for net, more in ((self.files[0], {"outputs": ["hidden"]}), (tail, {}))
        )
        for turn in range(8):
            between = heads[turn % 2].run_on_device({"x": self.x})
            self.assertEqual(between["hidden"].__dlpack_device__(), (2, turn % 2))
            self.close(tails[1 - turn % 2].run(between)["out"], self.wanted["out"])

    def test_outputs_on_the_device_outlive_later_runs_and_the_session(self):
        session = lockstep.Session(lockstep.Model(*self.files))
        out = session.run_on_device({"x": self.x})["out"]
        session.run_on_device({"x": -self.x})
        del session
        self.close(np.from_dlpack(out), self.wanted["out"])

    def test_a_pipeline_gives_the_same(self):
        pipeline = lockstep.Pipeline(*self.files, cuts=["out"])
        self.assertEqual([list(stage.outputs) for stage in pipeline.stages], [["hidden"], ["out"]])
        self.close(pipeline.run({"x": self.x}, micro_batch=3)["out"], self.wanted["out"])
        bad, good = pipeline.submit({"z": self.x}), pipeline.submit({"x": self.x})
        with self.refuses('stage 1: .*no input "z"'):
            bad.result()
        self.close(good.result()["out"], self.wanted["out"])

    def test_a_wrong_precision_is_an_error(self):
        with self.refuses("one of FP32, TF32, BF16, FP16"):
            lockstep.Model(*self.files, precision="int8")
