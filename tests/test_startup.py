"""What Python does as it starts, in an environment that has the package."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.version_info < (3, 15), reason="an older Python reads no .start file")


def printed(program):
    done = subprocess.run([sys.executable, "-I", "-c", f"import sys\n{program}"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


def test_another_program_loads_nothing_more():
    names = {"powernorm_startup", "powernorm_fairseq", "torch", "fairseq", "hydra", "dataclasses", "multiprocessing"}
    assert printed(f"print(*{names} & sys.modules.keys())") == "powernorm_startup"


def test_stock_fairseq_runs_without_the_plugin_and_leaves_torch_as_it_was():
    program = """if True:
        import multiprocessing, torch
        before = getattr(torch.jit, "script", None)
        import fairseq_cli.train
        from fairseq import options
        from hydra._internal.utils import get_args_parser
        assert get_args_parser().parse_args(["--multirun"]).multirun
        assert getattr(torch.jit, "script", None) is before and "powernorm_fairseq" not in sys.modules
        flags = options.parse_args_and_arch(options.get_training_parser(), "bin -a transformer --max-tokens 7".split())
        print(repr(flags.max_tokens), multiprocessing.get_start_method())"""
    assert printed(program) == "7 fork"
