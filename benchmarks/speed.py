"""Time cytojax against its peers, check that their results agree, and print the speed ratios.

    python benchmarks/speed.py [--only spots texture mixtures networks training pipelines] [--quick]

If JAX finds a GPU, the GPU peers are used, which need CuPy and PyTorch for CUDA.
"""

# Every worker process imports this module, and its peak memory is reported. So the module itself imports only NumPy,
# which is also why it parses its options with argparse.
import argparse
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from timing import (
    Implementation,
    describe_machine,
    format_shape,
    print_table_header,
    print_table_row,
    time_implementations,
)


class Benchmark(NamedTuple):
    """One computation, with its implementations."""

    title: str
    """The first cell of its table row."""
    inputs: list[Any]
    """The positional arguments of every implementation's builder."""
    cytojax: Implementation
    """The implementation that the peers are compared with."""
    peers: dict[str, Implementation]
    """The other implementations, by name."""
    assert_agreement: Callable[[Any, Any], None] | None
    """Checks cytojax's result, which is its first argument, against a peer's. `None` if they are not comparable."""


def assert_mostly_close(result, peer_result, tolerance):
    """Check that 99% of the differences are within `tolerance` times the mean magnitude of `result`.

    The other 1% allows for ties that the two implementations break differently.
    """
    result = np.squeeze(np.asarray(result, float))
    peer_result = np.squeeze(np.asarray(peer_result, float))
    assert np.quantile(np.abs(result - peer_result), 0.99) <= tolerance * np.abs(result).mean()


def assert_correlated(result, peer_result):
    """Check agreement loosely enough for bfloat16. tests/models/test_pytorch.py checks float32 to within 1e-3."""
    assert np.corrcoef(np.ravel(result), np.ravel(peer_result))[0, 1] > 0.9


def assert_same_spots(table, peer_rows):
    """Check the spot `table` against `peer_rows` of y, x, area and contrast."""
    from cytojax.assays import spots

    assert spots.score_detections(table[["y", "x"]], peer_rows[:, :2], tolerance_px=2).f1 > 0.98
    np.testing.assert_allclose(peer_rows[:, 2:].sum(axis=0), table[["area_px", "contrast"]].sum(), rtol=0.02)


