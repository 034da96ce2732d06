"""What `fraud-worker check` finds out. Nothing here commits an offset or writes anywhere."""

from dataclasses import dataclass, field
from pathlib import Path

from worker.check.proposal import Proposal, propose
from worker.check.samples import FileSample, Sample, TopicSample
from worker.check.servers import Probe, probe_servers
from worker.check.survey import Survey, survey
from worker.errors import SetupError
from worker.events.decoder import RegistryUnavailable
from worker.settings import Settings
from worker.settings.input import FIELDS, InputSettings

_PLACES = {*FIELDS, "features", "events", "envelope", "function"}


@dataclass
class Checkup:
    probes: list[Probe] = field(default_factory=list)
    proposal: Proposal | None = None
    survey: Survey | None = None
    """Under the proposal, if there is one."""
    problems: list[str] = field(default_factory=list)
    """What must change before the input can be scored as it should."""


def check_input(settings: Settings, file: Path | None, size: int) -> Checkup:
    """Sample the start of a file, or try the servers and sample the end of the input topic."""
    checkup = Checkup()
    try:
        if file is None:
            checkup.probes = probe_servers(settings)
            checkup.problems = [probe.result for probe in checkup.probes if not probe.passed]
        if file or checkup.probes[0].passed:
            sample = FileSample(file, size) if file else TopicSample(settings, size)
            _examine(checkup, sample, settings)
    except (SetupError, RegistryUnavailable) as error:
        checkup.problems.append(str(error))
    checkup.problems = list(dict.fromkeys(checkup.problems))
    return checkup


def _examine(checkup: Checkup, sample: Sample, settings: Settings) -> None:
    if not _PLACES & settings.input.model_fields_set:
        checkup.proposal = propose(sample.records(settings.input), tabular=sample.tabular)
    if checkup.proposal:
        given = {name: getattr(settings.input, name) for name in settings.input.model_fields_set}
        proposed = InputSettings(**checkup.proposal.settings | given)
        settings = settings.model_copy(update={"input": proposed})
        checkup.problems.append("There is no mapping yet: check the proposed one, and paste it.")
    checkup.survey = survey(sample, settings)
    checkup.problems += checkup.survey.problems
