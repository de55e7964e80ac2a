"""Every number in the decision on a pose that was fitted to data. `make fit` fits them."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Fitted:
    #: Log odds for each factor of e between two hypotheses' evidence.
    sharpness: float = 10.7
    #: Nats added to both sides, so that next to no evidence gives even odds.
    inertia: float = 31.2
    #: A match that was chosen by its context, as a share of one whose descriptor was clearly the nearest.
    context_trust: float = 0.505
    #: The log odds of each alternative before the matches are weighed.
    unknown_place: float = 2.69
    mirrored: float = -5.46
    new_lens_wrong: float = -5.17
    map_lens_wrong: float = -10.8
    moved: float = -17.3
    #: The log odds of a moved object fall by this for each factor of e in the share of the view that it covers.
    moved_by_cover: float = 4.25
    #: They rise by this for the square root of the nats of the landmarks that are missed round it.
    moved_by_misses: float = 0.133
    #: And by this for the square root of those that no one obstruction of the view would account for.
    moved_by_enclosure: float = 0.9
    #: Factors on the sigmas that the matches give: by their noise, for each pixel of the map's own, and
    #: by errors that neighbours share.
    independent: float = 3.56
    shared: float = 1.97
    #: The sigma of an error that all matches share, over the map's own disagreement with its poses.
    common: float = 1.84
    #: A further factor on the noise's sigmas, for each radian of parallax with the mapped views and
    #: each degree of the map's disagreement.
    bent_off_path: float = 390.0


FITTED = Fitted()
