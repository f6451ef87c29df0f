"""`BucketingModule`: a graph for each kind of batch, all with the same parameters."""

from __future__ import annotations

import functools
import logging
import numbers
import os
from collections.abc import Callable, Mapping
from typing import Any

from minigluon import ndarray as nd
from minigluon import symbol as sym
from minigluon.base import MXNetError
from minigluon.classic.module import checkpoints
from minigluon.classic.module.base_module import (
    DEFAULT_INITIALIZER,
    BaseModule,
    Binding,
    shaped_like,
)
from minigluon.classic.module.bucket_states import BucketStates
from minigluon.classic.module.checkpoints import Given
from minigluon.classic.module.module import Module, Names
from minigluon.context import cpu
from minigluon.ndarray.files import Path
from minigluon.support import atomic
from minigluon.support.arguments import refuse
from minigluon.symbol.name import NameManager

Generator = Callable[[Any], tuple[sym.Symbol, Names, Names]]


def _of_current(name: str) -> Any:
    """Return the method or property `name` of the current bucket's module."""
    inherited = getattr(BaseModule, name)
    if isinstance(inherited, property):
        return property(lambda self: getattr(self._curr_module, name), doc=inherited.__doc__)

    @functools.wraps(inherited)
    def method(self: BucketingModule, *args: Any, **kwargs: Any) -> Any:
        return getattr(self._curr_module, name)(*args, **kwargs)

    return method


