"""Every number in the decision on a pose that was fitted to data. `make fit` fits them."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Fitted:
    #: Log odds for each factor of e between two hypotheses' evidence.
    sharpness: float = 6.0
    #: Nats added to both sides, so that next to no evidence gives even odds.
    inertia: float = 25.0
    #: A match that only the learned matcher made, as a share of one by nearest neighbours.
    context_trust: float = 0.6
    #: The log odds of each alternative before the matches are weighed.
    unknown_place: float = -0.5
    mirrored: float = -5.0
    new_lens_wrong: float = -5.0
    map_lens_wrong: float = -9.0
    moved: float = -14.0
    #: The log odds of a moved object fall by this for each factor of e in the share of the view that it covers.
    moved_by_cover: float = 5.0
    #: The covariance's weights: of independent noise, and of errors that neighbours share.
    independent: float = 1.0
    shared: float = 1.0
    #: The sigma of the errors that all landmarks share, in radians seen from the camera.
    turn: float = 0.001
    orbit: float = 0.001
    #: The same for the way from the mapped views to the camera, as a share of its length.
    off_path: float = 0.01


FITTED = Fitted()
