"""The 2D networks, behind one interface."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
from flax import linen as nn
from jax import Array

from ctgcn.errors import InputError
from ctgcn.models.backbones import densenet, googlenet, inception, light, mobilenet, resnet, vgg
from ctgcn.models.backbones.layers import Layers

# The mean and the deviation of red, green and blue.
Colours = tuple[tuple[float, ...], tuple[float, ...]]
IMAGENET: Colours = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CENTRED: Colours = ((0.5,) * 3, (0.5,) * 3)


class Architecture(NamedTuple):
    trunk: Callable[[Layers, Array], Array]
    minimum: int  # the shortest side that it takes
    hub: str | None = None  # the repository of its ImageNet weights
    size: tuple[int, int] = (224, 224)  # the usual height and width
    colours: Colours | None = IMAGENET  # None: not an ImageNet network
    epsilon: float = 1e-5


BACKBONES = {
    "light2": Architecture(partial(light.light, (16, 32), (64,)), 4, None, light.SIZE, None),
    "light4": Architecture(
        partial(light.light, (16, 32, 64, 64), (128, 64)), 16, None, light.SIZE, None
    ),
    "resnet50": Architecture(resnet.resnet50, 1, "timm/resnet50.tv_in1k"),
    "googlenet": Architecture(googlenet.googlenet, 15, colours=CENTRED, epsilon=1e-3),
    "vgg16": Architecture(partial(vgg.vgg, (2, 2, 3, 3, 3)), 32, "timm/vgg16.tv_in1k"),
    "vgg19": Architecture(partial(vgg.vgg, (2, 2, 4, 4, 4)), 32, "timm/vgg19.tv_in1k"),
    "densenet121": Architecture(densenet.densenet121, 29, "timm/densenet121.tv_in1k"),
    "mobilenet_v2": Architecture(mobilenet.mobilenet_v2, 1, "timm/mobilenetv2_100.ra_in1k"),
    "inception_v3": Architecture(
        inception.inception_v3, 75, "timm/inception_v3.tv_in1k", (299, 299), CENTRED, 1e-3
    ),
}


def architecture(name: str) -> Architecture:
    if name not in BACKBONES:
        raise InputError(f"There is no backbone {name!r}. Choose from {', '.join(BACKBONES)}.")
    return BACKBONES[name]


class Backbone(nn.Module):
    """Images in 0..1, grey or RGB, to logits and the features that the head reads."""

    kind: str
    outputs: int
    method: str = "auto"

    @nn.compact
    def __call__(
        self, images: Annotated[Array, "batch height width channels"], train: bool = False
    ) -> tuple[Annotated[Array, "batch outputs"], Annotated[Array, "batch features"]]:
        chosen = architecture(self.kind)
        if images.ndim != 4 or images.shape[-1] not in (1, 3):
            raise ValueError(f"images must be (batch, height, width, 1 or 3), not {images.shape}")
        height, width = images.shape[1:3]
        if min(height, width) < chosen.minimum:
            raise InputError(
                f"{self.kind} needs images of at least {chosen.minimum} pixels a side, not "
                f"{height}x{width}. Choose a larger size or another backbone."
            )
        if chosen.colours:
            mean, deviation = np.array(chosen.colours, images.dtype).reshape(2, 1, 1, 1, 3)
            images = (images - mean) / deviation  # which also repeats a single channel
        features = chosen.trunk(Layers(self.method, train, chosen.epsilon), images)
        return nn.Dense(self.outputs, name="head")(features), features


def backbone(name: str, outputs: int, method: str = "auto") -> Backbone:
    """One of `BACKBONES`. `method` is as for `conv`."""
    architecture(name)
    return Backbone(name, outputs, method)
