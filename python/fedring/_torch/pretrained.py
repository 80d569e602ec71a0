"""Describes a model of transformers or PEFT, so that `fedring export --format hf` can write a folder for it."""

from __future__ import annotations

import contextlib
import copy
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from fedring._codec import is_a
from fedring._torch.names import bare


@dataclass(frozen=True)
class Pretrained:
    config: dict[str, str] = field(default_factory=dict)
    """The texts of the folder's configuration files, by file name."""
    adapter_names: dict[str, str] = field(default_factory=dict)
    """For each tensor of a PEFT adapter, its name in the adapter's file."""

    @staticmethod
    def of(module: nn.Module, tensors: Mapping[str, torch.Tensor], has_local: bool) -> Pretrained:
        """A model that no folder could hold as it is gets an empty description, so that its export is refused."""
        model = bare(module)
        with contextlib.suppress(TypeError):  # A script may have put anything into a configuration.
            if is_a(model, "peft.peft_model", "PeftModel"):
                return _of_adapter(model, tensors)
            if is_a(model, "transformers.modeling_utils", "PreTrainedModel") and not model._hf_peft_config_loaded:
                return _of_model(model, has_local)
        return Pretrained()


def _of_model(model: Any, has_local: bool) -> Pretrained:
    config = copy.deepcopy(model.config)
    if has_local:  # The labels may be those of a head that stays at its site.
        config.id2label, config.label2id = {0: "LABEL_0", 1: "LABEL_1"}, {"LABEL_0": 0, "LABEL_1": 1}
    # FSDP2 gives a module a class of its own.
    config.architectures = [next(k.__name__ for k in type(model).__mro__ if not k.__module__.startswith("torch."))]
    config.dtype = model.dtype
    files = {"config.json": config.to_json_string()}
    if model.can_generate():
        files["generation_config.json"] = model.generation_config.to_json_string()
    return Pretrained(files)


def _is_resized(model: Any) -> bool:
    """Whether the script has added tokens to the base. PEFT would ask the hub, and fedring asks only its cache."""
    from transformers import AutoConfig

    try:
        base = AutoConfig.from_pretrained(model.name_or_path, local_files_only=True, trust_remote_code=False)
    except (AttributeError, OSError, ValueError):
        return False
    return bool(getattr(base, "vocab_size", None) != getattr(model.config, "vocab_size", None))


def _of_adapter(model: Any, tensors: Mapping[str, torch.Tensor]) -> Pretrained:
    """An adapter whose file PEFT computes, and does not just pick from the model's tensors, is not described."""
    from peft import get_peft_model_state_dict

    config = model.active_peft_config
    if config.is_prompt_learning:
        return Pretrained()
    names = {id(tensor): name for name, tensor in reversed(list(tensors.items()))}
    saved = get_peft_model_state_dict(model, dict(tensors), model.active_adapter, _is_resized(model))
    if not all(id(tensor) in names for tensor in saved.values()):
        return Pretrained()
    beside = {name: name for name in names.values() if tensors[name].requires_grad}  # Such as a norm that trains too.
    settings = {**config.to_dict(), "inference_mode": True}
    if (base := config.base_model_name_or_path) and os.path.isdir(base):  # The site's paths stay at the site.
        settings["base_model_name_or_path"] = os.path.basename(os.path.abspath(base))
    text = json.dumps(settings, indent=2, sort_keys=True, default=sorted)
    return Pretrained({"adapter_config.json": text}, beside | {names[id(each)]: name for name, each in saved.items()})
