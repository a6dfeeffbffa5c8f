"""A policy from an ONNX file."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ivope.data import limits, trees
from ivope.data.files import reading, require
from ivope.errors import InputError

_USUAL_OUTPUTS = ("probabilities", "probs", "action_probabilities", "actions", "action")
_TYPES = {"float": "float32", "double": "float64"}


def load_onnx(path: Path, output: str | None = None) -> Callable[[trees.Tree], np.ndarray]:
    """A batched function that runs the model on the CPU and returns one of its outputs.

    `output` may name that output, one of `_HEADS` to apply to it, or both as OUTPUT:HEAD.
    """
    with reading(path, "an ONNX model"):
        limits.check_size(nbytes=path.stat().st_size)
        runtime = require("onnxruntime", "onnx")
        options = runtime.SessionOptions()
        options.log_severity_level = 4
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
    # A model exported without a dynamic first axis takes batches of one size only.
    fixed = next((i.shape[0] for i in inputs if i.shape and isinstance(i.shape[0], int)), None)

    def run(feed: dict[str, np.ndarray]) -> np.ndarray:
        result = np.asarray(session.run([output], feed | empty)[0])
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

    return policy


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
