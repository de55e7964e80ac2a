"""The choices of `--retrieval`."""

from __future__ import annotations

from ros_vloc.retrieval import asmk, composed, graph
from ros_vloc.retrieval.index import Retriever, SignatureIndex
from ros_vloc.retrieval.spatial import SpatialRetriever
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


def load_retriever(name: str, place: Map, index: SignatureIndex) -> Retriever:
    if name == "vlad":
        return index
    if name.startswith("graph"):
        arrays = graph.PART.read(place)
        return graph.GraphRetriever(arrays, index, name != "graph", name == "graph-blend")
    kernels = asmk.AsmkRetriever(place)
    if name == "composed":
        return composed.ComposedRetriever(composed.PART.read(place)["masks"], kernels)
    return SpatialRetriever(place, kernels) if name == "spatial" else kernels
