"""A net on its own, against NumPy."""

import lockstep
import numpy as np
from lockstep import draw
from support import (
    BODY,
    CONSTANT,
    FED,
    FILLERS,
    LOSS,
    NOISE,
    Case,
    by_formula,
    dense,
    inputs,
    layer,
    noise,
)

X, Y = noise(5, 3), noise(5, 2)
FORCED = "force_backward: true " + FED + BODY + LOSS
FORK = """
import multiprocessing, os, sys
os.environ["OMP_NUM_THREADS"] = "2"
import lockstep
net, solver = lockstep.Net(sys.argv[1], lockstep.TEST), lockstep.get_solver(sys.argv[2])
def forward():
    return net.forward()["out"].tolist()
def step():
    solver.step(1)
wanted = forward()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(forward).get(20) == wanted)
    try:
        pool.apply_async(step).get(20)
    except lockstep.Error as error:
        print(error)
"""


class NetTest(Case):
    def test_shows_its_structure_in_order(self):
        net = self.net(FED + BODY + LOSS)
        self.assertEqual(list(net.blobs), ["x", "y", "hidden", "out", "loss"])
        self.assertEqual(list(net.params), ["hidden", "out"])
        self.assertEqual((net.inputs, net.outputs), (["x", "y"], ["loss"]))
        self.assertEqual([len(own.blobs) for own in net.layers], [0, 2, 0, 2, 0])
        self.assertEqual(net.layers[2].type, "TanH")
        blob = net.blobs["hidden"]
        self.assertEqual((blob.num, blob.channels, blob.height, blob.count), (5, 4, 1, 20))
        self.assertEqual(blob.data.dtype, np.float32)

    def test_level_and_stages_select_layers(self):
        text = FED + layer("a", "ReLU", "x", rest='include { stage: "s" min_level: 2 }')
        self.assertNotIn("a", self.net(text, stages=["s"]).blobs)
        self.assertIn("a", self.net(text, stages=["s"], level=2).blobs)

    def test_passes_follow_the_formulas(self):
        net = self.net(FORCED)
        wanted = by_formula(net, X, Y)
        outputs = net.forward(["hidden"], x=X, y=Y)
        self.assertEqual(set(outputs), {"loss", "hidden"})
        for name in outputs:
            self.close(outputs[name], wanted[name])
        diffs = net.backward(["out", "hidden", "loss"])
        for name in ("x", "out", "hidden"):
            self.close(diffs[name], wanted["d_" + name])
        self.close(diffs["loss"], 1)
        self.close(net.params["hidden"][0].diff, wanted["d_w1"])
        net.backward(loss=2)
        self.close(net.params["hidden"][0].diff, 3 * wanted["d_w1"])
        net.clear_param_diffs()
        net.backward(loss=1)
        self.close(net.params["out"][0].diff, wanted["d_w2"])

    def test_data_has_no_diff_without_force_backward(self):
        net = self.net(FED + BODY + LOSS)
        net.forward(x=X, y=Y)
        self.assertFalse(net.backward()["x"].any())

    def test_views_that_are_held_stay_valid_both_ways(self):
        net = self.net(FED + BODY)
        x, out, row = net.blobs["x"].data, net.blobs["out"].data, net.params["out"][0].data[1]
        for factor in (1, 2, 3):
            x[...] = X * factor
            row[...] = factor
            net.forward()
            self.close(out, by_formula(net, X * factor, Y)["out"])
            self.close(net.params["out"][0].data[1], factor)
        del net
        self.close(row, 3)

    def test_layer_by_layer_equals_whole_passes(self):
        branches = layer("sum", "Eltwise", "hidden square") + dense("out", "sum", 2)
        text = "force_backward: true " + FED + dense("hidden", "x", 4)
        text += layer("tanh", "TanH", "hidden", "hidden")
        text += layer("square", "Power", "hidden", rest="power_param { power: 2 }")
        net = self.net(text + branches + LOSS)
        loss, diff = net.forward(x=X, y=Y)["loss"].copy(), net.backward()["x"].copy()
        weight_diff = net.params["hidden"][0].diff.copy()
        net.forward(x=-X, y=Y)
        net.backward()
        net.clear_param_diffs()
        net.blobs["x"].data[...] = X
        for name in net.layer_dict:
            net.forward(start=name, end=name)
        for name in reversed(net.layer_dict):
            net.backward(start=name, end=name)
        self.close(net.blobs["loss"].data, loss)
        self.close(net.blobs["x"].diff, diff)
        self.close(net.params["hidden"][0].diff, weight_diff)

    def test_backward_can_end_between_layers_that_work_in_place(self):
        net = self.net(FORCED)
        net.forward(x=X, y=Y)
        self.close(net.backward(end="tanh")["hidden"], by_formula(net, X, Y)["d_hidden"])
        self.assertFalse(net.params["hidden"][0].diff.any())

    def test_backward_starts_from_a_diff_in_the_middle(self):
        net = self.net(FORCED)
        before = net.forward(end="hidden", x=X)["hidden"]
        net.blobs["hidden"].diff[...] = before
        self.close(net.backward(start="hidden")["x"], before @ net.params["hidden"][0].data)

    def test_a_changed_blob_enters_both_passes(self):
        net = self.net(FORCED)
        net.forward(x=X, y=Y)
        net.blobs["out"].data[...] = Y + 1
        self.close(net.forward(start="loss")["loss"], 1)
        self.close(net.backward(["out"])["out"], np.full((5, 2), 0.2))

    def test_convolution_weights_and_maps_show_caffes_order(self):
        settings = f"convolution_param {{ num_output: 4 kernel_size: 2 {FILLERS} }}"
        text = inputs(x=(2, 3, 2, 3)) + layer("c", "Convolution", "x", rest=settings)
        net = self.net(text)
        x, weights, diff = noise(2, 3, 2, 3), noise(4, 3, 2, 2), noise(2, 4, 1, 2)
        net.params["c"][0].data[...] = weights
        net.params["c"][1].data[...] = 0
        windows = np.stack([x[..., :2], x[..., 1:]], -1)
        self.close(net.forward(x=x)["c"][:, :, 0], np.einsum("ncyxw,ocyx->now", windows, weights))
        net.backward(c=diff)
        self.close(net.params["c"][0].diff, np.einsum("ncyxw,now->ocyx", windows, diff[:, :, 0]))

    def test_backward_keeps_the_mask_and_the_statistics_of_its_forward(self):
        text = "force_backward: true " + inputs(x=(50, 3)) + layer("drop", "Dropout", "x")
        net = self.net(text + layer("bn", "BatchNorm", "x"), lockstep.TRAIN)
        masks = []
        for count in (1, 1.999):
            masks.append(net.forward(x=np.ones((50, 3)))["drop"].copy())
            self.close(net.backward(drop=np.ones((50, 3)))["x"], masks[-1])
            self.close(net.params["bn"][2].data, count)
        self.assertFalse(np.array_equal(*masks))

    def test_a_larger_batch_shares_no_masks_with_the_one_before(self):
        net = self.net(inputs(x=(1, 64)) + layer("drop", "Dropout", "x"), lockstep.TRAIN)
        masks = [net.forward(x=np.ones((4, 64)))["drop"].copy() for _ in range(2)]
        self.assertEqual(len(np.unique(np.concatenate(masks), axis=0)), 8)

    def test_an_lstm_carries_its_state_past_backward_and_partial_passes(self):
        settings = f"recurrent_param {{ num_output: 2 {FILLERS} }}"
        text = inputs(x=(2, 1, 3), go=(2, 1)) + layer("lstm", "LSTM", "x go", rest=settings)
        net = self.net("force_backward: true " + text + layer("abs", "AbsVal", "lstm"))
        x, diff = noise(4, 1, 3), noise(4, 1, 2)
        whole = net.forward(x=x, go=[[0], [1], [1], [1]])["abs"].copy()
        whole_diff = net.backward(abs=diff)["x"].copy()
        net.forward(x=x[:2], go=[[0], [1]], end="lstm")
        net.backward(start="lstm", lstm=diff[:2])
        self.close(net.forward(x=x[2:], go=[[1], [1]])["abs"], whole[2:])
        self.close(net.backward(abs=diff[2:])["x"], whole_diff[2:])

    def test_a_source_moves_on_only_if_it_is_run(self):
        settings = "memory_data_param { batch_size: 2 channels: 1 height: 1 width: 1 }"
        net = self.net(layer("m", "MemoryData", "", "x y", settings) + layer("r", "AbsVal", "x"))
        net.set_input_arrays(-np.arange(6).reshape(6, 1, 1, 1), np.arange(6))
        starts = [net.forward(start=start)["r"].flat[0] for start in (None, "r", None, "r", None)]
        self.assertEqual(starts, [0, 0, 2, 2, 4])

    def test_made_up_data_stays_for_a_partial_pass(self):
        net = self.net(NOISE + BODY + LOSS)
        first = float(net.forward()["loss"])
        self.close(net.forward(start="hidden")["loss"], first)
        self.assertNotEqual(float(net.forward()["loss"]), first)

    def test_constant_dummy_data_keeps_what_is_written_to_it(self):
        net = self.net(CONSTANT + BODY + LOSS)
        self.close(net.blobs["y"].data, 1)
        net.blobs["y"].data[...] = 0
        self.close(net.forward()["loss"], by_formula(net, np.ones((5, 3)), 0)["loss"])
        for name, values in (("x", X[:2]), ("y", Y[:2])):
            net.blobs[name].reshape(*values.shape)
            net.blobs[name].data[...] = values
        net.reshape()
        wanted = by_formula(net, X[:2], Y[:2])
        for _ in range(2):
            self.close(net.forward()["loss"], wanted["loss"])
        net.backward()
        self.close(net.params["hidden"][0].diff, wanted["d_w1"])

    def test_an_input_that_is_worked_on_in_place_can_take_its_own_result(self):
        square = layer("square", "Power", "x", "x", "power_param { power: 2 }")
        net = self.net("force_backward: true " + inputs(x=(1,)) + square + layer("y", "ReLU", "x"))
        self.assertEqual([net.forward(x=[x])["y"].item() for x in (2, 4, 3)], [4, 16, 9])
        self.close(net.forward()["y"], 81)  # As in Caffe.
        self.close(net.backward(y=1)["x"], 18)

    def test_any_number_of_samples_goes_forward_and_backward(self):
        net = self.net("force_backward: true " + inputs(x=(5, 3)) + BODY)
        x, y = noise(12, 3), noise(12, 2)
        wanted = by_formula(net, x, y)
        blobs, diffs = net.forward_backward_all(["hidden"], x=x, out=wanted["d_out"])
        self.close(blobs["hidden"], wanted["hidden"])
        self.close(diffs["x"], wanted["d_x"])
        self.close(net.params["out"][0].diff, wanted["d_w2"])

    def test_hdf5_needs_no_extension(self):
        first, second = (self.net(FED + BODY) for _ in range(2))
        first.save_hdf5(self.folder / "w")
        self.assertEqual((self.folder / "w").read_bytes()[:4], b"\x89HDF")
        second.load_hdf5(self.folder / "w")
        self.close(second.forward(x=X)["out"], first.forward(x=X)["out"])

    def test_a_fork_runs_nets_or_says_why_not(self):
        path = self.write("big.prototxt", inputs(x=(256, 256)) + dense("out", "x", 256))
        done = self.script(FORK, path, self.solver_file(NOISE + BODY + LOSS))
        self.assertRegex(done.stdout, "^True\n.*does not outlast a fork")

    def test_the_rest_of_pycaffe_is_there_or_names_its_alternative(self):
        self.assertLessEqual({"Convolution", "Python"}, set(lockstep.layer_type_list()))
        self.assertEqual((lockstep.solver_rank(), lockstep.solver_count()), (0, 1))
        for owner, name, words in (
            (lockstep, "NCCL", "mpirun"),
            (draw, "draw_net_to_file", "--dot"),
            (self.net(FED + BODY), "after_forward", "start="),
            (self.solver(NOISE + BODY + LOSS), "apply_update", "step"),
        ):
            with self.assertRaisesRegex(AttributeError, words):
                getattr(owner, name)

    def test_shapes_follow_the_inputs(self):
        net = self.net(FED + BODY)
        net.blobs["x"].reshape(7, 3)
        net.reshape()
        self.assertEqual(net.blobs["out"].data.shape, (7, 2))
        x = noise(17, 3)
        self.close(net.forward_all(x=x)["out"], by_formula(net, x, 0)["out"])

    def test_weights_are_saved_copied_and_shared(self):
        first, second, third = (self.net(FED + BODY) for _ in range(3))
        wanted = first.forward(x=X)["out"].copy()
        self.assertFalse(np.allclose(second.forward(x=X)["out"], wanted))
        first.params["out"][1].data[...] += 1
        first.save(self.folder / "w.caffemodel")
        held = second.params["out"][1].data
        second.copy_from(self.folder / "w.caffemodel")
        self.close(held, first.params["out"][1].data)
        self.close(second.forward()["out"], wanted + 1)
        third.share_with(first)
        first.params["out"][1].data[...] += 1
        self.close(third.forward(x=X)["out"], wanted + 2)
        third.params["out"][1].data[...] += 1
        self.close(first.forward()["out"], wanted + 3)
        del first
        self.close(third.forward()["out"], wanted + 3)

    def test_sharing_can_go_back_to_an_earlier_net(self):
        net, first, second = (self.net(FED + BODY) for _ in range(3))
        for other in (first, second, first):
            net.share_with(other)
            self.close(net.forward(x=X)["out"], other.forward(x=X)["out"])

    def test_an_input_may_leave_out_axes_of_one(self):
        net = self.net(inputs(x=(1, 1, 5, 3)) + dense("out", "x", 2))
        self.close(net.forward(x=X[None])["out"].copy(), net.forward(x=X[None, None])["out"])
        self.assertEqual(net.forward(["x"], x=X)["x"].shape, (1, 1, 5, 3))

    def test_mistakes_are_errors_that_leave_it_usable(self):
        net = self.net(inputs(x=(1, 3), y=(1,)) + layer("loss", "SoftmaxWithLoss", "x y"))
        for words, call in {
            'no layer "a"': lambda: net.forward(start="a"),
            'no blob "a"': lambda: net.forward(["a"]),
            'no input "a"': lambda: net.forward(a=1),
            "arrays by name": lambda: net.forward(X),
            "keeps its blobs": lambda: net.layers[0].blobs.__setitem__(0, X),
            "comes after": lambda: net.forward(start="loss", end="input"),
            "real numbers": lambda: net.forward(x=[["a"]]),
            r"net.prototxt:2: .*label.* 7": lambda: net.forward(x=[[0, 0, 0]], y=[7]),
            "none.prototxt": lambda: lockstep.Net("none.prototxt", lockstep.TEST),
            "TRAIN or TEST": lambda: lockstep.Net("a", "b"),
        }.items():
            with self.subTest(words), self.refuses(words):
                call()
        self.close(net.forward(y=[2])["loss"], np.log(3))
