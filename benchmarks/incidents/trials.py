"""What counts as a catch, and as a false alarm."""

from dataclasses import dataclass

from benchmarks.incidents.exchange import Incident
from benchmarks.incidents.scanning import Scanned, scan
from benchmarks.incidents.slips import slipping
from benchmarks.incidents.sound import LookAlike, sound

MODEL = "glm-5.2"  # a shipped profile whose template leaves out little


@dataclass(frozen=True)
class Trial:
    incident: Incident
    scanned: Scanned
    needed_reference: bool = False

    @property
    def named(self) -> bool:
        return any(note.code in self.incident.codes for note in self.scanned.summary.notes)

    @property
    def named_first(self) -> bool:
        return self.named and self.scanned.summary.notes[0].code in self.incident.codes

    @property
    def caught(self) -> bool:
        return self.scanned.summary.gate == "fail" and self.named

    @property
    def outcome(self) -> str:
        if self.caught:
            return "caught with a reference" if self.needed_reference else "caught"
        if self.scanned.summary.gate == "fail":
            return "MISNAMED"
        return "ONLY NOTED" if self.named else "MISSED"


def try_incident(incident: Incident, seed: int) -> Trial:
    """Alone and, if that does not catch it, beside a sound live reference."""
    alone = Trial(incident, scan(incident.fault, MODEL, seed))
    if alone.caught:
        return alone
    return Trial(incident, scan(incident.fault, MODEL, seed, sound), needed_reference=True)


def try_look_alike(alike: LookAlike, seed: int) -> Scanned:
    """The model slips at random with an even seed, and by prompt with an odd one."""
    behaviour = slipping(alike.behaviour, seed, fixed=seed % 2 == 1)
    return scan(behaviour, alike.model, seed, behaviour if alike.shared else None)
