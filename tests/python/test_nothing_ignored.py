"""Flags, inputs and solver fields that would otherwise be ignored or guessed."""

from support import BODY, FED, LOSS, NOISE, PROGRAMS, Case, run


class Flags(Case):
    def test_a_flag_that_would_do_nothing_is_an_error_that_names_it(self):
        for command, flag in (
            ("trainer --model m", "--model"),
            ("trainer train --iterations 50", "--iterations"),
            ("trainer test --resume", "--resume"),
            ("trainer time --trace t", "--trace"),
            ("trainer time --solver s --phase TEST", "--phase"),
            ("trainer check --gpu 0", "--gpu"),
            ("trainer doctor --solver s", "--solver"),
            ("trainer device_query --cpu", "--cpu"),
            ("convert_imageset --helpfull", "--helpfull"),
            ("launcher --dry_run --log_dir d -- true", "--log_dir"),
            ("extract_features w n b d 1 lmdb CPU 1", "DEVICE"),
        ):
            with self.subTest(command):
                program, *words = command.split()
                done = run(PROGRAMS / program, *words, check=False)
                self.assertEqual(done.returncode, 1)
                self.assertRegex(done.stderr, f"error: .*{flag}")


class ShapelessInputs(Case):
    def test_one_that_a_layer_makes_is_dropped(self):
        net = self.net('input: "x" input: "y"' + NOISE + BODY + LOSS)
        self.assertEqual((net.inputs, net.blobs["x"].shape), ([], (5, 3)))

    def test_no_shape_is_guessed_for_another(self):
        with self.refuses('net.prototxt:1.*input "z" has no shape'):
            self.net('input: "x" input: "z"' + FED + BODY.replace('bottom: "x"', 'bottom: "z"'))


class SolverFields(Case):
    def test_a_missing_gamma_does_not_make_the_rate_zero(self):
        with self.refuses("needs a gamma"):
            self.solver(NOISE + BODY + LOSS, set='lr_policy: "step" stepsize: 2')

    def test_a_listed_test_net_is_never_left_out(self):
        listed = f"test_interval: 1 test_net_param {{ {NOISE + BODY + LOSS} }}"
        with self.refuses("must give its test_iter"):
            self.solver(NOISE + BODY + LOSS, listed)
