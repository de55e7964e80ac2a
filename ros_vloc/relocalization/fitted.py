"""Every number in the decision on a pose that was fitted to data. `make fit` fits them."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Fitted:
    #: Log odds for each factor of e between two hypotheses' evidence.
    sharpness: float = 6.4
    #: Nats added to both sides, so that next to no evidence gives even odds.
    inertia: float = 17.3
    #: A match that was chosen by its context, as a share of one whose descriptor was clearly the nearest.
    context_trust: float = 0.662
    #: The log odds of each alternative before the matches are weighed.
    unknown_place: float = 4.1
    mirrored: float = -4.79
    new_lens_wrong: float = -5.09
    map_lens_wrong: float = -11.1
    moved: float = -16.3
    #: The log odds of a moved object fall by this for each factor of e in the share of the view that it covers.
    moved_by_cover: float = 5.71
    #: They rise by this for the square root of the nats of the landmarks that are missed round it.
    moved_by_misses: float = 0.743
    #: Factors on the sigmas that the matches give: by their noise, and by errors that neighbours share.
    independent: float = 1.75
    shared: float = 0.71
    #: The sigma of an error that all matches share, over the map's own disagreement with its poses.
    common: float = 2.86
    #: A further factor on the noise's sigmas for each radian of parallax with the mapped views,
    off_path: float = 0.914
    #: and the same for each degree of the map's disagreement.
    bent_off_path: float = 495.0


FITTED = Fitted()
