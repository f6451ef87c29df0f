"""Compare minigluon with real MXNet. Exit with 1 on a difference that is not a known one."""

from __future__ import annotations

import argparse
import collections
import itertools
import re
import sys

from compare_mxnet import classes, judging, known, operators, worker
from compare_mxnet.cases import Case, Failure, Outcome
from compare_mxnet.judging import Difference

_SURFACES = """
    nd nd.random nd.contrib nd.linalg nd.image nd.NDArray autograd random initializer lr_scheduler
    metric metric.EvalMetric optimizer optimizer.Optimizer gluon gluon.nn gluon.rnn gluon.loss
    gluon.utils gluon.data gluon.Block gluon.HybridBlock gluon.Parameter gluon.ParameterDict
    gluon.Trainer test_utils
""".split()  # noqa: SIM905
_SHOWN_FOR_A_SUBJECT = 3


def _options(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("compare_mxnet", description=__doc__)
    parser.add_argument("python", help="a Python (3.10 or later) that can import real MXNet")
    parser.add_argument("--only", default="", help="a pattern for names, such as nd.Pooling")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=20, help="random cases for each name")
    parser.add_argument("--all", action="store_true", help="show every difference, known ones too")
    parser.add_argument("--refusals", action="store_true", help="show what only one side refuses")
    return parser.parse_args(arguments)


def _runs(python: str, cases: list[Case]) -> list[tuple[Case, Outcome, Outcome]]:
    """Return each case with both outcomes. Where MKL-DNN fails, MXNet's own kernels get a try."""
    ours, theirs = worker.run_on([(sys.executable, "minigluon"), (python, "mxnet")], cases)
    failed = [
        i
        for i, x in enumerate(theirs)
        if isinstance(x, Failure) and re.search("MKLDNN|IsDefaultData", x.message)
    ]
    again = worker.run_on([(python, "mxnet")], [cases[i] for i in failed], MXNET_MKLDNN_ENABLED="0")
    for i, outcome in zip(failed, *again):
        theirs[i] = outcome
    return list(zip(cases, ours, theirs))


def _show_refusals(runs: list[tuple[Case, Outcome, Outcome]]) -> None:
    for case, ours, theirs in runs:
        for who, mine, other in (("minigluon", ours, theirs), ("MXNet", theirs, ours)):
            if isinstance(mine, Failure) and not isinstance(other, Failure):
                print(f"only {who} refuses {case.subject}({case.label}): {mine.message}")


def report(runs: list[tuple[Case, Outcome, Outcome]], everything: bool = False) -> int:
    """Print the differences, and return how many are not known."""
    found = [difference for run in runs for difference in judging.differences(*run)]
    compared = [case for case, *both in runs if not any(isinstance(o, Failure) for o in both)]
    covered = {case.subject for case in compared}
    for case, _, theirs in runs:  # No name passes just because MXNet refuses all its cases.
        absent = isinstance(theirs, Failure) and theirs.message.startswith("ModuleNotFound")
        if case.subject not in covered and isinstance(theirs, Failure) and not absent:
            covered.add(case.subject)
            found.append(Difference(case.subject, case.label, "never compared", theirs.message))
    reasons = collections.Counter(map(known.reason_for, found))
    shown = [d for d in found if everything or known.reason_for(d) is None]
    for _, group in itertools.groupby(shown, lambda difference: difference.subject):
        print(*itertools.islice(group, None if everything else _SHOWN_FOR_A_SUBJECT), sep="\n")
    unknown = reasons.pop(None, 0)
    for reason, count in reasons.most_common():
        print(f"known, {count:3} times: {reason}")
    print(
        f"{len(compared)} of {len(runs)} cases ran on both, over "
        f"{len({case.subject for case in compared})} names. "
        f"Differences: {reasons.total()} known, {unknown} not."
    )
    return unknown


def main(arguments: list[str] | None = None) -> int:
    options = _options(arguments)
    everything = itertools.chain(
        operators.cases(options.seed, options.draws),
        classes.cases(options.seed, options.draws),
        (Case("surface", subject, "", {}) for subject in _SURFACES),
    )
    cases = [case for case in everything if re.search(options.only, case.subject)]
    if not cases:
        raise SystemExit(f"compare_mxnet: no name matches {options.only!r}")
    try:
        runs = _runs(options.python, cases)
    except OSError as error:
        raise SystemExit(f"compare_mxnet: {error}") from None
    if options.refusals:
        _show_refusals(runs)
    return int(report(runs, options.all) > 0)


if __name__ == "__main__":
    sys.exit(main())
