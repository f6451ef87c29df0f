"""The formula of each update rule, which the optimizers and the update operators share.

A rule takes its numbers by name, a weight, its rescaled gradient and its state, all in one dtype.
It returns the new weight and the new state. A limit that is absent from the numbers is off.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply

Settings = Mapping[str, Value]
Rule = Callable[..., Sequence[Value]]


def _clip(x: Value, given: Settings, name: str = "clip_gradient") -> Value:
    if name not in given:
        return x
    return ir.clamp(x, -given[name], given[name])


def _blend(decay: Value, running: Value, new: Value) -> Value:
    return decay * running + (1 - decay) * new


def _moments(given: Settings, grad: Value, state: Sequence[Value]) -> tuple[Value, Value]:
    return _blend(given["beta1"], state[0], grad), _blend(given["beta2"], state[1], grad * grad)


def _norm(x: Value) -> Value:
    return apply("sqrt", ir.reduce("sum", x * x, range(x.ndim)))


# Steps along the gradient


def sgd(given: Settings, weight: Value, grad: Value, *state: Value) -> Sequence[Value]:
    descent = given["lr"] * (_clip(grad, given) + given["wd"] * weight)
    if not state:
        return [weight - descent]
    velocity = given["momentum"] * state[0] - descent
    return weight + velocity, velocity


def sgld(given: Settings, weight: Value, grad: Value) -> Sequence[Value]:
    (moved,) = sgd(given, weight, grad)
    return [moved + given["spread"] * given["noise"]]


def nag(given: Settings, weight: Value, grad: Value, *state: Value) -> Sequence[Value]:
    def descent(at: Value) -> Value:
        return given["lr"] * (_clip(grad, given) + given["wd"] * at)

    if not state:
        return [weight - descent(weight)]
    carried = given["momentum"] * state[0]
    weight = weight + given["momentum"] * (carried - descent(weight)) - descent(weight)
    return weight, carried - descent(weight)


def signum(given: Settings, weight: Value, grad: Value, *state: Value) -> Sequence[Value]:
    if not state:
        decay = (given["wd"] + given["wd_lh"]) * weight
        return [weight - given["lr"] * (apply("sign", grad) + decay)]
    mean = _blend(given["momentum"], state[0], -(_clip(grad, given) + given["wd"] * weight))
    return weight + given["lr"] * (apply("sign", mean) - given["wd_lh"] * weight), mean


def dcasgd(given: Settings, weight: Value, grad: Value, *state: Value) -> Sequence[Value]:
    *momentum, previous = state
    grad = _clip(grad, given)
    compensated = grad + given["lamda"] * grad * grad * (weight - previous)
    unclipped = {name: x for name, x in given.items() if name != "clip_gradient"}
    return *sgd(unclipped, weight, compensated, *momentum), weight


def lars_ratio(given: Settings, size: Value, length: Value) -> Value:
    """Return what scales the rate of a weight whose norm is `size`, and its gradient's `length`."""
    ratio = given["eta"] * size / (length + given["wd"] * size + given["eps"])
    return ir.where((size > 0) & (length > 0), ratio, 1)


def lars(given: Settings, weight: Value, grad: Value, *state: Value) -> Sequence[Value]:
    ratio = ir.where(given["adapts"] > 0, lars_ratio(given, _norm(weight), _norm(grad)), 1)
    return sgd({**given, "lr": given["lr"] * ratio}, weight, grad, *state)


def lbsgd(given: Settings, weight: Value, grad: Value, *state: Value) -> Sequence[Value]:
    *momentum, total = state
    total, rate, due = total + grad, given["lr"], given["due"] > 0
    grad = total / given["batch_scale"]
    if "lars" in given:
        size, length = _norm(weight), _norm(grad / given["rescale_grad"])
        ratio = size / apply("sqrt", length * length + given["wd"] * size * size + 1e-18)
        rate = rate * ir.clamp(ratio, 0.01, 100)
    stepped = sgd({**given, "lr": rate}, weight, grad, *momentum)
    kept = [ir.where(due, new, old) for new, old in zip(stepped, (weight, *momentum))]
    return *kept, ir.where(due, 0, total)


# Steps that are scaled by the size of past gradients


def adagrad(given: Settings, weight: Value, grad: Value, history: Value) -> Sequence[Value]:
    """A history of one column is shared by all of a row."""
    grad = _clip(grad, given)
    square = grad * grad
    if history.shape != grad.shape:
        square = ir.reduce("sum", square, [1]) / grad.shape[1]
    history = history + square
    direction = grad / apply("sqrt", history + given["epsilon"]) + given["wd"] * weight
    return weight - given["lr"] * direction, history


