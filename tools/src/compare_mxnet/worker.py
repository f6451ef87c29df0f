"""Running cases on one framework: `python -m compare_mxnet.worker NAME CASES OUTCOMES`.

MXNet ends the process on some inputs and spoils its heap on others. So each subject runs in a
forked child, and another child takes over after the case on which one died.
"""

from __future__ import annotations

import contextlib
import importlib
import itertools
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from compare_mxnet import actions
from compare_mxnet.cases import Case, Failure, Outcome, packed

_SECONDS_FOR_A_CASE = 60


def run_on(
    frameworks: Sequence[tuple[str, str]], cases: list[Case], **variables: str
) -> list[list[Outcome]]:
    """Return the outcomes of `cases` for each pair of a Python and a module that it imports."""
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    settings = {
        "PYTHONPATH": os.pathsep.join(paths),
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        **variables,
    }
    with tempfile.TemporaryDirectory() as folder:
        given = Path(folder, "cases")
        given.write_bytes(packed(cases))
        found = [Path(folder, f"outcomes{i}") for i in range(len(frameworks))]
        workers = [
            subprocess.Popen(
                [python, "-m", __name__, module, given, target], env={**os.environ, **settings}
            )
            for (python, module), target in zip(frameworks, found)
        ]
        for status, (python, module) in zip([worker.wait() for worker in workers], frameworks):
            if status:
                raise SystemExit(f"compare_mxnet: {python} could not run {module}; see above")
        return [pickle.loads(target.read_bytes()) for target in found]


def _outcome(mx: Any, case: Case) -> Outcome:
    try:
        return getattr(actions, case.action)(mx, case.subject, **case.arguments)
    except Exception as error:
        return Failure(actions.complaint(error))


def _until_death(mx: Any, cases: list[Case]) -> list[Outcome]:
    """Return the outcomes of the cases up to the first one that ends its process."""
    reading, writing = os.pipe()
    child = os.fork()
    if not child:
        try:
            for descriptor in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
            with open(writing, "wb", buffering=0) as pipe:
                for case in cases:
                    signal.alarm(_SECONDS_FOR_A_CASE)
                    pipe.write(packed(_outcome(mx, case)))
        finally:
            os._exit(0)
    os.close(writing)
    outcomes = []
    with open(reading, "rb") as stream, contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            outcomes.append(pickle.load(stream))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if len(outcomes) < len(cases):
        outcomes.append(Failure(f"the process ended with status {status}"))
    return outcomes


def main(module: str, given: str, target: str) -> None:
    warnings.simplefilter("ignore")
    if module == "mxnet":  # This engine has no threads, which a fork would lose.
        os.environ["MXNET_ENGINE_TYPE"] = "NaiveEngine"
    mx = importlib.import_module(module)
    with contextlib.suppress(AttributeError):
        dir(mx.nd.contrib)  # Load the operators once, and not in each child.
    outcomes: list[Outcome] = []
    cases = pickle.loads(Path(given).read_bytes())
    for _, group in itertools.groupby(cases, lambda case: case.subject):
        waiting = list(group)
        while waiting:
            done = _until_death(mx, waiting)
            outcomes += done
            waiting = waiting[len(done) :]
    Path(target).write_bytes(packed(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
