"""Solves lite's questions from their text alone, sharing no code with the generators."""

import re
from functools import cache


def numbers(text):
    return [int(digits) for digits in re.findall(r"\d+", text)]


def stock(prompt):
    crates = numbers(prompt)[0]
    for line in re.findall(r"(?m)^- .*", prompt):
        given = numbers(line)
        if "bring" in line:
            crates += given[0] * given[1]
        elif "sold" in line:
            crates -= given[0]
        elif "rounded down" in line:
            crates -= crates // given[1]
        else:
            crates += given[crates % 2]
    return crates


def recurrence(prompt):
    _, older, _, newer, _, p, _, q, _, modulus, last = numbers(prompt)
    for n in range(3, last + 1):
        older, newer = newer, (p * newer + q * older + n) % modulus
    return newer


def ranking(prompt):
    clues = re.findall(r"- (\w+) finished (\d+) s (\w+) (\w+)", prompt)
    times = {clues[0][0]: 0}
    for one, seconds, side, other in clues * len(clues):
        gap = int(seconds) if side == "after" else -int(seconds)
        if one in times:
            times[other] = times[one] - gap
        elif other in times:
            times[one] = times[other] + gap
    assert len(set(times.values())) == numbers(prompt)[0]
    return sorted(times, key=times.get)[int(re.search(r"in position (\d+)", prompt)[1]) - 1]


def schedule(prompt):
    found = re.findall(r"- (\w) takes (\d+) hours and waits for (.*)", prompt)
    jobs = {job: (int(hours), re.findall("[A-Z]", before)) for job, hours, before in found}

    @cache
    def end(job):
        return jobs[job][0] + max(map(end, jobs[job][1]), default=0)

    return max(map(end, jobs))


def swaps(prompt):
    holder = re.search(r"Which ball does (\w+)", prompt)[1]
    for one, other in reversed(re.findall(r"- (\w+) and (\w+) swap", prompt)):
        holder = {one: other, other: one}.get(holder, holder)
    return re.search(rf"{holder} has the (\w+) ball", prompt)[1]


def _codes(prompt, locker):
    return re.findall(rf"code of locker {locker} was set to (\d+)", prompt)


def _subject(prompt):
    return numbers(prompt.split("\n\n")[2])[0]


def lookup(prompt):
    (code,) = _codes(prompt, _subject(prompt))
    return code


def latest(prompt):
    return _codes(prompt, _subject(prompt))[-1]


def two_hops(prompt):
    (locker,) = re.findall(rf"badge {_subject(prompt)} was given locker (\d+)", prompt)
    (code,) = _codes(prompt, locker)
    return code


def total(prompt):
    pattern = rf"(\d+) spare keys were put in locker {_subject(prompt)}\."
    return sum(map(int, re.findall(pattern, prompt)))
