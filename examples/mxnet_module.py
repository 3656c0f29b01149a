"""MXNet's `Module.fit`, fed by DataIter. `make test-oldest` makes an environment that runs it."""

from importlib import import_module

import numpy as np
import torch
from toy import train_and_validation

import framestore as fs

vars(np)["bool"] = bool  # MXNet 1.9.1 needs this alias, which NumPy 1.26 lacks, to import.
mx = import_module("mxnet")

mx.random.seed(0)
torch.manual_seed(0)
train, validation = (
    fs.DataIter(
        fs.ClipDataset(part, 4, stride=2, clips_per_video=3, layout="CTHW"),
        batch_size=20,
        shuffle=True,
        convert=mx.nd.array,
    )
    for part in train_and_validation()
)
net = mx.sym.Variable("data") / 255 - 0.2
net = mx.sym.Convolution(net, kernel=(3, 5, 5), stride=(1, 2, 2), num_filter=16)
net = mx.sym.Pooling(mx.sym.relu(net), kernel=(1, 1, 1), pool_type="max", global_pool=True)
net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=4), name="softmax")
module = mx.mod.Module(net)
module.fit(
    train,
    optimizer="adam",
    optimizer_params={"learning_rate": 0.01},
    initializer=mx.init.Xavier(),
    num_epoch=25,
)
[(_, accuracy)] = module.score(validation, "acc")
print(f"validation accuracy: {accuracy:.0%} of clips (chance is 25%)")
