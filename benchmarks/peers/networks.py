"""The four paper-size networks in PyTorch, in channels-last format, built from cytojax's Linen variables.

For inference, batch normalisation is folded into the convolutions.
"""

from functools import partial

import torch
from torch import nn
from torch.nn import functional as F

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cudnn.benchmark = True


def _load_arrays(layer, **arrays):
    """Copy `arrays` into the parameters and buffers of `layer` that have the same names, and return `layer`."""
    layer.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()}, strict=False)
    return layer


def _build_linear(params):
    layer = nn.Linear(*params["kernel"].shape, bias="bias" in params)
    return _load_arrays(layer, weight=params["kernel"].T, bias=params.get("bias", 0))


def _build_conv(params, stride=1):
    size, _, input_channels, output_channels = params["kernel"].shape
    layer = nn.Conv2d(input_channels, output_channels, size, stride, padding=size // 2, bias="bias" in params)
    return _load_arrays(layer, weight=params["kernel"].transpose(3, 2, 0, 1), bias=params.get("bias", 0))


def _build_batch_norm(params, statistics):
    return _load_arrays(
        nn.BatchNorm2d(len(params["scale"])),
        weight=params["scale"],
        bias=params["bias"],
        running_mean=statistics["mean"],
        running_var=statistics["var"],
    )


def _build_layer_norm(params):
    return _load_arrays(nn.LayerNorm(len(params["scale"]), eps=1e-6), weight=params["scale"], bias=params["bias"])


def _build_conv_norm(weights, *path, stride=1, train=False):
    """Return the convolution and batch normalisation at `path` in `weights`, fused unless `train` is set."""
    params = weights["params"]
    statistics = weights["batch_stats"]
    for name in path:
        params = params[name]
        statistics = statistics[name]
    conv = _build_conv(params["conv"], stride)
    norm = _build_batch_norm(params["norm"], statistics["norm"])
    if train:
        return nn.Sequential(conv, norm)
    return nn.utils.fuse_conv_bn_eval(conv.eval(), norm.eval())


def _stack_with_relu(layers):
    """Return `layers` in sequence, with an in-place ReLU after each."""
    stack = nn.Sequential()
    for layer in layers:
        stack.extend([layer, nn.ReLU(inplace=True)])
    return stack


class _BottleneckBlock(nn.Module):
    """A ResNet-50 block, whose layers `build_layer` builds by name."""

    def __init__(self, build_layer, stride, has_projection):
        super().__init__()
        self.residual = _stack_with_relu([build_layer("layer0"), build_layer("layer1", stride=stride)])
        self.residual.append(build_layer("layer2"))
        self.shortcut = build_layer("shortcut", stride=stride) if has_projection else nn.Identity()

    def forward(self, features):
        return self.residual(features).add_(self.shortcut(features)).relu_()


class UNet(nn.Module):
    """The ResNet-50 u-net, from `(batch, y, x, 1)` images to `(batch, y, x, classes)` logits."""

    def __init__(self, weights, train=False):
        super().__init__()
        build_layer = partial(_build_conv_norm, weights, train=train)
        self.stem = _stack_with_relu([build_layer("encoder", "stem", stride=2)])
        self.encoder = nn.ModuleList()
        for stage_index, block_count in enumerate((3, 4, 6, 3)):
            # The first stage downsamples by pooling, and the others by the stride of their first block.
            stage = nn.Sequential()
            if stage_index == 0:
                stage.append(nn.MaxPool2d(3, stride=2, padding=1))
            for block_index in range(block_count):
                build_block_layer = partial(build_layer, "encoder", f"stage{stage_index}_block{block_index}")
                stride = 2 if stage_index > 0 and block_index == 0 else 1
                stage.append(_BottleneckBlock(build_block_layer, stride, has_projection=block_index == 0))
            self.encoder.append(stage)
        self.decoder = nn.ModuleList(
            _stack_with_relu([build_layer(f"up{index}_layer0"), build_layer(f"up{index}_layer1")]) for index in range(5)
        )
        self.head = _build_conv(weights["params"]["head"])

    def forward(self, images):
        features = self.stem(images.permute(0, 3, 1, 2))
        skips = []
        for stage in self.encoder:
            skips.append(features)
            features = stage(features)
        for stage in self.decoder:
            features = F.interpolate(features, scale_factor=2)
            features = stage(torch.cat([features, skips.pop()], dim=1) if skips else features)
        return self.head(features).permute(0, 2, 3, 1)


class SegNet(nn.Module):
    """SegNet, from `(batch, y, x, 1)` images to `(batch, y, x, classes)` logits."""

    def __init__(self, weights):
        super().__init__()

        def build_stage(prefix):
            names = sorted(name for name in weights["params"] if name.startswith(prefix))
            return _stack_with_relu(_build_conv_norm(weights, name) for name in names)

        self.encoder = nn.ModuleList(build_stage(f"down{index}") for index in range(4))
        self.decoder = nn.ModuleList(build_stage(f"up{index}") for index in reversed(range(4)))
        self.head = _build_conv(weights["params"]["head"])

    def forward(self, images):
        features = images.permute(0, 3, 1, 2)
        pooling_indices = []
        for stage in self.encoder:
            features, indices = F.max_pool2d(stage(features), 2, return_indices=True)
            pooling_indices.append(indices)
        for stage in self.decoder:
            features = stage(F.max_unpool2d(features, pooling_indices.pop(), 2))
        return self.head(features).permute(0, 2, 3, 1)


class ConvTransformer(nn.Module):
    """The Conv-Transformer, from `(batch, 5, 59, 59)` sequences to `(batch, outputs)` logits.

    Its batch normalisation follows the ReLU, so it cannot be folded. With positive scales both commute with
    max-pooling, so they are applied after it, to a quarter of the pixels.
    """

    HEAD_COUNT = 6
    HEAD_SIZE = 64

    def __init__(self, weights):
        super().__init__()
        encoder_params = weights["params"]["encoder"]
        encoder_statistics = weights["batch_stats"]["encoder"]
        self.encoder = nn.Sequential()
        for index in range(3):
            conv = _build_conv(encoder_params[f"conv{index}"])
            norm = _build_batch_norm(encoder_params[f"norm{index}"], encoder_statistics[f"norm{index}"])
            self.encoder.extend([conv, nn.MaxPool2d(2), nn.ReLU(inplace=True), norm])

        params = weights["params"]["head"]
        self.embedding = _build_linear(params["token"])
        self.position = nn.Parameter(torch.tensor(params["position"]))
        self.attention_input = nn.Sequential(
            _build_layer_norm(params["attend0_norm"]), _build_linear(params["project0"])
        )
        self.attention_output = _build_linear(params["merge0"])
        self.feed_forward = nn.Sequential(
            _build_layer_norm(params["feed0_norm"]),
            _build_linear(params["widen0"]),
            nn.ReLU(inplace=True),
            _build_linear(params["narrow0"]),
        )
        self.final_norm = _build_layer_norm(params["last_norm"])
        self.classifier = _stack_with_relu(_build_linear(params[f"dense{index}"]) for index in range(4))
        self.classifier.append(_build_linear(params["out"]))

    def forward(self, sequences):
        batch_size, frame_count, height, width = sequences.shape
        features = self.encoder(sequences.reshape(-1, height, width, 1).permute(0, 3, 1, 2))
        tokens = self.embedding(features.permute(0, 2, 3, 1).reshape(batch_size, frame_count, -1)) + self.position

        projected = self.attention_input(tokens).reshape(batch_size, frame_count, 3, self.HEAD_COUNT, self.HEAD_SIZE)
        query, key, value = projected.permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = tokens + self.attention_output(attended)
        tokens = tokens + self.feed_forward(tokens)
        return self.classifier(self.final_norm(tokens).flatten(1))


def _build_gru(params, layer_count=3):
    arrays = {}
    for index in range(layer_count):
        arrays[f"weight_ih_l{index}"] = params[f"input{index}"]["kernel"].T
        arrays[f"bias_ih_l{index}"] = params[f"input{index}"]["bias"]
        arrays[f"weight_hh_l{index}"] = params[f"state{index}_kernel"].T
        arrays[f"bias_hh_l{index}"] = params[f"state{index}_bias"][0]
    input_size = len(params["input0"]["kernel"])
    hidden_size = len(params["state0_kernel"])
    return _load_arrays(nn.GRU(input_size, hidden_size, layer_count), **arrays)


class PatternNet(nn.Module):
    """Equations 8 to 14 of Palumbo et al. (2021), from `(batch, steps, 16)` histograms to `(batch, 4)` logits."""

    DECODER_STEP_COUNT = 5

    def __init__(self, weights):
        super().__init__()
        params = weights["params"]
        self.encoder = _build_gru(params["encoder"])
        self.decoder = _build_gru(params["decoder"])
        self.attention = _build_linear(params["attention"])
        self.embedding = _build_linear(params["in"])
        self.readout = _build_linear(params["out"])

    def forward(self, histograms):
        encoded, _ = self.encoder(4 * histograms.sqrt().transpose(0, 1))
        encoded = encoded.transpose(0, 1)
        batch_size = len(encoded)
        state = encoded.new_zeros(self.decoder.num_layers, batch_size, self.decoder.hidden_size)
        logits = encoded.new_zeros(batch_size, self.readout.out_features)
        for _ in range(self.DECODER_STEP_COUNT):
            query = torch.cat([state[-1], self.embedding(logits.sigmoid()).relu()], dim=1)
            attention_weights = self.attention(query).softmax(dim=1)
            context = attention_weights[:, None] @ encoded
            output, state = self.decoder(context.transpose(0, 1), state)
            logits = logits + self.readout(output[0])
        return logits


_NETWORK_TYPES = {"u-net": UNet, "GRU": PatternNet, "Conv-Transformer": ConvTransformer, "SegNet": SegNet}


def load_network(name, weights, precision):
    """Return the network `name` with `weights` on `DEVICE`, in inference mode and in the dtype `precision`."""
    model = _NETWORK_TYPES[name](weights).eval().requires_grad_(False)
    return model.to(DEVICE, getattr(torch, precision), memory_format=torch.channels_last)


def wait_for_result(result):
    """Block until `DEVICE` has finished its queued work, and return `result`."""
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return result


def build_inference(name, weights, inputs, *, precision, compiled=False):
    """Return a workload that computes the logits of the network `name` for `inputs`."""
    model = load_network(name, weights, precision)
    if compiled:
        model = torch.compile(model)
    inputs = torch.tensor(inputs).to(DEVICE, getattr(torch, precision))

    @torch.inference_mode()
    def compute_logits():
        return wait_for_result(model(inputs))

    return compute_logits


def build_training_step(member_weights, images, labels, *, precision, compiled=False):
    """Return a workload that takes one Adam step with a u-net for each of `member_weights`, and returns the losses."""
    models = [UNet(weights, train=True).to(DEVICE, memory_format=torch.channels_last) for weights in member_weights]
    optimisers = [torch.optim.Adam(model.parameters(), lr=1e-3, fused=True) for model in models]
    if compiled:
        models = [torch.compile(model) for model in models]

    def update_member(model, optimiser):
        with torch.autocast(DEVICE, torch.bfloat16, enabled=precision == "bfloat16"):
            logits = model(torch.from_numpy(images).to(DEVICE))
            loss = F.cross_entropy(logits.flatten(0, 2), torch.from_numpy(labels).to(DEVICE).flatten().long())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.detach()

    return lambda: torch.stack(list(map(update_member, models, optimisers))).cpu()
