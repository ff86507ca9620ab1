"""The spot filters and spot detection. A detection is a row of y, x, area and contrast.

Every peer subtracts the first pixel before it filters, because the camera's offset would cost float32 sums their
precision. Detection compares the product of the five responses with the fifth power of the MSC threshold, which avoids
a root.
"""

import cv2
import numpy as np

from peers import get_array_backend

_TEMPLATE_SIZE = 7
_TEMPLATE_INDEX = 2  # The index in `_KERNELS` of the kernel that is also the NCC's template.
_PEAK_WINDOW_SIZE = 3
_BACKGROUND_WINDOW_SIZE = 15
_MIN_VARIANCE = 1e-9


def _build_log_kernel(size):
    """Return a zero-sum Laplacian-of-Gaussian kernel of `size` × `size` pixels."""
    variance = (size / 6) ** 2
    exponent = np.sum((np.indices((size, size)) - size // 2) ** 2, axis=0) / (2 * variance)
    kernel = (1 - exponent) * np.exp(-exponent) / (np.pi * variance)
    return (kernel - kernel.mean()).astype(np.float32)


_KERNELS = [_build_log_kernel(size) for size in (3, 5, 7, 9, 11)]
# The template's response divided by this and by the window's standard deviation is the NCC.
_NCC_NORM = _TEMPLATE_SIZE * float(np.linalg.norm(_KERNELS[_TEMPLATE_INDEX]))


def _filter_with_opencv(image):
    """Return the NCC of `image` and the product of its five rectified responses, computed in place where possible.

    The template's response and two box filters give the NCC several times faster than `matchTemplate` does.
    """
    centred = cv2.subtract(image, float(image[0, 0]), dtype=cv2.CV_32F)
    window = (_TEMPLATE_SIZE, _TEMPLATE_SIZE)
    product = None
    for index, kernel in enumerate(_KERNELS):
        response = cv2.filter2D(centred, -1, kernel)
        if index == _TEMPLATE_INDEX:
            mean = cv2.boxFilter(centred, -1, window)
            mean_square = cv2.sqrBoxFilter(centred, cv2.CV_32F, window)
            variance = cv2.subtract(mean_square, cv2.multiply(mean, mean, dst=mean), dst=mean_square)
            std = cv2.sqrt(cv2.max(variance, _MIN_VARIANCE, dst=variance), dst=variance)
            ncc = cv2.divide(response, std, dst=std, scale=1 / _NCC_NORM)
        cv2.max(response, 0, dst=response)
        product = response if product is None else cv2.multiply(product, response, dst=product)
    return ncc, product


def build_opencv_maps(image):
    """Return a workload that computes the NCC and MSC maps of `image` with OpenCV."""

    def compute_maps():
        ncc, product = _filter_with_opencv(image)
        return ncc, cv2.pow(product, 1 / len(_KERNELS), dst=product)

    return compute_maps


def build_opencv_detection(image, ncc_threshold, msc_threshold):
    """Return a workload that detects the spots in `image` with OpenCV."""

    def detect_spots():
        ncc, product = _filter_with_opencv(image)
        ncc_mask = cv2.compare(ncc, ncc_threshold, cv2.CMP_GT)
        msc_mask = cv2.compare(product, msc_threshold ** len(_KERNELS), cv2.CMP_GT)
        _, _, statistics, centres = cv2.connectedComponentsWithStats(
            cv2.bitwise_and(ncc_mask, msc_mask), connectivity=8
        )
        # Component 0 is the background, and OpenCV's coordinates are x, y.
        centres = centres[1:, ::-1]
        areas = statistics[1:, cv2.CC_STAT_AREA]
        y, x = centres.round().astype(int).T
        peaks = cv2.dilate(image, np.ones((_PEAK_WINDOW_SIZE, _PEAK_WINDOW_SIZE)))[y, x]
        backgrounds = cv2.erode(image, np.ones((_BACKGROUND_WINDOW_SIZE, _BACKGROUND_WINDOW_SIZE)))[y, x]
        return np.column_stack([centres, areas, peaks - backgrounds])

    return detect_spots


def _filter_with_ndimage(image, kernels, xp, ndimage):
    """Return the NCC of `image` and the product of its rectified responses to `kernels`."""
    centred = image.astype(np.float32) - image[0, 0]
    responses = [ndimage.correlate(centred, kernel, mode="mirror") for kernel in kernels]
    mean = ndimage.uniform_filter(centred, _TEMPLATE_SIZE, mode="mirror")
    mean_square = ndimage.uniform_filter(centred * centred, _TEMPLATE_SIZE, mode="mirror")
    ncc = responses[_TEMPLATE_INDEX] / (_NCC_NORM * xp.sqrt(xp.maximum(mean_square - mean * mean, _MIN_VARIANCE)))
    return ncc, xp.prod(xp.maximum(xp.stack(responses), 0), axis=0)


def build_ndimage_maps(image, *, gpu):
    """Return a workload that computes the NCC and MSC maps of `image` with SciPy, or with CuPy if `gpu` is set."""
    xp, ndimage, wait_for_result = get_array_backend(gpu)
    image = xp.asarray(image)
    kernels = [xp.asarray(kernel) for kernel in _KERNELS]

    def compute_maps():
        ncc, product = _filter_with_ndimage(image, kernels, xp, ndimage)
        return wait_for_result((ncc, product ** (1 / len(kernels))))

    return compute_maps


def _measure_contrasts(image, centres, xp):
    """Return the maximum of `image` near each of the `y, x` `centres`, minus its minimum in a wider window."""
    y, x = centres.round().astype(int).T
    offsets = xp.arange(_BACKGROUND_WINDOW_SIZE)
    padded = xp.pad(image, _BACKGROUND_WINDOW_SIZE // 2, "reflect")
    windows = padded[(y[:, None] + offsets)[:, :, None], (x[:, None] + offsets)[:, None, :]]
    margin = (_BACKGROUND_WINDOW_SIZE - _PEAK_WINDOW_SIZE) // 2
    return windows[:, margin:-margin, margin:-margin].max(axis=(1, 2)) - windows.min(axis=(1, 2))


def build_ndimage_detection(image, ncc_threshold, msc_threshold, *, gpu):
    """Return a workload that detects the spots in `image` with SciPy, or with CuPy if `gpu` is set."""
    xp, ndimage, wait_for_result = get_array_backend(gpu)
    kernels = [xp.asarray(kernel) for kernel in _KERNELS]

    def detect_spots():
        device_image = xp.asarray(image)
        ncc, product = _filter_with_ndimage(device_image, kernels, xp, ndimage)
        labels, _ = ndimage.label((ncc > ncc_threshold) & (product > msc_threshold ** len(kernels)), np.ones((3, 3)))
        # Sums over the labelled pixels are many times faster than scikit-image's `regionprops`.
        y, x = xp.nonzero(labels)
        spot_indices = labels[y, x] - 1
        areas = xp.bincount(spot_indices)
        centres = xp.column_stack([xp.bincount(spot_indices, y), xp.bincount(spot_indices, x)]) / areas[:, None]
        return wait_for_result(xp.column_stack([centres, areas, _measure_contrasts(device_image, centres, xp)]))

    return detect_spots


def build_torch_maps(image):
    """Return a workload that computes the NCC and MSC maps of `image` with one PyTorch convolution."""
    import torch
    from torch.nn import functional as F

    from peers.networks import DEVICE, wait_for_result

    torch.backends.cudnn.allow_tf32 = False
    radius = len(_KERNELS[-1]) // 2
    template_margin = radius - _TEMPLATE_SIZE // 2
    padded_kernels = np.stack([np.pad(kernel, radius - len(kernel) // 2) for kernel in _KERNELS])
    filter_bank = torch.tensor(padded_kernels, device=DEVICE)[:, None]
    image = torch.tensor(image.astype(np.float32), device=DEVICE)

    def compute_maps():
        padded = F.pad((image - image[0, 0])[None], (radius,) * 4, "reflect")
        responses = F.conv2d(padded, filter_bank)
        cropped = padded[:, template_margin:-template_margin, template_margin:-template_margin]
        mean, mean_square = F.avg_pool2d(torch.cat([cropped, cropped * cropped]), _TEMPLATE_SIZE, stride=1)
        ncc = responses[_TEMPLATE_INDEX] / (_NCC_NORM * (mean_square - mean * mean).clamp(_MIN_VARIANCE).sqrt())
        return wait_for_result((ncc, responses.relu().prod(dim=0) ** (1 / len(_KERNELS))))

    return compute_maps