def iter_spot_benchmarks(gpu, quick):
    from cytojax.assays import spots

    map_peers = {}
    detection_peers = {}
    if not gpu:
        map_peers["OpenCV"] = Implementation("peers.spots:build_opencv_maps")
        detection_peers["OpenCV"] = Implementation("peers.spots:build_opencv_detection")
    ndimage_name = "CuPy" if gpu else "SciPy"
    map_peers[ndimage_name] = Implementation("peers.spots:build_ndimage_maps", gpu=gpu)
    detection_peers[ndimage_name] = Implementation("peers.spots:build_ndimage_detection", gpu=gpu)
    if gpu or quick:  # The quick run includes this GPU peer so that it is tested on a CPU.
        map_peers["PyTorch"] = Implementation("peers.spots:build_torch_maps")

    ncc_threshold = 0.4
    msc_threshold = 23.0
    for height, width in [(200, 200)] if quick else [(600, 840), (1800, 2200)]:
        stack, _ = spots.simulate(spots.Specimen(shape=(1, height, width), spots=height * width // 1000))
        image = stack[0]
        yield Benchmark(
            f"NCC and MSC, {format_shape(image)}",
            [image],
            Implementation("workloads:build_spot_maps"),
            map_peers,
            partial(assert_mostly_close, tolerance=0.01),
        )
        yield Benchmark(
            f"Spot detection, {format_shape(image)}",
            [image, ncc_threshold, msc_threshold],
            Implementation("workloads:build_spot_detection"),
            detection_peers,
            assert_same_spots,
        )


def iter_texture_benchmarks(gpu, quick):
    from cytojax.assays import texture

    peer_name = "CuPy" if gpu else "SciPy, scikit-image"
    tissue_depths = slice(30, 86)
    for side in [24] if quick else [72, 280]:
        volume = texture.simulate(texture.Specimen(shape=(side, 128, side), coverslip=False)).volume
        volume = np.ascontiguousarray(volume.swapaxes(0, 1)[tissue_depths])
        yield Benchmark(
            f"65 features, {format_shape(volume)}",
            [volume, np.ones(volume.shape, bool)],
            Implementation("workloads:build_texture_features"),
            {peer_name: Implementation("peers.texture:compute_features", gpu=gpu)},
            partial(np.testing.assert_allclose, rtol=2e-3, atol=3e-4),
        )


def sample_mixture_tables(rng, shape, component_count=4):
    """Return tables of the `(tables, rows, features)` `shape`, and their initial weights, means and covariances."""
    table_count, row_count, feature_count = shape
    noise = rng.normal(size=shape)
    centres = 4 * rng.normal(size=(component_count, feature_count))
    tables = (noise + centres[np.arange(row_count) % component_count]).astype(np.float32)
    weights = np.full((table_count, component_count), 1 / component_count, np.float32)
    covariances = np.tile(9 * np.eye(feature_count, dtype=np.float32), (table_count, component_count, 1, 1))
    return tables, (weights, tables[:, :component_count], covariances)


def iter_mixture_benchmarks(gpu, quick):
    rng = np.random.default_rng(0)
    assert_agreement = partial(assert_mostly_close, tolerance=1e-3)

    tables, initial_parameters = sample_mixture_tables(rng, (4 if quick else 128, 120, 15))
    yield Benchmark(
        f"Mixtures of 4, {format_shape(tables)}",
        [tables, initial_parameters, 50],
        Implementation("workloads:build_mixture_fits"),
        {"scikit-learn": Implementation("peers.mixtures:build_sklearn_fits")},
        assert_agreement,
    )

    tables, initial_parameters = sample_mixture_tables(rng, (1, 5000 if quick else 1_000_000, 16))
    yield Benchmark(
        f"Mixtures of 4, {format_shape(tables)}",
        [tables, initial_parameters, 10],
        Implementation("workloads:build_mixture_fits"),
        {"gmmx": Implementation("peers.mixtures:build_gmmx_fit")},
        assert_agreement,
    )

    table = tables[0]
    yield Benchmark(
        f"Mahalanobis, {format_shape(table)}",
        [table, table.mean(axis=0), np.cov(table.T).astype(np.float32)],
        Implementation("workloads:build_mahalanobis"),
        {"SciPy": Implementation("peers.mixtures:build_mahalanobis")},
        assert_agreement,
    )


def build_network_implementations(builder_name, gpu):
    """Return cytojax's implementation with the builder `builder_name`, and the PyTorch peers.

    On a CPU, cytojax runs in float32 and has a float32 peer, because XLA's CPU convolutions gain nothing from bfloat16.
    """
    peer_builder = f"peers.networks:{builder_name}"
    if gpu:
        precision = "bfloat16"
        peers = {"torch.compile": Implementation(peer_builder, precision=precision, compiled=True)}
    else:
        precision = "float32"
        peers = {"PyTorch float32": Implementation(peer_builder, precision=precision)}
    peers["PyTorch bf16"] = Implementation(peer_builder, precision="bfloat16")
    return Implementation(f"workloads:{builder_name}", precision=precision), peers


def iter_inference_benchmarks(gpu, quick):
    from paper_networks import INPUT_SHAPES, sample_weights

    implementation, peers = build_network_implementations("build_inference", gpu)
    for name, cpu_batch_size in {"u-net": 1, "GRU": 256, "Conv-Transformer": 32, "SegNet": 16}.items():
        batch_size = 8 * cpu_batch_size if gpu else cpu_batch_size
        batch = np.random.default_rng(0).random((1 if quick else batch_size, *INPUT_SHAPES[name]), np.float32)
        inputs = [name, sample_weights(name), batch]
        yield Benchmark(f"{name}, {format_shape(batch)}", inputs, implementation, peers, assert_correlated)


def iter_training_benchmarks(gpu, quick):
    from paper_networks import sample_weights

    member_count = 8
    side = 512 if gpu else 256
    if quick:
        member_count = 1
        side = 64
    member_weights = [sample_weights("u-net", seed) for seed in range(member_count)]
    images = np.random.default_rng(0).random((4, side, side, 1), np.float32)
    labels = (4 * images[..., 0]).astype(np.int32)
    implementation, peers = build_network_implementations("build_training_step", gpu)
    yield Benchmark(
        f"A step of {member_count} u-nets, {format_shape(images)}",
        [member_weights, images, labels],
        implementation,
        peers,
        partial(assert_mostly_close, tolerance=0.02),
    )


def iter_pipeline_inputs(quick):
    """Yield each assay's name, a simulated recording and the options of its peer."""
    from cytojax.assays import apoptosis, axons, heart
    from cytojax.assays.axons.patterns.windows import compute_fragmentation_mask, sum_cells

    from paper_networks import sample_weights

    culture = axons.simulate(axons.Specimen(shape=(5, 96, 96) if quick else (46, 512, 704), spacing_px=25), seed=9)
    _, is_degenerated = compute_fragmentation_mask(culture.labels)
    axon_options = {
        "unet_weights": sample_weights("u-net"),
        "gru_weights": sample_weights("GRU"),
        "window_mask": sum_cells(is_degenerated) > 0,
    }
    yield "axons", culture.movie, axon_options

    monolayer = apoptosis.Specimen(shape=(9, 160, 160) if quick else (16, 700, 1100), cell_px=28, confluence=0.9)
    yield "apoptosis", apoptosis.simulate(monolayer, seed=77).movie, {"weights": sample_weights("Conv-Transformer")}

    embryo = heart.Specimen(shape=(12, 2, 160, 160) if quick else (30, 150, 160, 160))
    yield "heart", heart.simulate(embryo, volumes=False).recording, {"weights": sample_weights("SegNet")}


def iter_pipeline_benchmarks(gpu, quick):
    """The peers run other networks, so results are not compared. Each assay's manual page gives cytojax's accuracy."""
    import tifffile

    with tempfile.TemporaryDirectory() as directory:
        for assay, pixels, peer_options in iter_pipeline_inputs(quick):
            path = Path(directory, f"{assay}.tif")
            tifffile.imwrite(path, pixels)
            yield Benchmark(
                f"{assay.title()}, file to table, {format_shape(pixels)}",
                [path],
                Implementation("workloads:build_pipeline", assay=assay),
                {"The paper's, bf16": Implementation(f"peers.pipelines:build_{assay}_pipeline", **peer_options)},
                assert_agreement=None,
            )


GROUPS = {
    "spots": iter_spot_benchmarks,
    "texture": iter_texture_benchmarks,
    "mixtures": iter_mixture_benchmarks,
    "networks": iter_inference_benchmarks,
    "training": iter_training_benchmarks,
    "pipelines": iter_pipeline_benchmarks,
}


def format_duration(duration_s):
    return f"{1e3 * duration_s:.3g} ms" if duration_s < 1 else f"{duration_s:.3g} s"


def run_benchmark(benchmark, quick):
    """Time `benchmark`, check each peer's result and print its table row."""
    implementations = {"cytojax": benchmark.cytojax} | benchmark.peers
    options = {"round_count": 1, "min_round_s": 0} if quick else {}
    timings = time_implementations(implementations, benchmark.inputs, **options)
    timing = timings.pop("cytojax")
    cells = [
        benchmark.title,
        format_duration(timing.median_s),
        f"{timing.first_call_s:.1f} s",
        f"{timing.peak_memory_gb:.1f}",
    ]
    for name, peer in timings.items():
        if benchmark.assert_agreement:
            benchmark.assert_agreement(timing.result, peer.result)
        ratio = peer.median_s / timing.median_s
        print_table_row([*cells, name, format_duration(peer.median_s), f"{peer.peak_memory_gb:.1f}", f"{ratio:.1f}×"])
        cells = [""] * len(cells)  # Only the first peer's row repeats cytojax's figures.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS, help="the groups of benchmarks to run")
    parser.add_argument("--quick", action="store_true", help="use tiny inputs, to check that the results agree")
    arguments = parser.parse_args()

    # This process and the workers, which inherit its environment, share the GPU.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    gpu = jax.devices()[0].platform == "gpu"
    print(describe_machine())
    print_table_header(["Work", "cytojax", "First call", "GB", "Peer", "Time", "GB", "Ratio"])
    for group in arguments.only:
        for benchmark in GROUPS[group](gpu, arguments.quick):
            run_benchmark(benchmark, arguments.quick)


if __name__ == "__main__":
    main()
