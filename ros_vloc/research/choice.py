"""The choices of `--retrieval` and `--refinement`."""

from __future__ import annotations

from ros_vloc.features.method import Method
from ros_vloc.relocalization.hooks import Hooks
from ros_vloc.research import asmk, composed, graph
from ros_vloc.research.refinement import load_refiner
from ros_vloc.research.spatial import SpatialRetriever
from ros_vloc.retrieval.index import Retriever, SignatureIndex, plain_index
from ros_vloc.settings import MethodSettings
from ros_vloc.store.reader import Map

#: The trained parts that each needs.
RETRIEVAL_PARTS = {
    "vlad": (),
    "graph": ("graph",),
    "graph-diverse": ("graph",),
    "graph-blend": ("graph",),
    "asmk": ("asmk",),
    "composed": ("asmk", "composed"),
    "spatial": ("asmk",),
}


def load_hooks(settings: MethodSettings, map_: Map, method: Method) -> Hooks:
    plain = settings.retrieval == "vlad"
    return Hooks(
        None if plain else load_retriever(settings.retrieval, map_, plain_index(map_)),
        load_refiner(settings.refinement, map_, method),
    )


def load_retriever(name: str, map_: Map, index: SignatureIndex) -> Retriever:
    if name == "vlad":
        return index
    if name.startswith("graph"):
        arrays = graph.PART.read(map_)
        return graph.GraphRetriever(arrays, index, name != "graph", name == "graph-blend")
    kernels = asmk.AsmkRetriever(map_)
    if name == "composed":
        return composed.ComposedRetriever(composed.PART.read(map_)["masks"], kernels)
    return SpatialRetriever(map_, kernels) if name == "spatial" else kernels