class BucketingModule(BaseModule):
    """Runs each batch on `sym_gen(batch.bucket_key)`: (symbol, data_names, label_names).

    The graph of `default_bucket_key` must have all the parameters. Other options are `Module`'s.
    """

    def __init__(
        self,
        sym_gen: Generator,
        default_bucket_key: Any = None,
        logger: Any = logging,
        context: Any = cpu(),  # noqa: B008 (it never changes)
        work_load_list: Any = None,
        fixed_param_names: Names = None,
        state_names: Names = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
    ) -> None:
        super().__init__(logger)
        if not callable(sym_gen):
            refuse(self, "sym_gen", "a function of the bucket's key", sym_gen)
        if default_bucket_key is None:
            refuse(self, "default_bucket_key", "the key of the largest bucket", None)
        self._sym_gen, self._default_bucket_key = sym_gen, default_bucket_key
        self._options = {
            "logger": logger,
            "context": context,
            "work_load_list": work_load_list,
            "fixed_param_names": fixed_param_names,
            "state_names": state_names,
            "group2ctxs": group2ctxs,
            "compression_params": compression_params,
        }
        self._monitor: Any = None
        self._buckets: dict[Any, Module] = {}
        self._bound: set[Any] = set()
        self._states = BucketStates()
        self._curr_bucket_key = default_bucket_key
        self._default = self._curr_module = self._module_for(default_bucket_key)

    def _module_for(self, key: Any, symbol: sym.Symbol | None = None) -> Module:
        """Return the bucket's module. A `symbol` replaces the one that `sym_gen` makes."""
        if key not in self._buckets or symbol is not None:
            with NameManager():  # So that every bucket numbers its nameless layers alike.
                made, data_names, label_names = self._sym_gen(key)
            made = made if symbol is None else symbol
            self._buckets[key] = Module(made, data_names, label_names, **self._options)
        return self._buckets[key]

    # Buckets

    def _bind(self, to: Binding) -> None:
        lender = getattr(to.shared_module, "_default", to.shared_module)
        self._default.bind(*to._replace(force_rebind=True, shared_module=lender))
        self._bound = {self._default_bucket_key}
        self._curr_module, self._curr_bucket_key = self._default, self._default_bucket_key
        self._mark_bound(to)
        self.params_initialized, self._binding = self._default.params_initialized, to
        self.optimizer_initialized = self._default.optimizer_initialized

    def switch_bucket(self, bucket_key: Any, data_shapes: Any, label_shapes: Any = None) -> None:
        """Make a bucket the current one, and bind it if it is new."""
        self._needs("switch_bucket")
        module, default = self._module_for(bucket_key), self._default
        if bucket_key not in self._bound:
            if own := sorted(set(module._param_names) - set(default._param_names)):
                raise MXNetError(
                    f"bucket {bucket_key!r} has the parameter {own[0]}, which the default bucket "
                    "lacks. Give the layers the same names in every bucket."
                )
            module._monitor = self._monitor
            shapes = {"data_shapes": data_shapes, "label_shapes": label_shapes}
            module._allocate(self._binding._replace(shared_module=default, **shapes))
            self._bound.add(bucket_key)
        module.params_initialized, module._unloaded = default.params_initialized, default._unloaded
        if module is not default:
            self._states.hand_to(module._exec_group, default._aux_names)
        if default.optimizer_initialized:
            module.borrow_optimizer(default)
        self._curr_module, self._curr_bucket_key = module, bucket_key

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._needs("forward", "params_initialized")
        key = self._default_bucket_key if data_batch.bucket_key is None else data_batch.bucket_key
        default = self._default
        self.switch_bucket(
            key,
            data_batch.provide_data or shaped_like(default.data_shapes, data_batch.data),
            data_batch.provide_label or shaped_like(default.label_shapes, data_batch.label),
        )
        self._curr_module.forward(data_batch, is_train)

    def install_monitor(self, mon: Any) -> None:
        self._monitor = mon
        for module in self._buckets.values():
            module.install_monitor(mon)

    data_names, output_names = _of_current("data_names"), _of_current("output_names")
    data_shapes, label_shapes = _of_current("data_shapes"), _of_current("label_shapes")
    output_shapes, symbol = _of_current("output_shapes"), _of_current("symbol")
    backward, update = _of_current("backward"), _of_current("update")
    get_outputs, get_input_grads = _of_current("get_outputs"), _of_current("get_input_grads")
    get_states, set_states = _of_current("get_states"), _of_current("set_states")
    update_metric = _of_current("update_metric")

    # The parameters and the optimizer are the default bucket's

    def _follow_default(self) -> None:
        self.params_initialized = self._default.params_initialized
        self.optimizer_initialized = self._default.optimizer_initialized
        if self.binded:
            self.switch_bucket(self._curr_bucket_key, None)

    def get_params(self) -> Any:
        args, states = self._default.get_params()
        return args, states | self._states.values() if self._states.newest else states

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Given = None,
        aux_params: Given = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        takes_effect = force_init or not self.params_initialized
        options = allow_missing, force_init, allow_extra
        self._default.init_params(initializer, arg_params, aux_params, *options)
        if takes_effect:
            if initializer is not None:
                self._states.initializer, self._states.newest = initializer, {}
            self._states.take(aux_params, self._default._aux_names)
        self._follow_default()

    def set_params(
        self,
        arg_params: Given,
        aux_params: Given,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        shared = {k: x for k, x in (aux_params or {}).items() if k not in self._states.newest}
        takes_effect = force_init or not self.params_initialized
        options = allow_missing, force_init, allow_extra
        self._default.set_params(arg_params, aux_params and shared, *options)
        if takes_effect:
            self._states.take(aux_params, self._default._aux_names)
        self._follow_default()

    def init_optimizer(self, *args: Any, **kwargs: Any) -> None:
        self._default.init_optimizer(*args, **kwargs)
        self._follow_default()

    # Files

    def save_checkpoint(self, prefix: Path, epoch: int, remove_amp_cast: bool = False) -> None:
        """Write the parameters, `<prefix>-<key>-symbol.json` for each bucket, and the keys."""
        if not all(isinstance(key, numbers.Integral) for key in self._buckets):
            refuse("save_checkpoint", "the buckets' keys", "integers", list(self._buckets))
        with atomic.together():
            self.save_params(checkpoints.epoch_file(prefix, epoch))
            for key, module in self._buckets.items():
                module.symbol.save(f"{os.fspath(prefix)}-{key}-symbol.json", remove_amp_cast)
            nd.save(f"{os.fspath(prefix)}.buckets", nd.array(list(self._buckets), dtype="int32"))

    @staticmethod
    def load(
        prefix: Path, epoch: int, sym_gen: Any = None, default_bucket_key: Any = None, **kwargs: Any
    ) -> BucketingModule:
        """Return the module that `save_checkpoint` wrote, yet to be bound."""
        stem = os.fspath(prefix)
        keys = [int(key) for array in list[Any](nd.load(f"{stem}.buckets")) for key in array]
        symbols = {key: sym.load(f"{stem}-{key}-symbol.json") for key in keys}
        params = checkpoints.load_params(prefix, epoch)
        return BucketingModule.load_dict(symbols, sym_gen, default_bucket_key, *params, **kwargs)

    @staticmethod
    def load_dict(
        sym_dict: Mapping[Any, sym.Symbol] | None = None,
        sym_gen: Any = None,
        default_bucket_key: Any = None,
        arg_params: Given = None,
        aux_params: Given = None,
        **kwargs: Any,
    ) -> BucketingModule:
        """Return a module with these parameters, and these graphs in place of `sym_gen`'s."""
        if arg_params is None:
            refuse("load_dict", "arg_params", "a dict of arrays", None)
        module = BucketingModule(sym_gen, default_bucket_key, **kwargs)
        for key, symbol in (sym_dict or {}).items():
            module._module_for(key, symbol)
        module._default = module._curr_module = module._buckets[default_bucket_key]
        module._default._adopt(arg_params, aux_params)
        module._states.take(aux_params, module._default._aux_names)
        module.params_initialized = True
        return module
