"""Tiled against whole VAE work, on photographs, with both real VAEs."""

from argparse import Namespace
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn.functional import avg_pool2d

import report
from frecas.nodes.host.vae import codec_of
from harness.calls import call
from small_model.network import load_vae

SIZE, TILE = (896, 576), 448  # pixels; six of the smallest tiles that take a full mosaic
VAES = ("stabilityai/sd-vae-ft-mse", "stabilityai/sdxl-vae")


def main(arguments: Namespace) -> None:
    if not arguments.photos:
        raise SystemExit("tiled_vae needs --photos. Give a few, with skies or other flat areas.")
    photos, sheet = torch.stack([read(path) for path in arguments.photos]), {}
    report.heading("VAE", "Path", "PSNR, dB", "Colour error", "Worst colour step")
    for repository in VAES:
        vae = load_vae(torch.bfloat16, repository)
        vae.first_stage_model.to(memory_format=torch.channels_last)
        whole = call("VAEEncode", vae=vae, pixels=photos)
        tiled = {"samples": codec_of(vae, tile_pixels=TILE).encode(photos.movedim(-1, 1))}
        given = {"vae": vae, "samples": whole, "tile_size": TILE}
        paths = {
            "one piece": call("VAEDecode", vae=vae, samples=whole),
            "VAE Decode (Tiled)": call("VAEDecodeTiled", **given),
            "our tiled decode": call("MultiDiffusionDecode", **given),
            "our tiled encode": call("VAEDecode", vae=vae, samples=tiled),
        }
        for name, images in paths.items():
            psnr = -10 * (images - photos).square().mean().log10()
            blocks = avg_pool2d((images - paths["one piece"]).movedim(-1, 1), 32) * 255
            step = max(blocks.diff(dim=axis).mean(5 - axis).abs().max() for axis in (2, 3))
            cells = (f"{float(v):.1f}" for v in (psnr, blocks.square().mean().sqrt(), step))
            report.row(repository.partition("/")[2], name, *cells)
            sheet[f"{repository}, {name}"] = images
    report.contact_sheet("tiled vae", sheet)


def read(path: Path) -> Tensor:
    photo = ImageOps.fit(Image.open(path).convert("RGB"), SIZE, Image.Resampling.LANCZOS)
    return torch.from_numpy(np.array(photo)) / 255
