"""The sizes, output shapes and receptive fields of the networks, and the pretrained encoder."""

import dataclasses
import functools
import json

import cattrs
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

from cytojax.errors import InputError
from cytojax.models import PatternNet, PatternNetConfig, ResNet, ResNetConfig, SegNet, SegNetConfig, UNet, UNetConfig
from cytojax.models.segnet import pool_with_indices, unpool_with_indices
from cytojax.runtime import load_resnet

# This has the paper's depth, and therefore its receptive field, but few channels.
NARROW_UNET = UNetConfig(encoder=ResNetConfig(stem_width=4, widths=(8, 8, 8, 8)), decoder=(2, 2, 2, 2, 2))

parametrize_unet_sizes = pytest.mark.parametrize(
    "config", [UNetConfig(), UNetConfig.compact()], ids=["paper", "compact"]
)


def trace_init(model, input_shape):
    """Return the shapes and dtypes of the outputs and the variables of `model`, without computing them."""
    return jax.eval_shape(model.init_with_output, jax.random.key(0), jax.ShapeDtypeStruct(input_shape, jnp.float32))


@functools.cache
def trace_resnet50_variables(channel_count=3):
    _, variables = trace_init(ResNet(ResNetConfig()), (1, 64, 64, channel_count))
    return variables


def count_parameters(variables):
    return sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))


def test_default_resnet_has_the_parameter_count_of_resnet50():
    classifier_parameter_count = 2048 * 1000 + 1000
    assert count_parameters(trace_resnet50_variables()) == 25_557_032 - classifier_parameter_count


def test_default_segnet_has_the_parameter_count_of_the_paper():
    _, variables = trace_init(SegNet(SegNetConfig()), (1, 160, 160, 1))
    assert count_parameters(variables) == pytest.approx(520_000, rel=0.01)


def test_default_pattern_net_has_the_kernel_shapes_of_the_paper():
    _, variables = trace_init(PatternNet(PatternNetConfig()), (1, 45, 16))
    shapes = {name: variables["params"][name]["kernel"].shape for name in ("attention", "in", "out")}
    assert shapes == {"attention": (512, 45), "in": (4, 256), "out": (256, 4)}


@parametrize_unet_sizes
@pytest.mark.parametrize(("height", "width", "channel_count"), [(1, 1, 1), (45, 130, 3)])
def test_unet_returns_float32_logits_for_any_input_shape(config, height, width, channel_count):
    logits, _ = trace_init(UNet(config, jnp.bfloat16), (2, height, width, channel_count))
    assert logits.shape == (2, height, width, 4)
    assert logits.dtype == jnp.float32


@parametrize_unet_sizes
def test_unet_config_round_trips_through_json(config):
    assert cattrs.structure(json.loads(json.dumps(dataclasses.asdict(config))), UNetConfig) == config


@pytest.mark.parametrize("config", [NARROW_UNET, UNetConfig.compact()], ids=["paper", "compact"])
def test_unet_reach_is_a_tight_bound_on_the_receptive_field(config):
    """A NaN propagates to every output that depends on it."""
    model = UNet(config)
    stride = config.encoder.stride
    width = 800
    # The receptive field depends on the column modulo the stride, so each image has its NaN at another phase.
    nan_columns = 384 + np.arange(stride)
    images = np.zeros((stride, stride, width, 1), np.float32)
    images[np.arange(stride), :, nan_columns] = np.nan
    _, variable_shapes = trace_init(model, images.shape)
    variables = jax.tree.map(lambda leaf: np.ones(leaf.shape, np.float32), variable_shapes)

    is_affected = np.isnan(jax.jit(model.apply)(variables, images)).any(axis=(1, 3))
    distances = np.abs(np.arange(width) - nan_columns[:, None])
    assert 0.85 * config.reach < distances[is_affected].max() <= config.reach


def test_unpooling_restores_the_first_maximum_of_each_block():
    x = jnp.array([[1.0, 2, 5, 5], [4, 3, 5, 0]])
    restored = jax.jit(lambda images: unpool_with_indices(*pool_with_indices(images)))(x[None, :, :, None])
    np.testing.assert_array_equal(restored[0, :, :, 0], [[0, 0, 5, 0], [4, 0, 0, 0]])


@pytest.mark.full
def test_pooling_and_unpooling_match_pytorch_with_ties():
    import torch

    x = np.random.default_rng(0).integers(4, size=(2, 6, 8, 3)).astype(np.float32)
    channels_first = torch.from_numpy(x.transpose(0, 3, 1, 2).copy())
    pooled, indices = torch.nn.functional.max_pool2d(channels_first, 2, return_indices=True)
    expected = torch.nn.functional.max_unpool2d(pooled, indices, 2).numpy().transpose(0, 2, 3, 1)
    np.testing.assert_array_equal(unpool_with_indices(*pool_with_indices(jnp.asarray(x))), expected)


@pytest.mark.parametrize(
    ("stem", "message"), [("wrong_shape", "does not fit"), ("text", "not a safetensors"), ("missing", "neither a file")]
)
def test_load_resnet_rejects_an_invalid_weights_file(tmp_path, stem, message):
    save_file({"conv1.weight": np.zeros((1, 1, 1, 1))}, tmp_path / "wrong_shape.safetensors")
    (tmp_path / "text.safetensors").write_text("not weights")
    with pytest.raises(InputError, match=message):
        load_resnet(str(tmp_path / f"{stem}.safetensors"), trace_resnet50_variables())


@pytest.mark.full
@pytest.mark.parametrize("channel_count", [3, 1])
def test_pretrained_resnet_matches_pytorch(channel_count):
    import torch
    from transformers import ResNetModel

    images = np.random.default_rng(0).normal(size=(1, 96, 128, channel_count)).astype(np.float32)
    with torch.no_grad():
        reference = ResNetModel.from_pretrained("microsoft/resnet-50").double().eval()
        inputs = torch.tensor(images).double().permute(0, 3, 1, 2).expand(-1, 3, -1, -1)
        _, *stage_features = reference(inputs, output_hidden_states=True).hidden_states
        expected_features = [reference.embedder.embedder(inputs), *stage_features]
    variables = load_resnet("microsoft/resnet-50", trace_resnet50_variables(channel_count))
    actual_features = jax.jit(ResNet(ResNetConfig()).apply)(variables, images)
    for actual, expected in zip(actual_features, expected_features, strict=True):
        np.testing.assert_allclose(actual, expected.permute(0, 2, 3, 1), atol=1e-4, rtol=0)


@pytest.mark.full
def test_load_resnet_reads_timm_names_from_a_local_file():
    """The two repositories store the same weights under different names."""
    from huggingface_hub import hf_hub_download

    timm_path = hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")
    actual = load_resnet(timm_path, trace_resnet50_variables())
    expected = load_resnet("microsoft/resnet-50", trace_resnet50_variables())
    jax.tree.map(np.testing.assert_array_equal, actual, expected)
