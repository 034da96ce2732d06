"""What `fraud-worker check` finds out. Nothing here commits an offset or writes anywhere."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from worker.check.proposal import Proposal
from worker.check.samples import FileSample, Sample, TopicSample
from worker.check.servers import Probe, probe_servers
from worker.check.survey import Survey, survey
from worker.errors import SetupError
from worker.events.formats import RegistryUnavailable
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
    is_mapped = bool(_PLACES & settings.input.model_fields_set)
    checkup.proposal = None if is_mapped else sample.propose(settings.input)
    if checkup.proposal:
        given = {name: getattr(settings.input, name) for name in settings.input.model_fields_set}
        proposed = InputSettings(**checkup.proposal.settings | given)
        settings = settings.model_copy(update={"input": proposed})
        checkup.problems.append("There is no mapping yet: check the proposed one, and paste it.")
    checkup.survey = found = survey(sample, settings)
    checkup.problems += found.problems
    if is_mapped and found.events and not settings.input.function:
        with suppress(SetupError):  # Only the mapped columns need be readable.
            found.facts |= _overlooked(sample.propose(settings.input), found, settings.input)


def _overlooked(guess: Proposal | None, found: Survey, settings: InputSettings) -> dict[str, str]:
    """Fields that the records seem to have, and the mapping says nothing of."""
    paths = guess.settings if guess else {}
    if (paths.get("events", ""), paths.get("envelope")) != (settings.events, settings.envelope):
        return {}
    read = settings.paths()
    settled = settings.model_fields_set | {it.name for it in found.fields if it.source in read}
    guesses = {name: paths.get(name) for name in FIELDS if name not in settled}
    spare = [
        f'{name} = "{path}"'
        for name, path in guesses.items()
        if isinstance(path, str) and path not in ("", *read)
    ]
    return {"could also be mapped": ", ".join(spare)} if spare else {}
