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
PATHS = {  # whether it encodes in tiles, and the node that decodes
    "one piece": (False, "VAEDecode"),
    "VAE Decode (Tiled)": (False, "VAEDecodeTiled"),
    "our tiled decode": (False, "MultiDiffusionDecode"),
    "our tiled encode": (True, "VAEDecode"),
}


def main(arguments: Namespace) -> None:
    if not arguments.photos:
        raise SystemExit("tiled_vae needs --photos. Give a few, with skies or other flat areas.")
    [rows] = report.chosen(arguments.without, PATHS, baseline="one piece")
    photos = torch.stack([read(path, SIZES[arguments.tile]) for path in arguments.photos])
    sheet = {}
    report.heading("VAE", "Path", "PSNR, dB", "Colour error", "Worst colour step")
    for repository in VAES:
        vae = load_vae(repository=repository)
        vae.first_stage_model.to(memory_format=torch.channels_last)
        paths = round_trips(vae, photos, arguments.tile, rows)
        for name, images in paths.items():
            psnr = -10 * (images - photos).square().mean().log10()
            blocks = avg_pool2d((images - paths["one piece"]).movedim(-1, 1), 32) * 255
            step = max(blocks.diff(dim=axis).mean(5 - axis).abs().max() for axis in (2, 3))
            cells = (f"{float(v):.1f}" for v in (psnr, blocks.square().mean().sqrt(), step))
            report.row(repository.partition("/")[2], name, *cells)
            sheet[f"{repository}, {name}"] = images
    report.contact_sheet(f"tiled vae {arguments.tile}", sheet)


def round_trips(
    vae: VAE, photos: Tensor, tile: int, rows: dict[str, tuple[bool, str]]
) -> dict[str, Tensor]:
    whole = call("VAEEncode", vae=vae, pixels=photos)
    tiled = {"samples": codec_of(vae, tile_pixels=tile).encode(photos.movedim(-1, 1))}
    images = {}
    for name, (in_tiles, node_id) in rows.items():
        size = {} if node_id == "VAEDecode" else {"tile_size": tile}
        images[name] = call(node_id, vae=vae, samples=tiled if in_tiles else whole, **size)
    return images


def read(path: Path, size: tuple[int, int]) -> Tensor:
    photo = ImageOps.fit(Image.open(path).convert("RGB"), size, Image.Resampling.LANCZOS)
    return torch.from_numpy(np.array(photo)) / 255
