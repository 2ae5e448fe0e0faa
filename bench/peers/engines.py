"""Runs a PyTorch model in each inference engine, at that engine's best batch size."""

import io
import sys
import tempfile
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime import quantization

from ivnet._utils.threads import count_threads

# Without its telemetry package, OpenVINO reports nothing and opens no connection.
sys.modules["openvino_telemetry"] = None
import openvino  # noqa: E402

FLOAT32 = ("onnxruntime", "openvino-f32", "pytorch")
ENGINES = (*FLOAT32, "openvino-bf16", "onnxruntime-int8", "openvino-int8")


def _export_onnx(model, example):
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model, (torch.from_numpy(example),), file, input_names=["x"], dynamo=False
        )
    return file.getvalue()


def _quantize_graph(graph, example):
    """Apply static int8 quantization, with a scale for each channel."""
    batches = iter([{"x": example}])
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "int8.onnx"
        quantization.quantize_static(
            onnx.load_from_string(graph),
            path,
            SimpleNamespace(get_next=lambda: next(batches, None)),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        return path.read_bytes()


def _compile_onnxruntime(graph):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = count_threads(None)
    session = onnxruntime.InferenceSession(graph, options)
    return lambda batches: [session.run(None, {"x": batch}) for batch in batches]


def _compile_openvino(graph, precision):
    core = openvino.Core()
    settings = {"NUM_STREAMS": count_threads(None)}
    if precision != "int8":
        settings["INFERENCE_PRECISION_HINT"] = precision
    compiled = core.compile_model(core.read_model(graph), "CPU", settings)
    queue = openvino.AsyncInferQueue(compiled, 2 * count_threads(None))

    def run_batches(batches):
        for batch in batches:
            queue.start_async(batch, share_inputs=True)
        queue.wait_all()

    return run_batches


def _compile_pytorch(model, example):
    with warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(
            model.to(memory_format=torch.channels_last), torch.from_numpy(example)
        )
        frozen = torch.jit.freeze(traced)

    @torch.inference_mode()
    def run_batches(batches):
        return [frozen(torch.from_numpy(batch)) for batch in batches]

    return run_batches


def compile_model(engine, model, example):
    """Return a function that runs a list of batches shaped like `example`."""
    if engine == "pytorch":
        return _compile_pytorch(model, example)
    name, _, precision = engine.partition("-")
    graph = _export_onnx(model, example)
    if precision == "int8":
        graph = _quantize_graph(graph, example)
    return (
        _compile_openvino(graph, precision) if name == "openvino" else _compile_onnxruntime(graph)
    )


def compile_fastest(engine, model, inputs, batch_sizes):
    """Return a function that runs all `inputs`, whose number each batch size must divide."""

    def time_batch_size(size):
        run_batches, batches = (
            compile_model(engine, model, inputs[:size]),
            np.split(inputs, len(inputs) // size),
        )
        run_batches(batches[:4])
        start = time.perf_counter()
        run_batches(batches[: max(2, len(batches) // 4)])
        seconds_per_input = (time.perf_counter() - start) / (size * max(2, len(batches) // 4))
        return seconds_per_input, lambda: run_batches(batches)

    return min(map(time_batch_size, batch_sizes), key=lambda result: result[0])[1]
