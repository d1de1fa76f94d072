"""The 2D networks, behind one interface."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, ArrayLike, Float

from ctgcn.errors import InputError
from ctgcn.models.backbones import densenet, googlenet, inception, light, mobilenet, resnet, vgg
from ctgcn.models.backbones.layers import Layers
from ctgcn.models.encoders import ENCODERS, Dinov2
from ctgcn.models.encoders.images import IMAGENET, Colours, standardised

CENTRED: Colours = ((0.5,) * 3, (0.5,) * 3)


class Architecture(NamedTuple):
    """What there is to know of one 2D network."""

    trunk: Callable[[Layers, Array], Array]  # from images to features
    min_side: int  # of the images that it takes, in pixels
    hub: str | None = None  # the repository of its pretrained weights
    size: tuple[int, int] = (224, 224)  # the usual height and width
    colours: Colours | None = IMAGENET  # None: the trunk takes images from 0 to 1
    epsilon: float = 1e-5  # of its batch normalisation


def _encoder(kind: str, layers: Layers, x: Array) -> Array:
    """An encoder as a trunk. Its variables lie beside the head's, under their own names."""
    encoder = ENCODERS[kind].network.copy()  # a copy made here belongs to the calling module
    nn.share_scope(cast(nn.Module, encoder.parent), encoder)
    pooled, patches = encoder(x, layers.train)
    # DINOv2's own classifier reads both the class token and the patches' mean.
    return jnp.hstack([pooled, patches.mean((1, 2))]) if isinstance(encoder, Dinov2) else pooled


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
    **{
        kind: Architecture(partial(_encoder, kind), 1, hub, colours=None)
        for kind, (_, hub) in ENCODERS.items()
    },
}


def architecture(name: str) -> Architecture:
    """The entry of `BACKBONES`, or an error that lists the names."""
    if name not in BACKBONES:
        raise InputError(f"There is no backbone {name!r}. Choose from {', '.join(BACKBONES)}.")
    return BACKBONES[name]


class Backbone(nn.Module):
    """A 2D network and a linear head, for grey or RGB images with values from 0 to 1.

    The pretrained networks first standardise the colours as their published weights expect.

    Args:
        kind: a name in `BACKBONES`, such as "light2" or "resnet50".
        outputs: the number of classes.

    Returns:
        When called on images, the logits and the features that the head reads.

    Example:
        >>> import jax
        >>> network, images = Backbone("light2", outputs=2), jnp.ones((3, 40, 80, 1))
        >>> logits, features = network.apply(network.init(jax.random.key(0), images), images)
        >>> logits.shape, features.shape
        ((3, 2), (3, 64))
    """

    kind: str
    outputs: int

    @nn.compact
    def __call__(
        self, x: Float[ArrayLike, "batch height width channels"], train: bool = False
    ) -> tuple[Float[Array, "batch outputs"], Float[Array, "batch features"]]:
        chosen, images = architecture(self.kind), jnp.asarray(x)
        if images.ndim != 4 or images.shape[-1] not in (1, 3):
            raise ValueError(f"images must be (batch, height, width, 1 or 3), not {images.shape}")
        height, width = images.shape[1:3]
        if min(height, width) < chosen.min_side:
            raise InputError(
                f"{self.kind} needs images of at least {chosen.min_side} pixels a side, not "
                f"{height}x{width}. Choose a larger size or another backbone."
            )
        if chosen.colours:
            images = standardised(images, chosen.colours)
        features = chosen.trunk(Layers(train, chosen.epsilon), images)
        return nn.Dense(self.outputs, name="head")(features), features
