"""ImageNet weights for `models.ResNet`, from PyTorch's safetensors files."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from cytojax.errors import InputError

_TORCH_LEAF_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}


def load_resnet(name: str, like: Any) -> Any:
    """Load PyTorch ResNet weights as Linen variables.

    The tensor names of torchvision, timm and transformers are recognised. For a one-channel encoder the stem's three
    colour kernels are summed, which is equivalent to repeating a grey image in all three channels.

    Args:
        name: A local `.safetensors` file, or a Hugging Face repository such as `microsoft/resnet-50`.
        like: Variables of a `models.ResNet`, which give the tree structure and the shapes.

    Returns:
        float32 NumPy arrays in the structure of `like`.

    Raises:
        InputError: The weights cannot be read, or do not match the shapes of `like`.
    """
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        tensors = {key.removeprefix("resnet."): value for key, value in load_file(_fetch_file(name)).items()}
    except SafetensorError as error:
        raise InputError(f"{name} is not a safetensors file ({error})") from error
    weights = {}
    for path, expected in flatten_dict(like).items():
        tensor = next((tensors[key] for key in _list_torch_names(path) if key in tensors), np.zeros(0))
        if tensor.ndim == 4:
            tensor = tensor.transpose(2, 3, 1, 0)  # From OIHW to HWIO.
            if path[1] == "stem" and expected.shape[2] == 1:
                tensor = tensor.sum(axis=2, keepdims=True)
        if tensor.shape != expected.shape:
            raise InputError(
                f"{name} does not fit this encoder: it has no {'/'.join(path[1:])} of shape {expected.shape}"
            )
        weights[path] = np.ascontiguousarray(tensor, np.float32)
    return unflatten_dict(weights)


def _fetch_file(name: str) -> str:
    """Return the local path of the file or Hugging Face repository `name`, downloading it if necessary."""
    if Path(name).is_file():
        return name
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) or name.endswith(".safetensors"):
        raise InputError(f"{name} is neither a file nor a Hugging Face name such as microsoft/resnet-50")
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(name, "model.safetensors")
    except Exception as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{name} could not be downloaded ({cause}); a local model.safetensors also works") from error


def _list_torch_names(path: tuple[str, ...]) -> list[str]:
    """Return the names that torchvision and transformers give to the array at the Linen `path`."""
    _, block, *layer, kind, leaf = path
    is_convolution = kind == "conv"
    vision_kind = "conv" if is_convolution else "bn"
    if block == "stem":
        vision_prefix = f"{vision_kind}1"
        transformers_prefix = "embedder.embedder"
    else:
        stage, index = map(int, re.findall(r"\d+", block))
        if layer == ["shortcut"]:
            vision_layer = f"downsample.{0 if is_convolution else 1}"
            transformers_layer = "shortcut"
        else:
            layer_index = int(layer[0][-1])
            vision_layer = f"{vision_kind}{layer_index + 1}"
            transformers_layer = f"layer.{layer_index}"
        vision_prefix = f"layer{stage + 1}.{index}.{vision_layer}"
        transformers_prefix = f"encoder.stages.{stage}.layers.{index}.{transformers_layer}"
    transformers_kind = "convolution" if is_convolution else "normalization"
    torch_leaf = _TORCH_LEAF_NAMES[leaf]
    return [f"{vision_prefix}.{torch_leaf}", f"{transformers_prefix}.{transformers_kind}.{torch_leaf}"]
