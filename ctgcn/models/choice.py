"""The image network that a config names."""

from flax import linen as nn

from ctgcn.config import Config
from ctgcn.models.backbones import Backbone
from ctgcn.models.cnn3d import Cnn3d
from ctgcn.models.residual3d import PeNet, ResNet18


def image_network(config: Config, outputs: int) -> nn.Module:
    """Each maps `(images, train)` to logits and features, and names its last layer "head"."""
    if config.is_flat:
        return Backbone(config.backbone, outputs)
    if config.backbone in ("cnn3d", "compact3d"):
        return Cnn3d(config.widths, outputs, config.backbone == "compact3d")
    return {"resnet18": ResNet18, "penet": PeNet}[config.backbone](outputs)
