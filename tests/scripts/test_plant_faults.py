"""scripts/plant_faults.py takes long and runs rarely, so this keeps it in step with the sources."""

import runpy
import unittest
from pathlib import Path

SCRIPT = runpy.run_path(str(Path(__file__).resolve().parents[2] / "scripts/plant_faults.py"))


class PlantFaults(unittest.TestCase):
    def test_each_fault_has_exactly_one_place_in_the_sources(self):
        for name, file, text, *_ in SCRIPT["FAULTS"]:
            with self.subTest(name):
                self.assertEqual((SCRIPT["CUDA"] / file).read_text().count(text), 1)
