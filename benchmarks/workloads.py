"""Models that do needless arithmetic. Each has a twin, tuned by hand, that computes the same with less."""

import copy
import itertools

import numpy as np
import onnx
import torch
from onnx.helper import make_node
from torch import nn
from torch.nn import functional as F

from .corpus import TEXT_AXES, from_torch, named, normal, sklearn_pipeline, tokens, twin_of

IMAGE_AXES = {"x": {0: "batch", 2: "height", 3: "width"}}


class Calls(nn.Module):
    """function(net, **inputs) as a module."""

    def __init__(self, net, function):
        super().__init__()
        self.net, self.function = net, function

    def forward(self, **inputs):
        return (self.function(self.net, **inputs),)


def export(path, source, by_hand, feeds, axes):
    twin_of(path).parent.mkdir(exist_ok=True)
    from_torch(twin_of(path), by_hand, feeds, axes, dynamo=False)
    return from_torch(path, source, feeds, axes, dynamo=False)


def sentences():
    """A batch with padding, and one long text."""
    feeds = [
        {"input_ids": tokens(*shape), "attention_mask": np.ones(shape, np.int64)}
        for shape in [(3, 19), (1, 128)]
    ]
    feeds[0]["attention_mask"][1, 12:] = 0
    return feeds


def images(channels, size):
    return [{"x": normal(2, channels, size // 2, size)}, {"x": normal(1, channels, size, size)}]


def trained_norms(net):
    torch.manual_seed(0)
    for layer in net.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for values, low, high in [
                (layer.weight, 0.3, 0.8),
                (layer.bias, -0.2, 0.2),
                (layer.running_mean, -0.2, 0.2),
                (layer.running_var, 0.5, 1.5),
            ]:
                nn.init.uniform_(values, low, high)
    return net.eval()


def classifier(path):
    """The head reads only the first token, so the last layer needs only that token's query."""
    from transformers import AutoModelForSequenceClassification

    net = AutoModelForSequenceClassification.from_pretrained(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    )
    shorter = copy.deepcopy(net)
    shorter.last = shorter.distilbert.transformer.layer.pop(5)

    def heads(linear, y):
        return linear(y).unflatten(-1, (12, 64)).transpose(1, 2)

    def first_token(net, input_ids, attention_mask):
        x, layer = net.distilbert(input_ids, attention_mask)[0], net.last
        lin = layer.attention
        mixed = F.scaled_dot_product_attention(
            heads(lin.q_lin, x[:, :1]),
            heads(lin.k_lin, x),
            heads(lin.v_lin, x),
            attention_mask[:, None, None].bool(),
        )
        x = layer.sa_layer_norm(lin.out_lin(mixed.flatten(1)) + x[:, 0])
        return net.classifier(net.pre_classifier(layer.output_layer_norm(layer.ffn(x) + x)).relu())

    return export(path, net, Calls(shorter, first_token), sentences(), TEXT_AXES)


def next_token(path):
    """Only the last position's logits are read."""
    from transformers import AutoModelForCausalLM

    net = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")

    def last(**more):
        return Calls(net, lambda net, **inputs: net(**inputs, use_cache=False, **more)[0][:, -1])

    return export(path, last(), last(logits_to_keep=1), sentences(), TEXT_AXES)


class Adapted(nn.Module):
    def __init__(self, base, rank):
        super().__init__()
        self.base = base
        self.down, self.up = (
            nn.Linear(base.in_features, rank, bias=False),
            nn.Linear(rank, base.out_features, bias=False),
        )

    def forward(self, x):
        return self.base(x) + self.up(self.down(x)) * 0.125

    def merged(self):
        self.base.weight.data += self.up.weight @ self.down.weight * 0.125
        return self.base


def swap(net, kind, make):
    for parent in list(net.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, kind):
                setattr(parent, name, make(child))
    return net


def lora(path):
    """Low-rank adapters that were not merged before the export."""
    from transformers import AutoModel

    torch.manual_seed(0)
    net = swap(
        AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"),
        nn.Linear,
        lambda base: Adapted(base, 32),
    )
    return export(path, net, swap(copy.deepcopy(net), Adapted, Adapted.merged), sentences(), TEXT_AXES)


class Branches(nn.Module):
    """Convolutions side by side, each with its normalization, as RepVGG and MobileOne are trained."""

    def __init__(self, before, after, kernels, stride=1, groups=1):
        super().__init__()
        self.convs = nn.ModuleList(
            nn.Conv2d(before, after, k, stride, k // 2, groups=groups, bias=False) for k in kernels
        )
        self.norms = nn.ModuleList(nn.BatchNorm2d(after) for _ in kernels)
        self.skip = nn.BatchNorm2d(after) if (before, stride) == (after, 1) else None

    def forward(self, x):
        first, *others = (norm(conv(x)) for conv, norm in zip(self.convs, self.norms, strict=True))
        return sum(others, first if self.skip is None else first + self.skip(x)).relu()

    @torch.no_grad()
    def merged(self):
        conv = copy.deepcopy(self.convs[0])
        pairs = [(each.weight, norm) for each, norm in zip(self.convs, self.norms, strict=True)]
        if self.skip is not None:
            pairs.append((torch.eye(conv.weight.shape[1]).repeat(conv.groups, 1)[..., None, None], self.skip))
        weight = bias = 0
        for kernel, norm in pairs:
            scale = norm.weight / (norm.running_var + norm.eps).sqrt()
            weight = (
                weight
                + F.pad(kernel, [(conv.weight.shape[-1] - kernel.shape[-1]) // 2] * 4)
                * scale[:, None, None, None]
            )
            bias = bias + norm.bias - norm.running_mean * scale
        conv.weight, conv.bias = nn.Parameter(weight), nn.Parameter(bias)
        return nn.Sequential(conv, nn.ReLU())


def branched(path, blocks):
    net = trained_norms(nn.Sequential(*blocks))

    def plain(net):
        return Calls(net, lambda net, x: net(x).mean((2, 3)))

    return export(
        path,
        plain(net),
        plain(swap(copy.deepcopy(net), Branches, Branches.merged)),
        images(3, 224),
        IMAGE_AXES,
    )


def repvgg(path):
    """The branches that were trained side by side were not merged before the export."""
    torch.manual_seed(0)
    widths = [3, 48, 48, 48, 96, 96, 96, 96, 192, 192, 192, 192, 192, 192]
    return branched(
        path,
        [
            Branches(a, b, (3, 1), 1 + (a != b or i == 1))
            for i, (a, b) in enumerate(itertools.pairwise(widths))
        ],
    )


def segformer(path):
    """The head enlarges four feature maps and then mixes their channels, which costs less the other way."""
    from transformers import SegformerConfig, SegformerForSemanticSegmentation

    torch.manual_seed(0)
    net = trained_norms(SegformerForSemanticSegmentation(SegformerConfig(num_labels=19)))

    def mixed_first(net, x):
        maps, head = net.segformer(x, output_hidden_states=True).hidden_states, net.decode_head
        linears = [each for each in head.modules() if isinstance(each, nn.Linear)]
        parts = [
            F.conv2d(feature, (mix @ linear.weight)[..., None, None], mix @ linear.bias)
            for feature, linear, mix in zip(
                maps, linears, head.linear_fuse.weight[:, :, 0, 0].chunk(4, 1)[::-1], strict=True
            )
        ]
        larger = (F.interpolate(part, parts[0].shape[2:], mode="bilinear") for part in parts[1:])
        return head.classifier(head.batch_norm(sum(larger, parts[0])).relu())

    return export(
        path, Calls(net, lambda net, x: net(x)[0]), Calls(net, mixed_first), images(3, 256), IMAGE_AXES
    )


def grouped_decode(path):
    """One decoding step over a long cache, whose keys and values are repeated for each query head."""
    torch.manual_seed(0)
    groups, share, size, depth = 3, 3, 64, 4
    width = groups * share * size
    net = nn.ModuleList(
        nn.ModuleList(nn.Linear(width, n, bias=False) for n in (width, groups * size, groups * size, width))
        for _ in range(depth)
    )

    def step(repeat):
        def forward(net, x, **past):
            for index, (query, key, value, out) in enumerate(net):
                q, k, v = (
                    linear(x).unflatten(-1, (-1, size)).transpose(1, 2) for linear in (query, key, value)
                )
                k, v = torch.cat([past[f"key{index}"], k], 2), torch.cat([past[f"value{index}"], v], 2)
                batch, _, length, _ = k.shape
                if repeat:
                    k, v = (
                        each[:, :, None]
                        .expand(batch, groups, share, length, size)
                        .reshape(batch, -1, length, size)
                        for each in (k, v)
                    )
                else:
                    q = q.reshape(batch, groups, -1, size)
                mixed = (q @ k.transpose(2, 3) * size**-0.5).softmax(-1) @ v
                x = x + out(mixed.reshape(batch, groups * share, -1, size).transpose(1, 2).flatten(2))
            return x

        return Calls(net, forward)

    names = [f"{kind}{index}" for index in range(depth) for kind in ("key", "value")]
    feeds = [
        {"x": normal(b, n, width)} | {name: normal(b, groups, past, size) for name in names}
        for b, n, past in [(2, 5, 7), (1, 1, 1024)]
    ]
    axes = {"x": {0: "batch", 1: "seq"}} | {name: {0: "batch", 2: "past"} for name in names}
    return export(path, step(True), step(False), feeds, axes)


def neighbours(path):
    """A Scan over the 600 stored points whose trips do not depend on each other."""
    feeds = sklearn_pipeline(path)
    proto = onnx.load(path)
    index, scan = next((i, node) for i, node in enumerate(proto.graph.node) if node.op_type == "Scan")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1]), "middle"))
    del proto.graph.node[index]
    for offset, node in enumerate(
        [
            make_node("Unsqueeze", [scan.input[1], "middle"], ["points"]),
            make_node("Sub", [scan.input[0], "points"], ["differences"]),
            make_node("ReduceSumSquare", ["differences"], [scan.output[1]], axes=[2], keepdims=0),
        ]
    ):
        proto.graph.node.insert(index + offset, node)
    twin_of(path).parent.mkdir(exist_ok=True)
    onnx.save(proto, twin_of(path))
    return feeds[::-1]


BUILDERS = named(classifier, next_token, lora, repvgg, segformer, grouped_decode, neighbours)
