"""What scripts for pycaffe expect of the package itself."""

import sys

import lockstep
from support import Case, run

ALIASED = """import sys, lockstep
sys.modules["caffe"] = lockstep
from caffe.coord_map import crop
from caffe.proto.caffe_pb2 import NetParameter
import caffe.draw, caffe.io
assert crop is sys.modules["lockstep.coord_map"].crop
assert NetParameter is lockstep.proto.caffe_pb2.NetParameter
assert caffe.io.__name__ == "lockstep.io"
try:
    import caffe.nothing
except ModuleNotFoundError as error:
    print(error.name)
"""


class PycaffeNamesTest(Case):
    def test_submodules_are_the_same_under_an_alias(self):
        self.assertEqual(run(sys.executable, "-c", ALIASED).stdout, "caffe.nothing\n")

    def test_a_script_can_ask_for_nccl(self):
        self.assertIs(lockstep.has_nccl(), False)

    def test_a_bottom_that_is_no_top_is_named(self):
        with self.assertRaisesRegex(TypeError, r"Silence input 0 is not a Top \(type is .*tuple"):
            lockstep.layers.Silence(lockstep.layers.DummyData(ntop=2), ntop=0)
