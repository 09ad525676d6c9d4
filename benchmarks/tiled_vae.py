"""Tiled against whole VAE work, on photographs, with both real VAEs."""

from argparse import Namespace
from pathlib import Path

import numpy as np
import torch
from comfy.sd import VAE
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn.functional import avg_pool2d

import report
from frecas.nodes.host.vae import codec_of
from harness.calls import call
from small_model.network import load_vae

SIZES = {448: (896, 576), 1088: (1600, 1152)}  # by tile, in pixels: the smallest, and the usual
VAES = ("stabilityai/sd-vae-ft-mse", "stabilityai/sdxl-vae")


def main(arguments: Namespace) -> None:
    if not arguments.photos:
        raise SystemExit("tiled_vae needs --photos. Give a few, with skies or other flat areas.")
    photos = torch.stack([read(path, SIZES[arguments.tile]) for path in arguments.photos])
    sheet = {}
    report.heading("VAE", "Path", "PSNR, dB", "Colour error", "Worst colour step")
    for repository in VAES:
        vae = load_vae(repository=repository)
        vae.first_stage_model.to(memory_format=torch.channels_last)
        paths = round_trips(vae, photos, arguments)
        for name, images in paths.items():
            psnr = -10 * (images - photos).square().mean().log10()
            blocks = avg_pool2d((images - paths["one piece"]).movedim(-1, 1), 32) * 255
            step = max(blocks.diff(dim=axis).mean(5 - axis).abs().max() for axis in (2, 3))
            cells = (f"{float(v):.1f}" for v in (psnr, blocks.square().mean().sqrt(), step))
            report.row(repository.partition("/")[2], name, *cells)
            sheet[f"{repository}, {name}"] = images
    report.contact_sheet(f"tiled vae {arguments.tile}", sheet)


def round_trips(vae: VAE, photos: Tensor, arguments: Namespace) -> dict[str, Tensor]:
    whole = call("VAEEncode", vae=vae, pixels=photos)
    tiled = {"samples": codec_of(vae, tile_pixels=arguments.tile).encode(photos.movedim(-1, 1))}
    in_tiles = {"samples": whole, "tile_size": arguments.tile}
    nodes = {
        "one piece": ("VAEDecode", {"samples": whole}),
        "VAE Decode (Tiled)": ("VAEDecodeTiled", in_tiles),
        "our tiled decode": ("MultiDiffusionDecode", in_tiles),
        "our tiled encode": ("VAEDecode", {"samples": tiled}),
    }
    return {
        name: call(node_id, vae=vae, **inputs)
        for name, (node_id, inputs) in report.chosen(nodes, arguments).items()
    }


def read(path: Path, size: tuple[int, int]) -> Tensor:
    photo = ImageOps.fit(Image.open(path).convert("RGB"), size, Image.Resampling.LANCZOS)
    return torch.from_numpy(np.array(photo)) / 255
