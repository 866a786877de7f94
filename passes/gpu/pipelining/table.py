"""A schedule as a table."""

from __future__ import annotations

from .schedule import Action, Do, Schedule


def table(schedule: Schedule, steps: int | None = None) -> str:
    """The turns of a loop of so many steps, by default two more than the depth. `3@1` is step 3, in buffer 1."""
    steps = schedule.depth + 2 if steps is None else steps
    rows = [["role", "part", "turn", "actions"]]
    for role in schedule.roles:
        for part, turn, actions in role.turns(steps):
            if actions:
                rows.append([role.name, part, str(turn), ", ".join(_text(schedule, x, turn) for x in actions)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _text(schedule: Schedule, action: Action, turn: int) -> str:
    step, verb = turn + action.ahead, action.do.value
    lap, stage = divmod(step, schedule.depth)
    match action.do:
        case Do.LOAD | Do.COMPUTE:
            return f"{verb} {step}@{step % schedule.buffers}"
        case Do.WAIT_FULL | Do.WAIT_EMPTY:
            return f"{verb}[{stage}] parity {(lap + action.lap) % 2}"
        case Do.RELEASE:
            return f"{verb} empty[{stage}]"
        case Do.WAIT_COPIES | Do.WAIT_WGMMA:
            return f"{verb} but {action.pending}" if action.pending else verb
    return verb
