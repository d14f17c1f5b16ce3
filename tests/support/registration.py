"""Registering a study and asking how its cases stand, with no run."""

from leak.study.catalog import Catalog
from leak.study.load import load_study
from leak.study.registration import read_versions
from leak.study.registry import Registry


def standings(path):
    registry = Registry(Catalog(load_study(path)))
    return {case.name: registry.standing(case) for case in registry.cases}


def register(study, reason=None):
    Registry(Catalog(study)).register(reason, {})
    return read_versions(study.companion("registration"))
