"""A policy from an ONNX file."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ivope.data import limits, trees
from ivope.data.files import reading, require
from ivope.data.formats import scales
from ivope.errors import InputError, Notice
from ivope.process import thread_limit

_USUAL_OUTPUTS = ("probabilities", "probs", "action_probabilities", "actions", "action")
_TYPES = {"float": "float32", "double": "float64"}


@dataclass(frozen=True)
class OnnxPolicy:
    """A model as a batched function, and what is in doubt about it."""

    run: Callable[[trees.Tree], np.ndarray]
    notices: tuple[Notice, ...] = ()

    def __call__(self, observations: trees.Tree) -> np.ndarray:
        return self.run(observations)


def load_onnx(path: Path, output: str | None = None) -> OnnxPolicy:
    """A batched function that runs the model on the CPU and returns one of its outputs.

    `output` may name that output, one of `_HEADS` to apply to it, or both as OUTPUT:HEAD. The
    head `mean` may be followed by the task's bounds, as in mean:LOW,HIGH.
    """
    scale = None
    if found := re.fullmatch(r"((?:.*:)?mean):(none|.*,.*)", output or ""):
        output, scale = found.groups()
    bounds = None if scale in (None, scales.NONE) else scales.ActionBounds.parse(scale)
    with reading(path, "an ONNX model"):
        limits.check_size(nbytes=path.stat().st_size)
        runtime = require("onnxruntime", "onnx")
        options = runtime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, thread_limit()
        session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        names = [each.name for each in session.get_outputs() if each.name != "state_outs"]
        wanted, head = _split_head(output, names)
        output, inputs = _choose_output(names, wanted, path), session.get_inputs()
        # RLlib gives a model without memory an input for it all the same, which stays empty.
        unused = [each for each in inputs if each.name == "state_ins"]
        if any(len(each.shape) > 1 for each in unused):
            raise InputError(
                "The model is recurrent (`state_ins`). Call it from a Python function."
            )
        empty = {each.name: np.zeros(0, _dtype(each)) for each in unused}
        inputs = [each for each in inputs if each.name not in empty]
        if not inputs:
            raise InputError("The model has no input. Export it as a function of observations.")
    if empty and not wanted and _ends_in_a_hidden_layer(path):
        raise _no_policy(path, "a hidden layer, as it is for DQN", "name it as :output")
    # A model exported without a dynamic first axis takes batches of one size only.
    fixed = next((i.shape[0] for i in inputs if i.shape and isinstance(i.shape[0], int)), None)

    def run(feed: dict[str, np.ndarray]) -> np.ndarray:
        result = np.asarray(session.run([output], feed | empty)[0])
        if empty and result.any() and np.array_equal(result, feed[inputs[0].name]):
            raise _no_policy(path, "the observation itself, as it is for SAC")
        if head:
            return _HEADS[head](result.astype(np.float64))
        if empty and not wanted and output == "output":
            _require_probabilities(result, path)
        return result

    def policy(observations: trees.Tree) -> np.ndarray:
        parts = _match_inputs(inputs, observations, path)
        size = trees.num_rows(observations)
        if all(_is_unbatched(each, parts[each.name]) for each in inputs):
            feed = {each.name: _cast(parts[each.name], each, each.shape) for each in inputs}
            return np.array([run(trees.take(feed, row)) for row in range(size)])
        feed = {each.name: _cast(parts[each.name], each, each.shape[1:]) for each in inputs}
        if fixed is None:
            return run(feed)
        batches = (np.arange(start, start + fixed) % size for start in range(0, size, fixed))
        results = [run(trees.take(feed, rows)).reshape(fixed, -1) for rows in batches]
        return np.concatenate(results)[:size]

    if bounds:
        return OnnxPolicy(lambda observations: bounds.stretch(policy(observations)))
    if not (empty and head == "mean" and scale is None):
        return OnnxPolicy(policy)
    message = (
        f"{path} is RLlib's export, whose means are by default normalised to [-1, 1], and not yet "
        f"clipped. Give the task's bounds as {path.name}:mean:LOW,HIGH, or write :mean:none if "
        "they are on the scale of the logs."
    )
    return OnnxPolicy(policy, (Notice("action_scale_unknown", message),))


def _ends_in_a_hidden_layer(path: Path) -> bool:
    """The weights of RLlib's networks keep the names of their layers, and `_logits` is the last."""
    stored = path.read_bytes()
    return b"_hidden_layers." in stored and b"_logits." not in stored


