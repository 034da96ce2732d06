"""`fraud-worker check`: tests the settings on a sample, without publishing or committing."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from worker.check.declared import guess_declared
from worker.check.guesses import Columns
from worker.check.proposal import Proposal, literal, propose
from worker.check.samples import FileSample, Sample, TopicSample
from worker.check.servers import Probe, probe_servers
from worker.check.structure import columns_of, events_in
from worker.check.survey import Survey, check_values, survey
from worker.check.unused import Finding, idle_settings, unmapped, unused_columns
from worker.errors import SetupError
from worker.events.extract.paths import path_of
from worker.events.formats.interface import RegistryUnavailable
from worker.settings import Settings
from worker.settings.fields import FIELDS
from worker.settings.input import InputSettings

_MAPPING_SETTINGS = {*FIELDS, "features", "events", "envelope", "function"}
_FIRST_ROWS = 2000


@dataclass
class Checkup:
    """Everything that `check` reports."""

    probes: list[Probe] = field(default_factory=list)
    proposal: Proposal | None = None
    survey: Survey | None = None
    """How the sample was read: with the proposed mapping, if there is one."""
    problems: list[str] = field(default_factory=list)
    """What must change before the input can be scored as it should."""
    notes: list[str] = field(default_factory=list)
    """What may be wrong, but only the user can tell."""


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


def remarks_on(file: Path, settings: InputSettings, *, idle: bool = True) -> list[str]:
    """Check a file's first rows, and list the problems and notes. `idle` adds unused settings.

    Raises `SetupError` where an unused column shows that the amounts are misread.
    """
    sample, found = FileSample(file, _FIRST_ROWS), Survey()
    findings: list[Finding] = []
    with suppress(SetupError):  # The command itself reports this when it reads the file.
        if (reading := sample.read(settings)) and len(reading.decoded.events):
            check_values(found, reading, settings)
            findings += idle_settings(sample, settings) if idle else ()
            findings += _unused(sample, settings)
    if fatal := [it.text for it in findings if it.stops]:
        raise SetupError(f"{file}: {' '.join(fatal)}")
    return found.problems + found.notes + [it.text for it in findings]


def _examine(checkup: Checkup, sample: Sample, settings: Settings) -> None:
    is_mapped, given = bool(_MAPPING_SETTINGS & settings.input.model_fields_set), settings.input
    checkup.proposal = None if is_mapped else _proposal(sample, given)
    if checkup.proposal and checkup.proposal.settings:
        proposed = _merged(checkup.proposal, given)
        settings = settings.model_copy(update={"input": proposed})
        checkup.problems.append("There is no mapping yet: check the proposed one, and paste it.")
    checkup.survey = found = survey(sample, settings)
    checkup.problems += found.problems
    checkup.notes += found.notes
    for it in (*_unused(sample, settings.input), *idle_settings(sample, settings.input)):
        (checkup.problems if it.is_problem else checkup.notes).append(it.text)
    if found.events and not checkup.proposal:
        found.facts |= _undeclared(_columns(sample, given), given)
    if is_mapped and not given.function:
        with suppress(SetupError):  # Only the mapped columns need be readable.
            guess = propose(*sample.records(given))
            found.facts |= _overlooked(guess, found, given) if found.events else {}
            parts = guess.settings.get("time") if guess else None
            if not found.events and isinstance(parts, list) and given.time in parts[1:]:
                checkup.problems.insert(
                    0, f"The time has parts: set input.time = {literal(parts)}."
                )


def _proposal(sample: Sample, given: InputSettings) -> Proposal | None:
    """Guess a mapping, and add the fixes that checking it suggests. None if it sets nothing new."""
    guess = propose(*sample.records(given))
    proposal = guess or Proposal()
    for finding in _unused(sample, _merged(proposal, given)):
        proposal.settings |= finding.remedy
    is_new = proposal.settings.keys() - given.model_fields_set or (guess and not guess.settings)
    return proposal if is_new else None


def _merged(proposal: Proposal, given: InputSettings) -> InputSettings:
    own = {name: getattr(given, name) for name in given.model_fields_set}
    return InputSettings(**proposal.settings | own)


def _unused(sample: Sample, settings: InputSettings) -> list[Finding]:
    columns = _columns(sample, settings)
    return [] if columns is None else list(unused_columns(sample, settings, columns))


def _columns(sample: Sample, settings: InputSettings) -> Columns | None:
    """Collect the values at every path of the sample's events, if they can be known."""
    try:
        records, origin = sample.records(settings)
    except SetupError:  # Only the mapped columns need be readable.
        return None
    if settings.function:  # The mapping sees what the function returns, and not these.
        return None
    return columns_of(records if origin == "table" else events_in(records, settings))


def _undeclared(columns: Columns | None, settings: InputSettings) -> dict[str, str]:
    """Find the entities, codes and details that the events seem to have, in tables not yet set."""
    spare = unmapped(columns or {}, settings)
    guesses = (
        f"{table} = {literal({name: path_of(steps) for name, steps in named.items()})}"
        for table, named in guess_declared(spare).items()
        if table not in settings.model_fields_set
    )
    return {"could also be declared": text} if (text := "; ".join(guesses)) else {}


def _overlooked(guess: Proposal | None, found: Survey, settings: InputSettings) -> dict[str, str]:
    """Find the fields that the records seem to have, and that the mapping leaves out."""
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
