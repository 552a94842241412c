"""Models named by their place on the Hugging Face hub. Only a JSON file and safetensors are read: no code runs."""

import json
import re
from dataclasses import replace
from pathlib import Path

from visoc.base.errors import HubError, ModelError
from visoc.base.limits import Size, check_size
from visoc.compiler.presets import PRESETS, Preset
from visoc.compiler.timm_models import build_graph, family_of
from visoc.graph.ir import Graph
from visoc.runtime.recipe import Preprocessing

_INTERPOLATIONS = {"bicubic": "cubic-aa", "bilinear": "linear-aa", "nearest": "nearest"}


def is_hub_name(name: object) -> bool:
    """`owner/name`, unless that could be meant as a path: a mistyped file must not be sent to the hub."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or Path(name).exists():
        return False
    return not name.lower().endswith(".onnx") and (name.startswith("timm/") or not Path(name).parent.exists())


def _download(name: str, file: str) -> Path:
    from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_download, hf_hub_url

    try:
        try:
            return Path(hf_hub_download(name, file, local_files_only=True))
        except errors.LocalEntryNotFoundError:
            # Asked once, a hub that is out of reach fails at once. The download would retry for half a minute.
            get_hf_file_metadata(hf_hub_url(name, file), timeout=constants.HF_HUB_ETAG_TIMEOUT)
            return Path(hf_hub_download(name, file))
    except (errors.RepositoryNotFoundError, errors.RemoteEntryNotFoundError, errors.HFValidationError):
        raise HubError(
            f"{name} is neither a file here nor a public model with a {file} on the Hugging Face hub"
        ) from None
    except Exception as error:  # its HTTP client's errors come through as they are
        raise HubError(f"cannot fetch {name} from the Hugging Face hub; check the name and the connection") from error


def import_from_hub(name: str, size: Size | None) -> tuple[Graph, Preset]:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    text = _download(name, "config.json").read_bytes()
    try:
        config = json.loads(text)
        architecture, settings = str(config["architecture"]), config["pretrained_cfg"]
        squash = settings.get("crop_mode") == "squash"
        preprocess = Preprocessing(
            size=check_size(size or settings["input_size"][:0:-1]),
            fit="stretch" if squash else "center-crop",
            crop_fraction=1 if squash else settings["crop_pct"],
            interpolation=_INTERPOLATIONS[settings["interpolation"]],
            mean=tuple(round(255 * level, 6) for level in settings["mean"]),
            std=tuple(round(255 * level, 6) for level in settings["std"]),
        )
    except (json.JSONDecodeError, KeyError, TypeError):
        raise ModelError(f"{name} is not a timm model; export it to ONNX and give that file") from None
    family_of(architecture)  # refuse before the large download
    try:
        weights = load_file(_download(name, "model.safetensors"))
    except (SafetensorError, TypeError) as error:
        raise ModelError(f"cannot read the weights of {name}: {error}") from None
    labels = (tuple(config.get("label_names") or ()), *PRESETS["imagenet"].labels)
    return build_graph(architecture, weights, preprocess.size), replace(
        PRESETS["imagenet"], preprocess=preprocess, labels=labels
    )
