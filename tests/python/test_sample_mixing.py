"""With global_batch_size on two ranks, nets whose data or layers are the script's."""

from support import FILLERS, PYTHON_LOSS, Case, dense, inputs, layer, python

MAKE = """
import sys
import lockstep
for path in sys.argv[1:]:
    lockstep.get_solver(path)
"""
SPLIT = "global_batch_size: 4"
SUMMED = layer("loss", "Reduction", "y", rest="loss_weight: 1")


class SampleMixingTest(Case):
    def test_regions_streams_and_clips_that_the_script_gives_are_taken(self):
        regions = inputs(maps=(2, 3, 4, 4), rois=(6, 5))
        pooling = "roi_pooling_param { pooled_h: 2 pooled_w: 2 }"
        regions += layer("pooled", "ROIPooling", "maps rois", rest=pooling)
        regions += layer("drop", "Dropout", "pooled") + dense("y", "drop", 2)
        streams = inputs(x=(3, 2, 4), marks=(3, 2))
        streams += layer(
            "y", "LSTM", "x marks", rest=f"recurrent_param {{ num_output: 2 {FILLERS} }}"
        )
        clips = inputs(frames=(6, 4))
        clips += layer(
            "clips", "Reshape", "frames", rest="reshape_param { shape { dim: [-1, 12] } }"
        )
        clips += dense("y", "clips", 2)
        nets = {"regions": regions + SUMMED, "streams": streams + SUMMED, "clips": clips + SUMMED}
        paths = [self.solver_file(net, SPLIT, name) for name, net in nets.items()]
        self.script(MAKE, *paths, ranks=2)

    def test_mixing_between_python_layers_is_refused(self):
        net = python("data", "Batches", tops="x y") + dense("hidden", "x", 2)
        net += python("gain", "Gain", "hidden", text="2")
        net += layer("out", "Softmax", "gain", rest="softmax_param { axis: 0 }") + PYTHON_LOSS
        done = self.script(MAKE, self.solver_file(net, SPLIT), ranks=2, check=False)
        self.assertRegex(done.stderr, '"out".*combines different samples.*Gather')

    def test_a_test_net_is_checked_too(self):
        across = "softmax_param { axis: 0 } include { phase: TEST }"
        net = inputs(x=(2, 3)) + dense("y", "x", 2) + layer("across", "Softmax", "y", "y", across)
        path = self.solver_file(net + SUMMED, SPLIT + " test_interval: 5 test_iter: 1")
        done = self.script(MAKE, path, ranks=2, check=False)
        self.assertRegex(done.stderr, '"across".*combines different samples.*Gather')
