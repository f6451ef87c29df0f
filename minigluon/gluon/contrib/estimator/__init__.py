"""A ready-made training loop, with handlers for validation, logs, checkpoints and stopping."""

from minigluon.gluon.contrib.estimator import event_handler
from minigluon.gluon.contrib.estimator.batch_processor import BatchProcessor
from minigluon.gluon.contrib.estimator.estimator import Estimator
from minigluon.gluon.contrib.estimator.event_handler import *  # noqa: F403

__all__ = ["BatchProcessor", "Estimator"]
__all__ += event_handler.__all__
