import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest

from headctl_jit import Vector, compile_kernel, pack_record


@dataclass(frozen=True)
class LineConfig:
    index: int = 1
    coefficients: tuple[float, float] = (2.0, 3.0)


@compile_kernel
def evaluate_line(values: Vector, config: LineConfig) -> float:
    return config.coefficients[0] * values[config.index] + config.coefficients[1]


def test_kernel_accepts_strided_and_read_only_arrays_without_recompiling():
    values = np.arange(6.0)
    values.flags.writeable = False
    assert evaluate_line(values[::2], pack_record(LineConfig())) == 7
    assert evaluate_line(np.arange(6.0), pack_record(LineConfig(index=3))) == 9
    assert len(evaluate_line.signatures) == 1


def test_kernel_rejects_other_types_and_indices_out_of_range():
    with pytest.raises(TypeError):
        evaluate_line(np.arange(6), pack_record(LineConfig()))
    with pytest.raises(IndexError):
        evaluate_line(np.zeros(1), pack_record(LineConfig()))


@pytest.mark.slow
def test_cached_kernel_is_recompiled_after_a_callee_in_another_file_changes(tmp_path):
    (tmp_path / "caller.py").write_text(
        "from headctl_jit import compile_kernel\n"
        "from callee import get_value\n"
        "@compile_kernel\n"
        "def call() -> int:\n"
        "    return get_value()\n"
        "print(call())\n"
    )
    for value in (1, 22):
        (tmp_path / "callee.py").write_text(
            "from headctl_jit import share_with_kernels\n"
            "@share_with_kernels\n"
            f"def get_value(): return {value}\n"
        )
        output = subprocess.check_output([sys.executable, tmp_path / "caller.py"], text=True)
        assert int(output) == value
