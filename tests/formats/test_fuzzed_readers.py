"""Fuzzing the readers that test_damaged_files.py leaves out, under a cap on memory."""

import sys
from pathlib import Path

import pytest
from safety_tools import under_a_cap

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS holds only on Linux")

START = f"""
    import os
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    sys.path.insert(0, {str(Path(__file__).parent)!r})
    import sample_files
"""


@pytest.mark.parametrize("rounds", [25, pytest.param(600, marks=pytest.mark.slow)])
def test_a_damaged_file_is_read_or_refused(rounds, tmp_path):
    assert under_a_cap(f"{START}    sample_files.fuzz(sys.argv[1], {rounds})", tmp_path) == ["done"]


def test_a_config_that_claims_a_billion_layers_is_refused_at_once(tmp_path):
    code = """
    os.chdir(sys.argv[1])
    read = sample_files.bert_folder()
    with open("config.json", "w") as config:
        config.write('{"num_hidden_layers": 1000000000}')
    print(sample_files.outcome(read))
    """
    assert under_a_cap(START + code, tmp_path) == ["refused"]
