"""Registering a study and asking how its cases stand, with no run."""

from leak.columns.data import StudyData
from leak.registration.registry import Registry
from leak.study.load import load_study
from leak.study.registration_file import read_versions


def statuses(path):
    registry = Registry(StudyData(load_study(path)))
    return {case.name: registry.status(case) for case in registry.data.cases}


def register(study, reason=None):
    Registry(StudyData(study)).register(reason)
    return read_versions(study.companion("registration"))


def first_selection(study):
    data = StudyData(study)
    return data.selection(data.cases[0])
