"""Computes DINOv2 embeddings of 224 px images."""

import os
from importlib.util import find_spec

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.errors import RobodataError, missing_extra
from robodata_pipeline.exports.demos import DemosExporter
from robodata_pipeline.exports.pixels import Pixels

SIDE = 224
_PATCHES = 16  # along a side
_GRID_SIDES = {"grid8": 8, "grid4": 4, "mean": 1, "cls": 1}
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def check_installed() -> None:
    """Raises an error that names the extra to install, unless torch and transformers are there."""
    if not (find_spec("torch") and find_spec("transformers")):
        raise missing_extra("processed_demos", "embeddings")


class Embedder:
    """Loads a DINOv2 model, on an accelerator if there is one, and embeds images with it."""

    def __init__(self, settings: DemosExporter) -> None:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        import torch
        import transformers

        transformers.utils.logging.disable_progress_bar()
        self._pooling, self._dtype = settings.pooling, getattr(torch, settings.dtype)
        self.device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
        self.batch = 8 if self.device == "cpu" else 64
        try:
            config = transformers.AutoConfig.from_pretrained(
                settings.model, trust_remote_code=False
            )
            if not config.model_type.startswith("dinov2") or config.patch_size * _PATCHES != SIDE:
                raise ValueError("it is no DINOv2 with patches of 14 pixels")
            model = transformers.AutoModel.from_pretrained(
                settings.model, dtype=self._dtype, use_safetensors=True, trust_remote_code=False
            )
        except (OSError, ValueError) as error:
            raise RobodataError(
                f"cannot load the model '{settings.model}': {str(error).splitlines()[0]} "
                "Check the name and the network, or set `model` to a folder that holds it."
            ) from None
        self._model = model.to(self.device).eval()
        self.width: int = _GRID_SIDES[self._pooling] ** 2 * config.hidden_size

    def __call__(self, images: Pixels) -> NDArray[np.float32]:
        """Returns the embeddings [N, width] of RGB images [N, SIDE, SIDE, 3]."""
        import torch

        with torch.inference_mode():
            pixels = torch.tensor(images).to(self.device) / 255
            pixels = (pixels - pixels.new_tensor(_IMAGENET_MEAN)) / pixels.new_tensor(_IMAGENET_STD)
            inputs = pixels.permute(0, 3, 1, 2).to(self._dtype)
            tokens = self._model(pixel_values=inputs).last_hidden_state.float()
            pooled = tokens[:, 0]
            if self._pooling != "cls":
                side = _GRID_SIDES[self._pooling]
                # Register tokens, where a model has them, stand before the patches.
                blocks = tokens[:, -(_PATCHES**2) :].unflatten(1, (side, _PATCHES // side) * 2)
                pooled = blocks.mean(dim=(2, 4)).flatten(1)
            return np.asarray(pooled.cpu().numpy(), np.float32)
