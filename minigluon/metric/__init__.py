"""Metrics: running scores of predictions against labels."""

from minigluon import ndarray
from minigluon.metric.classification import F1, MCC, PCC, Accuracy, TopKAccuracy
from minigluon.metric.composite import CompositeEvalMetric, create
from minigluon.metric.custom import CustomMetric
from minigluon.metric.custom import from_numpy_function as np
from minigluon.metric.likelihood import CrossEntropy, NegativeLogLikelihood, Perplexity
from minigluon.metric.metric import EvalMetric, alias, check_label_shapes, register
from minigluon.metric.regression import MAE, MSE, RMSE, Caffe, Loss, PearsonCorrelation, Torch

__all__ = [
    "F1",
    "MAE",
    "MCC",
    "MSE",
    "PCC",
    "RMSE",
    "Accuracy",
    "Caffe",
    "CompositeEvalMetric",
    "CrossEntropy",
    "CustomMetric",
    "EvalMetric",
    "Loss",
    "NegativeLogLikelihood",
    "PearsonCorrelation",
    "Perplexity",
    "TopKAccuracy",
    "Torch",
    "alias",
    "check_label_shapes",
    "create",
    "ndarray",
    "np",
    "register",
]
