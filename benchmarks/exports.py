"""Small models with random weights, in the forms that today's exporters and quantizers write."""

import math

import numpy as np
import onnx
from layer_models import model

from .corpus import TEXT_AXES, from_torch, named, normal, text_feeds, tokens, tolerate

_LAYERS = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}


def llama(path, dtype="float32", dynamo=False):
    """A decoder with grouped heads that takes its cache and returns it."""
    import torch
    from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    net = LlamaForCausalLM(LlamaConfig(vocab_size=256, num_key_value_heads=2, **_LAYERS))
    cached = [f"{kind}{layer}" for layer in range(2) for kind in ("key", "value")]

    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.net = net.to(getattr(torch, dtype))

        def forward(self, input_ids, attention_mask, position_ids, **past):
            cache = DynamicCache()
            for index in range(2):
                cache.update(past[f"key{index}"], past[f"value{index}"], index)
                cache.layers[index].keys, cache.layers[index].values = (
                    past[f"key{index}"],
                    past[f"value{index}"],
                )
            logits = self.net(input_ids, attention_mask, position_ids, past_key_values=cache).logits
            return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))

    feeds = [
        {
            "input_ids": tokens(batch, new, high=256),
            "attention_mask": np.ones((batch, past + new), np.int64),
            "position_ids": np.tile(np.arange(past, past + new), (batch, 1)),
        }
        | {name: normal(batch, 2, past, 16).astype(dtype) for name in cached}
        for batch, new, past in [(2, 5, 7), (1, 1, 64)]
    ]
    axes = dict.fromkeys(["input_ids", "position_ids"], TEXT_AXES["input_ids"])
    axes |= {"attention_mask": {0: "batch", 1: "total"}} | {name: {0: "batch", 2: "past"} for name in cached}
    outputs = ["logits", *(f"present_{name}" for name in cached)]
    return from_torch(path, Step(), feeds, axes, dynamo=dynamo, outputs=outputs)


def llama_dynamo(path):
    return llama(path, dynamo=True)


def llama_float16(path):
    feeds = llama(path, "float16")
    tolerate(path, **{output.name: 0.005 for output in onnx.load(path).graph.output})
    return feeds


def llama_4bit(path):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    feeds = llama(path)
    quantizer = MatMulNBitsQuantizer(onnx.load(path), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))
    return feeds


def bert(path):
    import torch
    from transformers import BertConfig, BertModel

    torch.manual_seed(0)
    net = BertModel(BertConfig(vocab_size=1000, **_LAYERS))
    return from_torch(path, net, text_feeds("input_ids", "attention_mask"), TEXT_AXES, dynamo=False)


# The Keras models are the op patterns that tf2onnx writes for Keras 3, which spares installing TensorFlow.
# In these templates, `$` is the name of the result and the prefix of the values on the way to it.
_NORMALIZATION = """$u = ReduceMean<axes={axes}>({x}); $d = Sub({x}, $u); $q = Mul($d, $d);
    $v = ReduceMean<axes={axes}>($q); $m = ReduceMean<axes={axes}>($d); $n = Mul($m, $m); $c = Sub($v, $n);
    $p = Max($c, #0); $e = Add($p, #0.001); $r = Sqrt($e); $i = Reciprocal($r); $s = Mul($i, P{shape});
    $g = Mul($d, $s); $ = Add($g, W{shape}); """
_SIZES = "$s = Shape({x}); $i = Cast<to=6>($s); $ = Slice($i, @[0], @[{count}], @[0]); "
_RESHAPE = """$k = Cast<to=6>(@{rest}); $c = Concat<axis=0>({sizes}, $k); $t = Cast<to=7>($c);
    $ = Reshape({x}, $t); """
_DENSE = "$m = MatMul({x}, W[{before},{after}]); $ = Add($m, W[{after}]); "
_HEADS = "$m = MatMul({x}, W[32,32]); $r = Reshape($m, @[-1,16,2,16]); $ = Transpose<perm={perm}>($r); "
_ATTEND = """$p = MatMul({q}, {k}); $f = Mul($p, #0.25); $s = Softmax($f); $o = MatMul($s, {v});
    $t = Transpose<perm=[0,2,1,3]>($o); $ = Reshape($t, @[-1,16,32]); """
