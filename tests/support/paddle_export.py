"""Run by Paddle's Python. Saves small models in the current folder, with what Paddle makes of them.

`current` is in Paddle 3's format, `legacy` in Paddle 2's, and `quantised` is that one after Paddle's
post-training int8 quantisation. NAME.truth.npz has inputs and Paddle's outputs; samples.npz others.
"""

import numpy as np
import paddle
from paddle import nn, static
from paddle.static.quantization import PostTrainingQuantization

SHAPE = [None, 3, 8, 8]
FILES = {"model_filename": "model.pdmodel", "params_filename": "model.pdiparams"}


def save_current(x):
    net = nn.Sequential(nn.Conv2D(3, 8, 3), nn.BatchNorm2D(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, 32))
    net.eval()
    np.savez("current.truth.npz", x=x, y=net(paddle.to_tensor(x)).numpy())
    paddle.jit.save(net, "current/inference", [static.InputSpec(SHAPE, "float32", "x")])


def save_legacy(x, samples):
    data = static.data("x", SHAPE)
    result = static.nn.fc(static.nn.conv2d(data, 8, 3, act="relu"), 32)
    executor = static.Executor(paddle.CPUPlace())
    executor.run(static.default_startup_program())
    static.save_inference_model("legacy/model", [data], [result], executor)

    settings = {
        "batch_nums": 1,
        "algo": "abs_max",
        "onnx_format": True,
        "quantizable_op_type": ["conv2d", "mul"],
    }
    quantiser = PostTrainingQuantization(
        executor, "legacy", data_loader=lambda: iter([{"x": samples}]), **FILES, **settings
    )
    quantiser.quantize()
    quantiser.save_quantized_model("quantised", **FILES)
    for name in ("legacy", "quantised"):
        program, _, outputs = static.load_inference_model(f"{name}/model", executor)
        np.savez(f"{name}.truth.npz", x=x, y=executor.run(program, feed={"x": x}, fetch_list=outputs)[0])


def main():
    paddle.seed(0)
    samples, x = np.split(np.random.default_rng(0).normal(size=(64, *SHAPE[1:])).astype("float32"), [48])
    np.savez("samples.npz", x=samples)
    save_current(x)
    paddle.enable_static()
    with paddle.pir_utils.OldIrGuard():
        save_legacy(x, samples)


if __name__ == "__main__":
    main()
