"""From a name on the Hugging Face hub, or a folder, to a model that is ready to run."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

from minigluon import initializer
from minigluon.base import FLOATS, as_dtype
from minigluon.gluon.model_zoo import decoder, sampling, vit
from minigluon.gluon.model_zoo.bert import heads
from minigluon.gluon.model_zoo.generation import SETTINGS_FILE
from minigluon.gluon.model_zoo.hub import ModelFiles, Source
from minigluon.gluon.model_zoo.options import Options
from minigluon.gluon.model_zoo.vision import hub_resnet
from minigluon.gluon.model_zoo.weights import Description, Layout, StoredWeights
from minigluon.gluon.parameter import Contexts, Parameter
from minigluon.support.arguments import integer, refuse

# By the model_type in config.json.
_BUILDERS: dict[str, Callable[[Options], tuple[Any, Layout]]] = {
    "gpt2": decoder.gpt2,
    "llama": decoder.llama,
    "qwen2": decoder.qwen2,
    "bert": heads.encoder_with_head,
    "roberta": heads.encoder_with_head,
    "distilbert": heads.encoder_with_head,
    "vit": vit.vit,
}
_CLASSIFIERS = {
    "bert": "BertForSequenceClassification",
    "roberta": "RobertaForSequenceClassification",
    "distilbert": "DistilBertForSequenceClassification",
    "vit": "ViTForImageClassification",
}


def from_pretrained(
    name_or_folder: Source,
    dtype: Any = None,
    ctx: Contexts | None = None,
    *,
    num_classes: int | None = None,
    revision: str | None = None,
) -> Any:
    """Return the hybridized model that a config.json describes, with its safetensors weights.

    It may be GPT-2, Llama or Qwen2 (a `Decoder`); BERT, RoBERTa or DistilBERT; ViT; or timm's
    ResNet-18 or 50. Any other, or an option that is not implemented, is refused by name.

    The weights keep their stored dtype unless `dtype` is given. `num_classes` gives a text encoder
    or an image model a new, untrained classifier. `revision` is a branch, tag or commit on the hub.
    """
    who = "from_pretrained"
    if dtype is not None and as_dtype(dtype) not in FLOATS:
        refuse(who, "dtype", "a floating dtype (gluon.quantize makes 8-bit weights)", dtype)
    files = ModelFiles(who, "hub", name_or_folder, revision)
    settings = files.settings("config.json")
    _builder_for(Options(who, settings))  # A model that is refused is not downloaded.
    if num_classes is not None:
        settings = _with_classes(who, settings, integer(who, "num_classes", num_classes, low=1))
    stored = StoredWeights(files)
    model = _built(Options(who, settings, stored.tensors))
    layout, described = model._description.layout, model._description.files
    if isinstance(model, decoder.Decoder) and files.find(SETTINGS_FILE):
        described[SETTINGS_FILE] = files.settings(SETTINGS_FILE)

    if dtype is not None:
        model.cast(dtype)
    fresh = [] if num_classes is None else _new_head(model, layout, stored)
    stored.load_into(model, layout, ctx, dtype is None, fresh)
    body_dtype = next(iter(model.params_by_path(".*weight").values())).dtype
    for parameter in fresh:
        parameter._is_new = True
        parameter.cast(body_dtype)
        parameter.initialize(ctx=ctx, default_init=initializer.Normal(0.02))
    return model


def from_config(settings: Mapping[str, Any]) -> Any:
    """Return the hybridized model for the contents of a config.json, to initialize and train.

    >>> sizes = {"vocab_size": 50, "n_positions": 16, "n_embd": 8, "n_layer": 1, "n_head": 2}
    >>> model = from_config({"model_type": "gpt2", **sizes})
    >>> model.initialize(initializer.Normal(0.02))
    >>> model.generate([[1, 2, 3]], max_new_tokens=4).shape
    (1, 7)
    """
    if not isinstance(settings, Mapping):
        refuse("from_config", "settings", "a dict", settings)
    return _built(Options("from_config", copy.deepcopy(settings)))


def _is_from_timm(settings: Mapping[str, Any]) -> bool:
    return "architecture" in settings and "model_type" not in settings


def _builder_for(options: Options) -> Callable[[Options], tuple[Any, Layout]]:
    options.only(quantization_config=None, pruned_heads={})
    if _is_from_timm(options.settings):
        options.choice("architecture", hub_resnet.SHAPES)
        return hub_resnet.from_options
    return _BUILDERS[options.choice("model_type", _BUILDERS)]


def _built(options: Options) -> Any:
    model, layout = _builder_for(options)(options)
    files = {"config.json": options.settings}
    if isinstance(model, decoder.Decoder):
        files[SETTINGS_FILE] = {
            name: given for name, given in options.settings.items() if name in sampling.SETTINGS
        }
    model._description = Description.of(model, layout, files)
    model.hybridize()
    return model


def _with_classes(who: str, settings: dict[str, Any], count: int) -> dict[str, Any]:
    """Return the settings of a classifier with the same body."""
    if _is_from_timm(settings):
        return settings | {"num_classes": count}
    if settings["model_type"] not in _CLASSIFIERS:
        refuse(who, "num_classes", "None for a decoder", count)
    labels = {f"LABEL_{number}": number for number in range(count)}
    kept = {key: x for key, x in settings.items() if key not in ("num_labels", "problem_type")}
    return kept | {
        "architectures": [_CLASSIFIERS[settings["model_type"]]],
        "id2label": {str(number): label for label, number in labels.items()},
        "label2id": labels,
    }


def _new_head(model: Any, layout: Layout, stored: StoredWeights) -> list[Parameter]:
    """Return the parameters of a classifier's last layer, and of a pooler that was not stored."""
    keys = set(map(layout.key_of, stored.tensors))
    fresh = []
    for path, parameter in model.params_by_path().items():
        is_stored = layout.key_of(layout.name_of(path) or "") in keys
        if path.startswith(("classifier.", "output.")) or ("pooler." in path and not is_stored):
            fresh.append(parameter)
    return fresh
