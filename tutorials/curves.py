"""The --curves option of the tutorials that train: a picture of the loss, step by step."""

import argparse
import importlib.util
from pathlib import Path

import numpy as np


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--curves", type=_picture, metavar="FILE", help="draw the loss there")


def _picture(text: str) -> Path:
    """Refuse now what would otherwise fail when the training is over."""
    path = Path(text)
    if not importlib.util.find_spec("matplotlib"):
        raise argparse.ArgumentTypeError("it needs matplotlib: pip install -e '.[tutorials]'")
    if path.suffix not in (".png", ".svg", ".pdf") or not path.parent.is_dir():
        raise argparse.ArgumentTypeError("name a .png, .svg or .pdf file in a folder that exists")
    return path


def draw(path: Path, losses: list[float], title: str, unit: str = "step") -> None:
    """Draw the loss of each `unit`, and its running mean if there are many."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    steps, window = np.arange(1, len(losses) + 1), len(losses) // 20
    axes.plot(steps, losses, alpha=0.4 if window > 1 else 1, label=f"each {unit}")
    if window > 1:
        means = np.convolve(losses, np.ones(window) / window, "valid")
        axes.plot(steps[window - 1 :], means, label=f"mean of the last {window}")
    axes.set(title=title, xlabel=unit, ylabel="training loss")
    axes.legend()
    figure.savefig(path)
