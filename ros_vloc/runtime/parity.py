"""No engine is used before it has reproduced torch's answers."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.runtime.graph import Graph, Network, Precision

log = logging.getLogger(__name__)

CHECK_SEEDS = (11, 12)  # not those of tracing or calibration
MIN_AGREEMENT = 0.85
_IN_WORDS = {"int7": "int7 (8-bit integers with 7-bit weights, for CPUs without VNNI)"}


class EngineError(VlocError):
    """An engine could not be built, loaded or run."""


def agreement_with_torch(graph: Graph, network: Network) -> float:
    """The worst agreement over the check inputs; 0 if any output is not finite."""
    from ros_vloc.runtime.torch_runtime import TorchRuntime

    reference = TorchRuntime().load(graph)
    worst = 1.0
    for seed in CHECK_SEEDS:
        inputs = graph.sample(seed)
        outputs = network(inputs)
        if not all(np.isfinite(output).all() for output in outputs):
            return 0.0
        worst = min(worst, graph.agreement(reference(inputs), outputs))
    return worst


def first_faithful(
    graph: Graph,
    runtime: str,
    precisions: Sequence[Precision],
    build: Callable[[Precision], bytes],
    start: Callable[[bytes], Network],
) -> bytes:
    """Build at each precision in turn, and return the first engine that agrees with torch."""
    for precision in precisions:
        words = _IN_WORDS.get(precision, precision)
        log.info("building %s for %s in %s; this is done once", graph.name, runtime, words)
        try:
            engine = build(precision)
            agreement = agreement_with_torch(graph, start(engine))
        except EngineError as error:
            log.error("ENGINE FAILURE: %s in %s under %s: %s", graph.name, words, runtime, error)
            continue
        if agreement >= MIN_AGREEMENT:
            log.info("%s agrees with torch on %.0f%% of its answer", graph.name, 100 * agreement)
            return engine
        log.error(
            "ENGINE MISMATCH: %s in %s under %s agrees with torch on only %.0f%% of its answer, "
            "and is discarded",
            *(graph.name, words, runtime, 100 * agreement),
        )
    raise VlocError(
        f"{runtime} gives no right engine for {graph.name} at any precision ({', '.join(precisions)}); "
        "choose another runtime with --runtime or the `runtime` parameter"
    )
