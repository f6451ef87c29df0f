"""The base classes of cells: blocks that compute one step of a recurrent network."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minigluon import ndarray as nd
from minigluon.base import Shape
from minigluon.core import dialects
from minigluon.gluon.block import Block
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.parameter_dict import ParameterDict
from minigluon.gluon.rnn.states import StateInfo, given_states, make_states, zeros_for
from minigluon.gluon.rnn.steps import Steps, Unrolled

__all__ = ["HybridRecurrentCell", "RecurrentCell"]


class RecurrentCell(Block):
    """The base of all cells: `output, states = cell(inputs, states)` is one step.

    The batch is the first axis of the inputs, the output and each state.
    Subclasses define `state_info` and `forward`.
    """

    _bookkeeping = Block._bookkeeping | {"_counter", "_reset_in"}

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix=prefix, params=params)
        self._counter = -1  # The number of the current step. Subclasses put it in names.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Compute one step, and return its output and the list of new states."""
        self._counter += 1
        if dialects.switches.array and args and not dialects.holds_numpy(args[0]):
            # `unroll` works on classic arrays, and the cell may be a user's.
            return dialects.to_classic(super().__call__(*dialects.to_numpy(args), **kwargs))
        return super().__call__(*args, **kwargs)

    def _named(self, F: Any, part: str) -> dict[str, str]:
        """Return the option that gives a step's result MXNet's name for it in a graph."""
        return {} if F is nd else {"name": f"t{self._counter}_{part}"}

    def reset(self) -> None:
        """Forget the steps so far, before a new sequence. `unroll` does so by itself."""
        self._counter = -1
        for child in self._children.values():
            if isinstance(child, RecurrentCell):
                child.reset()

    def state_info(self, batch_size: int = 0) -> StateInfo:
        """Return a dict with the "shape" of each state."""
        raise NotImplementedError(f"{type(self).__name__} must define state_info")

    def begin_state(
        self, batch_size: int = 0, func: Callable[..., Any] = nd.zeros, **kwargs: Any
    ) -> list[Any]:
        """Return initial states in the parameters' dtype, each from `func(shape=..., **kwargs)`."""
        infos = self.state_info(batch_size)
        for parameter in list(self.collect_params().values())[:1]:
            infos = [{"dtype": parameter.dtype.name, **(info or {})} for info in infos]
        return make_states(infos, "begin_state", func, kwargs)

    @dialects.for_either_kind
    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Unrolled:
        """Run `length` steps, and return their outputs and the final states.

        `inputs` is one array in `layout`, or a list with an array for each step. So are the
        outputs: one array if `merge_outputs`, which by default holds when there is a
        `valid_length`. That has a length for each sample, from which on the outputs are 0 and
        the states stand still. Without `begin_state`, the states start as zeros with the dtype
        and device of the inputs.
        """
        self.reset()
        steps = Steps(self, length, inputs, layout, valid_length)
        return self._unroll(steps, begin_state, merge_outputs)

    def _unroll(self, steps: Steps, states: Any, merge: bool | None) -> Unrolled:
        states, outputs = self._initial_states(states, steps.inputs[0]), []
        for step, x in enumerate(steps.inputs):
            output, following = self(x, states)
            outputs.append(output)
            if steps.valid_length is not None:
                following = [steps.choose(step, new, old) for new, old in zip(following, states)]
            states = following
        return steps.result(steps.masked(outputs), merge), states

    def _initial_states(self, given: Any, first_step: Any) -> list[Any]:
        def zeros(shape: Shape, dtype: Any = None, **_: Any) -> Any:
            return zeros_for(first_step, 0, shape, dtype)

        if given is None:
            return dialects.to_classic(self.begin_state(func=zeros))
        return self._checked(given, first_step)

    def _checked(self, states: Any, inputs: Any) -> list[Any]:
        return given_states(self, states, len(self.state_info()), inputs, 0)

    def _parameter(self, name: str, init: Any, *shape: int) -> Any:
        return self.params.get(name, shape=shape, init=init, allow_deferred_init=True)

    def _get_activation(self, F: Any, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        """Apply `activation`, which is a name that `F.Activation` knows, or a function."""
        if isinstance(activation, str):
            return F.Activation(inputs, act_type=activation, **kwargs)
        return activation(inputs)


class HybridRecurrentCell(RecurrentCell, HybridBlock):
    """A cell that can be hybridized. Subclasses define `hybrid_forward(F, inputs, states, ...)`.

    Hybridized by itself, it compiles one step. Unrolled inside a hybridized block, all its steps
    become part of that block's graph.
    """
