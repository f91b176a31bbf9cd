"""SSOD's network in PyTorch, timed for `step_speed.py`. Prints images a second as JSON.

    python torch_ssod.py CONFIG_JSON float32|bfloat16|compiled [train] [batch] [single]

A mean of the outputs stands in for matching and the loss, and there is no clipping or weight average, all of which
favours PyTorch. It runs channels-last with fused AdamW; `compiled` is bfloat16 under `torch.compile`.
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
from timing import images_per_second
from torch import Tensor, nn
from torch.nn.functional import interpolate

CLASSES = 20


def conv_norm(channels: int, features: int, kernel: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, features, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(features)
    )


def bottleneck(channels: int, inner: int, width: int, stride: int = 1) -> nn.Module:
    first, second = conv_norm(channels, inner, 1), conv_norm(inner, inner, 3, stride)
    return nn.Sequential(first, nn.ReLU(True), second, nn.ReLU(True), conv_norm(inner, width, 1))


def backbone_stages(name: str) -> tuple[list[nn.Module], list[int]]:
    """The stem and four stages, and the widths of the last three."""
    if name == "mobilenetv4_small":
        import timm

        net = timm.create_model("mobilenetv4_conv_small")
        return [nn.Sequential(net.conv_stem, net.bn1), *net.blocks[:3], net.blocks[3:]], [64, 96, 960]
    net = torchvision.models.get_model(name.replace("16", "18"))
    if name == "resnet16":
        del net.layer4[1]
    stem = nn.Sequential(net.conv1, net.bn1, net.relu, net.maxpool)
    return [stem, net.layer1, net.layer2, net.layer3, net.layer4], [net.fc.in_features // share for share in (4, 2, 1)]


class Attention(nn.Conv2d):
    def __init__(self, width: int) -> None:
        super().__init__(width, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        return (1 + super().forward(x).sigmoid()) * x


class Residual(nn.Module):
    def __init__(self, channels: int, width: int, stride: int, attention: bool = False) -> None:
        super().__init__()
        layers = bottleneck(channels, width, width, stride)
        self.body = nn.Sequential(layers, Attention(width) if attention else nn.Identity())
        self.shortcut = conv_norm(channels, width, 1, stride) if stride > 1 or attention else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.shortcut(x) + self.body(x)).relu()


class Ssod(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        down, up, thin = (config[f"model.{part}_width"] for part in ("down", "up", "segmentation"))
        stages, widths = backbone_stages(config["model.backbone"])
        self.backbone = nn.ModuleList(stages)
        self.backbone[: config["model.frozen_stages"]].requires_grad_(False)
        self.frozen = self.backbone[: None if config["model.frozen_norm"] else config["model.frozen_stages"]]
        for layer in self.frozen.modules():
            if isinstance(layer, nn.BatchNorm2d) or getattr(layer, "groups", 1) > 1:
                layer.requires_grad_(False)
        norm = nn.BatchNorm2d if config["model.normalise"] else nn.Identity
        self.balance = nn.ModuleList(map(norm, widths))
        self.down = nn.ModuleList()
        for repeats in config["model.down_repeats"]:
            more = (Residual(down, down, 1) for _ in range(repeats - 1))
            self.down.append(nn.Sequential(Residual(widths[-1], down, 2), *more))
            widths.append(down)
        self.turn = Residual(down, up, 1, attention=True)
        self.up = nn.ModuleList(
            nn.Sequential(bottleneck(up + skip, min(up, skip), up), Attention(up)) for skip in widths[:-1]
        )
        outputs = 6 * (CLASSES + 1 + 4) if config["model.head"] == "multibox" else CLASSES + 4
        self.heads = nn.ModuleList(nn.Conv2d(up, outputs, 3, padding=1) for _ in widths)
        self.hidden = nn.ModuleList(
            nn.Sequential(
                *(nn.Sequential(conv_norm(up, up, 3), nn.ReLU(True)) for _ in range(config["model.head_depth"])),
                norm(up),
            )
            for _ in widths
        )
        self.narrow = nn.ModuleList(nn.Conv2d(up, thin, 1, bias=False) for _ in widths)
        fuse = conv_norm(len(widths) * thin, thin, 3)
        self.mask = nn.Sequential(fuse, nn.ReLU(True), Attention(thin), nn.Conv2d(thin, CLASSES + 1, 1))

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = []
        for stage in self.backbone:
            maps.append(x := stage(x))
        maps = [norm(skip) for norm, skip in zip(self.balance, maps[2:], strict=True)]
        for stage in self.down:
            maps.append(stage(maps[-1]))
        levels = [self.turn(maps[-1])]
        for block, skip in reversed(list(zip(self.up, maps, strict=False))):
            up = interpolate(levels[0], skip.shape[2:]).to(skip.dtype)
            levels.insert(0, (up + block(torch.cat([up, skip], 1))).relu())
        hidden = [layers(level) for layers, level in zip(self.hidden, levels, strict=True)]
        outputs = [head(level) for head, level in zip(self.heads, hidden, strict=True)]
        if self.training:
            thin = [interpolate(conv(x), levels[0].shape[2:]) for conv, x in zip(self.narrow, levels, strict=True)]
            outputs.append(self.mask(torch.cat(thin, 1)))
        return outputs


def main(config: dict[str, Any], mode: str, parts: list[str]) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    model = Ssod(config).to(device, memory_format=torch.channels_last)
    network = torch.compile(model) if mode == "compiled" else model
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-6, fused=True)
    rows, size = config["train.batch_size"], config["data.image_size"]
    images = torch.rand(rows, 3, size, size, device=device).to(memory_format=torch.channels_last)

    def forward(images: Tensor) -> list[Tensor]:
        with torch.autocast(device, torch.bfloat16, enabled=mode != "float32"):
            return network(images)

    def step() -> None:
        optimizer.zero_grad()
        sum(output.float().square().mean() for output in forward(images)).backward()
        optimizer.step()

    def rate(work: Callable[[], object], rows: int) -> float:
        return images_per_second(work, getattr(torch, device).synchronize, rows)

    model.frozen.eval()
    figures = {"train": rate(step, rows)} if "train" in parts else {}
    model.eval()
    with torch.inference_mode():
        for part, some in (("batch", images), ("single", images[:1])):
            if part in parts:
                figures[part] = rate(partial(forward, some), len(some))
    print(json.dumps(figures))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), sys.argv[2], sys.argv[3:])
