"""The papers' methods: training, choosing and comparing them."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import fields, replace

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial import cKDTree
from scipy.special import expit

from ros_vloc import LocalizationSettings, Localizer, Map, Pose, VlocError
from ros_vloc.evaluation.records import shares_view
from ros_vloc.features.views import observe
from ros_vloc.geometry.camera import dehomogenise
from ros_vloc.geometry.posed_views import PosedView, pose_from_views
from ros_vloc.geometry.two_view import essential_matrix
from ros_vloc.jobs.editing import Edit
from ros_vloc.jobs.training import train_map
from ros_vloc.relocalization.hypotheses import Hypothesis
from ros_vloc.research import asmk, graph, query_network
from ros_vloc.research.choice import RETRIEVAL_PARTS, load_retriever
from ros_vloc.research.methods import CONTENDERS
from ros_vloc.research.refinement import load_refiner
from ros_vloc.retrieval.index import plain_index
from ros_vloc.sources.encoding import record, write_bag
from ros_vloc.store import schema
from support import assert_close
from support.folders import write_tum
from tools import scenes
from tools.cases import Score, method_of

WHOLE_IMAGE = "nearest-cnn", "nearest-autoencoder"


@pytest.fixture(scope="module")
def trained(room_map, tmp_path_factory):
    train_map(edit := Edit(room_map, tmp_path_factory.mktemp("trained") / "room.db"))
    return Map(edit.target)


@pytest.fixture(scope="module")
def coarse_passes(queries):
    return [observe(frame, 0.53, method_of("superpoint")).features for frame in queries]


def localizer(map_, **settings):
    return Localizer(map_, method_of("superpoint"), LocalizationSettings(**settings))


def ranking(name, map_, features, count):
    return load_retriever(name, map_, plain_index(map_)).rank(features, count)[0]


@pytest.mark.parametrize("name", RETRIEVAL_PARTS)
def test_each_retrieval_finds_the_place(name, trained, queries, coarse_passes):
    assert name in fields(LocalizationSettings)[0].metadata["choices"]
    right = []
    for frame, features in zip(queries, coarse_passes, strict=True):
        ranked = ranking(name, trained, features, 1000)
        assert sorted(ranked) == list(range(len(trained)))
        right.append(shares_view(trained, ranked[0], frame.map_from_camera, frame.camera))
    assert sum(right) >= 9
    assert Score.of(queries[4:5], localizer(trained, retrieval=name).cold).within(0.03, 1) == 1


def test_diverse_and_composed_candidates_lie_further_apart(trained, coarse_passes):
    def spread(name):
        places = [trained.positions[ranking(name, trained, x, 4)] for x in coarse_passes]
        return np.linalg.norm(np.std(places, axis=1), axis=1).mean()

    assert spread("graph-diverse") > 1.2 * spread("graph")
    assert spread("composed") > 1.2 * spread("asmk")


def test_the_inverted_file_scores_as_the_kernel_does(trained, coarse_passes):
    retriever = asmk.AsmkRetriever(trained)
    book = retriever.codebook

    def signs(features, count):
        points, nearest = book.assign(features, count)
        return {
            word: np.where(
                (points[(nearest == word).any(axis=1)] - book.words[word]).sum(axis=0) > 0, 1, -1
            )
            for word in np.unique(nearest)
        }

    query, scores = signs(coarse_passes[0], 3), retriever.scores(*book.assign(coarse_passes[0], 3))
    for index in (0, 1, 30):
        own = signs(trained[index].own_features(), 1)
        kernel = sum(max(query[word] @ own[word] / 128, 0) ** 3 for word in query.keys() & own)
        assert scores[index] == pytest.approx(kernel / np.sqrt(len(query) * len(own)), rel=0.01)


def test_a_chain_is_covered_by_every_third_keyframe():
    chain = sparse.csr_matrix(sparse.diags([1.0, 1, 1], [-1, 0, 1], (12, 12)))
    assert graph.cover(chain) == [1, 4, 7, 10]


def test_calibration_recovers_the_odds():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=20_000)
    right = rng.random(len(scores)) < expit(3 * scores - 2)
    assert graph.calibrate(scores, right) == pytest.approx([3, -2], abs=0.15)


@pytest.mark.parametrize("seed", range(8))
def test_posed_views_give_the_pose_despite_a_false_one(seed):
    rng = np.random.default_rng(seed)
    camera, *poses = (Pose().moved(rng.normal(0, [0.5] * 3 + [0.1] * 3)) for _ in range(6))
    views = []
    for pose in poses:
        points = rng.uniform((-2, -2, 4), (2, 2, 8), (60, 3))
        rays = (
            dehomogenise(p.apply_inverse(points)) + rng.normal(0, 2e-4, (60, 2))
            for p in (pose, camera)
        )
        rough = camera.moved(rng.normal(0, [0.03] * 3 + [0.005] * 3))
        views.append(PosedView(pose, essential_matrix(pose.inverse() @ rough), *rays))
    views[0] = replace(views[0], pose=poses[0].moved(np.array([3, 0, 0, 0, 1, 0])))
    assert_close(pose_from_views(views, 1e-3), camera, 0.01, 0.1)


def test_the_query_network_predicts_descriptors_of_views_it_never_saw(trained, queries):
    network, gains = query_network.QueryNetwork(trained, query_network.PART.read(trained)), []
    for frame in queries[::3]:
        truth, query = frame.map_from_camera, observe(frame, 1.0, method_of("superpoint"))
        landmarks = trained.keyframe(ranking("vlad", trained, query.features, 1)[0]).landmarks
        pixels = frame.camera.pixels(dehomogenise(truth.apply_inverse(landmarks.points)))
        apart, nearest = cKDTree(query.pixels).query(np.nan_to_num(pixels))
        change = network.describe(landmarks, truth, frame.camera.focal) - landmarks.descriptors
        gains += [np.sum(query.features.descriptors[nearest] * change, axis=1)[apart < 2].mean()]
    assert np.mean(gains) > 0.002
    assert 1.5e6 < query_network.PART.size_in(trained) < 2.5e6


@pytest.mark.parametrize("name", ["query-matching", "query-alignment"])
def test_each_refinement_pulls_a_displaced_pose_back(name, trained, queries):
    frame, truth = queries[2], queries[2].map_from_camera
    plain, method = localizer(trained).cold(frame), method_of("superpoint")
    step = np.array([0.02, 0.02, 0.02, 0, 0, 0.012])
    # Every match counts as an inlier of the displaced pose, as if that had been accepted.
    inliers = plain.evidence.refined.inliers
    loose = replace(inliers, seen=replace(inliers.seen, sigmas=inliers.seen.sigmas * 4))
    keyframes = [trained.keyframe(index) for index in plain.evidence.keyframes[:6]]
    refiner = load_refiner(name, trained, method)
    best = refiner(
        frame, observe(frame, 1.0, method), 0, keyframes, Hypothesis(truth.moved(step), loose)
    )
    assert_close(best.pose, truth, 0.02, 0.35)
    fix = localizer(trained, refinement=name).cold(frame)
    assert_close(fix.map_from_camera, truth, 0.02, 0.35)
    assert fix.map_from_camera.distance_to(plain.map_from_camera)[0] > 0


def test_trained_parts_outlast_a_transform_but_no_change_of_keyframes(
    small_map, small_bag, tmp_path, vloc
):
    def localize(path, status=0):
        options = "--retrieval", "composed", "--refinement", "query-matching", "--cold"
        return vloc(
            "localize", path, small_bag, "-o", tmp_path / "poses.txt", *options, status=status
        )

    assert "run `vloc train" in localize(small_map, status=1)
    vloc("train", small_map)
    parts = json.loads(vloc("info", small_map, "--json"))["trained_parts"]
    assert parts == ["asmk", "composed", "graph", "query-network"]
    vloc("transform", small_map, "--pose", 50, 20, 90, "-o", tmp_path / "moved.db")
    assert "12 of 12" in localize(small_map) and "12 of 12" in localize(tmp_path / "moved.db")
    changes = {
        "extend": [small_bag],
        "merge": [small_map],
        "remove": ["--region", 3, -9, -9, 5, 9, 0.5],
    }
    for name, arguments in changes.items():
        assert "stale" in vloc(name, small_map, *arguments, "-o", tmp_path / f"{name}.db")
        assert "run `vloc train" in localize(tmp_path / f"{name}.db", status=1)


def test_training_changes_nothing_else(room_map, trained):
    def contents(path):
        with closing(sqlite3.connect(path)) as database:
            return {line for line in database.iterdump() if "'trained/" not in line[:40]}

    assert contents(room_map) == contents(trained.path)


@pytest.mark.parametrize(
    "damage", [lambda a: a[:-1], lambda a: a + 1000, lambda a: a.astype(float), lambda a: a[None]]
)
def test_a_damaged_part_is_named(damage, trained, tmp_path):
    path, name = shutil.copy(trained.path, tmp_path), "trained/graph/members"
    with closing(sqlite3.connect(path)) as database, database:
        blob = schema.pack_array(damage(trained.arrays[name]))
        database.execute("UPDATE arrays SET npy = ? WHERE name = ?", (blob, name))
    with pytest.raises(VlocError, match=r"'graph' .* is damaged"):
        localizer(Map(path), retrieval="graph")


def test_compare_runs_every_method_that_uses_keypoints(trained, queries, tmp_path, vloc):
    write_bag(tmp_path / "bag", record(replace(frame, read_depth=None) for frame in queries[:3]))
    names = [name for name in CONTENDERS if name not in WHOLE_IMAGE]
    table = vloc("compare", trained.path, tmp_path / "bag", "-o", tmp_path, "--methods", *names)
    entries = json.loads((tmp_path / "comparison.json").read_text())
    assert list(entries) == names
    for name, entry in entries.items():
        limit = {"nearest": 0.6, "relative": 0.2}.get(name.split("-")[0], 0.03)
        assert entry["poses"] == 3 and entry["position_error_m"]["median"] < limit, name
        assert entry["safe_to_drive_by"] == (limit == 0.03) and f"| {name} " in table


def test_the_whole_image_methods_find_the_nearest_keyframe(room, small_map, tmp_path, vloc):
    bases = [scenes.round_the_room((index + 0.15) / 70) for index in range(0, 12, 2)]
    write_tum(
        tmp_path / "near", list(scenes.film(room, bases, camera=scenes.CAMERA.resized(200, 150)))
    )
    vloc("compare", small_map, tmp_path / "near", "-o", tmp_path, "--methods", *WHOLE_IMAGE)
    entries = json.loads((tmp_path / "comparison.json").read_text())
    step = np.linalg.norm(np.diff(Map(small_map).positions, axis=0), axis=1).min()
    for name in WHOLE_IMAGE:
        assert entries[name]["position_error_m"]["median"] < step / 2
        assert not entries[name]["safe_to_drive_by"]


def test_compare_trains_a_copy_and_says_what_it_cannot_run(small_map, small_bag, tmp_path, vloc):
    before, out = small_map.read_bytes(), tmp_path / "out"
    names = "asmk", "nearest-sift", "nearest-learned"
    assert "nearest-learned was not run" in vloc(
        "compare", small_map, small_bag, "-o", out, "--methods", *names
    )
    entries = json.loads((out / "comparison.json").read_text())
    assert entries["asmk"]["recall"]["5cm_5deg"] == 1
    assert entries["nearest-sift"]["recall"]["5cm_5deg"] == 1  # each frame is a keyframe
    assert small_map.read_bytes() == before
    assert sorted(file.name for file in out.iterdir()) == ["comparison.json", "comparison.md"]
    assert "no method 'best'" in vloc(
        "compare", small_map, small_bag, "-o", out, "--methods", "best", status=1
    )
