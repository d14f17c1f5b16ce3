"""Predictors made from centroids, which are the mean activations of contexts."""

from abc import ABC, abstractmethod
from typing import Literal

import numpy as np

from leak.core.errors import LeakError
from leak.predictors.base import ActivationRecipe, Computed, Floats64, Measurement, Side, cosines, of_side, pairs
from leak.predictors.measurements import MeasurementCache
from leak.predictors.requests import ActivationRequest
from leak.stimuli.panel import Panel
from leak.stimuli.training import Training


class CentroidRecipe(ActivationRecipe, ABC):
    """A recipe that starts from every context's centroid."""

    center: Literal["panel", "none"] = "panel"

    @property
    def label(self) -> str:
        return super().label + (", not centred" if self.center == "none" else "")

    def centroid_requests(self, panel: Panel) -> list[ActivationRequest]:
        requests = self.requests(panel)
        if self.center == "panel" and all(
            each.messages("") == panel.contexts[0].messages("") for each in panel.contexts
        ):
            raise LeakError('centring leaves nothing of a single prompt; add contexts, or set center = "none"')
        return requests

    def centred(self, means: Floats64) -> Floats64:
        return means - means.mean(axis=0) if self.center == "panel" else means

    def centroid_in_words(self, panel: Panel) -> str:
        centring = f"less the mean centroid of the {len(panel.contexts)} contexts"
        return f"A centroid is the {self.where_read}, averaged over {len(self.questions_in(panel))} probes, " + (
            centring if self.center == "panel" else "not centred"
        )


class CentroidCosine(CentroidRecipe, ABC):
    """A recipe that needs nothing but the centroids, so that they may also come from a file."""

    @abstractmethod
    def compare(self, points: Floats64, panel: Panel) -> tuple[Floats64, str]:
        """The values, and what they are in words."""

    def check(self, panel: Panel) -> None:
        if self.uses_trained_set and not panel.trained:
            raise LeakError("it needs panel.trained, the contexts that were trained on")

    def prepare(self, panel: Panel, training: Training | None) -> Measurement:
        requests = self.centroid_requests(panel)
        self.check(panel)

        def compute(measurements: MeasurementCache) -> Computed:
            values, what = self.compare(self.centred(measurements.means(requests)), panel)
            prompt = measurements.prompt(requests[panel.source_places[0]])
            return Computed(pairs(panel, values), f"{what}. {self.centroid_in_words(panel)}.", prompt)

        return Measurement(requests, compute)


class Cosine(CentroidCosine):
    """The cosine between the source's centroid and the target's."""

    title = "Cosine to the source"
    measure: Literal["cosine"] = "cosine"

    def compare(self, points: Floats64, panel: Panel) -> tuple[Floats64, str]:
        return cosines(points[panel.source_places], points), "Cosine between the source's centroid and the target's"


class MidpointCosine(CentroidCosine):
    """The cosine between the target's centroid and the mean of the trained contexts'."""

    title = "Cosine to the trained set's midpoint"
    uses_trained_set = True
    measure: Literal["midpoint_cosine"] = "midpoint_cosine"

    def check(self, panel: Panel) -> None:
        super().check(panel)
        if self.center == "panel" and set(panel.trained) == set(panel.names):
            raise LeakError("every context is in panel.trained, so their centred midpoint is zero")

    def compare(self, points: Floats64, panel: Panel) -> tuple[Floats64, str]:
        midpoint = points[panel.places(panel.trained)].mean(axis=0, keepdims=True)
        return cosines(
            midpoint, points
        ), f"Cosine between the target's centroid and the mean centroid of {_trained(panel)}"


class MeanCosine(CentroidCosine):
    """The target's mean cosine to the trained contexts, which is the midpoint's control."""

    title = "Mean cosine to the trained set"
    uses_trained_set = True
    measure: Literal["mean_cosine"] = "mean_cosine"

    def compare(self, points: Floats64, panel: Panel) -> tuple[Floats64, str]:
        values = cosines(points[panel.places(panel.trained)], points).mean(axis=0)
        return values, f"Mean cosine between the target's centroid and those of {_trained(panel)}"


class CentroidNorm(CentroidRecipe):
    """The length of the source's centroid, or of the target's."""

    title = "Length of the centroid"
    column_kind = None
    measure: Literal["centroid_norm"] = "centroid_norm"
    side: Side

    @property
    def label(self) -> str:
        return f"{super().label}, of the {self.side}"

    def prepare(self, panel: Panel, training: Training | None) -> Measurement:
        requests = self.centroid_requests(panel)

        def compute(measurements: MeasurementCache) -> Computed:
            norms = np.linalg.norm(self.centred(measurements.means(requests)), axis=1)
            words = f"‖c‖, the length of the {self.side}'s centroid. {self.centroid_in_words(panel)}."
            return Computed(of_side(panel, self.side, norms), words, measurements.prompt(requests[0]))

        return Measurement(requests, compute)


def _trained(panel: Panel) -> str:
    return f"the trained contexts ({', '.join(panel.trained)})"