def adadelta(given: Settings, weight: Value, grad: Value, *state: Value) -> Sequence[Value]:
    grad, epsilon = _clip(grad, given), given["epsilon"]
    square = _blend(given["rho"], state[0], grad * grad)
    delta = apply("sqrt", state[1] + epsilon) / apply("sqrt", square + epsilon) * grad
    moved = weight - (delta + given["wd"] * weight)
    return moved, square, _blend(given["rho"], state[1], delta * delta)


def rmsprop(given: Settings, weight: Value, grad: Value, *state: Value) -> Sequence[Value]:
    grad = _clip(grad + given["wd"] * weight, given)
    square = _blend(given["gamma1"], state[0], grad * grad)
    if len(state) == 1:
        descent = given["lr"] * grad / apply("sqrt", square + given["epsilon"])
        return _clip(weight - descent, given, "clip_weights"), square
    mean = _blend(given["gamma1"], state[1], grad)
    variance = apply("maximum", square - mean * mean, 0)  # Rounding can take it below zero.
    descent = given["lr"] * grad / apply("sqrt", variance + given["epsilon"])
    velocity = given["gamma2"] * state[2] - descent
    return _clip(weight + velocity, given, "clip_weights"), square, mean, velocity


def adam(given: Settings, weight: Value, grad: Value, *state: Value) -> Sequence[Value]:
    mean, square = _moments(given, _clip(grad + given["wd"] * weight, given), state)
    descent = given["lr"] * mean / (apply("sqrt", square) + given["epsilon"])
    return weight - descent, mean, square


def adamax(given: Settings, weight: Value, grad: Value, *state: Value) -> Sequence[Value]:
    grad = _clip(grad + given["wd"] * weight, given)
    mean = _blend(given["beta1"], state[0], grad)
    peak = apply("maximum", given["beta2"] * state[1], apply("abs", grad))
    return weight - given["lr"] * ir.where(apply("eq", peak, 0), 0, mean / peak), mean, peak


def nadam(given: Settings, weight: Value, grad: Value, *state: Value) -> Sequence[Value]:
    grad = _clip(grad + given["wd"] * weight, given)
    mean, square = _moments(given, grad, state)
    ahead = given["grad_factor"] * grad + given["mean_factor"] * mean
    spread = apply("sqrt", square * given["square_factor"]) + given["epsilon"]
    return weight - given["lr"] * ahead / spread, mean, square


def ftrl(given: Settings, weight: Value, grad: Value, z: Value, n: Value) -> Sequence[Value]:
    grad, rate, threshold = _clip(grad, given), given["lr"], given["lamda1"]
    total = n + grad * grad
    z = z + grad - (apply("sqrt", total) - apply("sqrt", n)) * weight / rate
    stiffness = (given["beta"] + apply("sqrt", total)) / rate + given["wd"]
    shrunk = (apply("sign", z) * threshold - z) / stiffness
    return ir.where(apply("abs", z) <= threshold, 0, shrunk), z, total


def ftml(given: Settings, weight: Value, grad: Value, *state: Value) -> Sequence[Value]:
    grad = _clip(grad + given["wd"] * weight, given)
    square = _blend(given["beta2"], state[1], grad * grad)
    spread = apply("sqrt", square * given["square_factor"]) + given["epsilon"]
    d = spread / (given["lr"] * given["mean_factor"])
    z = _blend(given["beta1"], state[2], grad) - (d - given["beta1"] * state[0]) * weight
    return -z / d, d, square, z


# Adam's direction, with a weight decay that stays out of the running means


def decoupled_direction(
    given: Settings, weight: Value, grad: Value, *state: Value
) -> Sequence[Value]:
    """Return `m / (sqrt(v) + epsilon) + wd * w` in place of a weight, and the new state."""
    mean, square = _moments(given, _clip(grad, given), state)
    spread = apply("sqrt", square * given["square_factor"]) + given["epsilon"]
    return mean * given["mean_factor"] / spread + given["wd"] * weight, mean, square


def adamw(given: Settings, weight: Value, grad: Value, *state: Value) -> Sequence[Value]:
    direction, mean, square = decoupled_direction(given, weight, grad, *state)
    return weight - given["lr"] * direction, mean, square


def trusted_step(
    given: Settings, weight: Value, direction: Value, size: Value, length: Value
) -> Value:
    """Move `weight`, whose norm is `size`, against `direction`, whose norm is `length`."""
    if "lower_bound" in given:
        size = apply("maximum", size, given["lower_bound"])
    if "upper_bound" in given:
        size = apply("minimum", size, given["upper_bound"])
    trust = ir.where((size > 0) & (length > 0), size / length, 1)
    return weight - given["lr"] * trust * direction


def lamb(given: Settings, weight: Value, grad: Value, *state: Value) -> Sequence[Value]:
    direction, mean, square = decoupled_direction(given, weight, grad, *state)
    return trusted_step(given, weight, direction, _norm(weight), _norm(direction)), mean, square
