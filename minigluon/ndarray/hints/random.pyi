# Written by tools/write_stubs from the operator table. Do not edit.
# mypy: ignore-errors
# ruff: noqa
# fmt: off

from typing import Any, Union

from minigluon.ndarray.hints.result import Result as _Array

def exponential(scale=1, shape=(), dtype='float32', ctx=None, out=None, *, name=None) -> Union[_Array, Any]: 'Draw from the exponential distribution with mean `scale`.'
def exponential_like(data, lam=1, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Draw from the exponential distribution with rate `lam`, in the shape and dtype of `data`.'
def gamma(alpha=1, beta=1, shape=(), dtype='float32', ctx=None, out=None, *, name=None) -> Union[_Array, Any]: 'Draw from the gamma distribution with shape `alpha` and scale `beta`.'
def gamma_like(data, alpha=1, beta=1, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Draw as `gamma` does, in the shape and dtype of `data`.'
def generalized_negative_binomial(mu=1, alpha=1, shape=(), dtype='float32', ctx=None, out=None, *, name=None) -> Union[_Array, Any]: 'Draw negative binomial counts with mean `mu` and variance `mu + alpha * mu**2`.'
def generalized_negative_binomial_like(data, mu=1, alpha=1, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Draw as `generalized_negative_binomial` does, in the shape and dtype of `data`.'
def multinomial(data, shape=(), get_prob=False, dtype='int32', *, ctx=None, out=None, name=None): 'Draw `shape` indices from each distribution along the last axis of `data`.'
def negative_binomial(k=1, p=1, shape=(), dtype='float32', ctx=None, out=None, *, name=None) -> Union[_Array, Any]: 'Draw the count of failures before success number `k`, when each try has the chance `p`.'
def negative_binomial_like(data, k=1, p=1, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Draw as `negative_binomial` does, in the shape and dtype of `data`.'
def normal(loc=0, scale=1, shape=(), dtype='float32', ctx=None, out=None, *, name=None) -> Union[_Array, Any]: 'Draw from the normal distribution with mean `loc` and standard deviation `scale`.'
def normal_like(data, loc=0, scale=1, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Draw as `normal` does, in the shape and dtype of `data`.'
def poisson(lam=1, shape=(), dtype='float32', ctx=None, out=None, *, name=None) -> Union[_Array, Any]: 'Draw counts, as floats, from the Poisson distribution with mean `lam`.'
def poisson_like(data, lam=1, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Draw as `poisson` does, in the shape and dtype of `data`.'
def randint(low, high, shape=(), dtype='int32', ctx=None, out=None, *, name=None) -> Union[_Array, Any]: 'Draw integers evenly from `low` until below `high`.'
def shuffle(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the rows of `data` in a random order.'
def uniform(low=0, high=1, shape=(), dtype='float32', ctx=None, out=None, *, name=None) -> Union[_Array, Any]: 'Draw evenly from `low` until below `high`. No sample rounds up to `high`, in any dtype.'
def uniform_like(data, low=0, high=1, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Draw as `uniform` does, in the shape and dtype of `data`.'
