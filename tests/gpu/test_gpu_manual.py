"""The CUDA kernels in the manual and in the tutorials give what they promise."""

import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_tutorials_cuda_operator_has_the_right_values_and_slopes(capsys):
    runpy.run_path(str(ROOT / "tutorials/own_operator.py"), run_name="__main__")
    assert "CUDA: values [-0.75, 0.0, 0.5], slopes [0.0625, 1.0, 0.25]" in capsys.readouterr().out


def test_the_examples_of_the_gpu_page_run():
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/gpu.md").read_text(), re.S):
        exec(example, names)
    assert names["y"].asnumpy().tolist() == [3] * 10