_GELU = """$h = Mul({x}, #0.5); $n = Neg({x}); $d = Mul($n, #0.70710678); $e = Erf($d); $c = Sub(#1, $e);
    $ = Mul($h, $c); """
_CONV = """$t = Transpose<perm=[0,3,1,2]>({x});
    $c = Conv<{window}>($t, W[{after},{before},{k},{k}], W[{after}]);
    $ = Transpose<perm=[0,2,3,1]>($c); """
_BATCH_NORM = "$r = Relu({x}); $m = Mul($r, P[{channels}]); $ = Add($m, W[{channels}]); "
_ENLARGE = """$t = Transpose<perm=[0,3,1,2]>({x}); $r = Resize<mode="linear">($t, "", #[1,1,2,2]);
    $ = Transpose<perm=[0,2,3,1]>($r); """


class _Layers:
    """Fills in templates, one layer after the other."""

    def __init__(self):
        self.texts = []

    def __call__(self, template, x=None, **fields):
        name = f"layer{len(self.texts)}_"
        self.texts.append(template.replace("$", name).format(x=x, **fields))
        return name

    def save(self, path, inputs, result):
        """Weights are scaled to their number of inputs, as a framework initializes them."""
        made = model(inputs, f"{''.join(self.texts)} y = Softmax({result})", 17)
        for weight in made.graph.initializer:
            if len(weight.dims) in (2, 4):
                array = onnx.numpy_helper.to_array(weight)
                summed = len(array) if array.ndim == 2 else array[0].size
                weight.raw_data = (array / np.float32(math.sqrt(summed))).tobytes()
        onnx.save(made, path)


def keras_vit(path):
    add = _Layers()
    x = add(_CONV, "x", window="strides=[8,8]", before=3, after=32, k=8)
    x = add(_RESHAPE, x, sizes=add(_SIZES, x, count=1), rest="[16,32]")
    for _ in range(2):
        y = add(_NORMALIZATION, x, axes="[2]", shape="[32]")
        q, k, v = (add(_HEADS, y, perm=perm) for perm in ("[0,2,1,3]", "[0,2,3,1]", "[0,2,1,3]"))
        x = add("$ = Add({x}, {y}); ", x, y=add(_DENSE, add(_ATTEND, q=q, k=k, v=v), before=32, after=32))
        y = add(_DENSE, add(_NORMALIZATION, x, axes="[2]", shape="[32]"), before=32, after=64)
        x = add("$ = Add({x}, {y}); ", x, y=add(_DENSE, add(_GELU, y), before=64, after=32))
    x = add("$ = ReduceMean<axes=[1], keepdims=0>({x}); ", x)
    add.save(path, "x[batch,32,32,3]", add(_DENSE, x, before=32, after=10))
    return [{"x": normal(batch, 32, 32, 3)} for batch in (1, 2)]


def keras_unet(path):
    add, same = _Layers(), "pads=[1,1,1,1]"
    x = add("$m = Mul(x, #2); $ = Add($m, #-1); ")
    skip = add(_BATCH_NORM, add(_CONV, x, window=same, before=3, after=8, k=3), channels=8)
    x = add(_CONV, skip, window=f"{same}, strides=[2,2]", before=8, after=16, k=3)
    x = add(_BATCH_NORM, x, channels=16)
    sizes = add(_SIZES, x, count=3)
    x = add(_NORMALIZATION, add(_RESHAPE, x, sizes=sizes, rest="[4,4]"), axes="[1,2,4]", shape="[1,1,1,4,4]")
    x = add(_ENLARGE, add(_RESHAPE, x, sizes=sizes, rest="[16]"))
    x = add("$ = Concat<axis=3>({x}, {skip}); ", x, skip=skip)
    x = add(_BATCH_NORM, add(_CONV, x, window=same, before=24, after=8, k=3), channels=8)
    add.save(path, "x[batch,h,w,3]", add(_CONV, x, window="strides=[1,1]", before=8, after=3, k=1))
    return [{"x": normal(1, 32, 48, 3)}, {"x": normal(2, 64, 64, 3)}]


BUILDERS = named(llama, llama_dynamo, llama_float16, llama_4bit, bert, keras_vit, keras_unet)
