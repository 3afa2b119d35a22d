"""Start MobileNetV2 from ImageNet weights."""

from pathlib import Path

from torch import nn

from facelet.models.tensor_files import read_safetensors
from facelet.runtime.assets import Asset
from facelet.runtime.errors import FaceletError, require

# timm's names for the convolution and norm of each layer in a block. Its first block has no expansion.
_FIRST = (("conv_dw", "bn1"), ("conv_pw", "bn2"))
_OTHERS = (("conv_pw", "bn1"), ("conv_dw", "bn2"), ("conv_pwl", "bn3"))


def load_imagenet(backbone: nn.Sequential, source: str) -> None:
    """Fill every layer before the ending from timm's `mobilenetv2_*` weights of the same width and depth."""
    path = Path(source)
    if path.suffix != ".safetensors":
        path = Asset(
            f"{path.name}.safetensors", f"https://huggingface.co/{source}", source, hub_file="model.safetensors"
        ).path()
    stored, _ = read_safetensors(path)
    blocks = sorted({tuple(map(int, key.split(".")[1:3])) for key in stored if key.startswith("blocks.")})
    names = [("conv_stem", "bn1")]
    for stage, block in blocks:
        prefix = f"blocks.{stage}.{block}."
        names += [(prefix + conv, prefix + norm) for conv, norm in (_OTHERS if stage else _FIRST)]
    theirs = [name for pair in names for name in pair]
    ours = [module for module in backbone[:-1].modules() if isinstance(module, nn.Conv2d | nn.BatchNorm2d)]
    mismatch = f"backbone.pretrained={source} does not fit this MobileNetV2's width and depth"
    require(len(theirs) >= len(ours), mismatch)
    for module, name in zip(ours, theirs, strict=False):
        for key, tensor in module.state_dict().items():
            weights = stored.get(f"{name}.{key}")
            if weights is not None and name == "conv_stem" and tensor.shape[1] == 1:  # grey is equal in all colours
                weights = weights.sum(1, keepdim=True)
            if weights is None or weights.shape != tensor.shape:
                raise FaceletError(mismatch)
            tensor.copy_(weights)
