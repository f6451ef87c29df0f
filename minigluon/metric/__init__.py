"""Metrics: running scores of predictions against labels, computed on the host with NumPy."""

from minigluon.metric.classification import F1, MCC, Accuracy, TopKAccuracy
from minigluon.metric.composite import CompositeEvalMetric, create
from minigluon.metric.custom import CustomMetric
from minigluon.metric.custom import from_numpy_function as np
from minigluon.metric.likelihood import CrossEntropy, NegativeLogLikelihood, Perplexity
from minigluon.metric.metric import EvalMetric, alias, register
from minigluon.metric.regression import MAE, MSE, RMSE, Loss, PearsonCorrelation

__all__ = [
    "F1",
    "MAE",
    "MCC",
    "MSE",
    "RMSE",
    "Accuracy",
    "CompositeEvalMetric",
    "CrossEntropy",
    "CustomMetric",
    "EvalMetric",
    "Loss",
    "NegativeLogLikelihood",
    "PearsonCorrelation",
    "Perplexity",
    "TopKAccuracy",
    "alias",
    "create",
    "np",
    "register",
]