def _no_policy(path: Path, found: str, override: str = "") -> InputError:
    return InputError(
        f"{path} is RLlib's export, which holds only the network that an algorithm's heads "
        f"share. Its output is {found}, and not the policy. Load the checkpoint in a Python file "
        "and give a function that calls `compute_actions`, or export the policy's own network."
        + (f" If the output does describe the actions, {override}." if override else "")
    )


def _split_head(given: str | None, names: list[str]) -> tuple[str | None, str | None]:
    """Splits OUTPUT:HEAD, of which either may be absent."""
    output, _, head = (given or "").rpartition(":")
    return (output or None, head) if head in _HEADS and given not in names else (given, None)


def _require_probabilities(result: np.ndarray, path: Path) -> None:
    is_action = result.ndim < 2 or result.shape[1] == 1 or result.dtype.kind != "f"
    if not (is_action or (result.min() >= 0 and np.allclose(result.sum(-1), 1, atol=2e-3))):
        raise InputError(
            f"{path} is RLlib's export, whose output describes a distribution. Say which: "
            f"{path.name}:softmax for logits, :argmax for the greedy action, :mean for a "
            "Gaussian's mean, or :output if these are actions already."
        )


def _softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


_HEADS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "softmax": _softmax,
    "argmax": lambda scores: scores.argmax(axis=-1),
    "mean": lambda halves: halves[..., : halves.shape[-1] // 2],  # Log deviations follow.
}


def _choose_output(names: list[str], wanted: str | None, path: Path) -> str:
    usual = [name for name in names if name.lower() in _USUAL_OUTPUTS]
    choices = [wanted] if wanted else names if len(names) == 1 else usual
    if len(choices) != 1 or choices[0] not in names:
        raise InputError(
            f"The model's outputs are: {', '.join(names)}. Name the one with the probabilities "
            f"or actions, as in {path.name}:{names[0]}."
        )
    return choices[0]


def _match_inputs(inputs: list[Any], observations: trees.Tree, path: Path) -> dict[str, np.ndarray]:
    """Dicts go by name and tuples by position. Nothing is joined, as the order would be a guess."""
    parts = dict(trees.named_leaves(observations))
    names = [each.name for each in inputs]
    if set(names) <= parts.keys():
        return {name: parts[name] for name in names}
    if len(names) == len(parts) and (len(names) == 1 or isinstance(observations, tuple)):
        return dict(zip(names, parts.values(), strict=True))
    raise InputError(
        f"{path} takes the inputs {', '.join(names)}, but an observation is "
        f"{trees.describe_shapes(observations)}. Export it with an input named after each part, "
        "or call it from a Python function."
    )


def _is_unbatched(spec: Any, rows: np.ndarray) -> bool:
    return rows[0].size > 1 and list(rows.shape[1:]) == spec.shape


def _cast(rows: np.ndarray, spec: Any, shape: list[Any]) -> np.ndarray:
    """Converts to the input's type, and adds, drops or flattens axes but never reorders them."""
    if all(isinstance(size, int) for size in shape) and math.prod(shape) == rows[0].size:
        long_axes = [sum(size > 1 for size in each) for each in (shape, rows.shape[1:])]
        rows = rows.reshape(len(rows), *shape) if min(long_axes) <= 1 else rows
    return rows.astype(_dtype(spec))


def _dtype(spec: Any) -> str:
    name = spec.type.removeprefix("tensor(").removesuffix(")")
    return _TYPES.get(name, name)
